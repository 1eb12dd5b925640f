//! What the users of earlier releases have stored still opens whole.
//!
//! `tests/stored/0.1.0` has the profiles that the release shipped or showed in its docs, each beside what its
//! `warmlane check` printed, and a trace that its `warmlane demo` recorded. Never regenerate them.

use std::fs;
use std::path::{Path, PathBuf};

use warmlane_workload::{Gaps, TraceLimits, Turn, read_trace};

use crate::support::warmlane::command;

/// The parameters that have gone since, and that a profile may still set.
const REMOVED: [&str; 2] = ["evictionWeight", "roomWeight"];

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/0.1.0").join(name)
}

/// A later release may add plugins and parameters, so other lines may come between the stored ones.
#[test]
fn every_profile_gives_the_same_plugins_and_parameters() {
    let files = fs::read_dir(stored("profiles")).unwrap().map(|entry| entry.unwrap().path());
    let profiles: Vec<_> = files.filter(|path| path.extension().unwrap() == "yaml").collect();
    assert_eq!(profiles.len(), 19);
    for profile in profiles {
        let mut check = command(&["check", "--strict", "--no-discovery", "-"]);
        let output = check.stdin(fs::File::open(&profile).unwrap()).output().unwrap();
        assert!(output.status.success(), "{}: {output:?}", profile.display());
        let outline = String::from_utf8(output.stdout).unwrap();
        let mut lines = outline.lines();
        let stored = fs::read_to_string(profile.with_extension("txt")).unwrap();
        for expected in stored.lines().filter(|line| !REMOVED.iter().any(|it| line.contains(it))) {
            let is_there =
                lines.any(|line| line.split_whitespace().eq(expected.split_whitespace()));
            assert!(is_there, "{}: {expected:?} in\n{outline}", profile.display());
        }
    }
}

#[test]
fn a_removed_parameter_loads_with_a_warning() {
    for name in REMOVED {
        let file = tempfile::NamedTempFile::new().unwrap();
        let profile = fs::read_to_string(stored("profiles/default.yaml")).unwrap();
        let scorer = "- type: time-cost-scorer";
        fs::write(
            &file,
            profile.replace(
                scorer,
                &format!("{scorer}\n    parameters: {{{name}: 2, usageWeight: 3}}"),
            ),
        )
        .unwrap();
        let output = command(&["check", file.path().to_str().unwrap()]).output().unwrap();
        let [outline, warnings] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        assert!(
            output.status.success()
                && warnings.contains(name)
                && outline.contains("usageWeight: 3.0"),
            "{output:?}"
        );
    }
}

/// The trace has three chats of three turns.
#[test]
fn a_recording_gives_its_conversations() {
    let workload = read_trace(&stored("trace.jsonl"), &TraceLimits::default(), 1).unwrap();
    assert_eq!(workload.gaps(), Gaps::default());
    let describe = |turn: &Turn| (turn.think_time.as_micros(), turn.prompt_tokens());
    let chats: Vec<(u128, Vec<_>)> = (workload.conversations().iter())
        .map(|chat| (chat.start.as_micros(), chat.turns.iter().map(describe).collect()))
        .collect();
    assert_eq!(
        chats,
        [
            (0, vec![(0, 3008), (11_308, 3177), (5190, 3336)]),
            (797, vec![(0, 3009), (14_942, 3174), (625, 3338)]),
            (887, vec![(0, 3012), (11_318, 3181), (5269, 3344)]),
        ]
    );
    for chat in workload.conversations() {
        for turn in &chat.turns {
            assert_eq!(
                (turn.answer.tokens, turn.is_streaming, turn.asks_for_usage),
                (144, true, true)
            );
        }
        for (earlier, later) in chat.turns.iter().zip(&chat.turns[1..]) {
            assert!(later.prompt.starts_with(&earlier.prompt));
            assert_eq!(later.prompt[earlier.prompt.len()].id, earlier.answer.id);
        }
    }
}
