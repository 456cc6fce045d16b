//! Decodes runs of a weight on the CPU. Every read is unaligned, as a mapped checkpoint's may be.

use super::params::{Codes, ScaleKind, WeightParams};
use crate::base::Float;
use crate::base::minifloat::{E4M3, from_e8m0};
use half::{bf16, f16};

/// One expert of a weight.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub params: &'a WeightParams,
    pub data: *const u8,
    scales: *const u8,
    nested_scales: *const u8,
    scalar: f32,
}

/// Consecutive values under one scale.
#[derive(Clone, Copy)]
pub struct Run {
    /// The first value's index in the flattened stored matrix.
    pub index: usize,
    pub count: usize,
    pub scale: f32,
}

impl Run {
    #[inline(always)]
    pub fn after(self, values: usize) -> Self {
        Self { index: self.index.wrapping_add(values), count: self.count.wrapping_sub(values), ..self }
    }
}

/// # Safety
/// `base` covers element `index`.
#[inline(always)]
pub unsafe fn read<T>(base: *const u8, index: usize) -> T {
    base.cast::<T>().add(index).read_unaligned()
}

impl<'a> Matrix<'a> {
    /// # Safety
    /// `params` is of a checked weight in host memory that has this expert, and outlives the result.
    pub unsafe fn new(params: &'a WeightParams, expert: i64) -> Self {
        let part = |base: *const u8, pitch: i64| base.wrapping_add((expert * pitch) as usize);
        Self {
            params,
            data: part(params.data, params.data_pitch),
            scales: part(params.scales, params.scales_pitch),
            nested_scales: part(params.nested_scales, params.nested_scales_pitch),
            scalar: if params.scalar.is_null() { 0.0 } else { read(part(params.scalar, params.scalar_pitch), 0) },
        }
    }

    /// # Safety
    /// The weight has this block.
    #[inline(always)]
    pub unsafe fn scale(&self, block: usize) -> f32 {
        let byte = || read::<u8>(self.scales, block);
        match self.params.scale_kind {
            ScaleKind::One => 1.0,
            ScaleKind::F32 => read(self.scales, block),
            ScaleKind::F16 => read::<f16>(self.scales, block).widen(),
            ScaleKind::BF16 => read::<bf16>(self.scales, block).widen(),
            ScaleKind::E8M0 => from_e8m0(byte()),
            ScaleKind::E4M3TimesScalar => E4M3[usize::from(byte())] * self.scalar,
            ScaleKind::Nested => {
                let second_level: f32 = read(self.nested_scales, block >> (self.params.nested_shift & 63));
                read::<f32>(self.params.nested_code.cast(), byte().into()) * second_level + self.scalar
            }
        }
    }

    /// The index in the flattened stored matrix of the view's value at (`row`, `col`).
    #[inline(always)]
    pub fn index(&self, row: i64, col: i64) -> usize {
        let p = self.params;
        ((p.row_offset + row) * p.stored_cols + p.col_offset + col) as usize
    }

    /// Splits `count` values from (`row`, `col`) into runs, and gives each with its position among them. Unless
    /// blocks are tiles, the values may go on into the next stored rows.
    ///
    /// # Safety
    /// The values are in the weight.
    #[inline(always)]
    pub unsafe fn for_each_run(&self, row: i64, col: i64, count: usize, mut visit: impl FnMut(Run, usize)) {
        let (p, index) = (self.params, self.index(row, col));
        let blocksize = if p.scale_kind == ScaleKind::One { usize::MAX } else { p.blocksize as usize };
        let (first_block, position) = match p.codes {
            Codes::E4M3 => {
                (((p.row_offset + row) / p.block_rows * p.scale_cols) as usize, (p.col_offset + col) as usize)
            }
            _ => (0, index),
        };
        let (mut block, mut room, mut done) = (first_block + position / blocksize, blocksize - position % blocksize, 0);
        // A copy, which the visitor's writes through raw pointers cannot be thought to change.
        let params = *p;
        let matrix = Matrix { params: &params, ..*self };
        while done < count {
            let run =
                Run { index: index.wrapping_add(done), count: room.min(count - done), scale: matrix.scale(block) };
            visit(run, done);
            (block, room, done) = (block.wrapping_add(1), blocksize, done.wrapping_add(run.count));
        }
    }

    /// # Safety
    /// The run is in the weight, and `out` covers it.
    #[inline(always)]
    pub unsafe fn decode_run<T: Float>(&self, run: Run, out: *mut T) {
        let (p, data) = (self.params, self.data);
        let nibble = |index: usize, first: usize| {
            p.nibbles[usize::from(read::<u8>(data, index / 2) >> (4 * ((index ^ first) & 1)) & 15)]
        };
        match p.codes {
            Codes::HighNibbleFirst => fill(run, out, |index| nibble(index, 1)),
            Codes::LowNibbleFirst => fill(run, out, |index| nibble(index, 0)),
            Codes::Indices => fill(run, out, |index| read(p.code.cast(), read::<u8>(data, index).into())),
            Codes::E4M3 => fill(run, out, |index| E4M3[usize::from(read::<u8>(data, index))]),
            Codes::F32 => fill(run, out, |index| read(data, index)),
            Codes::F16 => fill(run, out, |index| read::<f16>(data, index).widen()),
            Codes::BF16 => fill(run, out, |index| read::<bf16>(data, index).widen()),
            Codes::Ones => fill(run, out, |_| 1.0),
        }
    }

    /// Decodes the values that [`Self::for_each_run`] names.
    ///
    /// # Safety
    /// They are in the weight, and `out` covers them.
    pub unsafe fn decode<T: Float>(&self, row: i64, col: i64, count: usize, out: *mut T) {
        self.for_each_run(row, col, count, |run, done| self.decode_run(run, out.add(done)));
    }
}

#[inline(always)]
unsafe fn fill<T: Float>(run: Run, out: *mut T, value: impl Fn(usize) -> f32) {
    for i in 0..run.count {
        out.add(i).write_unaligned(T::narrow(value(run.index.wrapping_add(i)) * run.scale));
    }
}
