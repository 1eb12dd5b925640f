use std::collections::BTreeMap;
use std::fmt::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use warmlane_yaml::{Node, Position, parse};

use crate::read;

type Maps = BTreeMap<String, BTreeMap<String, u32>>;

const PLAIN: &str = "é:\n  x: 1\n  y: 2\nb:\n  x: 1\n  y: 3\n";

#[track_caller]
fn error(text: impl AsRef<[u8]>) -> String {
    parse(text.as_ref()).unwrap_err().to_string()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{FEFF}{text}").encode_utf16().flat_map(bytes).collect()
}

#[test]
fn every_way_to_save_a_document_reads_the_same() {
    let map = |y| BTreeMap::from([("x".to_owned(), 1), ("y".to_owned(), y)]);
    let expected = Maps::from([("é".to_owned(), map(2)), ("b".to_owned(), map(3))]);
    let variants: [Vec<u8>; _] = [
        PLAIN.into(),
        format!("\u{FEFF}{PLAIN}").into(),
        PLAIN.replace('\n', "\r\n").into(),
        PLAIN.replace('\n', "\r").into(),
        utf16(PLAIN, u16::to_le_bytes),
        utf16(PLAIN, u16::to_be_bytes),
        format!("%YAML 1.1\n---\n{PLAIN}...\n").into(),
        format!("---\n# header\n---\n{PLAIN}---\n---\n# footer\n").into(),
        "é: &a {x: &one 1, y: 2}\nb: {x: *one, y: 3}".into(),
        "é: &a {x: 1, y: 2}\nb:\n  y: 3\n  <<: *a".into(),
        "é: &a {<<: {x: 1}, y: 2}\nb:\n  <<: [{y: 3}, *a]".into(),
        "{\n\t\"é\": {\n\t\t\"x\":\t1,\"y\":2\n\t},\n\t\"b\": {\"x\": 1, \"y\": 3}\n}\n".into(),
        "é: {\nx: 1, y: 2\n}\nb: {\n  x: 1,\n  y: 3,\n}\n".into(),
    ];
    for variant in variants {
        assert_eq!(read(&variant).as_ref(), Ok(&expected), "{}", variant.escape_ascii());
    }
}

#[test]
fn a_text_without_values_is_null() {
    for text in ["", "\n", "# nothing\n", "---\n", "---\n...\n---\n", "\u{FEFF}", "~"] {
        assert!(parse(text.as_bytes()).unwrap().is_null(), "{text:?}");
    }
}

#[test]
fn values_know_their_positions() {
    for (text, line, column) in [
        ("é: 1\nb:\n  - 1\n  - {é: 1, x: 2}\n", 4, 15),
        ("\u{FEFF}---\r\n---\r\nb:\r\n- 1\r\n- x: 2\r\n", 5, 6),
        ("a: &a [1, [2]]\nb:\n- *a\n- x: 2\n", 4, 6),
        ("a: &a {x: 2}\nb:\n- 1\n- <<: *a\n", 4, 7),
        ("{\n\t\"b\": [1,\n\t\t{\"x\":\t2}]\n}", 3, 9),
        ("a: [\n  1,\n]\nb:\n- 1\n- x: 2\n", 6, 6),
        ("a: \"x\u{2028}y\"\nb: [1, {x: \"\\t\"}]\n", 2, 12),
        ("a: &a 2\nb: # *a\n- |\n  * {\n  - x\n- x: *a\n", 6, 6),
        ("a: &a [1, {x: 2}]\nc: [*a, '*']\nb:\n  *a\n", 4, 3),
        ("a: |\n  text\nb:\n-\n- y:\n  x:\n    z: 1\n", 6, 3),
    ] {
        let document = parse(text.as_bytes()).unwrap();
        let value = document.get("b").unwrap().items()[1].get("x").unwrap();
        assert_eq!(value.position(), Position { line, column }, "{text:?}");
        assert_eq!(value.error("").path(), "b[1].x");
    }
}

#[test]
fn each_item_of_a_list_starts_at_its_first_character() {
    let text =
        "- &a a\n- *a\n- {}\n- [b]\n- - *a\n- >\n  - [c\n  {\n- d: 'e'\n# - {\n- {\n  f: 1}\n- ~\n";
    let document = parse(text.as_bytes()).unwrap();
    let positions: Vec<_> = document.items().iter().map(Node::position).collect();
    assert_eq!(positions, [1, 2, 3, 4, 5, 6, 9, 11, 13].map(|line| Position { line, column: 3 }));
}

#[test]
fn a_number_keeps_its_spelling_wherever_it_is() {
    let text =
        "é: [1.10, &a # 2\n  1.10, *a, !!float '1.10', &b !!float 1.10]\nb: [\"\u{85}\", 1.10]";
    let lists: BTreeMap<String, Vec<String>> = read(text).unwrap();
    assert_eq!((&lists["é"], &*lists["b"][1]), (&vec!["1.10".to_owned(); 5], "1.10"));
}

