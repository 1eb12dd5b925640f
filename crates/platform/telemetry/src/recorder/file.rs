//! Opens the file of a recording.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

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
    /// The admin port records for one client at a time.
    #[error("a recording is under way; a DELETE stops it")]
    UnderWay,
    /// The file could not be opened, or the thread not started.
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(super) fn open_locked(path: &Path) -> Result<File, RecordError> {
    let file = File::options().create(true).append(true).open(path)?;
    // A file system without locks can still take a recording.
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        return Err(RecordError::InUse);
    }
    if file.metadata()?.len() > 0 { Err(RecordError::NotEmpty) } else { Ok(file) }
}
