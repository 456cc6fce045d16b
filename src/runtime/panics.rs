//! Turns a panic into an error, silently, while leaving the panics of a Rust caller to its own hook.

use super::current_call;
use crate::base::Result;
use std::panic::{self, AssertUnwindSafe, PanicHookInfo};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

/// Runs `work` as the call `name`; a panic in it becomes `Status::Internal`.
pub fn contain<T>(name: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    silence_hook();
    let outcome = current_call::run_as(name, || panic::catch_unwind(AssertUnwindSafe(work)));
    outcome.unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(error!(Internal, "a fault in mixprec itself; please report it: {}", text.unwrap_or("no message")))
    })
}

type Hook = Box<dyn Fn(&PanicHookInfo) + Send + Sync>;

fn silence_hook() {
    // Here and not in the new hook, whose box then needs no allocation.
    static PREVIOUS: OnceLock<Hook> = OnceLock::new();
    // Not a `Once`: a child forked while another thread is in one would wait for ever.
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if INSTALLED.load(Ordering::Relaxed) || std::thread::panicking() || INSTALLED.swap(true, Ordering::Relaxed) {
        return;
    }
    PREVIOUS.get_or_init(panic::take_hook);
    panic::set_hook(Box::new(|info| {
        if let (None, Some(previous)) = (current_call::name(), PREVIOUS.get()) {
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
        let error = contain("test", work).unwrap_err();
        assert_eq!(error.status, Status::Internal);
        assert!(error.message.contains("task 63 broke"), "{error}");
    }
}
