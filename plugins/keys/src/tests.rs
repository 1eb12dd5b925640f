#![expect(clippy::disallowed_methods, reason = "the clock is tokio's, paused")]

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use warmlane_plugin::*;
use warmlane_testkit::{Harness, Pod, RequestBuilder, TestWorld, request_of_tokens};

const KEY: &str = "test";
const HASH: &str = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";
const MINUTE: Duration = Duration::from_mins(1);

struct Fixture {
    world: TestWorld,
    plugin: Arc<dyn Authenticator>,
}

impl Fixture {
    /// With one key, which has these further `fields`.
    async fn new(fields: &str) -> Self {
        let world = TestWorld::new();
        let plugin = Harness::in_world(&world, "api-key-authenticator", "path: keys.yaml").role();
        let fixture = Self { world, plugin };
        fixture.load(entry(fields)).await.unwrap();
        fixture
    }

    async fn load(&self, text: impl Into<Vec<u8>>) -> Result<(), String> {
        self.world.write_file("keys.yaml", text);
        self.plugin.load().await.map_err(|error| error.to_string())
    }

    fn status(&self, method: &str, path: &str, headers: &[(&str, &str)]) -> u16 {
        let mut request = InferenceRequest::default();
        request.path = path.to_owned();
        request.headers = headers.iter().copied().chain([(":method", method)]).collect();
        self.plugin.authenticate(&request).map_or_else(|it| it.code.status(), |_| 200)
    }

    /// A chat of so many estimated `tokens`, with this `cap` on its answer.
    fn send(&self, tokens: usize, cap: Option<u64>) -> Result<Running, Rejection> {
        let mut request = request_of_tokens(tokens).with_header("x-api-key", KEY);
        (request.path, request.api) = ("/v1/chat/completions".to_owned(), Api::Chat);
        request.max_output_tokens = cap;
        let grant = self.plugin.authenticate(&request)?.unwrap();
        grant.admit(&request)?;
        Ok(Running(grant, request))
    }
}

struct Running(Arc<dyn Grant>, InferenceRequest);

impl Running {
    fn end(self, status: u16, usage: Option<(u64, u64)>) {
        let pod = Pod::new("a");
        let mut response = InferenceResponse::pending("id", pod.endpoint());
        response.status = Some(status);
        (response.usage.input_tokens, response.usage.output_tokens) = usage.unzip();
        self.0.on_end(&self.1, Some(&response));
    }
}

fn entry(fields: &str) -> String {
    format!("keys:\n  - sha256: {HASH}\n    tenant: blue\n    {fields}\n")
}

#[tokio::test]
async fn a_key_is_taken_from_either_header_and_opens_only_inference() {
    let fixture = Fixture::new("").await;
    for (headers, status) in [
        (&[("authorization", "Bearer test")][..], 200),
        (&[("authorization", "bearer  test ")], 200),
        (&[("authorization", "Bearer other"), ("x-api-key", "test")], 200),
        (&[("authorization", "Basic test")], 401),
        (&[("x-api-key", HASH)], 401),
        (&[("x-api-key", "")], 401),
        (&[], 401),
    ] {
        assert_eq!(
            fixture.status("POST", "/v1/messages?beta=true", headers),
            status,
            "{headers:?}"
        );
    }
    for path in [
        "/sleep",
        "/v1/load_lora_adapter",
        "/v1/models/../../sleep",
        "/v1/models/%2E%2e/x",
        "/tokenizer",
        "",
    ] {
        assert_eq!(fixture.status("POST", path, &[("x-api-key", KEY)]), 403, "{path}");
    }
    let without_key = [("OPTIONS", "/v1/models"), ("GET", "/health"), ("GET", "/v1/models")];
    assert_eq!(
        without_key.map(|(method, path)| fixture.status(method, path, &[])),
        [200, 200, 401]
    );
}

#[tokio::test]
async fn a_broken_file_is_refused_with_its_line_and_never_quoted() {
    let fixture = Fixture::new("").await;
    for (text, place, cause) in [
        (String::new(), "1:1", "for none, write `keys: []`"),
        ("keys:".to_owned(), "1:1", "for none, write `keys: []`"),
        ("keys: SECRET".to_owned(), "1:1", "expected a list"),
        ("keys:\n  - SECRET".to_owned(), "2:5", "expected a map"),
        ("keys:\n  - {sha256: SECRET, tenant: a}".to_owned(), "2:14", "64 hexadecimal digits"),
        (format!("keys:\n  - {{sha256: {HASH}0, tenant: a}}"), "2:14", "64 hexadecimal digits"),
        (format!("keys:\n  - sha256: {HASH}"), "2:5", "needs a `tenant`"),
        ("SECRET: 1\nSECRET: 2".to_owned(), "2:1", "duplicate"),
        (entry("SECRET: x"), "4:5", "expected a map with only"),
        (entry("models: []"), "4:5", "for all, leave `models` out"),
        (entry("models:"), "4:5", "`models` has no value"),
        (entry("tokensPerMinute: SECRET"), "4:22", "a whole number above 0"),
        (entry("requestsPerMinute: 0"), "4:24", "a whole number above 0"),
        (entry("objective: *SECRET"), "4:16", ""),
        (entry("") + &entry("")[6..], "5:5", "also on line 2"),
    ] {
        let error = fixture.load(text).await.unwrap_err();
        assert!(
            error.starts_with(&format!("keys.yaml:{place}: ")) && error.contains(cause),
            "{error}"
        );
        assert!(!error.contains("SECRET"), "{error}");
        assert!(fixture.send(1, None).is_ok(), "the old keys stay");
    }
    fixture.load("keys: []").await.unwrap();
    assert_eq!(fixture.send(1, None).err().unwrap().code, ErrorCode::Unauthorized);
}

