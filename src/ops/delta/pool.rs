//! The pool of states: its buffers, and which slot a sequence reads and writes.

use super::params::{Batch, Pool};
use crate::base::{DType, Result};
use crate::call::Buffer;

/// What a sequence starts from.
pub enum Start<T> {
    /// It has no slot, so its output is zeros.
    Padding,
    Zeros,
    State(*const T),
}

impl Pool {
    /// For slots of `size` elements.
    pub(super) fn buffers(&self, batch: &Batch, dtype: DType, size: i64) -> [Buffer; 4] {
        let states = Buffer::new("pool.states", self.states, dtype, size);
        [
            states
                .along("pool.slot_stride", self.slot_stride, self.slots)
                .written()
                .untouched_if(batch.all_tokens() == 0),
            Buffer::new("pool.indices", self.indices, DType::I32, batch.sequences).optional(),
            Buffer::new("pool.has_state", self.has_state, DType::U8, batch.sequences).optional(),
            Buffer::new("pool.token_indices", self.token_indices, DType::I32, batch.all_tokens()).optional(),
        ]
    }

    pub(super) fn check_slots(&self, &Batch { sequences, .. }: &Batch) -> Result<()> {
        let slots = self.slots;
        ensure!(
            !self.given || !self.indices.is_null() || slots >= sequences,
            InvalidArgument,
            "pool.slots is {slots}; without pool.indices it must be at least batch, {sequences}"
        );
        Ok(())
    }

    fn slot<T>(&self, index: i64) -> Option<*mut T> {
        (0..self.slots)
            .contains(&index)
            .then(|| self.states.cast::<T>().wrapping_add((index * self.slot_stride) as usize))
    }

    /// # Safety
    /// The pool is in host memory, and its batch has this sequence.
    unsafe fn slot_of<T>(&self, sequence: i64) -> Option<*mut T> {
        self.slot(if self.indices.is_null() { sequence } else { self.indices.add(sequence as usize).read().into() })
    }

    /// # Safety
    /// The pool is in host memory, and its batch has this sequence.
    pub(super) unsafe fn start<T>(&self, sequence: i64) -> Start<T> {
        match self.slot_of::<T>(sequence) {
            None if self.given => Start::Padding,
            Some(slot) if self.has_state.is_null() || *self.has_state.add(sequence as usize) != 0 => Start::State(slot),
            _ => Start::Zeros,
        }
    }

    /// Where the state after a token goes, if anywhere.
    ///
    /// # Safety
    /// The pool is in host memory, and the batch has this token.
    pub(super) unsafe fn after<T>(&self, batch: &Batch, sequence: i64, token: i64, is_last: bool) -> Option<*mut T> {
        if self.token_indices.is_null() {
            self.slot_of(sequence).filter(|_| is_last)
        } else {
            self.slot(self.token_indices.add(batch.flat(sequence, token) as usize).read().into())
        }
    }
}
