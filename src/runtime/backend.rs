//! Where a call runs, and what every back end can do there: allocate, copy, and check memory.

use super::checking::{Span, User};
use super::gpu;
use super::memory::{ALIGNMENT, Copy2d};
use super::switches::CHECKING;
use super::target::Target;
use crate::base::{Result, heap};
use std::ffi::c_void;
use std::ptr;

/// The caller's stream, not yet looked at.
#[derive(Clone, Copy)]
pub enum Stream {
    Host,
    /// A `CUstream`.
    Gpu(*mut c_void),
}

/// A stream that is ready for work. Dropping it restores the caller's current context.
pub enum Backend {
    Cpu,
    Gpu(gpu::Queue),
}

impl Stream {
    pub fn is_host(self) -> bool {
        matches!(self, Self::Host)
    }

    /// Makes the stream's context current. On the special streams, the first of `buffers` that a GPU owns picks it.
    ///
    /// # Safety
    /// A GPU stream is special or alive.
    pub unsafe fn enter(self, buffers: &[*const u8]) -> Result<Backend> {
        match self {
            Self::Host => Ok(Backend::Cpu),
            Self::Gpu(stream) => Ok(Backend::Gpu(gpu::Queue::enter(stream, buffers)?)),
        }
    }
}

impl Backend {
    pub fn target(&self) -> Target {
        match self {
            Self::Cpu => Target::Cpu,
            Self::Gpu(queue) => Target::Gpu(*queue.device()),
        }
    }

    pub fn allocate(&self, bytes: usize) -> Result<*mut u8> {
        match self {
            Self::Gpu(queue) => queue.allocate(bytes),
            Self::Cpu => {
                let mut memory = ptr::null_mut();
                // SAFETY: the alignment is a power of two, and the result goes to a local.
                let code = unsafe { libc::posix_memalign(&mut memory, ALIGNMENT, bytes) };
                ensure!(code == 0, OutOfMemory, "the host cannot allocate {bytes} bytes");
                Ok(memory.cast())
            }
        }
    }

    /// # Safety
    /// `memory` came from [`Self::allocate`] on the same kind of back end, and is not used again.
    pub unsafe fn free(&self, memory: *mut u8) -> Result<()> {
        match self {
            Self::Gpu(queue) => queue.free(memory)?,
            Self::Cpu => libc::free(memory.cast()),
        }
        Ok(())
    }

    /// On a GPU stream, either side may be host or device memory.
    ///
    /// # Safety
    /// Both sides cover the runs.
    pub unsafe fn copy(&self, mut rows: Copy2d) -> Result<()> {
        if rows.to_pitch == rows.bytes && rows.from_pitch == rows.bytes {
            rows = Copy2d::single(rows.to, rows.from, rows.bytes * rows.count);
        }
        match self {
            _ if rows.bytes == 0 => {}
            Self::Gpu(queue) => queue.copy(rows)?,
            Self::Cpu => rows.runs().for_each(|(to, from)| ptr::copy(from, to, rows.bytes)),
        }
        Ok(())
    }

    /// In the checking mode, refuses bytes that `user` cannot reach. NULL and no bytes pass.
    #[inline]
    pub fn check_span(&self, user: User, name: &str, base: *const u8, bytes: usize) -> Result<()> {
        match self {
            _ if !CHECKING.is_on() || base.is_null() || bytes == 0 => Ok(()),
            Self::Cpu => Span { name, base, bytes }.check_on_host(),
            Self::Gpu(queue) => queue.check_span(user, Span { name, base, bytes }),
        }
    }

    /// Whether work on the stream is recorded rather than run, so that it must not be waited for.
    pub fn is_capturing(&self) -> Result<bool> {
        match self {
            Self::Cpu => Ok(false),
            Self::Gpu(queue) => queue.is_capturing(),
        }
    }

    /// Waits for the stream, and gives the host's copy of some values.
    ///
    /// # Safety
    /// The stream's memory has `count` values at `from`, and the stream is not capturing.
    pub unsafe fn fetch<T: Copy + Default>(&self, from: *const T, count: usize) -> Result<Vec<T>> {
        let mut values = heap::with_capacity(count, "values to read back")?;
        values.resize(count, T::default());
        let rows = Copy2d::single(values.as_mut_ptr().cast(), from.cast(), size_of_val(&values[..]));
        match self {
            Self::Cpu => self.copy(rows)?,
            Self::Gpu(queue) => queue.copy_and_wait(rows)?,
        }
        Ok(values)
    }
}
