//! A batch of sequences, packed or not, and the tensors over its tokens.

use super::params::{Batch, CHUNK, Strided};
use crate::base::extent::{self, Axis, ceil_div};
use crate::base::{DType, Float, Result};
use crate::call::Buffer;
use std::ops::Range;

impl Batch {
    pub fn new(sequences: i64, tokens: i64, starts: *const i32, max_length: i64) -> Result<Self> {
        extent::count_32("batch", sequences).and(extent::count_32("length", tokens))?;
        extent::count("max_length", max_length)?;
        extent::product("batch x length", sequences, tokens)?;
        let longest = if !starts.is_null() && max_length > 0 { max_length.min(tokens) } else { tokens };
        let even = Self { starts, sequences, tokens, longest, chunks_each: ceil_div(longest, CHUNK.into()).max(1) };
        let ragged = Self { chunks_each: 0, ..even };
        Ok(if !starts.is_null() && ragged.chunks() < even.chunks() { ragged } else { even })
    }

    /// How many chunks are numbered. Packed sequences leave some of them empty.
    pub(super) fn chunks(&self) -> i64 {
        match self.chunks_each {
            0 => self.tokens / i64::from(CHUNK) + self.sequences,
            each => self.sequences * each,
        }
    }

    /// The length of the tensors' first axis.
    fn rows(&self) -> i64 {
        if self.starts.is_null() { self.sequences } else { self.sequences.min(1) }
    }

    pub(super) fn all_tokens(&self) -> i64 {
        self.rows() * self.tokens
    }

    pub(super) fn buffer(&self) -> Buffer {
        Buffer::new("cu_seqlens", self.starts, DType::I32, self.sequences + 1).optional()
    }

    /// A sequence's tokens within its row.
    ///
    /// # Safety
    /// `starts` is NULL or in host memory, and the batch has this sequence.
    pub(super) unsafe fn tokens_of(&self, sequence: i64) -> Range<i64> {
        if self.starts.is_null() {
            return 0..self.tokens;
        }
        let [start, end] = self.starts.add(sequence as usize).cast::<[i32; 2]>().read().map(i64::from);
        let start = start.clamp(0, self.tokens);
        start..end.clamp(start, self.tokens.min(start + self.longest))
    }

    /// A token's place among all the batch's.
    pub(super) fn flat(&self, sequence: i64, token: i64) -> i64 {
        if self.starts.is_null() { sequence * self.tokens + token } else { token }
    }
}

/// One head of one token of one sequence.
#[derive(Clone, Copy)]
pub struct Place {
    pub sequence: i64,
    pub head: i64,
    pub token: i64,
}

impl Strided {
    /// Packed sequences have no stride between them.
    pub fn new<T>(
        base: *const T,
        dtype: DType,
        [sequence, head_stride, token_stride]: [i64; 3],
        batch: &Batch,
    ) -> Self {
        let sequence_stride = if batch.starts.is_null() { sequence } else { 0 };
        Self { base: base.cast_mut().cast(), sequence_stride, head_stride, token_stride, dtype }
    }

    fn axes(&self, stride_name: &'static str, batch: &Batch, heads: i64) -> [Axis; 3] {
        [(self.sequence_stride, batch.rows()), (self.head_stride, heads), (self.token_stride, batch.tokens)]
            .map(|(stride, length)| Axis::new(stride_name, stride, length))
    }

    pub(super) fn buffer(&self, [name, strides]: [&'static str; 2], batch: &Batch, heads: i64, width: i64) -> Buffer {
        Buffer::new(name, self.base, self.dtype, width).over(self.axes(strides, batch, heads))
    }

    /// The alignment of every head's first value, up to 16.
    pub(super) fn alignment(&self, batch: &Batch, heads: i64) -> i64 {
        extent::alignment(self.base.addr(), self.dtype.size(), &self.axes("", batch, heads))
    }

    /// The same tensor without its first columns.
    pub(super) fn skip(&self, cols: i64) -> Self {
        Self { base: self.base.wrapping_add((cols * self.dtype.size()) as usize), ..*self }
    }

    #[inline(always)]
    fn at<T>(&self, Place { sequence, head, token }: Place) -> *mut T {
        let offset = sequence * self.sequence_stride + head * self.head_stride + token * self.token_stride;
        self.base.cast::<T>().wrapping_add(offset as usize)
    }

    /// # Safety
    /// It is in host memory, and has as many values at that place.
    #[inline(always)]
    pub(super) unsafe fn read(&self, place: Place, values: &mut [f32]) {
        with_float!(self.dtype, T => {
            let from = self.at::<T>(place);
            values.iter_mut().enumerate().for_each(|(i, value)| *value = from.add(i).read().widen())
        })
    }

    /// # Safety
    /// As for [`Self::read`].
    #[inline(always)]
    pub(super) unsafe fn write(&self, place: Place, values: &[f32]) {
        with_float!(self.dtype, T => {
            let to = self.at::<T>(place);
            values.iter().enumerate().for_each(|(i, &value)| to.add(i).write(T::narrow(value)))
        })
    }
}
