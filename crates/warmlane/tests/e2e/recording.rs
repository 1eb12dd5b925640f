//! `--record-trace` writes what a replay needs, and nothing that was said.

use std::fs;

use rustix::process::Signal;
use warmlane_workload::{TraceLimits, read_trace};

use crate::support::chat::{self, FINISH, OpenStream};
use crate::support::client::with_headers;
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::MockPods;
use crate::support::wait::eventually_eq;
use crate::support::warmlane::{self, command};

through_both_fronts!(a_chat_is_recorded_without_its_text);

async fn a_chat_is_recorded_without_its_text(front: Front) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.jsonl");
    let flag = format!("--record-trace={}", path.display());
    let mut pods = MockPods::start(1).await;
    let mut stack = Stack::start(front, &pods.addresses, &[&flag]).await;
    let (question, answer) = ("A private question. ".repeat(20), "A private answer. ".repeat(100));
    let recorded_lines = async || fs::read_to_string(&path).unwrap().lines().count();

    let mut stream = OpenStream::start(&stack, &mut pods, &question, &answer).await;
    stream.relay(FINISH).await;
    stream.end().await;
    eventually_eq(2, recorded_lines).await;
    let next_turn = chat::request(&[&question, &answer, "Go on"]);
    chat::complete(&stack, &mut pods, with_headers(next_turn, &[("x-request-id", "private")]))
        .await;
    eventually_eq(3, recorded_lines).await;

    let _unfinished = OpenStream::start(&stack, &mut pods, "Another", "Well").await;
    let process = &mut stack.warmlane.process;
    process.signal(Signal::INT);
    assert!(process.exit_status().await.success());
    process.line_with("the recording has ended written=3 dropped=0").await;

    let text = fs::read_to_string(&path).unwrap();
    assert!(text.starts_with(r#"{"format":"warmlane-trace","version":1,"block_bytes":256,"#));
    assert!(text.lines().last().unwrap().contains(r#""outcome":"shutdown""#), "{text}");
    assert!(["private", "sim", "127.0.0.1"].iter().all(|word| !text.contains(word)), "{text}");

    let workload = read_trace(&path, &TraceLimits::default(), 1).unwrap();
    assert_eq!(workload.requests(), 3);
    let [first, second] = &workload.conversations()[0].turns[..] else { panic!("{workload:?}") };
    assert_eq!((first.answer.tokens, second.prompt[0]), (450, first.prompt[0]));
    assert_eq!(second.prompt[1].id, first.answer.id);
    assert!(second.prompt[1].tokens > 450 - 64);

    let mut again = warmlane::spawn(command(&[&flag, &warmlane::endpoints_flag(&pods.addresses)]));
    assert!(!again.exit_status().await.success());
    again.line_with("the file is not empty").await;
    assert_eq!(fs::read_to_string(&path).unwrap(), text);
}
