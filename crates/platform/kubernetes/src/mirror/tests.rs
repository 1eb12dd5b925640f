//! Faults that a real API server cannot be made to show, on a paused clock.

use std::io;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use kube::Client;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::*;
use crate::object::Custom;
use crate::pool::POOLS;

type Reply = Response<StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>>;

/// A request that the test is to answer.
struct Call {
    query: String,
    reply: oneshot::Sender<Reply>,
}

impl Call {
    fn respond(self, status: u16, body: &Value) {
        let frame = Frame::data(format!("{body}\n").into());
        self.send(status, stream::iter([Ok(frame)]).boxed());
    }

    fn send(self, status: u16, body: BoxStream<'static, io::Result<Frame<Bytes>>>) {
        let reply = Response::builder().status(status).body(StreamBody::new(body)).unwrap();
        assert!(self.reply.send(reply).is_ok());
    }

    fn page(self, name: &str, next: &str) {
        let metadata = json!({"resourceVersion": "1", "continue": next});
        self.respond(200, &json!({"metadata": metadata, "items": [{"metadata": {"name": name}}]}));
    }
}

struct Transport(mpsc::UnboundedSender<Call>);

impl<B> tower_service::Service<Request<B>> for Transport {
    type Response = Reply;
    type Error = oneshot::error::RecvError;
    type Future = BoxFuture<'static, Result<Reply, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (reply, replied) = oneshot::channel();
        self.0.send(Call { query: request.uri().query().unwrap().to_owned(), reply }).unwrap();
        Box::pin(replied)
    }
}

/// A running mirror, and the server's end of it.
struct Scene {
    calls: mpsc::UnboundedReceiver<Call>,
    view: watch::Receiver<View<()>>,
}

impl Scene {
    fn start(need: Need) -> Self {
        let (sender, calls) = mpsc::unbounded_channel();
        let api = Api::new(Client::new(Transport(sender), "default"), POOLS, None);
        let read: fn(Custom) -> Reading<()> = |_| Ok(Some(()));
        let mirror = Mirror::new(api, Scope::default(), need, read);
        let view = mirror.view();
        tokio::spawn(async move { mirror.run().await });
        Self { calls, view }
    }

    /// The next call, whose query must contain `text`.
    async fn expect(&mut self, text: &str) -> Call {
        let call = timeout(RELIST_PERIOD, self.calls.recv()).await.unwrap().unwrap();
        assert!(call.query.contains(text), "{}", call.query);
        call
    }

    /// Answers every call with `status` for `time`.
    async fn fail_for(&mut self, status: u16, time: Duration) {
        let end = Instant::now() + time;
        while let Ok(Some(call)) = tokio::time::timeout_at(end, self.calls.recv()).await {
            call.respond(status, &json!({"code": status}));
        }
    }

    fn names(&self) -> Vec<String> {
        self.view.borrow().listed().unwrap().keys().cloned().collect()
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_whole_list_replaces_the_view() {
    let mut scene = Scene::start(Need::Required);
    scene.expect("limit=").await.page("a", "more");
    let second_page = scene.expect("continue=more").await;
    assert!(scene.view.borrow().is_pending());
    second_page.page("b", "");

    let gone = json!({"type": "ERROR", "object": {"code": 410}});
    scene.expect("watch=true").await.respond(200, &gone);
    for status in [403, 410, 500, 503] {
        scene.expect("limit=").await.page("c", "more");
        scene.expect("continue=more").await.respond(status, &json!({"code": status}));
    }
    let list = scene.expect("limit=").await;
    assert!(!list.query.contains("continue"));
    assert_eq!(scene.names(), ["a", "b"]);
    list.page("c", "");
    scene.expect("watch=true").await;
    assert_eq!(scene.names(), ["c"]);
}

#[tokio::test(start_paused = true)]
async fn a_dead_connection_is_noticed() {
    let mut scene = Scene::start(Need::Required);
    let _unanswered = scene.expect("limit=").await;
    scene.expect("limit=").await.page("a", "");
    scene.expect("watch=true").await.send(200, stream::pending().boxed());
    let silent_since = Instant::now();
    scene.expect("limit=").await;
    assert!(silent_since.elapsed() <= LONGEST_SILENCE + LONGEST_PAUSE);
    assert_eq!(scene.names(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn watches_resume_until_a_full_list_is_due() {
    let mut scene = Scene::start(Need::Required);
    scene.expect("limit=").await.page("a", "");
    for (version, wait) in [(1, Duration::ZERO), (2, RELIST_PERIOD)] {
        let watch = scene.expect(&format!("resourceVersion={version}")).await;
        let object = json!({"metadata": {"name": "b", "resourceVersion": "2"}});
        watch.respond(200, &json!({"type": "MODIFIED", "object": object}));
        sleep(BURST).await;
        tokio::time::advance(wait).await;
    }
    scene.expect("limit=").await;
    assert_eq!(scene.names(), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn only_an_optional_resource_is_given_up_on_while_the_server_is_away() {
    for status in [429, 500, 503, 507] {
        for need in [Need::Optional, Need::Required] {
            let mut scene = Scene::start(need);
            scene.fail_for(status, OPTIONAL_WAIT.mul_f64(0.9)).await;
            assert!(scene.view.borrow().is_pending(), "{status}");
            scene.fail_for(status, OPTIONAL_WAIT.mul_f64(0.2)).await;
            assert_eq!(scene.view.borrow().is_pending(), need == Need::Required, "{status}");
            scene.expect("limit=").await.page("a", "");
            scene.expect("watch=true").await;
            assert_eq!(scene.names(), ["a"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_lasting_absence_undoes_a_list() {
    for need in [Need::Optional, Need::Required] {
        let mut scene = Scene::start(need);
        scene.expect("limit=").await.page("a", "");
        for status in [404, 503, 404, 503] {
            scene.fail_for(status, LASTING_ABSENCE.mul_f64(0.9)).await;
            assert_eq!(scene.names(), ["a"]);
        }
        scene.fail_for(404, LASTING_ABSENCE + 2 * LONGEST_PAUSE).await;
        assert!(*scene.view.borrow() == View::Refused);
    }
}
