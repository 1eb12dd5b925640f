//! Streams a recording to whoever asks. The port names no file, since it has no authentication.

use std::convert::Infallible;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use warmlane_director::Director;
use warmlane_telemetry::{RecordError, RecordingSwitch};

use crate::response::{failure, ok};

/// The lines that may be on their way to the client.
const BUFFERED_LINES: usize = 16;

/// A client that reads nothing for this long loses its recording.
const PATIENCE: Duration = Duration::from_secs(30);

/// Starts a recording of one base `model`, or of all. It is the response's body, and stops if that is dropped.
pub(crate) fn start(
    switch: &Arc<RecordingSwitch>,
    director: &Director,
    model: Option<String>,
) -> Response {
    let table = director.table();
    let models = || table.routes.iter().filter_map(|route| route.model());
    if let Some(model) = model.as_ref().filter(|&model| !models().any(|it| *it == *model)) {
        return failure(StatusCode::NOT_FOUND, format!("no pod has the base model {model:?}"));
    }
    let (sender, lines) = mpsc::channel(BUFFERED_LINES);
    match switch.start(Client(sender, Handle::current()), model) {
        Ok(recording) => {
            let body = ReceiverStream::new(lines).map(move |line| {
                let _ = &recording;
                Ok::<_, Infallible>(line)
            });
            ([(CONTENT_TYPE, "application/jsonl")], Body::from_stream(body)).into_response()
        }
        Err(error @ RecordError::UnderWay) => failure(StatusCode::CONFLICT, error.to_string()),
        Err(error) => failure(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
}

pub(crate) fn state(switch: &RecordingSwitch) -> Response {
    ok(&json!({"is_recording": switch.is_on()}))
}

/// The response's body, as the recorder's thread sees it.
struct Client(mpsc::Sender<Bytes>, Handle);

impl Write for Client {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self
            .1
            .block_on(async { self.0.send_timeout(Bytes::copy_from_slice(bytes), PATIENCE).await });
        sent.map(|()| bytes.len())
            .map_err(|_| io::Error::other("its client has left, or does not read"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
