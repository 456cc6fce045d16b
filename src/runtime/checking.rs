//! The checking mode: whether a back end can reach a range of memory.

use super::switches::CHECKING;
use crate::base::Result;
use std::{io, ptr};

/// What is to touch a range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum User {
    Kernel,
    /// On a GPU stream this reaches the host's memory and every GPU's.
    Copy,
}

/// An argument, and the bytes from its first to its last. There is at least one.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub name: &'a str,
    pub base: *const u8,
    pub bytes: usize,
}

impl Span<'_> {
    pub fn last(&self) -> usize {
        self.base.addr().saturating_add(self.bytes - 1)
    }

    /// Host allocators keep no public record, so this sees only as far as whole pages.
    pub fn check_on_host(&self) -> Result<()> {
        let Self { name, base, bytes } = *self;
        ensure!(
            host_can_read(base.addr()),
            InvalidArgument,
            "{name} is {base:p}, which the CPU cannot read: it is GPU memory, or not allocated; it must be host memory"
        );
        ensure!(
            host_can_read(self.last()),
            InvalidArgument,
            "{name} is {base:p} and spans {bytes} bytes; its allocation is too short"
        );
        Ok(())
    }
}

/// Asks the kernel, not the driver, which keeps the CPU out of the addresses that it gives to GPU memory.
pub fn host_can_read(address: usize) -> bool {
    const NO_SUCH_ACTION: libc::c_long = -1;
    let word = address & !7;
    // SAFETY: the kernel reads the 8 bytes as a signal set, if it can, and then refuses the action. Nothing changes.
    let code = unsafe { libc::syscall(libc::SYS_rt_sigprocmask, NO_SUCH_ACTION, word, ptr::null::<u8>(), 8usize) };
    word != 0 && !(code == -1 && io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT))
}

/// In the checking mode, checks a value that the host is about to read, whatever the stream.
#[inline]
pub fn check_host_value<T>(name: &str, value: *const T) -> Result<()> {
    CHECKING.run_if_on(|| Span { name, base: value.cast(), bytes: size_of::<T>() }.check_on_host())
}
