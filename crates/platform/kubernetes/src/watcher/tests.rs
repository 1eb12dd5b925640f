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
use kube::api::ApiResource;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::*;
use crate::api::{Custom, Namespace};
use crate::pool::POOLS;
use crate::watch_limits::{MAX_SILENCE, MIN_WATCH, with_watch_limits};

type Reply = Response<StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>>;

impl<T: Clone> View<T> {
    /// A view of these objects, by name.
    pub(crate) fn listed(objects: impl IntoIterator<Item = (String, T)>) -> Self {
        let resource = ApiResource::erase::<k8s_openapi::api::core::v1::Pod>(&());
        let mut writer = Writer::new(resource);
        for (name, object) in objects {
            writer.apply_watcher_event(&Event::Apply(entry(name, Some(object))));
        }
        Self::Listed(writer.as_reader())
    }
}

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

/// A running watcher, and the server's end of it.
struct Server {
    calls: mpsc::UnboundedReceiver<Call>,
    view: watch::Receiver<View<String>>,
}

impl Server {
    fn start(need: Need) -> Self {
        let (sender, calls) = mpsc::unbounded_channel();
        let client = with_watch_limits(Client::new(Transport(sender), "default"));
        let api = Namespace { client, name: "default".into() }.objects(POOLS);
        let read: fn(Custom) -> Reading<String> = |object| match object.spec {
            Some(_) => Err("it is malformed".into()),
            None => Ok(object.metadata.name),
        };
        let watcher = Watcher::new(api, Config::default(), need, read);
        let view = watcher.view();
        tokio::spawn(async move { watcher.run().await });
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
        assert!(self.view.borrow().is_listed());
        self.view.borrow().objects()
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_whole_list_replaces_the_view() {
    let mut server = Server::start(Need::Required);
    server.expect("limit=").await.page("a", "more");
    let second_page = server.expect("continue=more").await;
    assert!(server.view.borrow().is_pending());
    second_page.page("b", "");

    let gone = json!({"type": "ERROR", "object": {"code": 410}});
    server.expect("watch=true").await.respond(200, &gone);
    for status in [403, 410, 500, 503] {
        server.expect("limit=").await.page("c", "more");
        server.expect("continue=more").await.respond(status, &json!({"code": status}));
    }
    let list = server.expect("limit=").await;
    assert!(!list.query.contains("continue"));
    assert_eq!(server.names(), ["a", "b"]);
    list.page("c", "");
    server.expect("watch=true").await;
    assert_eq!(server.names(), ["c"]);
}

#[tokio::test(start_paused = true)]
async fn a_dead_connection_is_noticed() {
    let mut server = Server::start(Need::Required);
    let _unanswered = server.expect("limit=").await;
    server.expect("limit=").await.page("a", "");
    server.expect("watch=true").await.send(200, stream::pending().boxed());
    let silent_since = Instant::now();
    server.expect("limit=").await.page("a", "");
    assert!(silent_since.elapsed() <= MAX_SILENCE + MAX_BACKOFF);
    let _never_begun = server.expect("watch=true").await;
    server.expect("limit=").await;
    assert_eq!(server.names(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn watches_resume_until_a_full_list_is_due() {
    let mut server = Server::start(Need::Required);
    server.expect("limit=").await.page("a", "");
    let listed_at = Instant::now();
    let object = json!({"metadata": {"name": "b", "resourceVersion": "2"}});
    let event = json!({"type": "MODIFIED", "object": object});
    server.expect("resourceVersion=1").await.respond(200, &event);
    loop {
        let call = server.expect("").await;
        if call.query.contains("limit=") {
            break;
        }
        assert!(call.query.contains("resourceVersion=2"), "{}", call.query);
        assert!(listed_at.elapsed() <= RELIST_PERIOD);
        sleep(Duration::from_secs(7)).await;
        _ = call.reply.send(Response::new(StreamBody::new(stream::empty().boxed())));
    }
    assert!(listed_at.elapsed() >= RELIST_PERIOD);
    assert_eq!(server.names(), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn only_an_optional_resource_is_given_up_on_while_the_server_is_away() {
    for status in [429, 500, 503, 507] {
        for need in [Need::Optional, Need::Required] {
            let mut server = Server::start(need);
            server.fail_for(status, OPTIONAL_WAIT.mul_f64(0.9)).await;
            assert!(server.view.borrow().is_pending(), "{status}");
            server.fail_for(status, OPTIONAL_WAIT.mul_f64(0.2)).await;
            assert_eq!(server.view.borrow().is_pending(), need == Need::Required, "{status}");
            server.expect("limit=").await.page("a", "");
            server.expect("watch=true").await;
            assert_eq!(server.names(), ["a"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_404_that_persists_undoes_a_list() {
    for need in [Need::Optional, Need::Required] {
        let mut server = Server::start(need);
        server.expect("limit=").await.page("a", "");
        for status in [404, 503, 404, 503] {
            server.fail_for(status, NOT_FOUND_GRACE.mul_f64(0.9)).await;
            assert_eq!(server.names(), ["a"]);
        }
        server.fail_for(404, NOT_FOUND_GRACE + 2 * MAX_BACKOFF).await;
        assert!(matches!(*server.view.borrow(), View::Refused));
    }
}

#[tokio::test(start_paused = true)]
async fn a_malformed_object_hides_no_other_and_only_a_change_wakes_readers() {
    let mut server = Server::start(Need::Required);
    let object = |name| json!({"metadata": {"name": name, "resourceVersion": "2"}});
    let items = [object("b"), json!({"metadata": {"name": "bad"}, "spec": 7}), object("a")];
    let list = json!({"metadata": {"resourceVersion": "1"}, "items": items});
    server.expect("limit=").await.respond(200, &list);
    let mut watch = server.expect("watch=true").await;
    assert_eq!(server.names(), ["a", "b"]);
    for (kind, wakes) in [("MODIFIED", false), ("DELETED", true)] {
        server.view.mark_unchanged();
        watch.respond(200, &json!({"type": kind, "object": object("a")}));
        watch = server.expect("watch=true").await;
        assert_eq!(server.view.has_changed().unwrap(), wakes, "{kind}");
    }
    assert_eq!(server.names(), ["b"]);
}

#[tokio::test(start_paused = true)]
async fn watches_that_end_at_once_are_spaced() {
    let mut server = Server::start(Need::Required);
    server.expect("limit=").await.page("a", "");
    let start = Instant::now();
    for _ in 0..=8 {
        server.expect("watch=true").await.send(200, stream::empty().boxed());
    }
    assert!(start.elapsed() >= 8 * MIN_WATCH);
}
