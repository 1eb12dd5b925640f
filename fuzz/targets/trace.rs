//! The readers of traces. The input is a file.
//!
//! The workload must be within the limits.

#![no_main]

use std::io::Write;

use libfuzzer_sys::fuzz_target;
use tempfile::NamedTempFile;
use warmlane_trace::MAX_OUTPUT_TOKENS;
use warmlane_workload::{TraceLimits, Workload, read_trace};

fuzz_target!(|file: &[u8]| {
    let limits = TraceLimits::default();
    let Some(workload) = read(file, &limits) else { return };
    assert!(workload.conversations()[0].start.is_zero());
    for turn in workload.conversations().iter().flat_map(|conversation| &conversation.turns) {
        assert!(turn.prompt_tokens() <= limits.max_prompt_tokens as usize);
        assert!(turn.answer.tokens <= MAX_OUTPUT_TOKENS);
        assert!(turn.think_time <= limits.max_pause);
    }
    if let Ok(text) = str::from_utf8(file)
        && text.starts_with('{')
    {
        let units = "\u{feff}".encode_utf16().chain(text.encode_utf16());
        let wide: Vec<_> = units.flat_map(u16::to_le_bytes).collect();
        assert!(read(&wide, &limits) == Some(workload), "it reads differently as UTF-16");
    }
});

fn read(bytes: &[u8], limits: &TraceLimits) -> Option<Workload> {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    read_trace(file.path(), limits, 1).ok()
}
