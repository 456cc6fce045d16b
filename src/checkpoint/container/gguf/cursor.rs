//! Reads a GGUF header's numbers and strings, none of which is aligned.

use crate::base::Result;
use crate::checkpoint::message::Clipped;

/// The bytes that have not been read yet.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn bytes(&mut self, count: u64) -> Result<&'a [u8]> {
        let left = self.0.len();
        ensure!(count <= left as u64, Io, "the file is truncated: {count} more bytes are needed, and {left} are there");
        let (taken, rest) = self.0.split_at(count as usize);
        self.0 = rest;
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

    /// Fails unless `count` things of at least `size` bytes can follow.
    pub fn check_room(&self, count: u64, size: usize, what: &str) -> Result<()> {
        let left = self.0.len();
        ensure!(
            count <= (left / size) as u64,
            Io,
            "the file is truncated or damaged: it claims {count} {what}, and {left} bytes are left"
        );
        Ok(())
    }

    /// What has been read since it stood at `earlier`.
    pub fn since(&self, earlier: Self) -> &'a [u8] {
        &earlier.0[..earlier.0.len() - self.0.len()]
    }
}
