//! Reads traces, whatever their format and compression.

mod coding;
mod error;
mod files;
mod limits;
mod mooncake;
mod numbers;
mod objects;
mod recording;
#[cfg(test)]
mod tests;
mod texts;

use std::io::BufRead;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

pub use self::error::TraceError;
pub use self::limits::TraceLimits;

use self::coding::Coding;
use self::error::BadLine;
use self::files::Origin;
use self::mooncake::Mooncake;
use self::objects::{Object, Objects};
use self::recording::Recording;
use crate::Workload;

const UNKNOWN_FORMAT: &str = "this is no known trace: expected `hash_ids` (Mooncake), `requests` \
                              (coding conversations) or the header of a recording";

/// Reads a recorded, Mooncake or coding-conversation trace.
///
/// `path` is a file or a folder. A file is text or a tar archive, plain or in gzip, xz or zstd.
/// `seed` chooses the start times of a format that has none.
pub fn read_trace(path: &Path, limits: &TraceLimits, seed: u64) -> Result<Workload, TraceError> {
    let mut trace = Trace { limits, format: None };
    files::visit(path, &mut |origin, text| trace.read_file(origin, text))?;
    let (mut conversations, (gaps, observations)) = match trace.format {
        Some(Format::Mooncake(format)) => (format.finish(), <_>::default()),
        Some(Format::Coding(format)) => (format.finish(seed), <_>::default()),
        Some(Format::Recording(format)) => format.finish(),
        None => <_>::default(),
    };
    limits.cut_conversations(&mut conversations);
    let first = conversations.iter().map(|conversation| conversation.start).min();
    let first = first.ok_or_else(|| TraceError::Empty { file: path.display().to_string() })?;
    for conversation in &mut conversations {
        conversation.start = conversation.start.saturating_sub(first);
    }
    Ok(Workload::new(conversations).recorded(gaps, observations))
}

/// What has been read so far.
struct Trace<'a> {
    limits: &'a TraceLimits,
    format: Option<Format>,
}

impl Trace<'_> {
    fn read_file(&mut self, origin: &Origin, text: &mut dyn BufRead) -> Result<(), TraceError> {
        let mut objects = Objects::new(text);
        let mut has_trace_line = false;
        // A folder may hold other JSON, but a trace with a bad first line must not pass for that.
        let mut unknown_object = None;
        loop {
            let object = match objects.next().map_err(|cause| origin.unreadable(cause))? {
                Some(Ok(object)) => object,
                None => return Ok(()),
                Some(Err(_)) if !has_trace_line && origin.is_member && !origin.is_named_json() => {
                    return Ok(());
                }
                // A recorder that was killed may have left half a line.
                Some(Err(_))
                    if objects.is_cut_off()
                        && matches!(self.format, Some(Format::Recording(_))) =>
                {
                    return Ok(());
                }
                Some(Err(bad)) => return Err(origin.invalid(bad)),
            };
            let keys: Keys = object.parse().map_err(|bad| origin.invalid(bad))?;
            if !has_trace_line && origin.is_member && keys.format().is_none() {
                unknown_object.get_or_insert_with(|| object.bad(UNKNOWN_FORMAT));
                continue;
            }
            if let Some(bad) = unknown_object {
                return Err(origin.invalid(bad));
            }
            has_trace_line = true;
            self.add(origin, &object, &keys).map_err(|bad| origin.invalid(bad))?;
        }
    }

    fn add(&mut self, origin: &Origin, object: &Object, keys: &Keys) -> Result<(), BadLine> {
        let format = match (&mut self.format, keys.format()) {
            (Some(earlier), Some(this)) if earlier.name() != this.name() => {
                let (this, earlier) = (this.name(), earlier.name());
                return Err(object.bad(format!(
                    "this is of a {this} trace, and what came before is of a {earlier} trace"
                )));
            }
            (Some(earlier), _) => earlier,
            (none, Some(first)) => none.insert(first),
            (None, None) => return Err(object.bad(UNKNOWN_FORMAT)),
        };
        match format {
            Format::Mooncake(format) => format.add(object, self.limits),
            Format::Coding(format) => format.add(&origin.name, object, self.limits),
            Format::Recording(format) if keys.is_header() => format.begin(object),
            Format::Recording(format) => format.add(object, self.limits),
        }
    }
}

enum Format {
    Mooncake(Mooncake),
    Coding(Coding),
    Recording(Recording),
}

impl Format {
    fn name(&self) -> &'static str {
        match self {
            Self::Mooncake(_) => "Mooncake",
            Self::Coding(_) => "coding-conversation",
            Self::Recording(_) => "recorded",
        }
    }
}

/// The keys that identify an object's format. Each format has two, so that one may be missing.
#[derive(Deserialize)]
struct Keys {
    hash_ids: Option<IgnoredAny>,
    input_length: Option<IgnoredAny>,
    requests: Option<IgnoredAny>,
    tool_tokens: Option<IgnoredAny>,
    format: Option<serde_json::Value>,
    prompt_blocks: Option<IgnoredAny>,
}

impl Keys {
    /// An empty trace of that format.
    fn format(&self) -> Option<Format> {
        if self.is_header() || self.prompt_blocks.is_some() {
            Some(Format::Recording(Recording::default()))
        } else if self.requests.or(self.tool_tokens).is_some() {
            Some(Format::Coding(Coding::default()))
        } else {
            self.hash_ids.or(self.input_length).map(|_| Format::Mooncake(Mooncake::default()))
        }
    }

    fn is_header(&self) -> bool {
        self.format.as_ref().is_some_and(|name| name == warmlane_trace::FORMAT)
    }
}
