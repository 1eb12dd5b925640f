//! From a path to the texts within it, through folders, archives and compression.

mod decoders;

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::{Component, Path};

use flate2::bufread::MultiGzDecoder;
use lzma_rust2::XzReader;
use walkdir::WalkDir;

use self::decoders::{Utf16, Zstd};
use super::error::{BadLine, TraceError};

/// The most that is read and inflated for one trace, all files and layers together.
const MAX_GIB: u64 = 8;

/// How many archives and compressions may lie within each other.
const MAX_LAYERS: usize = 6;

/// The most memory that an xz file may call for. `xz -9` takes a quarter of it.
const MAX_XZ_KIB: u32 = 256 << 10;

/// Enough of a file to tell what it is.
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

impl Unpacker<'_, '_> {
    #[expect(clippy::disallowed_methods, reason = "a trace is read before there is a host")]
    fn open(&mut self, path: &Path, is_member: bool) -> Result<(), TraceError> {
        let origin = Origin::of(path, is_member);
        let file = File::open(path).map_err(|cause| origin.unreadable(cause))?;
        self.unpack(&origin, &mut Metered { source: file, budget: self.budget }, 0)
    }

    fn unpack(
        &mut self,
        origin: &Origin,
        source: &mut dyn Read,
        layers: usize,
    ) -> Result<(), TraceError> {
        let refuse = |cause: &str| Err(origin.unreadable(io::Error::other(cause)));
        if layers > MAX_LAYERS {
            return refuse(&format!("it is packed more than {MAX_LAYERS} times over"));
        }
        let mut head = Vec::new();
        source.take(HEAD_BYTES).read_to_end(&mut head).map_err(|cause| origin.unreadable(cause))?;
        let mut whole = BufReader::new(Cursor::new(&head).chain(source));
        let decoder: Box<dyn Read> = match head[..] {
            _ if head.get(257..262) == Some(b"ustar") => return self.untar(origin, whole, layers),
            [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(whole)),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
                Box::new(XzReader::new_mem_limit(whole, true, MAX_XZ_KIB))
            }
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(Zstd::new(whole)),
            [0xff, 0xfe, ..] => Box::new(Utf16::new(whole, u16::from_le_bytes)),
            [0xfe, 0xff, ..] => Box::new(Utf16::new(whole, u16::from_be_bytes)),
            [b'P', b'K', 3, 4, ..] | [b'B', b'Z', b'h', ..]
                if !origin.is_member || origin.is_named_json() =>
            {
                return refuse("zip and bzip2 are not read; unpack it first");
            }
            _ => return (self.visitor)(origin, &mut whole),
        };
        self.unpack(origin, &mut Metered { source: decoder, budget: self.budget }, layers + 1)
    }

    fn untar(
        &mut self,
        origin: &Origin,
        source: impl Read,
        layers: usize,
    ) -> Result<(), TraceError> {
        let unreadable = |cause| origin.unreadable(cause);
        let mut archive = tar::Archive::new(source);
        for entry in archive.entries().map_err(unreadable)? {
            let mut entry = entry.map_err(unreadable)?;
            let path = entry.path().map_err(unreadable)?.into_owned();
            if entry.header().entry_type().is_file() && !is_hidden(&path) {
                let name = format!("{}/{}", origin.name, path.display());
                self.unpack(&Origin { name, is_member: true }, &mut entry, layers + 1)?;
            }
        }
        // The checksum of a compressed archive comes after its last entry.
        io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop).map_err(unreadable)
    }
}

fn is_hidden(path: &Path) -> bool {
    path.components().any(|component| {
        matches!(component, Component::Normal(name) if name.as_encoded_bytes().starts_with(b"."))
    })
}

/// Fails once the `budget` of bytes is spent.
struct Metered<'a, R> {
    source: R,
    budget: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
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
        let read = || Metered { source: &[0; 6][..], budget: &budget }.read_to_end(&mut Vec::new());
        assert_eq!(read().unwrap(), 6);
        assert_eq!(read().unwrap_err().to_string(), "the trace is over 8 GiB when unpacked");
    }
}
