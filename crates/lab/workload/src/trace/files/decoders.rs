use std::io::{self, BufRead, Read};

use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

/// Inflates zstd frames one after another.
pub(super) struct Zstd<R> {
    source: R,
    frame: FrameDecoder,
}

impl<R> Zstd<R> {
    pub(super) fn new(source: R) -> Self {
        Self { source, frame: FrameDecoder::new() }
    }
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            if !self.frame.is_finished() {
                let one_block = BlockDecodingStrategy::UptoBlocks(1);
                self.frame.decode_blocks(&mut self.source, one_block).map_err(io::Error::other)?;
            } else if self
                .frame
                .get_checksum_from_data()
                .is_some_and(|stated| Some(stated) != self.frame.get_calculated_checksum())
            {
                return Err(io::Error::other("the zstd checksum does not match"));
            } else if self.source.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                self.frame.reset(&mut self.source).map_err(io::Error::other)?;
            }
        }
        self.frame.read(buffer)
    }
}

/// Narrows UTF-16, as PowerShell saves it, to ASCII. Nothing else in a trace has a meaning.
pub(super) struct Utf16<R> {
    source: R,
    unit: fn([u8; 2]) -> u16,
}

impl<R> Utf16<R> {
    pub(super) fn new(source: R, unit: fn([u8; 2]) -> u16) -> Self {
        Self { source, unit }
    }
}

impl<R: BufRead> Read for Utf16<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        for (count, slot) in buffer.iter_mut().enumerate() {
            if self.source.fill_buf()?.is_empty() {
                return Ok(count);
            }
            let mut pair = [0; 2];
            self.source.read_exact(&mut pair)?;
            *slot = u8::try_from((self.unit)(pair)).ok().filter(u8::is_ascii).unwrap_or(b' ');
        }
        Ok(buffer.len())
    }
}
