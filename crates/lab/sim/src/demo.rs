//! A short scripted chat that shows where each turn went and how much of it was cached.

#![expect(clippy::disallowed_methods, reason = "the demo measures a real server in real time")]

mod chats;
mod client;
mod error;

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use serde_json::json;

use chats::{CHATS, TURNS};
use client::Client;
pub use error::DemoError;

/// How long the server may take to become ready, and then to answer each turn.
const TIMEOUT: Duration = Duration::from_secs(30);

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
        client.wait_until_ready(TIMEOUT).await?;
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
                let reply = tokio::time::timeout(TIMEOUT, client.chat(model, history)).await;
                let reply = reply.map_err(|_| DemoError::TimedOut(TIMEOUT))??;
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

fn cell(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

fn write_row(out: &mut impl io::Write, cells: [&dyn Display; 6], more: &str) -> io::Result<()> {
    let [chat, turn, pod, prompt, cached, wait] = cells;
    writeln!(out, "{chat:<6}  {turn:>4}  {pod:<11}  {prompt:>13}  {cached:>13}  {wait:>11}{more}")?;
    out.flush()
}
