//! Requests through a pipeline of scripted plugins, with every kind of fault.

#![cfg(test)]

mod fixture;
mod holding;
mod large_pools;
mod limits;
mod retries;
mod router;
mod scripted;
mod sick_pods;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use warmlane_failures as _;
use warmlane_plugin::runtime::{Named, Pipeline, Profile};
use warmlane_plugin::*;
use warmlane_pool::{Pool, PoolSettings};
use warmlane_testkit::{Harness, TestWorld};

use self::fixture::{Fixture, Sent, pipeline};
use self::scripted::Scripted;
use warmlane_director::{
    Director, DirectorSettings, Dispatch, Limits, LocalReply, Request, Subset, Trust,
};

const CHAT: &str =
    r#"{"model":"m","messages":[{"role":"user","content":"a prompt that is never logged"}]}"#;
const TEXT: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"hi\"}}]}\n\n";
const FINISH: &str = "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\n";

fn open_stream(request: &mut Request, status: u16) -> HeaderEdits {
    request.on_headers(status, Headers::from_iter([("content-type", "text/event-stream")]), None)
}

fn answer(mut request: Request) {
    open_stream(&mut request, 200);
    request.on_chunk([TEXT, FINISH].concat().as_bytes(), true);
}

/// A streamed chat that no other `number` gives.
fn numbered(number: usize) -> String {
    format!(r#"{{"model":"m","stream":true,"messages":[{{"role":"user","content":"{number}"}}]}}"#)
}

fn end(pod: &str, outcome: Outcome, answer: &str) -> Vec<(String, Outcome, String)> {
    vec![(pod.to_owned(), outcome, answer.to_owned())]
}

#[tokio::test(start_paused = true)]
async fn a_faulty_plugin_costs_no_other_its_end() {
    let fixture = Fixture::new();
    let survivable = [
        "produce panics",
        "produce fails",
        "produce hangs",
        "score panics",
        "score fails",
        "pick panics",
    ];
    for fault in survivable.into_iter().chain([
        "pick fails",
        "on_headers panics",
        "on_chunk panics",
        "on_end panics",
    ]) {
        let mut request = fixture.chat(&[("fault", fault)]).await.request;
        open_stream(&mut request, 200);
        request.on_chunk(TEXT.as_bytes(), false);
        request.on_chunk(FINISH.as_bytes(), true);
        drop(request);
        assert_eq!(fixture.settled(), end("a", Outcome::Completed, "hi"), "{fault}");
    }
    for (fault, status, ends) in [
        ("place panics", 500, vec![]),
        ("filter panics", 503, vec![]),
        ("filter fails", 429, vec![]),
        ("pre_request panics", 500, end("a", Outcome::Rejected, "")),
        ("pre_request fails", 500, end("a", Outcome::Rejected, "")),
        ("pre_request forbids", 403, end("a", Outcome::Rejected, "")),
    ] {
        assert_eq!(
            fixture.send(CHAT, &[("fault", fault)], None).await.unwrap_err().status,
            status,
            "{fault}"
        );
        assert_eq!(fixture.settled(), ends, "{fault}");
    }
    assert_eq!(fixture.total("warmlane_plugin_failures_total").to_string(), "14");
}

#[tokio::test(start_paused = true)]
async fn the_outcome_says_how_a_request_ended() {
    for (status, chunks, has_end_flag, outcome) in [
        (None, vec![], false, Outcome::Cancelled),
        (Some(200), vec![], false, Outcome::Cancelled),
        (Some(200), vec![TEXT], false, Outcome::Cancelled),
        (Some(200), vec![TEXT, "data: [DONE]\n\n"], false, Outcome::Cancelled),
        (Some(200), vec![TEXT], true, Outcome::EngineError),
        (Some(200), vec![TEXT, FINISH], false, Outcome::Completed),
        (Some(200), vec![TEXT, FINISH, "data: [DO", "NE]\n\n"], true, Outcome::Completed),
        (Some(200), vec![TEXT, "data: {\"error\":{}}\n\n"], false, Outcome::EngineError),
        (Some(200), vec![": ping\n\n"], true, Outcome::EngineError),
        (Some(204), vec![], true, Outcome::Completed),
        (Some(503), vec!["overloaded"], true, Outcome::EngineError),
    ] {
        // On one fixture, the failures would add up and demote the pod.
        let fixture = Fixture::new();
        let mut request = fixture.chat(&[]).await.request;
        if let Some(status) = status {
            open_stream(&mut request, status);
        }
        for chunk in &chunks {
            request.on_chunk(chunk.as_bytes(), false);
        }
        assert_eq!(fixture.loads()[0].requests, 1, "only the transport's end releases a request");
        if has_end_flag {
            request.finish(&Headers::default());
        } else {
            drop(request);
        }
        assert_eq!(
            fixture.settled().iter().map(|end| end.1).collect::<Vec<_>>(),
            [outcome],
            "{chunks:?}"
        );
    }

    let fixture = Fixture::new();
    assert_eq!(fixture.chat(&[]).await.request.fail("connection refused").status, 502);
    assert_eq!(fixture.settled(), end("a", Outcome::EngineError, ""));
    let fixture = Fixture::new();
    fixture.chat(&[]).await.request.finish(&Headers::from_iter([("grpc-status", "13")]));
    assert_eq!(fixture.settled(), end("a", Outcome::EngineError, ""));
    let fixture = Fixture::new();
    let request = fixture.chat(&[]).await.request;
    fixture.director.stop();
    drop(request);
    assert_eq!(fixture.settled(), end("a", Outcome::Shutdown, ""));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_leaves_during_a_producer_leaves_nothing() {
    let fixture = Fixture::new();
    let routing = fixture.send(CHAT, &[("fault", "produce hangs")], None);
    assert!(fixture.host.timeout(Duration::from_millis(100), routing).await.is_err());
    assert_eq!(fixture.settled(), []);
}

#[tokio::test(start_paused = true)]
async fn a_pick_is_visible_to_the_next_even_under_one_request_id() {
    let fixture = Fixture::new();
    let (first, second) = (
        fixture.chat(&[("x-request-id", "1")]).await,
        fixture.chat(&[("x-request-id", "1")]).await,
    );
    assert_eq!(
        [&*first.dispatch.destinations, &*second.dispatch.destinations],
        ["127.0.0.1:1,127.0.0.1:2", "127.0.0.1:2,127.0.0.1:1"]
    );
    assert_eq!(first.dispatch.body, CHAT);
    drop(first);
    assert_eq!(fixture.loads(), [Load::default(), Load::new(1, 107)]);
}

#[tokio::test(start_paused = true)]
async fn load_follows_the_pod_that_served_and_prefill_ends_at_the_first_chunk() {
    let fixture = Fixture::new();
    let mut request = fixture.chat(&[("stage", "")]).await.request;
    assert_eq!(fixture.loads(), [Load::new(1, 107), Load::new(1, 107)]);
    request.on_headers(200, Headers::default(), "127.0.0.1:2".parse().ok());
    assert_eq!(fixture.loads(), [Load::default(), Load::new(2, 214)]);
    request.on_chunk(b"{", false);
    assert_eq!(fixture.loads(), [Load::default(), Load::new(1, 7)]);
    drop(request);
    assert_eq!(fixture.settled(), end("b", Outcome::Cancelled, ""));
}

#[tokio::test(start_paused = true)]
async fn a_client_cannot_steer_and_a_generated_id_goes_both_ways() {
    let fixture = Fixture::new();
    let Sent { mut request, dispatch } = fixture
        .chat(&[("X-Prefiller-Host-Port", "evil:1"), ("x-gateway-destination-endpoint", "evil:1")])
        .await;
    let response_edits = open_stream(&mut request, 200);
    let id = response_edits.iter().next().unwrap();
    assert_eq!((id.0, id.1.unwrap().len()), ("x-request-id", 36));
    assert_eq!(
        dispatch.headers.iter().collect::<Vec<_>>(),
        [
            ("x-prefiller-host-port", None),
            id,
            ("x-gateway-destination-endpoint", Some("127.0.0.1:1,127.0.0.1:2"))
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn the_subset_limits_the_candidates() {
    let fixture = Fixture::new();
    for (entries, expected) in [
        (vec!["junk", "127.0.0.1:2"], Ok("127.0.0.1:2".to_owned())),
        (vec!["127.0.0.1"], Ok("127.0.0.1:1,127.0.0.1:2".to_owned())),
        (vec!["127.0.0.1:3"], Err(503)),
        (vec![], Err(503)),
    ] {
        let result = fixture.send(CHAT, &[], Some(entries.into_iter().collect())).await;
        assert_eq!(
            result.map(|sent| sent.dispatch.destinations).map_err(|refusal| refusal.status),
            expected
        );
    }
}

#[tokio::test(start_paused = true)]
async fn bad_input_is_refused_without_quoting_it() {
    let fixture = Fixture::new();
    let (at_limit, over_limit) = (format!("{CHAT:200}"), format!("{CHAT:201}"));
    assert!(fixture.send(&at_limit, &[], None).await.is_ok());
    fixture.settled();
    fixture.pool.set_endpoints([]);
    for (body, length, status, cause) in [
        (&CHAT[..70], "70", 400, "unexpected end at byte 70"),
        (&over_limit, "1", 413, "limit of 200 bytes"),
        ("", "201", 413, "limit of 200 bytes"),
        (CHAT, "1", 503, "no endpoints"),
    ] {
        let refusal = fixture.send(body, &[("content-length", length)], None).await.unwrap_err();
        let text = String::from_utf8_lossy(&refusal.body);
        assert!(
            refusal.status == status && text.contains(cause) && !text.contains("prompt"),
            "{text}"
        );
    }
    assert_eq!(
        (fixture.settled(), fixture.total("llm_d_epp_request_error_total").to_string()),
        (vec![], "4".to_owned())
    );
}

#[tokio::test(start_paused = true)]
async fn clients_cannot_make_series_without_end() {
    let fixture = Fixture::new();
    for number in 0..1100 {
        drop(fixture.chat(&[("x-llm-d-inference-fairness-id", &number.to_string())]).await);
    }
    let page = fixture.host.metrics().render();
    let series: Vec<_> =
        page.lines().filter(|line| line.starts_with("llm_d_epp_request_total")).collect();
    assert_eq!(series.len(), 33);
    assert!(series[32].ends_with(r#"fairness_id="other",priority="0"} 1068"#), "{}", series[32]);
}

#[tokio::test(start_paused = true)]
async fn refused_requests_do_not_use_up_the_series_of_served_ones() {
    let fixture = Fixture::new();
    for number in 0..1100 {
        fixture.send(&format!(r#"{{"model":"junk{number}","#), &[], None).await.unwrap_err();
    }
    drop(fixture.chat(&[]).await);
    let page = fixture.host.metrics().render();
    assert!(page.contains(r#"llm_d_epp_request_total{model_name="m","#));
    assert!(page.lines().count() < 1200);
}

#[tokio::test]
async fn a_request_ends_on_the_pipeline_that_it_began_on() {
    let (fixture, successor) = (Fixture::new(), Arc::<Scripted>::default());
    let open = fixture.chat(&[]).await;
    let mut arriving =
        fixture.director.begin("/v1/models".to_owned(), Headers::default(), Trust::Trusted);
    fixture.director.main_route().replace_pipeline(pipeline(&Arc::default(), &successor));

    arriving.dispatch().await.unwrap();
    let later = (arriving, fixture.chat(&[]).await);
    assert_eq!(fixture.loads().iter().map(|load| load.requests).collect::<Vec<_>>(), [2, 1]);
    drop((open, later));
    assert_eq!((fixture.settled().len(), successor.ends.lock().len()), (2, 1));
    assert_eq!(Arc::strong_count(&fixture.recording), 1, "the old pipeline has been freed");
}

#[tokio::test]
async fn a_dry_run_says_why_and_leaves_no_trace() {
    let fixture = Fixture::new();
    let _busy = fixture.chat(&[]).await;
    let before = fixture.host.metrics().render();
    let dry_run = async |fault| {
        let headers = Headers::from_iter([("fault", fault)]);
        fixture.director.begin_dry_run("/v1/models".to_owned(), headers).decide().await
    };

    let decision = dry_run("none").await;
    assert_eq!(decision.result, Ok(1));
    assert_eq!(decision.endpoint(&decision.candidates[1]).id().name(), "b");
    let [run] = &decision.runs[..] else { panic!("one profile should have run") };
    assert_eq!((&run.filters[0].kept, &run.picked), (&Some(vec![0, 1]), &vec![1, 0]));
    assert_eq!(run.scorers[0].scores, Some(vec![0.5, 1.0 / 1.1]));

    let decision = dry_run("filter fails").await;
    assert_eq!(decision.result.unwrap_err().code, ErrorCode::ResourceExhausted);
    assert_eq!(decision.runs[0].filters[0].kept, Some(vec![]));

    let mut too_large = fixture.director.begin_dry_run("/".to_owned(), Headers::default());
    assert_eq!(too_large.push(vec![0; 201].into()).unwrap_err().code, ErrorCode::PayloadTooLarge);
    drop(too_large);
    assert_eq!(fixture.host.metrics().render(), before);
    assert_eq!(*fixture.recording.ends.lock(), []);
}
