use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use warmlane_yaml::{GoDuration, Node, parse};

use crate::read;

#[derive(Debug, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    block_size: u16,
    ratio: f64,
    watch: bool,
    timeout: Option<GoDuration>,
    mode: Mode,
    labels: BTreeMap<String, String>,
    pods: Vec<Pod>,
}

impl Default for Settings {
    fn default() -> Self {
        let (labels, pods) = Default::default();
        Self {
            block_size: 16,
            ratio: 0.5,
            watch: false,
            timeout: None,
            mode: Mode::Fast,
            labels,
            pods,
        }
    }
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
enum Mode {
    Fast,
    Limited(u8),
}

#[derive(Debug, Deserialize, PartialEq)]
struct Pod {
    name: String,
}

#[test]
fn null_is_absent() {
    assert_eq!(Node::default().deserialize(), Ok(Settings::default()));
    assert_eq!(read("blockSize:\nratio: null\npods: ~"), Ok(Settings::default()));
    assert_eq!(Node::default().deserialize::<Pod>().unwrap_err().cause(), "missing field `name`");
}

#[test]
fn keys_match_in_any_case() {
    assert_eq!(read::<Settings>("BLOCKsize: 3").unwrap().block_size, 3);
    let document = parse(b"{ab: 1, AB: 2}").unwrap();
    assert_eq!(document.get("AB").unwrap().deserialize(), Ok(2));
    assert_eq!(document.get("Ab").unwrap().deserialize(), Ok(1));
}

#[test]
fn the_wanted_type_decides_what_a_scalar_is() {
    for text in ["1000", "'1000'", "1e3", "1000.0", "1_000", "0x3E8", "+1000"] {
        assert_eq!(read(text), Ok(1000_u16), "{text}");
        assert_eq!(read(text), Ok(1000.0), "{text}");
    }
    for text in ["true", "'true'", "True", "yes", "on"] {
        assert_eq!(read(text), Ok(true), "{text}");
    }
    for text in ["1.10", "007", "0x1F", "1e3", "True", "no", "99999999999999999999999"] {
        assert_eq!(read(text), Ok(text.to_owned()));
    }
    assert_eq!(
        read("{1.10: 1, 1.1: 2}"),
        Ok(BTreeMap::from([("1.10".to_owned(), 1), ("1.1".to_owned(), 2)]))
    );
    assert_eq!(read("0"), Ok(GoDuration(Duration::ZERO)));
    assert_eq!(read("[fast, limited: '3']"), Ok([Mode::Fast, Mode::Limited(3)]));
}

#[test]
fn a_type_that_takes_anything_gets_what_yaml_says() {
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(untagged)]
    enum Any {
        Boolean(bool),
        Integer(i64),
        Float(f64),
        Text(String),
    }
    let expected = [Any::Boolean(true), Any::Integer(-1), Any::Float(1.5), Any::Text("1".into())];
    assert_eq!(read("[true, -1, 1.5, '1']"), Ok(expected));
}

#[test]
fn errors_give_place_and_cause() {
    for (text, expected) in [
        (
            "blokSize:",
            "line 1, column 1: blokSize: unknown key `blokSize`; did you mean `blockSize`?",
        ),
        (
            "pods:\n- name: a\n- zone: b",
            "line 3, column 3: pods[1].zone: unknown key `zone`; expected `name`",
        ),
        ("pods:\n- name: a\n- name:", "line 3, column 3: pods[1]: missing field `name`"),
        ("pods: a", "line 1, column 7: pods: expected a list, found `a`"),
        ("ratio: 1\nRatio: 2", "line 1, column 1: duplicate field `ratio`"),
        ("ratio: 0,5", "line 1, column 8: ratio: expected a number, found `0,5`"),
        ("ratio: NaN", "line 1, column 8: ratio: expected a number, found `NaN`"),
        ("blockSize: 1.5", "line 1, column 12: blockSize: expected a whole number, found `1.5`"),
        (
            "blockSize: -1",
            "line 1, column 12: blockSize: expected a whole number from 0 to 65535, found `-1`",
        ),
        ("watch: 1", "line 1, column 8: watch: expected true or false, found `1`"),
        ("mode: fsat", "line 1, column 7: mode: unknown value `fsat`; did you mean `fast`?"),
        ("labels: {a: [b]}", "line 1, column 10: labels.a: expected text, found a list"),
        ("timeout: -1s", "line 1, column 10: timeout: a duration cannot be negative"),
        ("- a", "line 1, column 1: expected a map, found a list"),
    ] {
        assert_eq!(read::<Settings>(text).unwrap_err(), expected);
    }
    assert_eq!(
        read::<[u8; 1]>("[1, 2]").unwrap_err(),
        "line 1, column 5: [1]: the list has too many items"
    );
}

#[test]
fn lenient_reading_ignores_unknown_keys_at_every_level() {
    let document = parse(b"zone: a\npods:\n- {zone: b, name: c}").unwrap();
    let settings: Settings = document.deserialize_leniently().unwrap();
    assert_eq!(settings.pods, [Pod { name: "c".into() }]);
}

#[test]
fn taking_a_map_apart_finds_every_fault() {
    let document = parse(b"nmae: a\nPORT: 1\nport: 2\nzone:\nx: 3").unwrap();
    let mut errors = Vec::new();
    let fields = document.fields(["name", "port", "zone"], &mut errors);
    assert_eq!(fields.map(|field| field.map(|node| node.position().line)), [None, Some(2), None]);
    assert_eq!(
        errors.iter().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "line 1, column 1: nmae: unknown key `nmae`; did you mean `name`?",
            "line 3, column 1: port: duplicate field `port`",
            "line 5, column 1: x: unknown key `x`; expected `name`, `port` or `zone`",
        ]
    );
}
