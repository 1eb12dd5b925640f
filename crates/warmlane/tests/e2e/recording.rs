//! `--record-trace` writes what a replay needs, and nothing that was said.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;
use warmlane_trace::Request;
use warmlane_workload::{TraceLimits, read_trace};

use crate::flow_control::{self, await_queue};
use crate::support::chat::{self, ANSWER, FINISH, OpenStream};
use crate::support::client::{fetch, get, post, send, with_headers};
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::MockPods;
use crate::support::wait::{eventually, eventually_eq};
use crate::support::warmlane::{self, LOG_USAGE, PLAINTEXT, Warmlane, command};

through_both_fronts!(a_chat_is_recorded_without_its_text, a_burst_is_recorded_whole_and_as_it_came);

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

async fn a_burst_is_recorded_whole_and_as_it_came(front: Front) {
    let (file, mut pods) = (tempfile::NamedTempFile::new().unwrap(), MockPods::start(1).await);
    let mut profile = flow_control::profile(json!({"maxRequests": 12}));
    profile["plugins"][0]["parameters"]["maxConcurrency"] = 8.into();
    let flags =
        [format!("--record-trace={}", file.path().display()), format!("--config-text={profile}")];
    let stack = Stack::start(front, &pods.addresses, &[&flags[0], &flags[1]]).await;

    // Of 24, 8 run, 8 wait for those, 4 give up waiting, and 4 find the queue full.
    let request = || chat::request(&[&"A question. ".repeat(50)]);
    let (mut clients, mut calls) = (Vec::new(), Vec::new());
    for _ in 0..8 {
        clients.push(stack.send(request()).await);
        calls.push(pods.next_call().await);
    }
    for waiting in 1..=12 {
        clients.push(stack.send(request()).await);
        await_queue(&stack, waiting).await;
    }
    for _ in 0..4 {
        assert_eq!(stack.fetch(request()).await.status, 429);
    }
    clients.truncate(16);
    await_queue(&stack, 8).await;
    for call in calls {
        call.answer(ANSWER);
    }
    for _ in 0..8 {
        pods.next_call().await.answer(ANSWER);
    }
    for client in clients {
        assert_eq!(client.reply().await.text().await, ANSWER);
    }

    eventually_eq(25, async || fs::read_to_string(&file).unwrap().matches('\n').count()).await;
    let text = fs::read_to_string(&file).unwrap();
    let lines: Vec<Request> =
        text.lines().skip(1).map(|it| serde_json::from_str(it).unwrap()).collect();
    let ended = |outcome: &'static str| lines.iter().filter(move |line| line.outcome == outcome);
    assert_eq!(["completed", "cancelled", "rejected"].map(|it| ended(it).count()), [16, 4, 4]);
    // Those that waited came before the first refusal, though they were released after the last.
    let arrivals = |outcome| ended(outcome).map(|line| line.arrival_us);
    assert!(arrivals("completed").max() < arrivals("rejected").min(), "{text}");
    assert!(lines.iter().all(|line| line.prompt_blocks.len() == 2), "{text}");
    assert_eq!(read_trace(file.path(), &TraceLimits::default(), 1).unwrap().requests(), 24);
}

