//! `warmlane simulate`, as a script would use it.

use std::process::{Command, Output};
use std::{fs, io};

use serde_json::{Value, json};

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

/// Runs `simulate` with `arguments`, in a folder of these `files`.
fn simulate_with(files: &[(&str, &str)], arguments: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    command(&["simulate"]).args(arguments.split(' ')).current_dir(&folder).output().unwrap()
}

#[track_caller]
fn assert_fails_with(output: &Output, cause: &str) {
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && error.contains(cause), "{output:?}");
}

#[test]
fn a_sweep_says_when_the_trace_is_too_short_to_fill_the_pods() {
    let line = |number: u32| json!({"timestamp": number * 250, "input_length": 64, "output_length": 4, "hash_ids": [number]});
    let trace: Vec<_> = (0..240).map(|number| line(number).to_string()).collect();
    let arguments = "--trace=trace --sweep --profile=round-robin";
    let output = simulate_with(&[("trace", &trace.join("\n"))], arguments);
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(
        text.contains("The workload is too short to fill the pods under round-robin"),
        "{text}"
    );
    assert!(text.contains("round-robin  unknown") && !text.contains("over "), "{text}");
}

#[test]
fn a_fleet_gives_pods_the_labels_that_a_profile_selects() {
    let profile = "{apiVersion: llm-d.ai/v1alpha1, kind: EndpointPickerConfig, plugins: \
                   [{type: label-selector-filter, parameters: {matchLabels: {track: stable}}}]}";
    let files = [("profile", profile), ("fleet", "labels: [{track: canary}, {track: stable}]")];
    let arguments = "--workload=no-reuse --conversations=4 --profile=profile --json";
    let unlabelled = simulate_with(&files, arguments);
    assert_fails_with(
        &unlabelled,
        "refused: the filter label-selector-filter left no endpoint (4)",
    );
    assert_fails_with(&unlabelled, "`labels` in a --fleet file");

    let output = simulate_with(&files, &format!("{arguments} --fleet=fleet"));
    let runs: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(output.status.success() && runs[0]["refused"] == 0, "{output:?}");
}

#[test]
fn what_a_replay_would_ignore_is_refused() {
    for flag in ["--max-prompt-tokens=100", "--max-pause=1s"] {
        assert_fails_with(&simulate().arg(flag).output().unwrap(), "cannot be used with");
    }
    let files = [
        ("profile", include_str!("../../profiles/prefill-decode.yaml")),
        ("fleet", "labels: [{llm-d.ai/role: prefill}, {llm-d.ai/role: decode}]"),
    ];
    let arguments = "--workload=no-reuse --conversations=4 --profile=profile --fleet=fleet";
    assert_fails_with(&simulate_with(&files, arguments), "which a replay does not model");
}

#[test]
fn only_a_profile_that_predicts_is_said_to_mispredict() {
    let output = simulate().args(["--profile=default", "--profile=round-robin"]).output().unwrap();
    let runs: Value = serde_json::from_slice(&output.stdout).unwrap();
    let errors = [0, 1].map(|run| &runs[run]["prediction_error"]);
    assert!(errors[0].is_number() && errors[1].is_null(), "{runs}");
}
