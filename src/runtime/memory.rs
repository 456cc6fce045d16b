//! Descriptions of memory: a copy, and the caller's workspace.

use crate::base::Result;
use std::ptr;

/// What `cuMemAlloc` gives; host allocations match it.
pub const ALIGNMENT: usize = 256;

/// A copy of `count` runs of `bytes` each. Pitches are in bytes.
#[derive(Clone, Copy)]
pub struct Copy2d {
    pub to: *mut u8,
    pub to_pitch: usize,
    pub from: *const u8,
    pub from_pitch: usize,
    pub bytes: usize,
    pub count: usize,
}

impl Copy2d {
    pub fn single(to: *mut u8, from: *const u8, bytes: usize) -> Self {
        Self { to, to_pitch: bytes, from, from_pitch: bytes, bytes, count: 1 }
    }

    /// Each run's destination and source.
    pub fn runs(self) -> impl Iterator<Item = (*mut u8, *const u8)> {
        (0..self.count)
            .map(move |i| (self.to.wrapping_add(i * self.to_pitch), self.from.wrapping_add(i * self.from_pitch)))
    }
}

/// The caller's scratch memory, at any address.
#[derive(Clone, Copy)]
pub struct Workspace {
    pub pointer: *mut u8,
    pub bytes: usize,
}

impl Workspace {
    pub const NONE: Self = Self { pointer: ptr::null_mut(), bytes: 0 };

    /// What a tensor map in memory needs.
    pub const ALIGNMENT: usize = 128;

    pub fn new<T>(pointer: *mut T, bytes: usize) -> Self {
        Self { pointer: pointer.cast(), bytes }
    }

    /// The size to ask for, so that `bytes` are usable at any address.
    pub fn asking_for(bytes: i64) -> i64 {
        if bytes == 0 { 0 } else { bytes + Self::ALIGNMENT as i64 }
    }

    /// What a part of `bytes` takes, if the next is to be aligned too.
    pub fn padded(bytes: i64) -> i64 {
        (bytes as usize).next_multiple_of(Self::ALIGNMENT) as i64
    }

    /// The bytes from [`Self::aligned`] on that any workspace of this size has, so that plans do not vary with its address.
    pub fn usable_bytes(&self) -> i64 {
        if self.pointer.is_null() { 0 } else { self.bytes.saturating_sub(Self::ALIGNMENT).min(1 << 56) as i64 }
    }

    /// Refuses less than the minimum that `purpose` has.
    pub fn require(&self, minimum: usize, purpose: &str) -> Result<()> {
        let Self { pointer, bytes } = *self;
        ensure!(
            minimum == 0 || !pointer.is_null(),
            InvalidArgument,
            "workspace is NULL; {purpose} needs {minimum} bytes"
        );
        ensure!(bytes >= minimum, InvalidArgument, "workspace_bytes is {bytes}; {purpose} needs {minimum}");
        Ok(())
    }

    /// Gives up its first aligned `bytes`, which are [padded](Self::padded) and usable.
    pub fn take(&mut self, bytes: i64) -> *mut u8 {
        let start = self.aligned();
        *self = Self { pointer: self.pointer.wrapping_add(bytes as usize), bytes: self.bytes - bytes as usize };
        start
    }

    /// The first aligned address in it.
    pub fn aligned(&self) -> *mut u8 {
        self.pointer.map_addr(|address| address.wrapping_add(Self::ALIGNMENT - 1) & !(Self::ALIGNMENT - 1))
    }
}