#[tokio::test]
async fn a_file_reads_alike_however_it_was_saved_or_pasted() {
    let (fixture, text) = (Fixture::new("").await, entry("models: [a, 1.5]"));
    let wide = format!("\u{FEFF}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for text in [
        format!("\u{FEFF}{}", text.replace('\n', "\r\n")).into_bytes(),
        text.replace(HASH, &format!("{}  -", HASH.to_uppercase())).into_bytes(),
        wide,
    ] {
        fixture.load("keys: []").await.unwrap();
        fixture.load(text).await.unwrap();
        let Running(grant, _) = fixture.send(1, None).unwrap();
        assert_eq!(["a", "1.5", "b", ""].map(|it| grant.may_use(it)), [true, true, false, false]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_limit_outlasts_a_reload_and_says_when_to_come_back() {
    let fixture = Fixture::new("requestsPerMinute: 2").await;
    fixture.send(1, None).unwrap();
    sleep(Duration::from_secs(20)).await;
    fixture.send(1, None).unwrap();
    fixture.load(entry("requestsPerMinute: 2")).await.unwrap();
    let wait = fixture.send(1, None).err().unwrap().retry_after.unwrap();
    assert_eq!(wait.as_secs(), 40);
    sleep(wait).await;
    assert_eq!([(); 2].map(|()| fixture.send(1, None).is_ok()), [true, false]);
}

/// 32 clients send as fast as they may. The engine counts a third more than the estimate, and answers in 4 s.
#[tokio::test(start_paused = true)]
async fn a_token_limit_holds_within_a_twentieth_in_every_minute() {
    const LIMIT: u64 = 100_000;
    for cap in [None, Some(600), Some(32_000)] {
        let (fixture, start) = (Fixture::new("tokensPerMinute: 100000").await, Instant::now());
        let (mut running, mut minutes, mut rng) = (Vec::new(), [0; 3], fixture.world.host().rng());
        while start.elapsed() < 3 * MINUTE {
            while running.len() < 32 {
                let (prompt, answer) = (150 + rng.below(600), 50 + rng.below(500) as u64);
                let Ok(request) = fixture.send(prompt, cap) else { break };
                let usage = (prompt as u64 * 4 / 3, answer);
                minutes[usize::try_from(start.elapsed().as_secs() / 60).unwrap()] +=
                    usage.0 + usage.1;
                running.push((Instant::now() + Duration::from_secs(4), request, usage));
            }
            sleep(Duration::from_millis(100)).await;
            for (_, request, usage) in running.extract_if(.., |it| it.0 <= Instant::now()) {
                request.end(200, Some(usage));
            }
        }
        let is_near = |tokens: &u64| tokens.abs_diff(LIMIT) <= LIMIT / 20;
        assert!(minutes.iter().all(is_near), "{minutes:?} with the cap {cap:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_what_an_engine_served_is_charged() {
    let fixture = Fixture::new("tokensPerMinute: 1000").await;
    let running = fixture.send(500, Some(400)).unwrap();
    assert!(fixture.send(200, Some(1)).is_err(), "a burst cannot overshoot");
    running.end(500, None);
    let Running(grant, request) = fixture.send(500, Some(400)).unwrap();
    grant.on_end(&request, None);
    fixture.send(500, Some(400)).unwrap().end(200, None);
    assert!(
        fixture.send(200, Some(1)).is_err(),
        "an answer that cannot be read counts as expected"
    );

    sleep(2 * MINUTE).await;
    assert!(fixture.send(1001, None).err().unwrap().message.contains("the prompt has about 1001"));
    let long = fixture.send(10, Some(10)).unwrap();
    sleep(2 * MINUTE).await;
    long.end(200, Some((10, 2000)));
    assert!(fixture.send(1, Some(1)).is_err(), "what outlasts the window is charged at its end");
}

#[tokio::test(start_paused = true)]
async fn what_a_burst_of_long_answers_overshoots_is_paid_back() {
    let fixture = Fixture::new("tokensPerMinute: 10000").await;
    fixture.send(10, None).unwrap().end(200, Some((10, 10)));
    let burst: Vec<_> = (0..10).map(|_| fixture.send(10, None).unwrap()).collect();
    for request in burst {
        request.end(200, Some((10, 3490)));
    }
    let mut is_admitted = Vec::new();
    for _ in 0..4 {
        is_admitted.push(fixture.send(1, Some(1)).is_ok());
        sleep(MINUTE + Duration::from_secs(1)).await;
    }
    assert_eq!(
        is_admitted,
        [false, false, false, true],
        "35,000 tokens take three minutes and a half"
    );
}

#[tokio::test(start_paused = true)]
async fn short_prompts_do_not_lock_out_long_ones() {
    let fixture = Fixture::new("tokensPerMinute: 100000").await;
    for _ in 0..100 {
        fixture.send(3, None).unwrap().end(200, Some((36, 5)));
    }
    assert!(fixture.send(40_000, None).is_ok());
}
