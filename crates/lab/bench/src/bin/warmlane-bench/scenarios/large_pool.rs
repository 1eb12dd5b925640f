//! The work for one request in a very large pool, on two replicas with no transport and no store.

use std::time::Instant;

use anyhow::{Result, anyhow};
use warmlane_bench::{PROFILES, Rig, Shape, Workload};

use crate::options::Options;
use crate::table;

const PODS: u16 = 5000;

pub(crate) fn run(options: &Options) -> Result<()> {
    table::start(
        &format!(
            "One request among {PODS} pods that hold ten system prompts, whose changes are sent in a batch of their own"
        ),
        &[
            "Prompt tokens",
            "The pick, µs",
            "Encoding its changes, µs",
            "Applying them on another replica, µs",
            "KB of changes",
        ],
    );
    for prompt_bytes in [4000, 40_000] {
        let workload = Workload::new(Shape { prompt_bytes, ..Shape::CHAT });
        let (here, there) = (Rig::new(PROFILES[0].1, PODS)?, Rig::new(PROFILES[0].1, PODS)?);
        let (sender, receiver) = (&here.replicated()[0], &there.replicated()[0]);
        sender.take_changes(0);
        let serve = |pod| {
            let (body, start) = (workload.next_request(), Instant::now());
            let request = here.route(body, pod)?;
            let picked = start.elapsed();
            Rig::answer(request, workload.events());
            let start = Instant::now();
            let changes = sender.take_changes(usize::MAX).bytes;
            let (encoded, start) = (start.elapsed(), Instant::now());
            receiver.apply(&changes).map_err(|error| anyhow!(error))?;
            let [picked, encoded, applied] =
                [picked, encoded, start.elapsed()].map(|time| time.as_secs_f64() * 1e6);
            anyhow::Ok([picked, encoded, applied, changes.len() as f64 / 1e3])
        };
        for pod in (1..=PODS).cycle().take(usize::from(PODS) * 30) {
            serve(Some(pod))?;
        }
        let (mut samples, end) = (Vec::new(), Instant::now() + options.turn());
        while Instant::now() < end {
            samples.push(serve(None)?);
        }
        let median =
            |column: usize| format!("{:.1}", table::median(samples.iter().map(|it| it[column])));
        table::row(&[&(prompt_bytes / 4), &median(0), &median(1), &median(2), &median(3)]);
    }
    Ok(())
}
