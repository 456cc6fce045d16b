//! How an operation runs its tasks in parallel, with or without scratch memory.

use super::job::Job;
use super::pool;
use super::scratch::{Arena, Mapping};
use crate::base::Result;
use std::mem;

/// Runs `task(0..count)` on the calling thread and the pool's, under IEEE arithmetic, and waits for all.
pub fn for_each_task(count: i64, task: impl Fn(i64) + Sync) {
    pool::run(Job::new(count, 0, &|index, _| task(index)), &mut Mapping::default());
}

/// The calling thread's scratch memory. With it a call can run all its tasks alone, so it cannot fail halfway: a worker
/// that cannot get as much takes no part.
pub struct Scratch {
    mapping: Mapping,
    bytes: usize,
}

impl Scratch {
    /// `bytes` is the most that a task takes from its arena; see [`Arena::bytes_for`].
    pub fn reserve(bytes: usize) -> Result<Self> {
        let mut mapping = Mapping::take_from_thread();
        ensure!(mapping.grow(bytes), OutOfMemory, "the host cannot allocate {bytes} bytes of scratch memory");
        Ok(Self { mapping, bytes })
    }

    /// The same, and the start of `shared_bytes` more, at a cache line. They are no task's own, and live as long as this.
    pub fn reserve_with_shared(bytes: usize, shared_bytes: usize) -> Result<(Self, *mut u8)> {
        let bytes = Arena::bytes_for::<u8>(&[bytes]);
        let total = bytes.saturating_add(shared_bytes);
        let mut scratch = Self::reserve(total)?;
        scratch.bytes = bytes;
        let shared = scratch.mapping.start().wrapping_add(bytes);
        Ok((scratch, shared))
    }

    /// [`for_each_task`] with an arena for each task.
    pub fn for_each_task(&mut self, count: i64, task: impl Fn(i64, Arena) + Sync) {
        pool::run(Job::new(count, self.bytes, &task), &mut self.mapping);
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        mem::take(&mut self.mapping).leave_with_thread();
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
