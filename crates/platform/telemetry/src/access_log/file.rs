//! The access log's file, which may be rotated or fill up.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;
use std::time::Duration;
use std::{iter, mem, thread};

use serde::Serialize;
use warmlane_metrics::Counter;

use crate::background::QUEUE_LINES;

/// Lines gather for this long, so that a busy router does not wake the thread for each.
const GATHERING: Duration = Duration::from_millis(10);

pub(super) struct LogFile {
    /// `None` for standard output.
    path: Option<PathBuf>,
    file: File,
    /// Whether a failed write has left the file in the middle of a line.
    is_torn: bool,
    is_failing: bool,
    dropped: Counter,
}

impl LogFile {
    pub(super) fn open(path: &Path, dropped: Counter) -> io::Result<Self> {
        let path = (path != Path::new("-")).then(|| path.to_owned());
        let file = match &path {
            Some(path) => append_to(path)?,
            None => io::stdout().as_fd().try_clone_to_owned()?.into(),
        };
        Ok(Self { path, file, is_torn: false, is_failing: false, dropped })
    }

    pub(super) fn run(mut self, lines: &Receiver<impl Serialize>) {
        while let Ok(first) = lines.recv() {
            thread::sleep(GATHERING);
            let mut text = Vec::new();
            for line in iter::once(first).chain(lines.try_iter().take(QUEUE_LINES)) {
                // Writing to a vector cannot fail.
                let _ = serde_json::to_writer(&mut text, &line);
                text.push(b'\n');
            }
            self.follow_rotation();
            self.append(&text);
        }
    }

    /// If no new file can be made, the old one goes on taking the lines.
    fn follow_rotation(&mut self) {
        let identity = |file: io::Result<Metadata>| file.ok().map(|it| (it.dev(), it.ino()));
        if let Some(path) = &self.path
            && identity(fs::metadata(path)) != identity(self.file.metadata())
            && let Ok(file) = append_to(path)
        {
            (self.file, self.is_torn) = (file, false);
        }
    }

    fn append(&mut self, lines: &[u8]) {
        let (left, result) = write_lines(&mut self.file, lines, &mut self.is_torn);
        self.dropped.add(left);
        match (mem::replace(&mut self.is_failing, result.is_err()), result) {
            (false, Err(error)) => tracing::warn!("the access log is losing requests: {error}"),
            (true, Ok(())) => tracing::info!("the access log is being written again"),
            _ => {}
        }
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

/// Writes whole `lines`, after ending any that `is_torn`. Returns how many were lost, and why.
fn write_lines(file: &mut impl Write, lines: &[u8], is_torn: &mut bool) -> (u64, io::Result<()>) {
    let mut left = lines;
    let mut result = if *is_torn { file.write_all(b"\n") } else { Ok(()) };
    *is_torn &= result.is_err();
    while result.is_ok() && !left.is_empty() {
        match file.write(left) {
            Ok(0) => result = Err(ErrorKind::WriteZero.into()),
            Ok(count) => (*is_torn, left) = (left[count - 1] != b'\n', &left[count..]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => result = Err(error),
        }
    }
    (left.split_inclusive(|&byte| byte == b'\n').count() as u64, result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_loses_counted_lines_and_spoils_no_later_one() {
        let (mut disk, mut is_torn) = ([0; 6], false);
        assert_eq!(write_lines(&mut &mut disk[..], b"one\ntwo\nthree\n", &mut is_torn).0, 2);
        assert_eq!(write_lines(&mut &mut [][..], b"four\n", &mut is_torn).0, 1);
        let mut disk = disk.to_vec();
        assert_eq!(write_lines(&mut disk, b"five\n", &mut is_torn).0, 0);
        assert_eq!((&disk[..], is_torn), (&b"one\ntw\nfive\n"[..], false));
    }
}
