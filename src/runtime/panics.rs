//! Turns a panic into an error, silently, while leaving the panics of a Rust caller to its own hook.

use crate::base::Result;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};

thread_local! {
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`; a panic in it becomes `Status::Internal`.
pub fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    silence_hook();
    let outer = INSIDE.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    INSIDE.set(outer);
    outcome.unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(error!(Internal, "a fault in mixprec itself; please report it: {}", text.unwrap_or("no message")))
    })
}

/// Marks a thread that only ever runs this library's code.
pub fn adopt_thread() {
    INSIDE.set(true);
}

fn silence_hook() {
    // Not a `Once`: a child forked while another thread is in one would wait for ever.
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if INSTALLED.load(Ordering::Relaxed) || std::thread::panicking() || INSTALLED.swap(true, Ordering::Relaxed) {
        return;
    }
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if !INSIDE.get() {
            previous(info);
        }
    }));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Status;
    use crate::runtime::cpu;

    #[test]
    fn a_panic_on_any_thread_becomes_a_status() {
        let work = || {
            cpu::for_each_task(64, |task| assert!(task != 63, "task {task} broke"));
            Ok(())
        };
        let error = contain(work).unwrap_err();
        assert_eq!(error.status, Status::Internal);
        assert!(error.message.contains("task 63 broke"), "{error}");
    }
}
