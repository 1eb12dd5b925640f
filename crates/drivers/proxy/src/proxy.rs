//! One request, from its headers to the start of its response.

use std::convert::Infallible;
use std::pin::pin;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::uri::PathAndQuery;
use http::{Response, StatusCode, Version};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use warmlane_director::{Director, Dispatch, Limits, LocalReply, Request, Trust};
use warmlane_types::{ErrorCode, Failure, Rejection};
use warmlane_workers::run_pick;

use crate::answer::Answer;
use crate::attempt::{SendError, Sender, retry};
use crate::body::ObservedBody;
use crate::cause::root_cause;
use crate::pods::Pods;
use crate::resume::ResumableStream;
use crate::tunnel::{self, Tunnel};
use crate::{headers, upload};

/// A response, and the tunnel that follows it if it is a 101.
type Reply = (Response<Either<ObservedBody, UnsyncBoxBody<Bytes, Infallible>>>, Option<Tunnel>);

/// The response that the client is to get.
struct Chosen {
    request: Request,
    answer: Answer,
    /// The request's body, if the stream may be resumed.
    body: Option<Bytes>,
}

/// Sends each request where the director says.
pub(crate) struct Proxy {
    director: Director,
    pods: Pods,
}

impl Proxy {
    pub(crate) fn new(director: Director, pods: Pods) -> Self {
        Self { director, pods }
    }

    pub(crate) fn limits(&self) -> &Limits {
        self.director.limits()
    }

    pub(crate) async fn handle(&self, message: http::Request<Incoming>) -> Reply {
        self.try_handle(message).await.unwrap_or_else(|refusal| {
            let mut response = Response::new(Either::Right(Full::new(refusal.body).boxed_unsync()));
            *response.status_mut() =
                StatusCode::from_u16(refusal.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
            headers::apply(&refusal.headers, response.headers_mut());
            (response, None)
        })
    }

    async fn try_handle(&self, message: http::Request<Incoming>) -> Result<Reply, LocalReply> {
        let (mut head, body) = message.into_parts();
        headers::to_http1(&mut head);
        let path =
            head.uri.path_and_query().cloned().unwrap_or_else(|| PathAndQuery::from_static("/"));
        let pseudo_headers = [(":method", head.method.as_str()), (":path", path.as_str())];
        let mut request = self.director.begin(
            path.to_string(),
            headers::copy(&pseudo_headers, &head.headers),
            Trust::Untrusted,
        );
        head.uri = path.into();
        let body_bytes = upload::receive(&head.headers, body, &mut request, self.limits()).await?;
        let pick = Box::pin(async move { (request.dispatch().await, request) });
        let (dispatch, request) = run_pick(body_bytes, pick).await;

        let upgrade = tunnel::requested(&mut head);
        let sender = Sender { pods: self.pods.clone(), head, is_upgrade: upgrade.is_some() };
        let chosen = make_attempts(&sender, request, dispatch?).await?;
        self.reply(chosen, sender, upgrade).await
    }

    /// Shows the hooks the response that the client gets, and starts to forward it.
    async fn reply(
        &self,
        Chosen { mut request, answer, body }: Chosen,
        sender: Sender,
        upgrade: Option<OnUpgrade>,
    ) -> Result<Reply, LocalReply> {
        let splice = request.splice(body.as_deref(), answer.status(), &answer.headers);
        let Answer { mut response, headers: fields, connection } = answer;
        let sockets = match (response.status(), upgrade) {
            (StatusCode::SWITCHING_PROTOCOLS, Some(client)) => {
                match hyper::upgrade::on(&mut response).await {
                    Ok(pod) => Some((client, pod)),
                    Err(error) => return Err(request.fail(&root_cause(&error))),
                }
            }
            (StatusCode::SWITCHING_PROTOCOLS, None) => {
                return Err(request.fail("it switched protocols without being asked to"));
            }
            _ => None,
        };

        let (mut head, source) = response.into_parts();
        let edits = request.on_headers(head.status.as_u16(), fields, Some(connection.address()));
        headers::remove_hop_by_hop(&mut head.headers);
        headers::apply(&edits, &mut head.headers);
        head.version = Version::default();
        let (body, tunnel) = if let Some((client, pod)) = sockets {
            tunnel::announce(&mut head.headers);
            (Either::Right(UnsyncBoxBody::default()), Some(Tunnel { client, pod, request }))
        } else if let Some(splice) = splice {
            head.headers.remove(CONTENT_LENGTH);
            let memory = self.director.memory().lease();
            let stream = ResumableStream { sender, body, splice, memory, source, connection };
            (Either::Right(stream.into_body(request)), None)
        } else {
            (Either::Left(ObservedBody::new(source, request, connection, sender.pods)), None)
        };
        Ok((Response::from_parts(head, body), tunnel))
    }
}

/// Makes attempts until a pod answers. If none does, the response is the last error that a pod gave.
async fn make_attempts(
    sender: &Sender,
    mut request: Request,
    mut dispatch: Dispatch,
) -> Result<Chosen, LocalReply> {
    let mut last_error: Option<Answer> = None;
    'attempts: loop {
        let recovery = dispatch.recovery;
        let mut body = (recovery.may_retry || recovery.may_resume).then(|| dispatch.body.clone());
        let preview = recovery.may_retry.then(|| request.preview());
        let mut attempt = pin!(async move {
            let mut answer = sender.send(dispatch).await?;
            let Some(preview) = preview else { return Ok((None, answer)) };
            Ok::<_, SendError>((answer.read_ahead(preview).await?, answer))
        });
        // With nowhere else to go, a pod that has stalled may yet answer.
        let result = loop {
            tokio::select! {
                biased;
                result = &mut attempt => break result,
                () = request.stalled(), if recovery.may_retry => {}
            }
            let next;
            (request, next) = retry(request, body.clone(), Failure::Stalled).await;
            if let Some(next) = next? {
                dispatch = next;
                continue 'attempts;
            }
        };
        let (failure, cause) = match result {
            Ok((None, answer)) => {
                return Ok(Chosen { request, answer, body: body.filter(|_| recovery.may_resume) });
            }
            Ok((Some(failure), answer)) => {
                last_error = Some(answer);
                (failure, String::new())
            }
            Err(error) => {
                let Some(failure) = error.failure() else {
                    let message = format!("the router cannot open a connection: {}", error.error);
                    return Err(
                        request.refuse(Rejection::new(ErrorCode::ServiceUnavailable, message))
                    );
                };
                body = body.or(error.unsent);
                (failure, root_cause(&error.error))
            }
        };
        let next;
        (request, next) = retry(request, body, failure).await;
        match (next?, last_error) {
            (Some(next), kept) => (dispatch, last_error) = (next, kept),
            (None, Some(answer)) => return Ok(Chosen { request, answer, body: None }),
            (None, None) => return Err(request.fail(&cause)),
        }
    }
}
