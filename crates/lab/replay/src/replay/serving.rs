//! A request's time on a modelled pod.

use std::cmp::Reverse;
use std::time::Duration;

use warmlane_director::{Dispatch, Request};
use warmlane_plugin::{BYTES_PER_TOKEN, Headers};
use warmlane_sim::engine::Event;

use super::pod::{Pod, Running, TurnId};
use super::{Action, Run};
use crate::{Sample, wire};

impl Run<'_> {
    /// Gives a request to `pod`, with the router's `dispatch` unless it bypassed the router.
    pub(super) fn submit(
        &mut self,
        id: TurnId,
        pod: usize,
        arrival: Duration,
        dispatch: Option<(Request, Dispatch)>,
    ) {
        let (turn, fleet) = (self.turn(id), self.settings.fleet);
        let (mut routed, forecast) = dispatch.map(|(routed, it)| (routed, it.forecast)).unzip();
        let job = wire::job(turn, fleet.engine.block_tokens);
        let mut engine_job = job.clone();
        if self.is_publishing {
            engine_job.token_ids = wire::turn_token_ids(turn, fleet.bytes_per_token.into());
        }
        let prompt_tokens = job.prompt_tokens;
        let Ok(accepted) = self.pods[pod].engine.submit(engine_job, self.world.time()) else {
            let Some(mut routed) = routed else { return self.end_bypassed(id) };
            routed.on_headers(400, Headers::default(), None);
            drop(routed);
            let cause = "a prompt and its answer would not fit in a pod's KV cache";
            return self.refuse(id, cause.to_owned());
        };
        self.pooled_cache.serve(&job);
        // An engine sends a stream's headers at once, and those of other responses only at the end.
        if let Some(routed) = routed.as_mut().filter(|_| turn.is_streaming) {
            routed.on_headers(
                200,
                Headers::from_iter([("content-type", "text/event-stream")]),
                None,
            );
        }
        let predicted = forecast.and_then(|it| usize::try_from(it.predicted).ok()).unwrap_or(0);
        let mut answer = Vec::new();
        turn.answer.write_text(fleet.bytes_per_token.into(), &mut answer);
        let sample = Sample {
            arrival,
            ttft: Duration::ZERO,
            e2e: Duration::ZERO,
            conversation: id.conversation,
            pod,
            prompt_tokens,
            cached_tokens: 0,
            predicted_tokens: predicted * BYTES_PER_TOKEN / usize::from(fleet.bytes_per_token),
            output_tokens: job.output_tokens,
            is_streaming: turn.is_streaming,
            class: self.class(id),
        };
        let request = Running { job: accepted, id, routed, answer, generated: 0, sample };
        self.pods[pod].requests.push(request);
        if !self.pods[pod].is_stepping {
            self.begin_step(pod);
        }
    }

    fn begin_step(&mut self, number: usize) {
        let (pod, now) = (&mut self.pods[number], self.world.time());
        let length = pod.engine.begin_step(now);
        pod.is_stepping = length.is_some();
        self.world.set_stats(number, pod.engine.stats());
        self.actions.extend(
            length.map(|length| {
                Reverse((now.saturating_add(length), Action::StepEnds { pod: number }))
            }),
        );
    }

    pub(super) fn end_step(&mut self, number: usize) {
        let (Pod { engine, requests, .. }, now) = (&mut self.pods[number], self.world.time());
        let token_bytes = usize::from(self.settings.fleet.bytes_per_token);
        let (mut chunk, mut finished) = (Vec::with_capacity(64), Vec::new());
        if self.is_publishing {
            self.world.publishers.publish(number, now, &engine.take_cache_events());
        }
        for &(job, event) in engine.end_step() {
            let Ok(position) = requests.binary_search_by_key(&job, |request| request.job) else {
                continue;
            };
            let request = &mut requests[position];
            match event {
                Event::FirstToken { cached_tokens } => {
                    request.sample.ttft = now.saturating_sub(request.sample.arrival);
                    request.sample.cached_tokens = cached_tokens;
                }
                Event::Token => {}
                Event::Finished => {
                    finished.push(requests.remove(position));
                    continue;
                }
            }
            if let Some(routed) = request.routed.as_mut().filter(|_| request.sample.is_streaming) {
                wire::token_event(
                    &request.answer[request.generated * token_bytes..][..token_bytes],
                    &mut chunk,
                );
                routed.on_chunk(&chunk, false);
            }
            request.generated += 1;
        }
        for request in finished {
            self.finish(request);
        }
        self.begin_step(number);
    }

    fn finish(&mut self, Running { id, routed, answer, mut sample, .. }: Running) {
        let Some(mut routed) = routed else { return self.end_bypassed(id) };
        let (turn, fleet) = (self.turn(id), self.settings.fleet);
        if !turn.is_streaming {
            routed.on_headers(
                200,
                Headers::from_iter([("content-type", "application/json")]),
                None,
            );
        }
        let has_usage = fleet.reports_usage && (turn.asks_for_usage || !turn.is_streaming);
        let usage = has_usage.then(|| {
            wire::usage(turn, fleet.reports_cached_tokens.then_some(sample.cached_tokens))
        });
        routed.on_chunk(&wire::ending(turn, &answer, usage.as_deref()), true);
        drop(routed);
        sample.e2e = self.world.time().saturating_sub(sample.arrival);
        self.report.samples.push(sample);
        self.end(id);
    }
}
