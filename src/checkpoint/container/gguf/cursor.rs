//! Reads a GGUF header's numbers and strings, none of which is aligned.

use crate::base::Result;
use crate::checkpoint::message::Clipped;

/// As for safetensors. It bounds the time to walk a header, which a sparse file could stretch over terabytes.
const MAX_HEADER_BYTES: usize = 100_000_000;

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    bytes: &'a [u8],
    /// How many have been read.
    pub offset: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, offset: 0 }
    }

    /// Fails unless `count` things of at least `size` bytes can follow.
    pub fn check_room(&self, count: u64, size: usize, what: &str) -> Result<()> {
        let fits_in = |end: usize| count <= ((end - self.offset) / size) as u64;
        let left = self.rest().len();
        ensure!(
            fits_in(self.bytes.len()),
            Io,
            "the file is truncated or damaged: its header needs {count} {what}, and {left} bytes are left"
        );
        ensure!(
            fits_in(MAX_HEADER_BYTES),
            Io,
            "{count} {what} take its header past the limit, {MAX_HEADER_BYTES} bytes"
        );
        Ok(())
    }

    pub fn bytes(&mut self, count: u64) -> Result<&'a [u8]> {
        self.check_room(count, 1, "more bytes")?;
        let taken = &self.rest()[..count as usize];
        self.offset += taken.len();
        Ok(taken)
    }

    /// An unsigned integer of at most 8 bytes.
    pub fn unsigned(&mut self, size: usize) -> Result<u64> {
        let mut wide = [0; 8];
        wide[..size].copy_from_slice(self.bytes(size as u64)?);
        Ok(u64::from_le_bytes(wide))
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.unsigned(4).map(|value| value as u32)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.unsigned(8)
    }

    pub fn string(&mut self) -> Result<&'a [u8]> {
        let length = self.u64()?;
        self.bytes(length)
    }

    /// A string that names a tensor or a value, and so must be fit for C.
    pub fn name(&mut self) -> Result<&'a str> {
        let bytes = self.string()?;
        str::from_utf8(bytes).ok().filter(|name| !name.contains('\0')).ok_or_else(|| {
            let start = bytes.utf8_chunks().next().and_then(|chunk| chunk.valid().split('\0').next());
            error!(Io, "the name that starts '{}' is not UTF-8, or has a NUL", Clipped(start.unwrap_or_default()))
        })
    }

    /// What has been read since it stood at `offset`.
    pub fn since(&self, offset: usize) -> &'a [u8] {
        &self.bytes[offset..self.offset]
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.bytes[self.offset..]
    }
}
