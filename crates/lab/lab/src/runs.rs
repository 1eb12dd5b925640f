//! Replays on every core, with one progress bar.

use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use rayon::prelude::*;
use warmlane_inspect::Profile;
use warmlane_replay::{Fleet, Replay, Report};
use warmlane_workload::Workload;

/// All that a replay needs but a profile and a speed.
#[derive(Clone, Copy)]
pub(crate) struct Scenario<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) fleet: &'a Fleet,
    pub(crate) seed: u64,
}

/// Counts replayed requests on standard error, if that is a terminal. It clears itself when dropped.
pub(crate) struct Progress(ProgressBar);

impl Progress {
    /// A bar for about this many `requests`. It grows if more come.
    pub(crate) fn new(requests: usize) -> Self {
        let style = ProgressStyle::with_template(
            "{wide_bar} {percent}% of the requests replayed, {eta} left",
        );
        let bar = ProgressBar::new(requests as u64)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        bar.enable_steady_tick(Duration::from_millis(200));
        Self(bar)
    }

    /// Replays `scenario` once.
    pub(crate) fn replay(
        &self,
        scenario: Scenario<'_>,
        profile: &Profile,
        speed: f64,
    ) -> Result<Report> {
        let Scenario { workload, fleet, seed } = scenario;
        let needed = self.0.position() + workload.requests() as u64;
        self.0.set_length(needed.max(self.0.length().unwrap_or(0)));
        let replay = Replay {
            workload,
            fleet,
            profile_name: &profile.name,
            profile: &profile.text,
            speed,
            seed,
        };
        Ok(replay.run(|| self.0.inc(1))?)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// The result of `work` for each of `items`, in their order.
pub(crate) fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync + Send,
) -> Result<Vec<R>> {
    items.par_iter().with_max_len(1).map(work).collect()
}
