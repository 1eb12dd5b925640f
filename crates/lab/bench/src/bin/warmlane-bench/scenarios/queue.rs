//! The time that a release takes, as the queue grows.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tokio::task::JoinSet;
use warmlane_bench::{FULL_METRICS_PAGE, PROFILES, Rig, Shape, Workload};

use crate::options::Options;
use crate::table;

const PODS: u16 = 100;

const PROMPT_BYTES: usize = 8000;

pub(crate) fn run(options: &Options) -> Result<()> {
    table::start(
        &format!(
            "From one request's end to the dispatch of a held one, with its second pick, on {PODS} pods"
        ),
        &["Waiting", "Releases", "µs, p50 / p90"],
    );
    for waiting in [100, 10_000] {
        let rig = Rig::with_fleet(PROFILES[0].1, PODS, 1, FULL_METRICS_PAGE)?;
        let microseconds = rig.run(releases(&rig, waiting, options))?;
        let quantile = |share| table::quantile(microseconds.iter().copied(), share);
        table::row(&[
            &waiting,
            &microseconds.len(),
            &format!("{:.0} / {:.0}", quantile(0.5), quantile(0.9)),
        ]);
    }
    Ok(())
}

async fn releases(rig: &Rig, waiting: usize, options: &Options) -> Result<Vec<f64>> {
    let workload = Workload::new(Shape { prompt_bytes: PROMPT_BYTES, ..Shape::PROMPT });
    let (mut held, mut running, mut microseconds) = (JoinSet::new(), VecDeque::new(), Vec::new());
    let mut end = None;
    while end.is_none_or(|end| Instant::now() < end) {
        while held.len() < waiting {
            let mut request = rig.begin(workload.next_request())?;
            held.spawn(async move { request.dispatch().await.map(|_| request).ok() });
            tokio::task::yield_now().await;
            while let Some(sent) = held.try_join_next() {
                running.push_back(sent?.context("a request was refused")?);
            }
            ensure!(running.len() <= usize::from(PODS), "requests are not being held");
        }
        end.get_or_insert_with(|| Instant::now() + 2 * options.turn());
        let oldest = running.pop_front();
        let start = Instant::now();
        drop(oldest);
        let sent = held.join_next().await.context("nothing waits")??;
        microseconds.push(start.elapsed().as_secs_f64() * 1e6);
        running.push_back(sent.context("a request was refused")?);
    }
    Ok(microseconds)
}
