use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use http::StatusCode;

/// Why [`play_chat`](super::play_chat) stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DemoError {
    /// The server never listed its models.
    #[error("{address} was not ready within {waited:?}: {cause}")]
    NotReady {
        /// The server.
        address: SocketAddr,
        /// How long it was given.
        waited: Duration,
        /// The error of the last attempt.
        cause: String,
    },
    /// A request could not be sent, or its response could not be read.
    #[error("the request failed")]
    Transport(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// A request was turned down.
    #[error("the server answered {status}: {body}")]
    Status {
        /// The response's status.
        status: StatusCode,
        /// The response's body.
        body: String,
    },
    /// An event of a stream was not JSON.
    #[error("the server sent an event that is not JSON")]
    Event(#[from] serde_json::Error),
    /// A stream ended before its answer did.
    #[error("the stream ended before `[DONE]`")]
    CutShort,
    /// A turn took too long.
    #[error("a turn took more than {0:?}")]
    TimedOut(Duration),
    /// The table could not be written.
    #[error("cannot write the table")]
    Output(#[from] io::Error),
}
