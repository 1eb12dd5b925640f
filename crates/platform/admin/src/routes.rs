//! The admin port.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{RawQuery, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::response::Response;
use axum::routing::{MethodRouter, get, post};
use axum::{Router, middleware};
use http_body_util::BodyExt;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::timeout;
use warmlane_director::{Director, DryRun, Limits};
use warmlane_telemetry::RecordingSwitch;
use warmlane_types::{ErrorCode, Headers, Rejection};

use crate::guard::guard;
use crate::journal::{Entry, Numbered, Record};
use crate::response::{failure, ok};
use crate::view::{Explanation, Status, Summary};
use crate::{Journal, ProfileStatus, recording, sampling};

pub(crate) const DECISION: &str = "/api/v1/decision";
pub(crate) const DRY_RUN: &str = "/api/v1/dry-run";

const DEFAULT_LIMIT: usize = 50;

const JAVASCRIPT: &str = "text/javascript; charset=utf-8";

/// The path, type and text of each of the page's files.
const FILES: [(&str, &str, &str); 11] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/page.css", "text/css; charset=utf-8", include_str!("page/page.css")),
    ("/page.js", JAVASCRIPT, include_str!("page/page.js")),
    ("/chart.js", JAVASCRIPT, include_str!("page/chart.js")),
    ("/decisions.js", JAVASCRIPT, include_str!("page/decisions.js")),
    ("/detail.js", JAVASCRIPT, include_str!("page/detail.js")),
    ("/pipeline.js", JAVASCRIPT, include_str!("page/pipeline.js")),
    ("/pods.js", JAVASCRIPT, include_str!("page/pods.js")),
    ("/timeline.js", JAVASCRIPT, include_str!("page/timeline.js")),
    ("/dom.js", JAVASCRIPT, include_str!("page/dom.js")),
];

/// What the admin port shows.
#[derive(Debug)]
pub struct Admin {
    director: Director,
    journal: Arc<Journal>,
    recording: Arc<RecordingSwitch>,
    profile: watch::Receiver<ProfileStatus>,
}

impl Admin {
    /// Serves the state of `director`, which `journal` and `recording` observe.
    pub fn new(
        director: Director,
        journal: Arc<Journal>,
        recording: Arc<RecordingSwitch>,
        profile: watch::Receiver<ProfileStatus>,
    ) -> Self {
        Self { director, journal, recording, profile }
    }

    /// Serves the page and the API until the program ends.
    pub async fn serve(self, listener: TcpListener) -> io::Result<()> {
        let sampling = sampling::run(self.director.clone(), self.journal.clone());
        let api = Router::new()
            .route("/api/v1/status", blocking_get(Self::status))
            .route("/api/v1/decisions", blocking_get(Self::decisions))
            .route("/api/v1/slowest", blocking_get(Self::slowest))
            .route("/api/v1/recording", get(record).post(record).delete(record))
            .route(DECISION, blocking_get(Self::decision))
            .route("/api/v1/drain", get(drain).put(drain).delete(drain))
            .route(&format!("{DRY_RUN}/{{*path}}"), post(dry_run));
        let router = FILES
            .into_iter()
            .fold(api, |router, (path, kind, text)| {
                router.route(path, get(([(CONTENT_TYPE, kind)], text)))
            })
            .fallback(async || failure(StatusCode::NOT_FOUND, "there is no such route"))
            .layer(middleware::from_fn_with_state(listener.local_addr()?.ip(), guard))
            .with_state(Arc::new(self));
        tokio::select! {
            result = axum::serve(listener, router) => result,
            () = sampling => Ok(()),
        }
    }

    fn status(&self, query: &str) -> Response {
        let (profile, model) = (self.profile.borrow().clone(), self.model(query));
        ok(&Status::new(&self.director, &self.journal, model.as_deref(), profile))
    }

    fn slowest(&self, query: &str) -> Response {
        let slowest = self.journal.slowest(self.model(query).as_deref());
        ok(&json!({"decisions": slowest.iter().map(|it| self.summary(it)).collect::<Vec<_>>()}))
    }

    /// The base model that `query` narrows the figures to. A fleet's only model has all of them.
    fn model(&self, query: &str) -> Option<String> {
        let table = self.director.table();
        let is_only = |name: &String| {
            let mut models = table.routes.iter().filter_map(|route| route.model());
            !table.is_mixed && models.any(|it| *it == *name)
        };
        parameter(query, "model").filter(|name| !is_only(name))
    }

