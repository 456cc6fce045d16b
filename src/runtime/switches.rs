//! The process-wide switches, and the log. A switch costs one load.

use super::current_call;
use crate::base::Result;
use crate::base::text::CText;
use std::ffi::{CStr, c_char};
use std::fmt::Display;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

pub static CHECKING: Switch = Switch::new(c"MIXPREC_CHECK", false);
pub static LOGGING: Switch = Switch::new(c"MIXPREC_LOG", false);
/// Programmatic dependent launch.
pub static PDL: Switch = Switch::new(c"MIXPREC_PDL", true);
/// Plans for [`Device::as_portable`](super::Device::as_portable).
pub static PORTABLE: Switch = Switch::new(c"MIXPREC_PORTABLE", false);

const OFF: u8 = 0;
const ON: u8 = 1;
const UNREAD: u8 = 2;

/// Follows its environment variable, which is read once, until it is set.
pub struct Switch {
    variable: &'static CStr,
    /// Where the variable is unset or empty.
    default: bool,
    state: AtomicU8,
}

impl Switch {
    const fn new(variable: &'static CStr, default: bool) -> Self {
        Self { variable, default, state: AtomicU8::new(UNREAD) }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        match self.state.load(Relaxed) {
            OFF => false,
            ON => true,
            _ => self.settle(),
        }
    }

    /// Keeps the work's code out of the caller's.
    #[inline(always)]
    pub fn run_if_on(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        #[cold]
        #[inline(never)]
        fn apart(work: impl FnOnce() -> Result<()>) -> Result<()> {
            work()
        }
        if self.is_on() { apart(work) } else { Ok(()) }
    }

    pub fn set(&self, on: bool) {
        self.state.store(on.into(), Relaxed);
    }

    #[cold]
    fn settle(&self) -> bool {
        if self.state.load(Relaxed) == UNREAD {
            // SAFETY: the name is a C string, and the answer is NULL or one. `std::env` would take a lock, which a forked
            // child may find held.
            let on = unsafe {
                let value = libc::getenv(self.variable.as_ptr());
                if value.is_null() || *value == 0 { self.default } else { CStr::from_ptr(value) != c"0" }
            };
            let _ = self.state.compare_exchange(UNREAD, on.into(), Relaxed, Relaxed);
        }
        self.state.load(Relaxed) == ON
    }
}

/// Prints a line about this thread's call, if the log is on.
#[inline]
pub fn log(event: impl Display) {
    if LOGGING.is_on() {
        print(&event);
    }
}

/// One `write` of at most `PIPE_BUF` bytes keeps the lines of different threads apart, with no lock.
#[cold]
fn print(event: &dyn Display) {
    let mut buffer = [0; libc::PIPE_BUF];
    let mut line = CText::new(&mut buffer);
    line.append(format_args!("mixprec: {}: {event}", current_call::name().unwrap_or_default()));
    let length = line.length();
    buffer[length] = b'\n' as c_char;
    // SAFETY: the bytes are the buffer's.
    unsafe { libc::write(libc::STDERR_FILENO, buffer.as_ptr().cast(), length + 1) };
}
