//! What is refused gets a clear error, reaches no pod, and leaves Warmlane serving.

use std::fs;

use http::Request;
use serde_json::json;

use crate::support::body;
use crate::support::chat;
use crate::support::client::{post, with_headers};
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::MockPods;
use crate::support::warmlane::{self, LOG_USAGE, command, endpoints_flag};

through_both_fronts!(broken_json_gets_400_in_the_apis_format, a_body_over_the_limit_gets_413);

async fn broken_json_gets_400_in_the_apis_format(front: Front) {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &[LOG_USAGE]).await;
    for path in [chat::PATH, "/v1/completions", "/v1/responses", "/v1/embeddings", "/v1/messages"] {
        let reply = stack.fetch(post(path, r#"{"model": "sim", "input": "a secret"#)).await;
        assert_eq!(reply.status, 400, "{path}");
        let error = reply.json().await;
        let message = error["error"]["message"].as_str().unwrap();
        assert!(message.contains("not valid JSON") && !message.contains("secret"), "{message}");
        let kind = "invalid_request_error";
        let expected = match path {
            "/v1/messages" => json!({"type": "error", "error": {"type": kind, "message": message}}),
            _ => json!({
                "error": {"type": kind, "message": message, "param": null, "code": "BadRequest"}
            }),
        };
        assert_eq!(error, expected);
    }
    pods.assert_no_call();
    chat::complete(&stack, &mut pods, chat::request(&["Hello"])).await;
    stack.warmlane.assert_ended(&["completed"]).await;
    let errors =
        stack.warmlane.metrics().await.above_zero("llm_d_epp_request_error_total", "error_code");
    assert_eq!(errors, [("BadRequest".to_owned(), 5)].into());
}

async fn a_body_over_the_limit_gets_413(front: Front) {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &[LOG_USAGE, "--max-body-size=1KiB"]).await;
    // Neither upload ever ends, so the refusal cannot have waited for that.
    let declared: (&[_], &[_]) = (&[("content-length", "1025")], &[1]);
    let chunked: (&[_], &[_]) = (&[], &[1000, 25]);
    for (headers, chunk_lengths) in [declared, chunked] {
        let (upload, body) = body::streamed();
        for &length in chunk_lengths {
            upload.send(" ".repeat(length));
        }
        let request = with_headers(Request::post(chat::PATH).body(body).unwrap(), headers);
        let reply = stack.fetch(request).await;
        assert_eq!(reply.status, 413);
        assert_eq!(
            reply.json().await["error"]["message"],
            "the request body is larger than the limit of 1024 bytes (--max-body-size)"
        );
    }
    pods.assert_no_call();
    let at_the_limit = format!("{:1024}", chat::body(&["Hello"]));
    chat::complete(&stack, &mut pods, post(chat::PATH, at_the_limit)).await;
    stack.warmlane.assert_ended(&["completed"]).await;
}

#[tokio::test]
async fn a_bad_profile_stops_start_up_with_file_line_and_cause() {
    let profile = "\
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: queue-scorer
  - type: usage-logger
    parameters:
      sampleRate: 7
";
    let (folder, pods) = (tempfile::tempdir().unwrap(), MockPods::start(1).await);
    fs::write(folder.path().join("bad.yaml"), profile).unwrap();
    let mut command = command(&["--config-file=bad.yaml", &endpoints_flag(&pods.addresses)]);
    command.current_dir(folder.path());
    let mut process = warmlane::spawn(command);
    assert_eq!(process.exit_status().await.code(), Some(1));
    let output = process.lines().join("\n");
    for part in ["bad.yaml:7:", "sampleRate", "must be from 0 to 1"] {
        assert!(output.contains(part), "{part:?} is missing");
    }
    assert!(!output.contains("listening"));
}

#[tokio::test]
async fn without_pods_start_up_says_how_to_name_them() {
    let mut process = warmlane::spawn(command(&[]));
    assert_eq!(process.exit_status().await.code(), Some(1));
    let error = process.line_with("no model servers").await;
    assert!(error.contains("--endpoints") && error.contains("--pool-name"), "{error}");
}
