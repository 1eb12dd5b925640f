//! A short scripted chat that shows where each turn went and how much of it was cached.

#![expect(clippy::disallowed_methods, reason = "the demo measures a real server in real time")]

mod client;

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use http::StatusCode;
use serde_json::json;

use client::Client;

/// How long the server may take to become ready, and then to answer each turn.
const PATIENCE: Duration = Duration::from_secs(30);

const TURNS: usize = 3;

/// The chats share no prefix, and each opens with more than one block of a router's index.
const CHATS: [(&str, [&str; TURNS]); 3] = [
    (
        "travel",
        [
            "I have nine days in October to cross the Alps by train, from Munich to Milan. I would \
             rather walk than visit museums, I get up early, and I want no more than three hours \
             on a train in any one day. My budget allows for simple guest houses and one good \
             dinner. Which towns should I stay in, and for how many nights each?",
            "What should I change if it rains for the first three days?",
            "And what should I pack?",
        ],
    ),
    (
        "baking",
        [
            "My sourdough comes out dense, with a pale crust and a gummy line along the bottom. I \
             use 500 g of white flour, 350 g of water and 100 g of a starter that I feed once a \
             day. The dough rises for four hours in a cool kitchen, spends the night in the \
             fridge, and bakes for 35 minutes on a tray. What is going wrong?",
            "How can I tell that the first rise is done?",
            "Would any of this change with rye flour?",
        ],
    ),
    (
        "coding",
        [
            "Our service reads jobs from a queue, calls two other services for each, and writes \
             the result to a database. Most jobs take 40 ms, but about one in a hundred takes two \
             seconds, and those come in bursts every few minutes. Processor and memory use look \
             flat, and the logs show no errors. How would you find the cause?",
            "The bursts line up with new database connections. What next?",
            "How do I keep it from coming back?",
        ],
    ),
];

/// Plays three chats of three turns through the OpenAI API at `address`, once it is ready.
///
/// The chats run side by side, and each turn sends the earlier answers back. Each gets a row in
/// `out` as it ends, with `-` for whatever the server did not report.
pub async fn play_chat(
    address: SocketAddr,
    model: &str,
    out: &mut impl io::Write,
) -> Result<(), DemoError> {
    let client = Client::new(address);
    client.wait_until_ready(PATIENCE).await?;
    write_row(out, [&"chat", &"turn", &"pod", &"prompt tokens", &"cached tokens", &"first token"])?;

    let mut histories = CHATS.map(|_| Vec::new());
    for turn in 0..TURNS {
        let mut round = FuturesOrdered::new();
        for ((chat, questions), history) in CHATS.iter().zip(&mut histories) {
            let client = &client;
            round.push_back(async move {
                history.push(json!({"role": "user", "content": questions[turn]}));
                let reply = tokio::time::timeout(PATIENCE, client.chat(model, history)).await;
                let reply = reply.map_err(|_| DemoError::TimedOut(PATIENCE))??;
                history.push(json!({"role": "assistant", "content": reply.text}));
                Ok::<_, DemoError>((chat, reply))
            });
        }
        while let Some(played) = round.next().await {
            let (chat, reply) = played?;
            let pod = cell(reply.pod);
            let (prompt, cached) = (cell(reply.prompt_tokens), cell(reply.cached_tokens));
            let wait = cell(reply.first_token.map(|wait| format!("{} ms", wait.as_millis())));
            write_row(out, [chat, &(turn + 1), &pod, &prompt, &cached, &wait])?;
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

fn write_row(out: &mut impl io::Write, cells: [&dyn Display; 6]) -> io::Result<()> {
    let [chat, turn, pod, prompt, cached, wait] = cells;
    writeln!(out, "{chat:<6}  {turn:>4}  {pod:<10}  {prompt:>13}  {cached:>13}  {wait:>11}")?;
    out.flush()
}
