//! Scratch memory: the mapping that a thread keeps, and the arena over it that a task takes its buffers from.

use crate::base::Real;
use crate::runtime::per_thread::PerThread;
use std::ffi::c_void;
use std::{mem, ptr, slice};

const CACHE_LINE: usize = 64;
/// Sizes are rounded up to this, so that a slowly growing problem seldom maps again.
const GRANULE: usize = 64 << 10;

/// Anonymous pages, whose first cache line holds their length, or NULL. With `malloc`, each worker would reserve a heap
/// of 64 MB.
pub(super) struct Mapping(*mut usize);

/// What a calling thread keeps for its next call.
static KEPT: PerThread = PerThread::new(Some(unmap));

/// # Safety
/// `start` is that of a mapping which nothing else owns.
unsafe extern "C" fn unmap(start: *mut c_void) {
    drop(Mapping(start.cast()));
}

impl Mapping {
    pub fn take_from_thread() -> Self {
        let start = KEPT.get();
        if !start.is_null() {
            // SAFETY: a destructor is never given NULL.
            unsafe { KEPT.set(ptr::null_mut()) };
        }
        Self(start.cast())
    }

    pub fn leave_with_thread(self) {
        // SAFETY: the key takes over the mapping.
        if KEPT.get().is_null() && unsafe { KEPT.set(self.0.cast()) } {
            mem::forget(self);
        }
    }

    fn capacity(&self) -> usize {
        // SAFETY: a mapping starts with its length.
        unsafe { self.0.as_ref() }.map_or(0, |length| length - CACHE_LINE)
    }

    /// Returns whether it now has room for `bytes`. The contents are not kept.
    pub fn grow(&mut self, bytes: usize) -> bool {
        if bytes <= self.capacity() {
            return true;
        }
        *self = Self::default();
        let length = (bytes.min(isize::MAX as usize) + CACHE_LINE).next_multiple_of(GRANULE);
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the kernel picks the address.
        let start = unsafe { libc::mmap(ptr::null_mut(), length, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return false;
        }
        self.0 = start.cast();
        // SAFETY: the pages are writable and aligned.
        unsafe { self.0.write(length) };
        true
    }

    /// Of the bytes after the header.
    pub fn start(&self) -> *mut u8 {
        self.0.cast::<u8>().wrapping_add(CACHE_LINE)
    }

    pub fn arena(&mut self, bytes: usize) -> Arena<'_> {
        assert!(bytes <= self.capacity());
        if bytes == 0 {
            return Arena(&mut []);
        }
        // SAFETY: the mapping has these bytes after its header, and the kernel has initialized them.
        Arena(unsafe { slice::from_raw_parts_mut(self.start(), bytes) })
    }
}

impl Default for Mapping {
    fn default() -> Self {
        Self(ptr::null_mut())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: this value owns the mapping, which starts with its length.
            unsafe { libc::munmap(self.0.cast(), *self.0) };
        }
    }
}

/// One task's scratch memory, with any contents.
pub struct Arena<'a>(&'a mut [u8]);

impl<'a> Arena<'a> {
    /// What [`Self::take`] uses up.
    pub fn bytes_for<R>(lengths: &[usize]) -> usize {
        lengths.iter().map(|length| (length * size_of::<R>()).next_multiple_of(CACHE_LINE)).sum()
    }

    /// What is taken from the result is free again once that is dropped.
    pub fn reborrow(&mut self) -> Arena<'_> {
        Arena(self.0)
    }

    /// One value, which uses up what a slice of one would.
    ///
    /// # Safety
    /// Any bytes are a valid `T`.
    pub unsafe fn take_value<T>(&mut self) -> &'a mut T {
        let bytes = self.0.split_off_mut(..Self::bytes_for::<T>(&[1])).expect("the call reserved enough");
        &mut bytes.align_to_mut().1[0]
    }

    /// Slices of these lengths, each at the start of a cache line.
    pub fn take<R: Real, const N: usize>(&mut self, lengths: [usize; N]) -> [&'a mut [R]; N] {
        lengths.map(|length| {
            let bytes = self.0.split_off_mut(..Self::bytes_for::<R>(&[length])).expect("the call reserved enough");
            // SAFETY: R is a float, for which any bits are a value.
            &mut unsafe { bytes.align_to_mut::<R>() }.1[..length]
        })
    }
}
