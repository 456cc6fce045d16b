//! The tasks of one parallel loop, which threads claim one at a time.

use super::ieee::IeeeMode;
use super::scratch::{Arena, Mapping};
use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

/// It lives on its caller's stack.
pub(super) struct Job<'a> {
    pub count: i64,
    scratch_bytes: usize,
    task: &'a (dyn Fn(i64, Arena) + Sync),
    next: AtomicI64,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// Why a thread stopped working on a job.
#[derive(PartialEq, Eq)]
pub(super) enum Stop {
    /// No task is left to claim, though some may still be running.
    Drained,
    Preempted,
    NoScratch,
}

impl<'a> Job<'a> {
    pub fn new(count: i64, scratch_bytes: usize, task: &'a (dyn Fn(i64, Arena) + Sync)) -> Self {
        Self { count, scratch_bytes, task, next: AtomicI64::new(0), panic: Mutex::new(None) }
    }

    /// Runs tasks, and asks `preempted` after each. It never unwinds: a panic cancels the tasks that have not begun,
    /// and is kept for [`Self::finish`].
    pub fn work(&self, scratch: &mut Mapping, preempted: impl Fn() -> bool) -> Stop {
        if !scratch.grow(self.scratch_bytes) {
            return Stop::NoScratch;
        }
        let _ieee = IeeeMode::enter();
        let claim_tasks = AssertUnwindSafe(|| {
            loop {
                let index = self.next.fetch_add(1, Relaxed);
                if index >= self.count {
                    return Stop::Drained;
                }
                (self.task)(index, scratch.arena(self.scratch_bytes));
                if preempted() {
                    return Stop::Preempted;
                }
            }
        });
        panic::catch_unwind(claim_tasks).unwrap_or_else(|payload| {
            self.next.fetch_max(self.count, Relaxed);
            self.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
            Stop::Drained
        })
    }

    /// Resumes a task's panic on this thread.
    pub fn finish(self) {
        if let Some(payload) = self.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            panic::resume_unwind(payload);
        }
    }
}
