//! Which export this thread is in, for the log and the panic hook.

use super::per_thread::PerThread;
use std::ptr;

/// NULL, or points to a name that outlives the call.
static NAME: PerThread = PerThread::new(None);

/// Runs `work`, which does not unwind, as the call `name`.
#[inline]
pub fn run_as<T>(name: &'static str, work: impl FnOnce() -> T) -> T {
    let outer = NAME.get();
    // SAFETY: the key has no destructor.
    unsafe { NAME.set(ptr::from_ref(&name).cast_mut().cast()) };
    let outcome = work();
    // SAFETY: likewise.
    unsafe { NAME.set(outer) };
    outcome
}

pub fn name() -> Option<&'static str> {
    // SAFETY: the pointer is to an argument of a `run_as` that has not returned.
    unsafe { NAME.get().cast::<&'static str>().as_ref().copied() }
}
