use std::convert::Infallible;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};

use super::answer::{Answer, Piece};
use super::headers::{EVENT_STREAM, JSON};
use super::request::{Api, Delivery, Request};
use super::runner::Submission;
use super::wire::{self, CacheUsage, Delta, Envelope, Usage};
use super::{PodConfig, tokens};
use crate::engine::Event;

/// A response being generated. When the client leaves it is dropped, which aborts its jobs.
pub(super) struct Reply {
    envelope: Envelope,
    delivery: Delivery,
    answers: Vec<Answer>,
    submission: Submission,
    usage: Usage,
    /// The tokens generated so far for each choice.
    generated: Vec<usize>,
    /// The tokens of all choices that are still to come.
    remaining: usize,
}

impl Reply {
    pub(super) fn new(
        request: &Request,
        config: &PodConfig,
        envelope: Envelope,
        answers: Vec<Answer>,
        submission: Submission,
    ) -> Self {
        // As with a real template, no token spans the start of the answer.
        let (question, answered) = request.split_prompt();
        let prompt_tokens = tokens::count(question) + tokens::count(answered);
        let completion_tokens = answers.iter().map(|answer| answer.tokens).sum();
        let created = prompt_tokens - prompt_tokens % config.engine.block_tokens;
        let cache = config.report_cached_tokens.then_some(CacheUsage { found: 0, created });
        Self {
            envelope,
            delivery: request.delivery,
            generated: vec![0; answers.len()],
            answers,
            submission,
            usage: Usage { prompt_tokens, completion_tokens, cache },
            remaining: completion_tokens,
        }
    }

    /// A stream starts at once; a whole response shows nothing, not even headers, until it is done.
    pub(super) async fn deliver(mut self) -> Response {
        if self.delivery == Delivery::Whole {
            while self.next_token().await.is_some() {}
            return (JSON, self.envelope.whole(&self.answers, self.usage)).into_response();
        }
        let events = stream::unfold(self, |mut reply| async {
            let choice = reply.next_token().await?;
            Some((stream::iter(reply.events(choice)), reply))
        });
        let body = Body::from_stream(events.flatten().map(Ok::<_, Infallible>));
        (EVENT_STREAM, body).into_response()
    }

    /// Waits for a token and returns its choice, or `None` when there are no more.
    async fn next_token(&mut self) -> Option<usize> {
        loop {
            let (choice, event) = self.submission.next().await?;
            match (event, &mut self.usage.cache) {
                (Event::Finished, _) => continue,
                // Later choices find what the first one prefilled, which says nothing of the pod.
                (Event::FirstToken { cached_tokens }, Some(cache)) if choice == 0 => {
                    cache.found = cached_tokens;
                    cache.created -= cached_tokens;
                }
                _ => {}
            }
            self.generated[choice] += 1;
            self.remaining -= 1;
            return Some(choice);
        }
    }

    /// The server-sent events for the latest token of `choice`.
    fn events(&self, choice: usize) -> Vec<String> {
        let mut events = Vec::new();
        let is_first = self.remaining + 1 == self.usage.completion_tokens;
        if is_first && self.envelope.api == Api::Chat {
            events.extend((0..self.answers.len()).map(|choice| self.envelope.role_event(choice)));
        }

        let (answer, generated) = (&self.answers[choice], self.generated[choice]);
        let piece = answer.piece(generated - 1);
        let finish_reason = (generated == answer.tokens).then_some(answer.finish_reason);
        if finish_reason.is_some() || !matches!(piece, Piece::Nothing) {
            let ends_stream = self.remaining == 0 && self.delivery == Delivery::Stream;
            let delta = Delta { choice, piece, finish_reason, ends_stream };
            events.push(self.envelope.delta_event(delta));
        }

        if self.remaining == 0 {
            if self.delivery == Delivery::StreamWithUsage {
                events.push(self.envelope.usage_event(self.usage));
            }
            events.push(wire::DONE_EVENT.into());
        }
        events
    }
}
