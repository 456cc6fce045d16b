//! A task's scratch memory.

use crate::base::Real;
use std::cell::Cell;

/// Lends slices of these lengths, with any contents. The thread keeps the memory for its next task.
pub fn with_scratch<R: Real, const N: usize>(lengths: [usize; N], work: impl FnOnce([&mut [R]; N])) {
    thread_local!(static KEPT: Cell<Vec<u64>> = const { Cell::new(Vec::new()) });
    // A call from a destructor may come after the thread's own have run.
    let mut memory = KEPT.try_with(Cell::take).unwrap_or_default();
    let words = (lengths.iter().sum::<usize>() * size_of::<R>()).div_ceil(8);
    memory.resize(words.max(memory.len()), 0);
    // SAFETY: R is a float of at most 8 bytes, for which any bits are a value.
    let mut rest = unsafe { memory.align_to_mut::<R>().1 };
    work(lengths.map(|length| rest.split_off_mut(..length).unwrap_or_default()));
    let _ = KEPT.try_with(|kept| kept.set(memory));
}
