//! What matrix products share: groups of rows, and the epilogue from f32 accumulators to the output.

pub mod params;

use super::activation::params::Activation;
use super::buffer::Buffer;
use crate::base::DType;
use crate::base::extent::Axis;
use crate::runtime::cpu::Isa;
use params::{Epilogue, Groups, Output, Scalar};
use std::ops::Range;

/// What an operation's arguments call an output and its strides.
pub struct OutputNames {
    pub y: &'static str,
    pub y_row_stride: &'static str,
    pub c_row_stride: &'static str,
    pub bias_group_stride: &'static str,
}

#[derive(Clone, Copy)]
pub struct OutputShape {
    pub rows: i64,
    /// Each has its own bias, alpha and beta.
    pub groups: i64,
    /// From one group's matrix to the next. The length is 1 where the groups divide the rows of one matrix.
    pub y_groups: Axis,
    pub c_groups: Axis,
    pub names: &'static OutputNames,
}

impl Scalar {
    pub const ONE: Self = Self { at: std::ptr::null(), group_stride: 0, value: 1.0 };

    /// # Safety
    /// `at` is NULL, or in host memory with this group.
    pub unsafe fn get(&self, group: i64) -> f32 {
        if self.at.is_null() { self.value } else { self.at.add((group * self.group_stride) as usize).read() }
    }
}

impl Epilogue {
    /// Only rounds.
    pub const fn plain(y_dtype: DType) -> Self {
        Self {
            alpha: Scalar::ONE,
            beta: Scalar::ONE,
            y_dtype,
            c_dtype: y_dtype,
            bias_dtype: y_dtype,
            activation: Activation::Identity,
        }
    }

    #[inline]
    pub fn y(&self, output: &Output, &OutputShape { rows, y_groups, names, .. }: &OutputShape) -> Buffer {
        let y = Buffer::new(names.y, output.y, self.y_dtype, output.cols);
        y.along(names.y_row_stride, output.y_row_stride, rows).over([y_groups]).written().may_be(&["c"])
    }

    /// The buffers of one output, `y` first.
    #[inline]
    pub fn buffers(&self, output: &Output, shape: &OutputShape) -> [Buffer; 5] {
        let OutputShape { rows, groups, c_groups, names, .. } = *shape;
        let row = |name, base, dtype| Buffer::new(name, base, dtype, output.cols);
        let scalar = |name, stride_name, Scalar { at, group_stride, .. }| {
            Buffer::new(name, at, DType::F32, 1).along(stride_name, group_stride, groups).optional()
        };
        let c = row("c", output.c, self.c_dtype).along(names.c_row_stride, output.c_row_stride, rows);
        let bias = row("bias", output.bias, self.bias_dtype);
        [
            self.y(output, shape),
            c.over([c_groups]).optional().untouched_if(self.beta.at.is_null() && self.beta.value == 0.0),
            bias.along(names.bias_group_stride, output.bias_group_stride, groups).optional(),
            scalar("alpha", "alpha_batch_stride", self.alpha),
            scalar("beta", "beta_batch_stride", self.beta),
        ]
    }

    /// An output's columns from `col` on.
    pub fn advanced(&self, output: &Output, col: i64) -> Output {
        let advanced =
            |base: *const u8, dtype: DType| base.wrapping_add(if base.is_null() { 0 } else { col * dtype.size() } as usize);
        Output {
            y: advanced(output.y, self.y_dtype).cast_mut(),
            c: advanced(output.c, self.c_dtype),
            bias: advanced(output.bias, self.bias_dtype),
            cols: output.cols - col,
            ..*output
        }
    }

    /// Applies the epilogue to adjacent accumulators of one row, on the CPU.
    ///
    /// # Safety
    /// The buffers are in host memory and cover these elements.
    pub unsafe fn apply(&self, output: &Output, group: i64, row: i64, first_col: i64, accumulators: &[f32]) {
        const AT_ONCE: usize = 64;
        let alpha = self.alpha.get(group);
        let beta = if output.c.is_null() { 0.0 } else { self.beta.get(group) };
        let (mut values, mut addends) = ([0.0; AT_ONCE], [0.0; AT_ONCE]);
        with_isa!(
            Isa::best(),
            for (col, accumulators) in (first_col..).step_by(AT_ONCE).zip(accumulators.chunks(AT_ONCE)) {
                let (values, addends) = (&mut values[..accumulators.len()], &mut addends[..accumulators.len()]);
                values.iter_mut().zip(accumulators).for_each(|(value, accumulator)| *value = alpha * accumulator);
                if beta != 0.0 {
                    self.c_dtype.read_all(output.c, (row * output.c_row_stride + col) as usize, addends);
                    values.iter_mut().zip(&*addends).for_each(|(value, c)| *value += beta * c);
                }
                if !output.bias.is_null() {
                    self.bias_dtype.read_all(output.bias, (group * output.bias_group_stride + col) as usize, addends);
                    values.iter_mut().zip(&*addends).for_each(|(value, bias)| *value += bias);
                }
                self.activation.apply(values);
                self.y_dtype.write_all(output.y, (row * output.y_row_stride + col) as usize, values);
            }
        )
    }

    /// Zeroes rows on the CPU.
    ///
    /// # Safety
    /// `y` is in host memory and has these rows.
    pub unsafe fn clear(&self, output: &Output, rows: Range<i64>) {
        let size = self.y_dtype.size();
        rows.for_each(|row| {
            output.y.add((row * output.y_row_stride * size) as usize).write_bytes(0, (output.cols * size) as usize)
        });
    }
}

impl Output {
    /// With no C and no bias.
    pub fn plain(y: *mut u8, cols: i64, y_row_stride: i64) -> Self {
        Self {
            y,
            c: std::ptr::null(),
            bias: std::ptr::null(),
            y_row_stride,
            c_row_stride: 0,
            bias_group_stride: 0,
            cols,
        }
    }
}

impl Groups {
    /// Each group's rows. An end is clamped between the one before it and the row count.
    ///
    /// # Safety
    /// `ends` is NULL, or in host memory with `count` values.
    pub unsafe fn ranges(self) -> impl Iterator<Item = Range<i64>> {
        (0..self.count as usize).scan(0, move |start, group| {
            let end =
                if self.ends.is_null() { self.rows } else { i64::from(*self.ends.add(group)).clamp(*start, self.rows) };
            Some(std::mem::replace(start, end)..end)
        })
    }
}
