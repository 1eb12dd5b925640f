//! A stream that goes on at another pod when its own fails.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, stream};
use http_body::{Body, Frame};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Limited, StreamBody};
use tokio::time::timeout;
use warmlane_director::{Dispatch, Lease, Request};
use warmlane_parser::{Splice, token_count};
use warmlane_types::Failure;

use crate::answer::HeldBody;
use crate::attempt::{Sender, retry};
use crate::cause::root_cause;
use crate::pods::Connection;

/// How long a pod may take to count the tokens of the answer so far.
const TOKENIZE_TIMEOUT: Duration = Duration::from_secs(1);

const MAX_TOKENIZE_BYTES: usize = 4 << 20;

const STALLED: &str = "it has made no progress for too long";

/// The pod's side of a client's stream.
pub(crate) struct ResumableStream {
    pub(crate) sender: Sender,
    /// The request's body, for as long as the stream can go on elsewhere.
    pub(crate) body: Option<Bytes>,
    pub(crate) splice: Splice,
    /// The memory of the splice.
    pub(crate) memory: Lease,
    pub(crate) source: HeldBody,
    pub(crate) connection: Connection,
}

/// What is kept from one chunk to the next.
struct State {
    stream: ResumableStream,
    request: Request,
    stalled: BoxFuture<'static, ()>,
}

/// Why there are no events to send.
type Interruption = (Failure, String);

impl ResumableStream {
    /// The body for the client. Dropping it ends `request`.
    pub(crate) fn into_body(self, request: Request) -> UnsyncBoxBody<Bytes, Infallible> {
        let state = State { stalled: request.stalled().boxed(), stream: self, request };
        let frames = stream::unfold(Some(state), |state| async {
            let (chunk, state) = state?.next_chunk().await;
            Some((Ok(Frame::data(chunk)), state))
        });
        StreamBody::new(frames).boxed_unsync()
    }

    /// The next whole events from the pod.
    async fn read(&mut self) -> Result<Bytes, Interruption> {
        loop {
            if let Some(failure) = self.splice.failure() {
                return Err((failure, "it reported an error".to_owned()));
            }
            let frame = match self.source.frame().await {
                Some(Ok(frame)) => frame,
                Some(Err(error)) => return Err((Failure::Broken, root_cause(&error))),
                None => return Err((Failure::Broken, "its stream ended early".to_owned())),
            };
            let events = self.splice.push(frame.data_ref().map_or(&[], |chunk| chunk));
            if !self.memory.resize_roughly(self.splice.held_bytes()) {
                self.splice.give_up("the router is short of memory (--max-buffered-size)");
            }
            self.body.take_if(|_| self.splice.obstacle().is_some());
            if !events.is_empty() {
                return Ok(events);
            }
        }
    }

    /// Asks the pod of `dispatch` for the rest of the answer.
    async fn resume(&mut self, mut dispatch: Dispatch) -> Result<(), Interruption> {
        let tokens = timeout(TOKENIZE_TIMEOUT, self.count_tokens(&dispatch)).await.ok().flatten();
        dispatch.body = self.splice.resume(&dispatch.body, tokens);
        let answer = self.sender.send(dispatch).await.map_err(|error| {
            (error.failure().unwrap_or(Failure::Broken), root_cause(&error.error))
        })?;
        let status = answer.status();
        (self.splice.on_headers(status, &answer.headers))
            .map_err(|failure| (failure, format!("it answered {status}, and no stream")))?;
        (self.source, self.connection) = (answer.response.into_body(), answer.connection);
        Ok(())
    }

    /// An event may hold several tokens, so the engine is asked. The call has the attempt's credentials.
    async fn count_tokens(&self, dispatch: &Dispatch) -> Option<u64> {
        let query = self.splice.tokenize_body(&dispatch.body);
        let mut edits = dispatch.headers.clone();
        edits.remove("accept-encoding");
        let mut message = self.sender.message(dispatch.address, &edits, query);
        let (prefix, _) = message.uri().path().rsplit_once("/v1/").unwrap_or_default();
        *message.uri_mut() = format!("{prefix}/tokenize").parse().ok()?;
        let mut connection = self.sender.pods.connect(dispatch.address).await.ok()?;
        let body = connection.send(message).await.ok()?.into_body();
        token_count(&Limited::new(body, MAX_TOKENIZE_BYTES).collect().await.ok()?.to_bytes())
    }
}

impl State {
    /// The next chunk for the client, and the state unless that is the last.
    async fn next_chunk(self) -> (Bytes, Option<Self>) {
        let Self { mut stream, mut request, mut stalled } = self;
        // The attempt that is to continue the stream, until its pod has answered.
        let mut dispatch: Option<Dispatch> = None;
        loop {
            let (is_resuming, can_move) = (dispatch.is_some(), stream.body.is_some());
            let read = async {
                if let Some(dispatch) = dispatch.take() {
                    Box::pin(stream.resume(dispatch)).await?;
                }
                stream.read().await
            };
            let (failure, mut cause) = tokio::select! {
                biased;
                result = read => match result {
                    Ok(events) => {
                        let had_stages = request.has_stages();
                        let events = request.on_chunk(&events, false).unwrap_or(events);
                        // From the first output on, a prefill pod's stall is no longer this stream's.
                        if had_stages && !request.has_stages() {
                            stalled = request.stalled().boxed();
                        }
                        return (events, Some(Self { stream, request, stalled }));
                    }
                    Err(interruption) => interruption,
                },
                () = &mut stalled, if can_move => (Failure::Stalled, STALLED.to_owned()),
            };
            if let Some(last) = stream.splice.finish() {
                if stream.source.is_end_stream() {
                    stream.sender.pods.keep(stream.connection);
                }
                return (request.on_chunk(&last, true).unwrap_or(last), None);
            }

            let next;
            (request, next) = retry(request, stream.body.clone(), failure).await;
            match next {
                Ok(Some(next)) => (dispatch, stalled) = (Some(next), request.stalled().boxed()),
                // With nowhere else to go, the pod may yet answer.
                Ok(None) if failure == Failure::Stalled && !is_resuming => {
                    stalled = request.stalled().boxed();
                }
                Ok(None) | Err(_) => {
                    let obstacle = stream.splice.obstacle().unwrap_or("no other pod could take it");
                    cause.extend(["; the stream cannot go on, since ", obstacle]);
                    let last = stream.splice.error_event(&request.bad_gateway(&cause));
                    return (request.on_chunk(&last, true).unwrap_or(last), None);
                }
            }
        }
    }
}
