mod coding;
mod mooncake;
mod packing;
mod recording;

use std::fs;
use std::time::Duration;

use super::*;
use crate::Turn;

const TWO_LINES: &str = r#"{"timestamp": 500, "input_length": 600, "output_length": 7, "hash_ids": [0, 1]}
{"timestamp": 2000, "input_length": 1030, "output_length": 0, "hash_ids": [0, 2, 3]}
"#;

/// Reads a file named `trace`. An error has no folder in it.
fn read_with(bytes: impl AsRef<[u8]>, limits: &TraceLimits, seed: u64) -> Result<Workload, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace");
    fs::write(&path, bytes).unwrap();
    let prefix = format!("{}/", folder.path().display());
    read_trace(&path, limits, seed).map_err(|error| error.to_string().replace(&prefix, ""))
}

fn read(bytes: impl AsRef<[u8]>) -> Workload {
    read_with(bytes, &TraceLimits::default(), 1).unwrap()
}

fn error(bytes: impl AsRef<[u8]>) -> String {
    read_with(bytes, &TraceLimits::default(), 1).unwrap_err()
}

fn turns(workload: &Workload) -> Vec<&Turn> {
    workload.conversations().iter().flat_map(|conversation| &conversation.turns).collect()
}

fn lengths(turn: &Turn) -> Vec<u32> {
    turn.prompt.iter().map(|segment| segment.tokens).collect()
}

/// How many leading tokens of `later`'s prompt an engine has seen once it has served `earlier`.
fn shared_tokens(earlier: &Turn, later: &Turn) -> u32 {
    let mut shared = 0;
    for (first, second) in earlier.prompt.iter().chain([&earlier.answer]).zip(&later.prompt) {
        if first.id == second.id {
            shared += first.tokens.min(second.tokens);
        }
        if first != second {
            break;
        }
    }
    shared
}
