//! The least of OpenAI's chat API that a mock pod and its client need.

use http::Request;
use serde_json::{Value, json};

use super::body::{Body, Feed};
use super::client::{Pending, Reply, post};
use super::front::Stack;
use super::pods::{Call, MockPods};

pub(crate) const PATH: &str = "/v1/chat/completions";

pub(crate) const ANSWER: &str = r#"{"choices":[{"index":0,"message":{"role":"assistant","content":"Hi"},"finish_reason":"stop"}]}"#;

pub(crate) const FINISH: &str =
    "data: {\"choices\":[{\"index\":0,\"delta\":{},\"finish_reason\":\"stop\"}]}\n\n";

pub(crate) const DONE: &str = "data: [DONE]\n\n";

/// The event that carries the next `text` of a streamed answer.
pub(crate) fn delta(text: &str) -> String {
    format!("data: {}\n\n", json!({"choices": [{"index": 0, "delta": {"content": text}}]}))
}

/// The body of a chat whose `turns` are the user's and the assistant's in turn.
pub(crate) fn body(turns: &[&str]) -> String {
    let roles = ["user", "assistant"].into_iter().cycle();
    let messages: Vec<Value> =
        roles.zip(turns).map(|(role, text)| json!({"role": role, "content": text})).collect();
    json!({"model": "sim", "messages": messages}).to_string()
}

pub(crate) fn request(turns: &[&str]) -> Request<Body> {
    post(PATH, body(turns))
}

/// Has a pod answer `request` with [`ANSWER`], checks that it arrives, and returns the pod.
pub(crate) async fn complete(stack: &Stack, pods: &mut MockPods, request: Request<Body>) -> usize {
    let pending = stack.send(request).await;
    let call = pods.next_call().await;
    let pod = call.pod;
    call.answer(ANSWER);
    assert_eq!(pending.reply().await.text().await, ANSWER);
    pod
}

/// Both ends of a streamed answer.
pub(crate) struct OpenStream {
    pub(crate) pod: Feed,
    pub(crate) client: Reply,
}

impl OpenStream {
    /// Asks `question`, and returns once the client has read the `start` of the answer.
    pub(crate) async fn start(
        stack: &Stack,
        pods: &mut MockPods,
        question: &str,
        start: &str,
    ) -> Self {
        let pending = stack.send(request(&[question])).await;
        Self::open(pending, pods.next_call().await, start).await
    }

    /// Has the pod answer its `call`, and returns once the client has read the `start`.
    pub(crate) async fn open(pending: Pending, call: Call, start: &str) -> Self {
        let (pod, first) = (call.stream(), delta(start));
        pod.send(&first);
        let mut client = pending.reply().await;
        assert_eq!(client.read_through(&first).await, first);
        Self { pod, client }
    }

    /// Has the pod send `chunk`, and waits until the client has read exactly that.
    pub(crate) async fn relay(&mut self, chunk: &str) {
        self.pod.send(chunk);
        assert_eq!(self.client.read_through(chunk).await, chunk);
    }

    /// Has the pod end its response, and checks that the client's ends too.
    pub(crate) async fn end(self) {
        self.pod.end();
        assert_eq!(self.client.text().await, "");
    }

    /// Has the pod break off, and checks that the client can tell.
    pub(crate) async fn cut(self) {
        self.pod.cut();
        assert!(self.client.bytes().await.is_err());
    }

    /// Has the client leave, and waits until the pod has been hung up on.
    pub(crate) async fn hang_up(self) {
        drop(self.client);
        self.pod.abandoned().await;
    }
}
