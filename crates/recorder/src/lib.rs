//! Records live traffic as a trace without text.
//!
//! A [`Recording`] adds hooks to a pipeline. They hash each prompt and answer as it passes, and hand the
//! result to a thread that writes it. Nothing on a request's path waits for the file.

mod exchange;
mod recorder;
#[cfg(test)]
mod tests;
mod writer;

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use warmlane_plugin::Host;
use warmlane_plugin::runtime::{Named, Pipeline, Slots};

use crate::recorder::Recorder;
use crate::writer::Writer;

const NAME: &str = "trace-recorder";

/// A trace that is being written. It is complete once this and its pipelines have been dropped.
pub struct Recording {
    host: Host,
    start: Instant,
    writer: Arc<Writer>,
}

impl Recording {
    /// Starts a trace at `path`, which must be new or empty.
    pub fn start(path: &Path, host: &Host) -> Result<Self, RecordError> {
        Ok(Self::on(claim(path)?, host)?)
    }

    /// Adds the requests of `pipeline`, whose request state has these `slots`, to the trace.
    pub fn attach(&self, pipeline: &mut Pipeline, slots: &mut Slots) {
        let (name, plugin) =
            (Arc::<str>::from(NAME), Arc::new(Recorder::new(self, slots.key(NAME))));
        pipeline.unsent_log = Some(plugin.clone());
        pipeline.pre_request.push(Named {
            name: name.clone(),
            type_name: NAME,
            plugin: plugin.clone(),
        });
        pipeline.post_response.push(Named { name, type_name: NAME, plugin });
    }

    fn on(file: impl Write + Send + 'static, host: &Host) -> io::Result<Self> {
        let writer = Arc::new(Writer::start(file, host)?);
        Ok(Self { host: host.clone(), start: host.now(), writer })
    }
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
