//! A short scripted chat that shows where each turn went and how much of it was cached.

#![expect(clippy::disallowed_methods, reason = "the demo measures a real server in real time")]

mod chats;
mod client;

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use http::StatusCode;
use serde_json::json;

use chats::{CHATS, TURNS};
use client::Client;

/// How long the server may take to become ready, and then to answer each turn.
const PATIENCE: Duration = Duration::from_secs(30);

/// Plays three chats of three turns through the OpenAI API at `addresses`, once they are ready.
///
/// The chats run side by side, and each turn sends the earlier answers back. Each gets a row in
/// `out` as it ends, with `-` for whatever the server did not report. If there are several addresses, each
/// turn goes to the next, and its row says to which.
pub async fn play_chat(
    addresses: &[SocketAddr],
    model: &str,
    out: &mut impl io::Write,
) -> Result<(), DemoError> {
    let clients: Vec<_> = addresses.iter().copied().map(Client::new).collect();
    for client in &clients {
        client.wait_until_ready(PATIENCE).await?;
    }
    let replica =
        |cell: &dyn Display| if clients.len() > 1 { format!("  {cell:>7}") } else { String::new() };
    let head: [&dyn Display; 6] =
        [&"chat", &"turn", &"pod", &"prompt tokens", &"cached tokens", &"first token"];
    write_row(out, head, &replica(&"replica"))?;

    let mut histories = CHATS.map(|_| Vec::new());
    for (turn, (number, client)) in (0..TURNS).zip((1..).zip(&clients).cycle()) {
        let mut round = FuturesOrdered::new();
        for (chat, history) in CHATS.iter().zip(&mut histories) {
            round.push_back(async move {
                history.push(json!({"role": "user", "content": chat.message(turn)}));
                let reply = tokio::time::timeout(PATIENCE, client.chat(model, history)).await;
                let reply = reply.map_err(|_| DemoError::TimedOut(PATIENCE))??;
                history.push(json!({"role": "assistant", "content": reply.text}));
                Ok::<_, DemoError>((chat.name, reply))
            });
        }
        while let Some(played) = round.next().await {
            let (chat, reply) = played?;
            let pod = cell(reply.pod);
            let (prompt, cached) = (cell(reply.prompt_tokens), cell(reply.cached_tokens));
            let wait = cell(reply.first_token.map(|wait| format!("{} ms", wait.as_millis())));
            write_row(out, [&chat, &(turn + 1), &pod, &prompt, &cached, &wait], &replica(&number))?;
        }
    }
    Ok(())
}

/// Why [`play_chat`] stopped.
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
        /// What became of the last attempt.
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

fn cell(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

fn write_row(out: &mut impl io::Write, cells: [&dyn Display; 6], more: &str) -> io::Result<()> {
    let [chat, turn, pod, prompt, cached, wait] = cells;
    writeln!(out, "{chat:<6}  {turn:>4}  {pod:<11}  {prompt:>13}  {cached:>13}  {wait:>11}{more}")?;
    out.flush()
}
