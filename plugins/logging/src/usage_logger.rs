//! A whole plugin in one file, and a good one to copy: parameters, behaviour, registration, tests.

use warmlane_plugin::{
    Error, Host, InferenceRequest, InferenceResponse, InvalidParameter, Outcome, Plugin,
    PostResponse, RequestState, Setup, config, register,
};

register!("usage-logger", UsageLogger: PostResponse);

/// The most bytes of client-supplied text in one logged field.
const MAX_FIELD_BYTES: usize = 128;

struct UsageLogger {
    config: Config,
    host: Host,
}

/// Logs one line as each request ends: where it went, the tokens it used and how it ended.
///
/// The level is `info`. The request id and the model are escaped and clipped to 128 bytes, and what
/// the engine did not report is left out.
///
/// ```text
/// request ended request_id="7f3a" model="llama" endpoint=default/vllm-0 status=200 input_tokens=240 cached_tokens=224 output_tokens=16 outcome=completed
/// ```
///
/// Its source, `plugins/logging/src/usage_logger.rs`, is the example to copy for a plugin of your
/// own.
#[config]
struct Config {
    /// Whether to log only the requests that did not complete.
    #[default(false)]
    only_incomplete: bool,
    /// The share of those requests to log, from 0 to 1, chosen at random.
    #[default(1.0)]
    sample_rate: f64,
}

impl Plugin for UsageLogger {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let is_share = (0.0..=1.0).contains(&config.sample_rate);
        InvalidParameter::check("sampleRate", is_share, "must be from 0 to 1")?;
        Ok(Self { config, host: setup.host().clone() })
    }
}

impl PostResponse for UsageLogger {
    fn on_end(
        &self,
        request: &InferenceRequest,
        _: &mut RequestState,
        response: &InferenceResponse<'_>,
        outcome: Outcome,
    ) {
        let is_wanted = !self.config.only_incomplete || outcome != Outcome::Completed;
        if !is_wanted || self.host.rng().fraction() >= self.config.sample_rate {
            return;
        }
        // A client's text goes in as a plain `&str`, which is escaped. With `%` it could forge lines.
        tracing::info!(
            request_id = clip(&request.id),
            model = clip(&request.model),
            endpoint = %response.endpoint.id(),
            status = response.status,
            input_tokens = response.usage.input_tokens,
            cached_tokens = response.usage.cached_tokens,
            output_tokens = response.usage.output_tokens,
            %outcome,
            "request ended",
        );
    }
}

fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_FIELD_BYTES)]
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::sync::Arc;

    use parking_lot::Mutex;
    use warmlane_testkit::{Harness, Pod, request};

    use super::*;

    const TYPE: &str = "usage-logger";

    /// The lines logged as `request` ends once with each of `outcomes`.
    fn log(parameters: &str, request: &InferenceRequest, outcomes: &[Outcome]) -> Vec<String> {
        let logger = Harness::new(TYPE, parameters).role::<dyn PostResponse>();
        let pod = Pod::new("vllm-0");
        capture(|| {
            for &outcome in outcomes {
                let mut response = InferenceResponse::pending(&request.id, pod.endpoint());
                if outcome == Outcome::Completed {
                    response.status = Some(200);
                    response.usage.input_tokens = Some(240);
                    response.usage.cached_tokens = Some(224);
                    response.usage.output_tokens = Some(16);
                }
                logger.on_end(request, &mut RequestState::default(), &response, outcome);
            }
        })
    }

    fn capture(run: impl FnOnce()) -> Vec<String> {
        let buffer = Buffer::default();
        let writer = buffer.clone();
        let format = tracing_subscriber::fmt().without_time().with_ansi(false).with_target(false);
        tracing::subscriber::with_default(format.with_writer(move || writer.clone()).finish(), run);
        let bytes = buffer.0.lock();
        String::from_utf8_lossy(&bytes).lines().map(|line| line.trim().to_owned()).collect()
    }

    #[derive(Clone, Default)]
    struct Buffer(Arc<Mutex<Vec<u8>>>);

    impl io::Write for Buffer {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.lock().write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn logs_what_is_known_of_each_request() {
        let start = r#"INFO request ended request_id="test-request" model="test-model""#;
        let usage = "input_tokens=240 cached_tokens=224 output_tokens=16";
        assert_eq!(
            log("", &request(), &[Outcome::Completed, Outcome::Cancelled]),
            [
                format!("{start} endpoint=default/vllm-0 status=200 {usage} outcome=completed"),
                format!("{start} endpoint=default/vllm-0 outcome=cancelled"),
            ]
        );
    }

    #[test]
    fn a_clients_text_is_escaped_and_clipped() {
        let mut request = request();
        request.id = "a\"\nINFO b".into();
        request.model = "€".repeat(1000);
        let lines = log("", &request, &[Outcome::Completed]);
        let fields = format!(r#" request_id="a\"\nINFO b" model="{}" "#, "€".repeat(42));
        assert!(matches!(&lines[..], [line] if line.contains(&fields)), "{lines:?}");
    }

    #[test]
    fn can_leave_out_completed_requests() {
        let outcomes = [Outcome::Completed, Outcome::EngineError];
        let lines = log("onlyIncomplete: true", &request(), &outcomes);
        assert!(matches!(&lines[..], [line] if line.ends_with("=engine_error")), "{lines:?}");
    }

    #[test]
    fn can_log_a_sample() {
        let count = |parameters| log(parameters, &request(), &[Outcome::Completed; 1000]).len();
        assert_eq!(count("sampleRate: 0"), 0);
        assert!((70..130).contains(&count("sampleRate: 0.1")));
        assert_eq!(Harness::refusal(TYPE, "sampleRate: 10"), "sampleRate: must be from 0 to 1");
    }
}
