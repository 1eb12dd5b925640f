//! The director and the plugins of the default profile, with no transport.

use std::collections::VecDeque;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use warmlane_bench::{PROFILES, Rig, Shape, Workload};

use crate::options::Options;
use crate::table;

pub(crate) fn run(options: &Options) -> Result<()> {
    picks(options)?;
    threads(options)
}

/// Times a request from its body to its dispatch, when every pod holds every system prompt.
fn picks(options: &Options) -> Result<()> {
    table::start(
        "A pick: parsing, hashing, index look-up, scoring and crediting the index",
        &["Pods", "Prompt tokens", "Open streams", "µs, p50 / p99"],
    );
    for (pods, prompt_bytes, streams) in [
        (1000, 400_000, 500),
        (100, 400_000, 500),
        (1000, 40_000, 500),
        (1000, 400_000, 5000),
        (100, 400, 500),
        (1000, 400, 500),
    ] {
        let workload = Workload::new(Shape { prompt_bytes, ..Shape::PROMPT });
        let rig = Rig::new(PROFILES[0].1, pods)?;
        for pod in (1..=pods).cycle().take(usize::from(pods) * 30) {
            Rig::answer(rig.route(workload.next_request(), Some(pod))?, &[]);
        }
        let (mut open, mut microseconds) = (VecDeque::new(), Vec::new());
        let end = Instant::now() + 2 * options.turn();
        while microseconds.is_empty() || Instant::now() < end {
            let body = workload.next_request();
            let start = Instant::now();
            open.push_back(rig.route(body, None)?);
            if open.len() > streams {
                microseconds.push(start.elapsed().as_secs_f64() * 1e6);
                open.pop_front()
                    .into_iter()
                    .for_each(|request| Rig::answer(request, workload.events()));
            }
        }
        let quantile = |share| table::quantile(microseconds.iter().copied(), share);
        table::row(&[
            &pods,
            &(prompt_bytes / 4),
            &streams,
            &format!("{:.0} / {:.0}", quantile(0.5), quantile(0.99)),
        ]);
    }
    Ok(())
}

/// Compares two threads with one. Two threads with a director each show what the machine allows.
fn threads(options: &Options) -> Result<()> {
    table::start(
        "Whole requests through one director, with 8 pods",
        &["Shape", "A second, on one thread", "Times that on two", "On two that share nothing"],
    );
    for shape in Shape::ALL {
        let [first, second] = [Rig::new(PROFILES[0].1, 8)?, Rig::new(PROFILES[0].1, 8)?];
        let (workload, other_workload) = (Workload::new(shape), Workload::new(shape));
        let (mut one, mut shared, mut apart) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..options.rounds {
            let length = options.turn() / 2;
            one.push(rate(&[(&first, &workload)], length)?);
            shared.push(rate(&[(&first, &workload), (&first, &workload)], length)?);
            apart.push(rate(&[(&first, &workload), (&second, &other_workload)], length)?);
        }
        let single = format!("{:.0}", table::median(one.iter().copied()));
        table::row(&[
            &shape.name,
            &single,
            &table::ratio(&shared, &one),
            &table::ratio(&apart, &one),
        ]);
    }
    Ok(())
}

/// Requests a second, with a thread for each of `workers`.
fn rate(workers: &[(&Rig, &Workload)], length: Duration) -> Result<f64> {
    let work = |&(rig, workload): &(&Rig, &Workload)| {
        let (start, mut requests) = (Instant::now(), 0.0);
        while start.elapsed() < length {
            Rig::answer(rig.route(workload.next_request(), None)?, workload.events());
            requests += 1.0;
        }
        Ok(requests / start.elapsed().as_secs_f64())
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            workers.iter().map(|worker| scope.spawn(move || work(worker))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().map_err(|_| anyhow!("a thread panicked"))?)
            .sum()
    })
}
