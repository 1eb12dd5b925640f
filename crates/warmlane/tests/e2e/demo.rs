//! `warmlane demo`, the first thing that a new user runs.

use std::process::Command;

use rustix::process::Signal;

use crate::support::process::Process;
use crate::support::warmlane::{self, command};

#[tokio::test]
async fn later_turns_are_cached_and_the_lines_to_try_work() {
    let mut demo = warmlane::spawn(command(&["demo"]));
    let curl_line = demo.line_with("curl ").await;
    let lines = demo.lines();
    for chat in ["travel", "baking", "coding"] {
        let turns: Vec<Row> =
            lines.iter().filter(|line| line.starts_with(chat)).map(|line| row(line)).collect();
        assert_eq!(turns.iter().map(|row| row.turn).collect::<Vec<_>>(), [1, 2, 3]);
        assert_eq!(turns[0].cached_tokens, 0);
        for (earlier, later) in turns.iter().zip(&turns[1..]) {
            assert_eq!(later.pod, earlier.pod);
            // More than the earlier prompt can only be cached if its answer is.
            assert!(later.cached_tokens > earlier.prompt_tokens);
        }
    }

    let mut shell = Command::new("sh");
    shell.args(["-c", &curl_line]).env("no_proxy", "127.0.0.1");
    let mut curl = Process::spawn(shell);
    assert!(curl.exit_status().await.success());
    for text in ["HTTP/1.1 200 OK", "x-sim-pod: pod-", "data: [DONE]"] {
        curl.line_with(text).await;
    }

    demo.line_with("The status page is at http://127.0.0.1:").await;
    let mut shell = Command::new("sh");
    shell.args(["-c", &demo.line_with(" explain ").await]);
    let mut explain = Process::spawn(shell);
    assert!(explain.exit_status().await.success());
    explain.line_with("picked").await;

    demo.signal(Signal::INT);
    assert!(demo.exit_status().await.success());
}

#[tokio::test]
async fn a_hand_over_from_a_prefill_pod_is_shown() {
    let profile = include_str!("../../profiles/prefill-decode.yaml");
    let demo = warmlane::spawn(command(&[
        "demo",
        "--pods=2",
        "--prefill-pods=1",
        "--config-text",
        profile,
    ]));
    demo.line_with("curl ").await;
    let lines = demo.lines();
    let turns = lines.iter().filter(|line| line.starts_with("baking"));
    assert_eq!(
        turns.map(|line| row(line).pod).collect::<Vec<_>>(),
        ["pod-1>pod-2", "pod-2", "pod-2"]
    );
}

struct Row<'a> {
    turn: u32,
    pod: &'a str,
    prompt_tokens: u32,
    cached_tokens: u32,
}

fn row(line: &str) -> Row<'_> {
    let cells: Vec<&str> = line.split_whitespace().collect();
    let number = |column: usize| cells[column].parse().unwrap();
    Row { turn: number(1), pod: cells[2], prompt_tokens: number(3), cached_tokens: number(4) }
}
