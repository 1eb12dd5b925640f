use super::*;

#[test]
fn each_line_is_a_streamed_request_of_blocks() {
    let workload = read(TWO_LINES);
    let starts = workload.conversations().iter().map(|conversation| conversation.start.as_millis());
    assert_eq!(starts.collect::<Vec<_>>(), [0, 1500]);
    let [first, second] = turns(&workload)[..] else { panic!("{workload:?}") };
    assert_eq!((lengths(first), lengths(second)), (vec![512, 88], vec![512, 512, 6]));
    assert_eq!(shared_tokens(first, second), 512);
    assert_eq!((first.answer.tokens, second.answer.tokens), (7, 1));
    assert_ne!(first.answer.id, second.answer.id);
    assert!(first.is_streaming && first.asks_for_usage);
}

#[test]
fn a_long_prompt_loses_its_tail() {
    let limits = TraceLimits { max_prompt_tokens: 700, ..TraceLimits::default() };
    let workload = read_with(TWO_LINES, &limits, 1).unwrap();
    assert_eq!(
        turns(&workload).into_iter().map(lengths).collect::<Vec<_>>(),
        [[512, 88], [512, 188]]
    );
}

#[test]
fn spelling_does_not_matter() {
    let array = format!("[{}]", TWO_LINES.replacen('\n', ",", 1));
    let pretty = format!("{:#}", serde_json::from_str::<serde_json::Value>(&array).unwrap());
    for text in [
        format!("\u{feff}\n{}", TWO_LINES.replace('\n', "\r\n\r\n")),
        TWO_LINES.trim_end().replace("600", "6e2").replace("[0,", "[0.0,"),
        TWO_LINES.replace('{', r#"{"note": "}\"{\\", "#),
        array,
        pretty,
    ] {
        assert_eq!(read(&text), read(TWO_LINES), "{text}");
    }
}

#[test]
fn a_bad_line_is_named_with_its_cause() {
    for (good, bad, cause) in [
        (r#""timestamp": 2000, "#, "", "missing field `timestamp`"),
        ("2000", "-1", "timestamp: -1 is negative"),
        ("2000", "NaN", "timestamp: expected a finite number"),
        ("2000", "-Infinity", "timestamp: expected a finite number"),
        ("2000", "1e300", "timestamp: 1e300 is too large for a time"),
        ("1030", "\"many\"", "input_length: invalid type: string \"many\", expected a number"),
        ("1030", "1030.5", "input_length: 1030.5 is not a whole number"),
        (
            "1030",
            "4e9",
            "hash_ids: it has 3, but an input_length of 4000000000 needs 7812500, at 512 tokens an id",
        ),
        (
            "1030",
            "48",
            "hash_ids: it has 3, but an input_length of 48 needs 1, at 512 tokens an id",
        ),
        ("h\": 0", "h\": 4e9", "output_length: 4000000000 is over the limit of 1000000 tokens"),
        ("2, 3", "null, 3", "hash_ids[1]: invalid type: null, expected an integer of 64 bits"),
        ("2, 3]", "2 3]", "hash_ids: not valid JSON: expected `,` or `]`"),
        ("2, 3]}", "2,", "the JSON object that starts here is cut off"),
        ("{\"timestamp\": 2000", "oops", "expected a JSON object, found `o`"),
    ] {
        let text = format!("\n{}{TWO_LINES}", TWO_LINES.replace(good, bad));
        assert_eq!(error(text), format!("trace: line 3: {cause}"));
    }
}

#[test]
fn what_is_no_trace_is_an_error() {
    for empty in ["", " \n", "[]"] {
        assert_eq!(error(empty), "trace has no requests to replay");
    }
    assert_eq!(error("time,tokens\n1,2"), "trace: line 1: expected a JSON object, found `t`");
    assert!(error(r#"{"name": 1}"#).starts_with("trace: line 1: this is no known trace"));
    assert_eq!(
        error(format!("[{TWO_LINES}")),
        "trace: line 1: the array that starts here is cut off"
    );
}
