//! Times our histogram and family beside `prometheus-client`'s, on one thread and on two.
//!
//! `cargo run --release -p warmlane-metrics --example compare`

#![expect(clippy::disallowed_methods, reason = "it measures real time")]

use std::hint::black_box;
use std::thread;
use std::time::Instant;

use prometheus_client::metrics::{counter, family, histogram};
use warmlane_metrics::{Counter, Histogram, Metric, Registry};

const BOUNDS: &[f64] = &[0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0];
const CALLS: u32 = 500_000;

fn main() {
    let registry = Registry::default();
    let ours = registry.series(&Metric::<Histogram, 0>::new("gap", "", []).with_bounds(BOUNDS), []);
    // Theirs cannot be summed afterwards, so a request's metric would be written for both its aliases too.
    let theirs = [(); 3].map(|()| histogram::Histogram::new(BOUNDS.iter().copied()));
    report("our local histogram", || {
        let mut local = ours.local();
        move || black_box(&mut local).observe(black_box(0.015))
    });
    report("our histogram", || || ours.observe(black_box(0.015)));
    report("their histogram", || || theirs[0].observe(black_box(0.015)));
    report("theirs, with two aliases", || {
        || theirs.iter().for_each(|it| it.observe(black_box(0.015)))
    });

    let ours = registry.family(Metric::<Counter, 1>::new("hits", "", ["model"]), &[]);
    let theirs = family::Family::<[(&str, String); 1], counter::Counter>::default();
    report("our family", || || ours.with([black_box("llama")]).increment());
    report("their family", || {
        || _ = theirs.get_or_create(&[("model", black_box("llama").to_owned())]).inc()
    });
}

/// Prints the median of five runs, in each of which every thread calls what `prepare` gives it.
fn report<Call: FnMut()>(name: &str, prepare: impl Fn() -> Call + Sync) {
    let run = |threads| {
        let start = Instant::now();
        thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| {
                    let mut call = prepare();
                    (0..CALLS).for_each(|_| call());
                });
            }
        });
        start.elapsed()
    };
    let [one, two] = [1, 2].map(|threads| {
        let mut times = [threads; 5].map(run);
        times.sort();
        times[2].as_secs_f64() * 1e9 / f64::from(CALLS)
    });
    println!("{name:26}{one:6.1} ns on one thread,{two:6.1} ns on two");
}
