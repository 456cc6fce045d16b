//! Waiting for another thread: by spinning, and then in the kernel. Nothing here allocates or holds a lock.

use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant};
use std::{hint, ptr};

/// Longer than the gaps between the calls of a decoding step, and a few times what a sleep and a wake-up cost.
const SPIN: Duration = Duration::from_micros(100);
const POLLS_PER_CLOCK_READ: usize = 32;

/// Polls for a short while. Returns whether the condition came to hold.
pub fn spin_until(condition: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..POLLS_PER_CLOCK_READ {
            if condition() {
                return true;
            }
            hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > SPIN {
            return false;
        }
    }
}

/// Sleeps if the word holds `expected`. It may return early.
pub fn wait(word: &AtomicU32, expected: u32) {
    let operation = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
    let no_timeout = ptr::null::<libc::timespec>();
    // SAFETY: the kernel only reads the word.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, expected, no_timeout) };
}

/// Wakes at most `count` of the threads that sleep on the word.
pub fn wake(word: &AtomicU32, count: u32) {
    // SAFETY: the kernel only uses the word's address.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, count) };
}
