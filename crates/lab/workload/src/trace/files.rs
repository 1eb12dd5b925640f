//! From a path to the texts within it, through folders, archives and compression.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::{Component, Path};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use lzma_rust2::XzReader;
use walkdir::WalkDir;

use super::error::{BadLine, TraceError};

/// The most that is read and inflated for one trace, all files together.
const MAX_GIB: u64 = 8;

/// The most memory that an xz file may call for. `xz -9` takes a quarter of it.
const MAX_XZ_KIB: u32 = 256 << 10;

/// Enough of a file for the magic number of each format.
const HEAD_BYTES: u64 = 512;

pub(super) type Visitor<'a> = dyn FnMut(&Origin, &mut dyn BufRead) -> Result<(), TraceError> + 'a;

/// Shows `visitor` each text under `path` that is not hidden.
pub(super) fn visit(path: &Path, visitor: &mut Visitor<'_>) -> Result<(), TraceError> {
    let budget = Cell::new(MAX_GIB << 30);
    let mut unpacker = Unpacker { visitor, budget: &budget };
    if !path.is_dir() {
        return unpacker.open(path, false);
    }
    let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().min_depth(1);
    for entry in entries.into_iter().filter_entry(|entry| !is_hidden(entry.file_name().as_ref())) {
        let entry = entry.map_err(|error| Origin::of(path, false).unreadable(error.into()))?;
        if entry.file_type().is_file() {
            unpacker.open(entry.path(), true)?;
        }
    }
    Ok(())
}

/// Where a text is from.
pub(super) struct Origin {
    pub(super) name: String,
    /// Whether it was found in a folder or an archive, which may hold other things than traces.
    pub(super) is_member: bool,
}

impl Origin {
    fn of(path: &Path, is_member: bool) -> Self {
        Self { name: path.display().to_string(), is_member }
    }

    pub(super) fn is_named_json(&self) -> bool {
        let name = self.name.rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
        name.split('.').skip(1).any(|ending| matches!(ending, "json" | "jsonl" | "ndjson"))
    }

    pub(super) fn unreadable(&self, cause: io::Error) -> TraceError {
        TraceError::Unreadable { file: self.name.clone(), cause }
    }

    pub(super) fn invalid(&self, BadLine { line, cause }: BadLine) -> TraceError {
        TraceError::Invalid { file: self.name.clone(), line, cause }
    }
}

struct Unpacker<'a, 'b> {
    visitor: &'a mut Visitor<'b>,
    budget: &'a Cell<u64>,
}

impl<'a> Unpacker<'a, '_> {
    #[expect(clippy::disallowed_methods, reason = "a trace is read before there is a host")]
    fn open(&mut self, path: &Path, is_member: bool) -> Result<(), TraceError> {
        let origin = Origin::of(path, is_member);
        let file = File::open(path).map_err(|cause| origin.unreadable(cause))?;
        let (format, source) =
            self.decompress(&origin, Limited { source: file, budget: self.budget })?;
        if format == Format::Tar {
            self.untar(&origin, source)
        } else {
            self.read(&origin, format, source)
        }
    }

    /// Undoes the compression of `source`, if it has one, and returns the format of what was inside.
    fn decompress<'r>(
        &self,
        origin: &Origin,
        source: impl Read + 'r,
    ) -> Result<(Format, Box<dyn Read + 'r>), TraceError>
    where
        'a: 'r,
    {
        let unreadable = |cause| origin.unreadable(cause);
        let (format, source) = identify(source).map_err(unreadable)?;
        let source: Box<dyn Read + 'r> = match format {
            Format::Gzip => Box::new(MultiGzDecoder::new(source)),
            Format::Xz => Box::new(XzReader::new_mem_limit(source, true, MAX_XZ_KIB)),
            Format::Zstd => Box::new(zstd::Decoder::with_buffer(source).map_err(unreadable)?),
            _ => return Ok((format, Box::new(source))),
        };
        let (format, source) =
            identify(Limited { source, budget: self.budget }).map_err(unreadable)?;
        Ok((format, Box::new(source)))
    }

    fn untar(&mut self, origin: &Origin, source: impl Read) -> Result<(), TraceError> {
        let unreadable = |cause| origin.unreadable(cause);
        let mut archive = tar::Archive::new(source);
        for entry in archive.entries().map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let path = entry.path().map_err(unreadable)?.into_owned();
            if entry.header().entry_type().is_file() && !is_hidden(&path) {
                let member =
                    Origin { name: format!("{}/{}", origin.name, path.display()), is_member: true };
                let (format, source) = self.decompress(&member, entry)?;
                self.read(&member, format, source)?;
            }
        }
        // The checksum of a compressed archive comes after its last entry.
        io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop).map_err(unreadable)
    }

    fn read(
        &mut self,
        origin: &Origin,
        format: Format,
        source: impl Read,
    ) -> Result<(), TraceError> {
        let cause = match format {
            Format::Tar => "an archive inside an archive is not read; unpack the outer one first",
            Format::Gzip | Format::Xz | Format::Zstd => {
                "it is compressed twice; decompress it once first"
            }
            Format::ZipOrBzip2 if !origin.is_member || origin.is_named_json() => {
                "zip and bzip2 are not read; unpack it first"
            }
            Format::ZipOrBzip2 | Format::Text => {
                let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(source);
                return (self.visitor)(origin, &mut BufReader::new(text));
            }
        };
        Err(origin.unreadable(io::Error::other(cause)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Text,
    Tar,
    Gzip,
    Xz,
    Zstd,
    ZipOrBzip2,
}

/// The format that the magic number of `source` names, and all of `source`.
fn identify(mut source: impl Read) -> io::Result<(Format, impl BufRead)> {
    let mut head = Vec::new();
    source.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let format = match head[..] {
        _ if head.get(257..262) == Some(b"ustar") => Format::Tar,
        [0x1f, 0x8b, ..] => Format::Gzip,
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Format::Xz,
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Format::Zstd,
        [b'P', b'K', 3, 4, ..] | [b'B', b'Z', b'h', ..] => Format::ZipOrBzip2,
        _ => Format::Text,
    };
    Ok((format, BufReader::new(Cursor::new(head).chain(source))))
}

fn is_hidden(path: &Path) -> bool {
    path.components().any(|component| {
        matches!(component, Component::Normal(name) if name.as_encoded_bytes().starts_with(b"."))
    })
}

/// Fails once the `budget` of bytes is spent.
struct Limited<'a, R> {
    source: R,
    budget: &'a Cell<u64>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        let left = self.budget.get().checked_sub(count as u64).ok_or_else(|| {
            io::Error::other(format!("the trace is over {MAX_GIB} GiB when unpacked"))
        })?;
        self.budget.set(left);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_share_one_budget() {
        let budget = Cell::new(10);
        let read = || Limited { source: &[0; 6][..], budget: &budget }.read_to_end(&mut Vec::new());
        assert_eq!(read().unwrap(), 6);
        assert_eq!(read().unwrap_err().to_string(), "the trace is over 8 GiB when unpacked");
    }
}