#[test]
fn bad_syntax_is_explained() {
    for (text, expected) in [
        (
            "a: 1\n---\nb: 2\n",
            "line 3, column 1: a second document starts here, and only one is allowed",
        ),
        ("a:\n\tb: 1\n", "line 2, column 1: YAML does not allow a tab here; indent with spaces"),
        (
            "a:\n  b: 1\n\tc: 1\n",
            "line 3, column 1: YAML does not allow a tab here; indent with spaces",
        ),
        ("a:\n  b: 1\n  b: 2\n", "line 3, column 3: a.b: duplicate key; it is also on line 2"),
        ("a:\n  <<: 1\n", "line 2, column 3: a.<<: a merge key takes a map or a list of maps"),
        (
            "a: {{ .Values.a }}\n",
            "line 1, column 5: a: a key must be text; is this a template that was not rendered?",
        ),
        (
            "é: b: c\n",
            "line 1, column 5: invalid YAML: mapping values are not allowed in this context",
        ),
        (
            "'a' @",
            "line 1, column 5: invalid YAML: found character that cannot start any token, while scanning for the next token",
        ),
        ("a: *b\n", "line 1, column 4: invalid YAML: unknown anchor"),
        (
            "a: !b c\n",
            "line 1, column 4: invalid YAML: a: tags are not supported; quote a value that starts with `!`",
        ),
    ] {
        assert_eq!(error(text), expected);
    }
}

#[test]
fn mistakes_of_pasting_are_named() {
    for (text, hint) in [
        ("```yaml\na: 1\n```", "; line 1 has a Markdown fence"),
        ("a: 1\nb:\u{A0}2\nc: 3\n", "; line 2 has a no-break space"),
        ("// note\n{\"a\": 1}", "; line 1 has `//`, but a comment starts with `#`"),
    ] {
        assert!(error(text).ends_with(hint), "{}", error(text));
    }
}

#[test]
fn an_error_is_one_printable_line() {
    assert_eq!(Node::default().error("é\n\t`b`").cause(), r"é\n\t`b`");
}

#[test]
fn other_encodings_are_refused_where_they_go_wrong() {
    let cause = "this is not text in UTF-8, or in UTF-16 with a byte-order mark; save it as UTF-8";
    assert_eq!(error(b"a: 1\n# caf\xE9\n"), format!("line 2, column 6: {cause}"));
    assert_eq!(error(b"a\0:\0"), format!("line 1, column 2: {cause}"));
    assert_eq!(error(b"\xFF\xFEa\0:"), format!("line 1, column 2: {cause}"));
    assert_eq!(error(b"\xFF\xFEa\0\0\xD8"), format!("line 1, column 2: {cause}"));
}

#[test]
fn size_and_depth_are_limited() {
    let too_large = "the document is too large once its aliases are expanded";
    let mut bomb = "a0: &a0 [x, x]\n".to_owned();
    for level in 1..40 {
        writeln!(bomb, "a{level}: &a{level} [*a{0}, *a{0}]", level - 1).unwrap();
    }
    assert!(error(bomb).ends_with(too_large));
    let long_text = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(1_000));
    assert!(error(long_text).ends_with(too_large));
    let long_key = format!("? {}\n: [{}]", "x".repeat(1_000_000), "1,".repeat(100_000));
    assert!(error(long_key).ends_with(too_large));

    let too_deep = "values are nested more than 64 levels deep";
    assert!(parse(format!("{}1{}", "[".repeat(64), "]".repeat(64)).as_bytes()).is_ok());
    assert!(error(format!("{}1{}", "[".repeat(65), "]".repeat(65))).ends_with(too_deep));
    assert!(error("[".repeat(100_000)).ends_with(too_deep));
    for level in [r#"["\"]","#, "[''']',", "[ # ]\n"] {
        assert!(error(level.repeat(500_000)).ends_with(too_deep), "{level}");
    }
    assert!(error("- ".repeat(100_000)).ends_with(too_deep));
    assert!(error("&a [*a]").ends_with(too_deep));

    assert!(error(" ".repeat(5 << 20)).ends_with("the text is over the limit of 4 MiB"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(2_000) })]

    #[test]
    fn any_text_is_parsed_or_refused_at_one_of_its_lines(
        text in r#"(a|é|1|: |- |\? |\n|\t|  |\[|\]|\{|\}|,|&a |\*a|<<|!|\||>|"|'|#|%|---\n){0,24}"#,
    ) {
        if let Err(error) = parse(text.as_bytes()) {
            prop_assert!((1..=text.lines().count() + 1).contains(&error.line()), "{error}");
        }
    }
}