/// The binary with `flags`, whose files cannot grow past a few KiB. The shell applies `redirection`.
fn with_small_files(pods: &MockPods, flags: &[&str], redirection: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(format!(r#"ulimit -f 8 && exec "$0" "$@" {redirection}"#));
    shell.arg(command(&[]).get_program());
    shell.args(flags).arg(PLAINTEXT).arg(warmlane::endpoints_flag(&pods.addresses));
    shell
}

/// Has more requests served than the lines of such a file can tell of.
async fn serve_many(address: SocketAddr, pods: &mut MockPods) {
    for _ in 0..80 {
        let pending = send(address, chat::request(&["Hello"])).await;
        pods.next_call().await.answer(ANSWER);
        assert_eq!(pending.reply().await.text().await, ANSWER);
    }
}

#[tokio::test]
async fn a_limit_on_file_size_stops_only_the_recording() {
    let (file, mut pods) = (tempfile::NamedTempFile::new().unwrap(), MockPods::start(1).await);
    let flag = format!("--record-trace={}", file.path().display());
    let mut warmlane = Warmlane::launch(with_small_files(&pods, &[&flag], "")).await;
    serve_many(warmlane.http, &mut pods).await;
    warmlane
        .process
        .line_with("WARN the recording has stopped, and serving goes on: File too large")
        .await;
    serve_many(warmlane.http, &mut pods).await;
    warmlane.process.signal(Signal::INT);
    assert!(warmlane.process.exit_status().await.success());

    let written = read_trace(file.path(), &TraceLimits::default(), 1).unwrap().requests();
    assert!((10..80).contains(&written), "{written}");
}

#[tokio::test]
async fn a_log_that_cannot_be_written_stops_nothing() {
    let (file, mut pods) = (tempfile::NamedTempFile::new().unwrap(), MockPods::start(1).await);
    let redirection = format!("2>'{}'", file.path().display());
    let mut process = warmlane::spawn(with_small_files(&pods, &[LOG_USAGE], &redirection));
    let address = eventually("the log to name the port", async || {
        let log = fs::read_to_string(&file).unwrap();
        let (_, rest) = log.split_once("INFO ready")?.0.split_once("port=http-port address=")?;
        rest.split_whitespace().next()?.parse().ok()
    })
    .await;
    serve_many(address, &mut pods).await;
    process.signal(Signal::INT);
    assert!(process.exit_status().await.success());
    let logged = fs::read_to_string(&file).unwrap().matches("request ended").count();
    assert!((1..70).contains(&logged), "{logged}");
}

#[tokio::test]
async fn a_request_past_a_limit_is_recorded_too() {
    let (file, mut pods) = (tempfile::NamedTempFile::new().unwrap(), MockPods::start(1).await);
    let flag = format!("--record-trace={}", file.path().display());
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &[&flag, "--max-streams=1"]).await;
    let _running = (stack.send(chat::request(&["first"])).await, pods.next_call().await);
    let question = "A question. ".repeat(50);
    let status = stack.fetch(chat::request(&[&question])).await.status;

    let line: Request = eventually("its line", async || {
        serde_json::from_str(fs::read_to_string(&file).unwrap().lines().nth(1)?).ok()
    })
    .await;
    assert_eq!((&*line.outcome, line.status), ("rejected", Some(status)));
    assert_eq!(line.prompt_tokens as usize, chat::body(&[&question]).len() / 4);
}

#[tokio::test]
async fn the_admin_port_records_one_model_until_it_is_stopped() {
    const ROUTE: &str = "/api/v1/recording";
    let mut pods = MockPods::serving(&["other", "sim", "sim"]).await;
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &[]).await;
    let start =
        async |query: &str| fetch(stack.warmlane.admin, post(&format!("{ROUTE}{query}"), "")).await;
    let is_recording =
        async || fetch(stack.warmlane.admin, get(ROUTE)).await.json().await["is_recording"] == true;
    assert_eq!(start("?model=none").await.status, 404);
    drop(start("").await);
    eventually_eq(false, &is_recording).await;

    chat::complete(&stack, &mut pods, chat::request(&["Before"])).await;
    let recording = start("?model=sim").await;
    assert_eq!((recording.status, start("").await.status), (200, 409));
    chat::complete(
        &stack,
        &mut pods,
        post(chat::PATH, chat::body(&["Other"]).replace("sim", "other")),
    )
    .await;
    let mut stream = OpenStream::start(&stack, &mut pods, "During", "Hi").await;
    let stop = http::Request::delete(ROUTE).body(crate::support::body::whole("")).unwrap();
    assert_eq!(
        fetch(stack.warmlane.admin, stop).await.json().await,
        json!({"is_recording": false})
    );
    chat::complete(&stack, &mut pods, chat::request(&["After"])).await;
    stream.relay(FINISH).await;
    stream.end().await;

    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, recording.text().await).unwrap();
    let workload = read_trace(file.path(), &TraceLimits::default(), 1).unwrap();
    let [seen] = workload.observations() else { panic!("{workload:?}") };
    assert_eq!((workload.requests(), seen.served.pods, seen.is_complete), (1, 2, true));
    assert!(
        seen.arrival < seen.sent
            && Some(seen.sent) < seen.first_token
            && seen.first_token < Some(seen.end)
    );
}
