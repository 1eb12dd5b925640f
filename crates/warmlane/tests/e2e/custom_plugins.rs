//! `examples/custom-plugins`: a crate outside the workspace adds plugins to Warmlane.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};

use crate::support::chat::{self, DONE, FINISH, OpenStream};
use crate::support::front::Stack;
use crate::support::pods::MockPods;
use crate::support::warmlane::Warmlane;

const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

#[tokio::test]
async fn only_the_yaml_decides_what_custom_plugins_do() {
    const FAST: usize = 0;
    const CHEAP: usize = 1;
    let program = build();
    let (folder, mut pods) = (tempfile::tempdir().unwrap(), MockPods::start(2).await);
    let entry = |pod: usize, gpu: &str, context_tokens: &str| {
        let (address, labels) =
            (pods.addresses[pod], json!({"gpu": gpu, "context-tokens": context_tokens}));
        json!({"name": gpu, "address": address.ip(), "port": address.port(), "labels": labels})
    };
    let endpoints =
        json!({"endpoints": [entry(FAST, "h100", "100000"), entry(CHEAP, "l4", "1000")]});
    fs::write(folder.path().join("endpoints.yaml"), endpoints.to_string()).unwrap();
    let start = async |profile: &str| {
        let mut command = Command::new(&program);
        command.current_dir(folder.path()).arg("--config-file").arg(example().join(profile));
        Stack::without_envoy(Warmlane::launch(command).await)
    };

    for (profile, preferred) in [("profiles/fastest.yaml", FAST), ("profiles/cheapest.yaml", CHEAP)]
    {
        let stack = start(profile).await;
        // The scorer decides while both pods have room, and the filter once only one has.
        for (question, expected) in [("Hello".to_owned(), preferred), ("Long. ".repeat(999), FAST)]
        {
            for _ in 0..16 {
                let pod = chat::complete(&stack, &mut pods, chat::request(&[&question])).await;
                assert_eq!(pod, expected, "{profile}");
            }
        }

        let mut stream = OpenStream::start(&stack, &mut pods, "Hello", "Sorry, I cannot he").await;
        stream.relay(&[&chat::delta("lp with that."), FINISH, DONE].concat()).await;
        stream.end().await;
        stack.warmlane.await_in_flight(0).await;
        let metrics = stack.warmlane.metrics().await;
        let counts =
            ["answers_checked_total", "answers_refused_total"].map(|name| metrics.sum(name));
        assert_eq!(counts, [33, 1]);
    }
}

fn example() -> PathBuf {
    Path::new(WORKSPACE).join("examples/custom-plugins")
}

/// Builds the example, runs its own tests, and returns its binary.
fn build() -> PathBuf {
    // With the workspace's versions nothing has to be fetched, and much has been compiled already.
    fs::copy(Path::new(WORKSPACE).join("Cargo.lock"), example().join("Cargo.lock")).unwrap();
    let messages = cargo(&["build", "--all-targets", "--message-format=json-render-diagnostics"]);
    cargo(&["test"]);
    let messages = messages.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let programs: Vec<PathBuf> = messages
        .filter(|message| message["profile"]["test"] == false)
        .filter_map(|message| message["executable"].as_str().map(PathBuf::from))
        .collect();
    // The target folder is shared, so a program named `warmlane` would replace the one under test.
    let [program] = programs.try_into().unwrap();
    assert_eq!(program.file_name().unwrap(), "custom-plugins");
    program
}

/// Runs cargo on the example, and returns its standard output.
fn cargo(arguments: &[&str]) -> String {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(example()).args(arguments).arg("--offline").arg("--target-dir").arg(target);
    // Some build scripts watch the variables that cargo sets for a test, and would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "cargo {arguments:?} failed:\n{stdout}\n{stderr}");
    stdout.into_owned()
}
