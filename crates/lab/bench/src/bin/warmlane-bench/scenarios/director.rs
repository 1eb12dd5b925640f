//! The director and the plugins of the default profile, with no transport.

use std::collections::VecDeque;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use warmlane_bench::{PROFILES, Rig, SHORT_METRICS_PAGE, Shape, Workload};

use crate::options::Options;
use crate::table;

pub(crate) fn run(options: &Options) -> Result<()> {
    picks(options)?;
    models(options)?;
    threads(options)
}

/// Times a request from its body to its dispatch, when each pod holds several of the system prompts.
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
        (250, 400, 500),
        (1000, 400, 500),
        (10_000, 400, 500),
        (10_000, 40_000, 500),
    ] {
        let workload = Workload::new(Shape { prompt_bytes, ..Shape::PROMPT });
        let rig = Rig::new(PROFILES[0].1, pods)?;
        for pod in (1..=pods).cycle().take(usize::from(pods).min(1000) * 30) {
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

/// Compares a pick among 100 models on 1,000 pods with one among the 10 pods of a single model. They take turns.
fn models(options: &Options) -> Result<()> {
    const MODELS: u16 = 100;
    table::start(
        "A pick with 100 models on 1,000 pods, and with one model on 10",
        &["Prompt tokens", "Models asked for", "µs, p50 with 100", "With one", "Ratio"],
    );
    for (prompt_bytes, asked) in [(400, 1), (400, MODELS), (40_000, 1), (40_000, MODELS)] {
        let workload = Workload::new(Shape { prompt_bytes, ..Shape::PROMPT });
        let fleet =
            |models| Rig::with_fleet(PROFILES[0].1, 10 * models, models, SHORT_METRICS_PAGE);
        let mut sides = [(fleet(MODELS)?, asked, Vec::new()), (fleet(1)?, 1, Vec::new())];
        let end = Instant::now() + 2 * options.turn();
        while Instant::now() < end {
            for (rig, asked, microseconds) in &mut sides {
                for model in (0..*asked).cycle().take(MODELS.into()) {
                    let (body, start) = (workload.next_request_for(model), Instant::now());
                    let request = rig.route(body, None)?;
                    microseconds.push(start.elapsed().as_secs_f64() * 1e6);
                    Rig::answer(request, workload.events());
                }
            }
        }
        let [many, one] = sides.map(|it| table::quantile(it.2, 0.5));
        let cells = [format!("{many:.1}"), format!("{one:.1}"), format!("{:.2}", many / one)];
        table::row(&[&(prompt_bytes / 4), &asked, &cells[0], &cells[1], &cells[2]]);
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
