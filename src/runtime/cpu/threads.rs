//! The CPU back end's thread pool.

use super::ieee::IeeeMode;
use crate::runtime::panics;
use rayon_core::{ThreadPool, ThreadPoolBuilder};
use std::sync::atomic::{AtomicI64, AtomicPtr, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::{process, ptr, thread};

pub const MAX_THREADS: usize = 1024;

/// 0 until the count is set or first needed.
static THREADS: AtomicUsize = AtomicUsize::new(0);

/// Sets how many threads a call uses, the caller's included. 0 restores the default.
pub fn set_threads(count: usize) {
    THREADS.store(count, Ordering::Relaxed);
}

pub fn threads() -> usize {
    let count = THREADS.load(Ordering::Relaxed);
    if count != 0 {
        return count;
    }
    let default = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    THREADS.compare_exchange(0, default, Ordering::Relaxed, Ordering::Relaxed).err().unwrap_or(default)
}

/// Runs `task(0..count)` on the calling thread and the pool's, under IEEE arithmetic, and waits for all.
pub fn for_each_task(count: i64, task: impl Fn(i64) + Sync) {
    let next = AtomicI64::new(0);
    let drain = || {
        let _ieee = IeeeMode::enter();
        let claims = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        claims.take_while(|&index| index < count).for_each(&task);
    };
    let workers = threads() - 1;
    match (count > 1 && workers > 0).then(|| pool(workers)).flatten() {
        None => drain(),
        Some(pool) => pool.in_place_scope(|scope| {
            for _ in 0..workers.min(count as usize - 1) {
                scope.spawn(|_| drain());
            }
            drain();
        }),
    }
}

/// A value with raw pointers that tasks share.
pub struct Shared<T>(T);

// SAFETY: the contract of `Shared::new`.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    /// # Safety
    /// No task writes through the value's pointers to bytes that another task reads or writes.
    pub unsafe fn new(value: T) -> Self {
        Self(value)
    }

    pub fn get(&self) -> &T {
        &self.0
    }
}

/// The pool of one process. A forked child has neither its parent's threads nor a usable copy of its lock.
struct Workers {
    process: u32,
    pool: Mutex<Option<Arc<ThreadPool>>>,
}

fn this_process() -> &'static Workers {
    static CURRENT: AtomicPtr<Workers> = AtomicPtr::new(ptr::null_mut());
    let process = process::id();
    loop {
        let seen = CURRENT.load(Ordering::Acquire);
        // SAFETY: a published `Workers` is never freed.
        if let Some(workers) = unsafe { seen.as_ref() }.filter(|workers| workers.process == process) {
            return workers;
        }
        let fresh = Box::into_raw(Box::new(Workers { process, pool: Mutex::new(None) }));
        if CURRENT.compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire).is_err() {
            // SAFETY: `fresh` was not published, so this thread still owns it.
            drop(unsafe { Box::from_raw(fresh) });
        }
    }
}

/// A pool of `workers` threads, or `None` when the system refuses to start them.
fn pool(workers: usize) -> Option<Arc<ThreadPool>> {
    let mut pool = this_process().pool.lock().unwrap_or_else(PoisonError::into_inner);
    if pool.as_ref().is_none_or(|pool| pool.current_num_threads() != workers) {
        let builder = ThreadPoolBuilder::new().num_threads(workers).thread_name(|index| format!("mixprec-{index}"));
        *pool = builder.start_handler(|_| panics::adopt_thread()).build().ok().map(Arc::new);
    }
    pool.clone()
}
