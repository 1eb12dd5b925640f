use std::io;

/// Why a trace could not be read. A file within an archive is named as if the archive were a folder.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TraceError {
    /// A file could not be opened, read or unpacked.
    #[error("cannot read {file}: {cause}")]
    Unreadable {
        /// The file.
        file: String,
        /// What went wrong.
        cause: io::Error,
    },
    /// A line is not what its format calls for.
    #[error("{file}: line {line}: {cause}")]
    Invalid {
        /// The file.
        file: String,
        /// The line, counted from 1.
        line: usize,
        /// What is wrong with it.
        cause: String,
    },
    /// There is nothing to replay.
    #[error("{file} has no requests to replay")]
    Empty {
        /// The file or folder.
        file: String,
    },
}

/// A [`TraceError::Invalid`] that does not know its file yet.
#[derive(Debug)]
pub(super) struct BadLine {
    pub(super) line: usize,
    pub(super) cause: String,
}