    fn decisions(&self, query: &str) -> Response {
        let Ok(limit) = parameter(query, "limit").map_or(Ok(DEFAULT_LIMIT), |it| it.parse()) else {
            return failure(StatusCode::BAD_REQUEST, "limit must be a whole number");
        };
        let decisions: Vec<_> =
            self.journal.latest(limit).iter().map(|it| self.summary(it)).collect();
        let (kept, made) = self.journal.kept_and_made();
        ok(&json!({"made": made, "kept": kept, "decisions": decisions}))
    }

    /// The id is in the query because clients rewrite a path segment such as `..`.
    fn decision(&self, query: &str) -> Response {
        let Some(id) = parameter(query, "id") else {
            return failure(StatusCode::BAD_REQUEST, "the query needs an id");
        };
        let Ok(wanted) = parameter(query, "number").map(|it| it.parse::<u64>()).transpose() else {
            return failure(StatusCode::BAD_REQUEST, "number must be a whole number");
        };
        let entries = self.journal.with_id(&id);
        match entries.iter().find(|(number, _)| wanted.is_none() || wanted == *number) {
            Some(found) => ok(&Explanation::new(self.summary(found), &found.1, entries.len() - 1)),
            None => failure(StatusCode::NOT_FOUND, self.why_absent(&id)),
        }
    }

    fn summary(&self, (number, entry): &Numbered) -> Summary {
        Summary::new(entry, *number, self.journal.time_since(entry.time()))
    }

    fn why_absent(&self, id: &str) -> String {
        let cause = match self.journal.kept_and_made() {
            (_, 0) if self.journal.queue().0 == 0 => "no request has come yet".to_owned(),
            (kept, made) if kept as u64 == made => {
                "this replica has seen no such x-request-id".to_owned()
            }
            (kept, made) => {
                format!(
                    "it may have aged out, as only the slowest and the latest {kept} of {made} are kept"
                )
            }
        };
        format!("there is no decision for the request {id:?}: {cause}")
    }
}

/// A GET handler that runs on a blocking thread, since a large pool's JSON would delay streams.
fn blocking_get(answer: fn(&Admin, &str) -> Response) -> MethodRouter<Arc<Admin>> {
    get(move |State(admin): State<Arc<Admin>>, RawQuery(query): RawQuery| async move {
        let answer = move || answer(&admin, &query.unwrap_or_default());
        tokio::task::spawn_blocking(answer).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    })
}

async fn drain(
    State(admin): State<Arc<Admin>>,
    method: Method,
    RawQuery(query): RawQuery,
) -> Response {
    crate::drain::answer(
        &admin.director,
        &method,
        parameter(&query.unwrap_or_default(), "endpoint"),
    )
}

async fn record(
    State(admin): State<Arc<Admin>>,
    method: Method,
    RawQuery(query): RawQuery,
) -> Response {
    if method == Method::POST {
        let model = admin.model(&query.unwrap_or_default());
        return recording::start(&admin.recording, &admin.director, model);
    }
    if method == Method::DELETE {
        admin.recording.stop();
    }
    recording::state(&admin.recording)
}

/// Decides, without sending it, the request whose path follows the route's prefix.
async fn dry_run(State(admin): State<Arc<Admin>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let path = head.uri.path_and_query().and_then(|path| path.as_str().strip_prefix(DRY_RUN));
    let fields: Vec<_> = head
        .headers
        .iter()
        .map(|(name, value)| (name.as_str().as_bytes(), value.as_bytes()))
        .collect();
    let headers = Headers::from_fields(fields.into_iter());
    let mut run = admin.director.begin_dry_run(path.unwrap_or("/").to_owned(), headers);
    if let Err(rejection) = receive(body, &mut run, admin.director.limits()).await {
        let status = StatusCode::from_u16(rejection.code.status());
        return failure(status.unwrap_or(StatusCode::BAD_REQUEST), rejection.message);
    }
    let entry = Entry::Decided(Record::new(Arc::new(run.decide().await), Duration::ZERO, None));
    ok(&Explanation::new(Summary::of_dry_run(&entry), &entry, 0))
}

async fn receive(mut body: Body, run: &mut DryRun, limits: &Limits) -> Result<(), Rejection> {
    let read = async {
        while let Some(frame) = body.frame().await {
            let cut_short = |_| Rejection::new(ErrorCode::BadRequest, "the body is cut short");
            run.push(frame.map_err(cut_short)?.into_data().unwrap_or_default())?;
        }
        Ok(())
    };
    if limits.receive_timeout.is_zero() {
        return read.await;
    }
    timeout(limits.receive_timeout, read).await.unwrap_or_else(|_| Err(limits.too_slow()))
}

fn parameter(query: &str, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(query.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}
