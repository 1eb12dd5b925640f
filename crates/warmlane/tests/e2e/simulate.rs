//! `warmlane simulate`, as a script would use it.

use std::io;
use std::process::Command;

use serde_json::Value;

use crate::support::warmlane::command;

fn simulate() -> Command {
    command(&[
        "simulate",
        "--workload=hot-prefix",
        "--conversations=20",
        "--pods=2",
        "--speed=8",
        "--json",
    ])
}

#[test]
fn json_is_all_that_is_printed_and_the_seed_decides_it() {
    let [first, again, other] =
        ["--seed=1", "--seed=1", "--seed=2"].map(|seed| simulate().arg(seed).output().unwrap());
    assert!(first.status.success() && first.stderr.is_empty(), "{first:?}");
    assert_eq!(first.stdout, again.stdout);
    assert_ne!(first.stdout, other.stdout);

    let runs: Vec<Value> = serde_json::from_slice(&first.stdout).unwrap();
    assert_eq!(
        runs.iter().map(|run| &run["profile"]).collect::<Vec<_>>(),
        ["default", "upstream-default"]
    );
    for run in runs {
        let figure = |pointer: &str| run.pointer(pointer).and_then(Value::as_f64).unwrap();
        assert_eq!((&run["requests"], &run["refused"]), (&20.into(), &0.into()));
        assert!([0.8, figure("/hit_rate"), figure("/ceiling"), 1.0].is_sorted(), "{run}");
        assert!(
            [10.0, figure("/ttft_ms/p50"), figure("/ttft_ms/p90"), figure("/ttft_ms/p99")]
                .is_sorted(),
            "{run}"
        );
        assert!(figure("/ttft_ms/mean") < figure("/e2e_ms/mean"), "{run}");
    }
}

#[test]
fn a_reader_that_has_left_is_no_error() {
    let (_, writer) = io::pipe().unwrap();
    let output = simulate().stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
