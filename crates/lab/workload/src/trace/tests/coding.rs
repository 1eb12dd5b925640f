use serde_json::{Value, json};

use super::*;

fn log() -> Value {
    json!({"block_size": 4, "tool_tokens": 6, "requests": [
        {"t": 0, "type": "s", "in": 10, "out": 5, "hash_ids": [1, 2]},
        {"t": 9, "type": "n", "in": 12, "out": 0, "hash_ids": [1, 2, 3], "think_time": 2.5},
        {"t": 16, "type": "n", "in": 17, "out": 3, "hash_ids": [1, 2, 3, 4], "think_time": null},
        {"t": 9000, "type": "s", "in": 4e9, "out": 3, "hash_ids": [1]},
    ]})
}

#[test]
fn a_log_is_a_conversation_with_capped_pauses() {
    let workload = read(format!("{:#}", log()));
    assert_eq!(workload.conversations().len(), 1);
    let describe = |turn: &&Turn| {
        (turn.think_time.as_millis(), lengths(turn), turn.answer.tokens, turn.is_streaming)
    };
    let turns = turns(&workload);
    assert_eq!(
        turns.iter().map(describe).collect::<Vec<_>>(),
        [
            (0, vec![4, 4, 2], 5, true),
            (2500, vec![4, 4, 4], 1, false),
            (7000, vec![4, 4, 4, 4, 1], 3, false),
            (300_000, vec![4, 131_068], 3, true),
        ]
    );
    assert_eq!([shared_tokens(turns[0], turns[1]), shared_tokens(turns[1], turns[2])], [8, 12]);

    let limits = TraceLimits { max_turns: 2, ..TraceLimits::default() };
    assert_eq!(read_with(log().to_string(), &limits, 1).unwrap().requests(), 2);
}

#[test]
fn conversations_share_only_their_tools_unless_ids_are_global() {
    for (scope, shared) in [("local", 4), ("global", 8)] {
        let mut log = log();
        log["hash_id_scope"] = scope.into();
        let workload = read(format!("{log}\n{log}"));
        assert_eq!(shared_tokens(turns(&workload)[0], turns(&workload)[4]), shared);
    }
}

#[test]
fn a_subagent_runs_in_the_place_of_its_entry() {
    let mut log = log();
    log["requests"][1] = json!({"t": 3, "type": "subagent", "tool_tokens": 0, "requests": [
        {"t": 0, "type": "n", "in": 5, "out": 1, "hash_ids": [7]},
        {"t": 2, "type": "n", "in": 6, "out": 1, "hash_ids": [7]},
    ]});
    let workload = read(log.to_string());
    let turns = turns(&workload);
    let described = turns.iter().map(|turn| (turn.think_time.as_secs(), turn.prompt_tokens()));
    assert_eq!(described.take(4).collect::<Vec<_>>(), [(0, 10), (0, 5), (2, 6), (16, 17)]);
    assert_eq!([shared_tokens(turns[0], turns[1]), shared_tokens(turns[1], turns[2])], [0, 4]);
}

#[test]
fn the_seed_decides_the_starts() {
    let text = log().to_string().repeat(400);
    let read = |seed| read_with(&text, &TraceLimits::default(), seed).unwrap();
    let workload = read(1);
    assert!(workload == read(1) && workload != read(2));
    assert_eq!(workload.conversations()[0].start, Duration::ZERO);
    assert!((3400..4600).contains(&workload.conversations()[399].start.as_secs()));
}

#[test]
fn an_error_has_the_line_and_the_path_of_its_field() {
    let text = "{\"block_size\": 4, \"requests\": [\n{\"t\": 0, \"type\": \"s\", \"in\": 1, \"out\": 1, \"hash_ids\": []}]}";
    for (good, bad, message) in [
        ("\"in\": 1", "\"in\": -1", "line 2: requests[0].in: -1 is negative"),
        ("\"out\": 1,", "", "line 2: requests[0]: missing field `out`"),
        ("\"s\"", "\"x\"", "line 2: requests[0]: `type` must be s, n or subagent"),
        ("4", "0", "line 1: block_size: must be above 0"),
    ] {
        assert_eq!(error(text.replace(good, bad)), format!("trace: {message}"));
    }
    let deep =
        format!("{}{}", r#"{"block_size": 4, "requests": ["#.repeat(5000), "]}".repeat(5000));
    assert!(error(deep).ends_with("recursion limit exceeded"));
    assert_eq!(
        error(format!("{TWO_LINES}{text}")),
        "trace: line 3: this is of a coding-conversation trace, and what came before is of a Mooncake trace"
    );
}
