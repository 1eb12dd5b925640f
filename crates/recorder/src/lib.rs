//! Records live traffic as a trace without text.
//!
//! [`attach`] adds hooks to a pipeline. They hash each prompt and answer as it passes, and hand the
//! result to a thread that writes it. Nothing on a request's path waits for the file.

mod exchange;
mod recorder;
#[cfg(test)]
mod tests;
mod writer;

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::sync::Arc;

use warmlane_plugin::Host;
use warmlane_plugin::runtime::{Named, Pipeline, Slots};

use crate::recorder::Recorder;

const NAME: &str = "trace-recorder";

/// Makes `pipeline`, whose request state has these `slots`, record to `path`.
///
/// The file must be new or empty. It is complete once the pipeline has been dropped.
pub fn attach(
    path: &Path,
    host: &Host,
    pipeline: &mut Pipeline,
    slots: &mut Slots,
) -> Result<(), RecordError> {
    let recorder = Arc::new(Recorder::start(claim(path)?, host, slots.key(NAME))?);
    let name = Arc::<str>::from(NAME);
    pipeline.pre_request.push(Named {
        name: name.clone(),
        type_name: NAME,
        plugin: recorder.clone(),
    });
    pipeline.post_response.push(Named { name, type_name: NAME, plugin: recorder });
    Ok(())
}

/// Why a recording could not begin.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecordError {
    /// The file holds something already.
    #[error("the file is not empty, and is never overwritten; move it or name another")]
    NotEmpty,
    /// Another process is recording to the file.
    #[error("another process is recording to the file; give each its own")]
    InUse,
    /// The file could not be opened, or the thread not started.
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn claim(path: &Path) -> Result<File, RecordError> {
    let file = File::options().create(true).append(true).open(path)?;
    // A file system without locks can still take a recording.
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        return Err(RecordError::InUse);
    }
    if file.metadata()?.len() > 0 { Err(RecordError::NotEmpty) } else { Ok(file) }
}
