//! What matrix products share: groups of rows, and the step from f32 sums to the output.

pub mod params;

use super::buffer::Buffer;
use crate::base::extent::{self, Axis};
use crate::base::{DType, Float, Result};
use params::{Activation, Element, Epilogue, Groups, Output, Scalar};
use std::ops::Range;

impl Element {
    pub fn new(dtype: DType, operation: &str, argument: &str) -> Result<Self> {
        Ok(match dtype.among(DType::FLOATS, operation, argument)? {
            DType::F16 => Self::F16,
            DType::BF16 => Self::BF16,
            _ => Self::F32,
        })
    }

    pub fn size(self) -> i64 {
        self.dtype().size()
    }

    fn dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::F16 => DType::F16,
            Self::BF16 => DType::BF16,
        }
    }

    unsafe fn read(self, base: *const u8, index: i64) -> f32 {
        with_float!(self.dtype(), T => base.cast::<T>().add(index as usize).read().widen())
    }

    unsafe fn write(self, base: *mut u8, index: i64, value: f32) {
        with_float!(self.dtype(), T => base.cast::<T>().add(index as usize).write(T::narrow(value)))
    }
}

impl Activation {
    fn apply(self, x: f32) -> f32 {
        let times_sigmoid = |of: f32| x / (1.0 + libm::expf(-of));
        match self {
            Self::Relu if x < 0.0 => 0.0,
            Self::Identity | Self::Relu => x,
            Self::Gelu => 0.5 * x * libm::erfcf(-x * std::f32::consts::FRAC_1_SQRT_2),
            // (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
            Self::GeluTanh => times_sigmoid(1.595_769_2 * x * (1.0 + 0.044715 * x * x)),
            Self::Silu => times_sigmoid(x),
        }
    }
}

impl Scalar {
    pub const ONE: Self = Self { at: std::ptr::null(), group_stride: 0, value: 1.0 };

    pub unsafe fn get(&self, group: i64) -> f32 {
        if self.at.is_null() { self.value } else { self.at.add((group * self.group_stride) as usize).read() }
    }
}

impl Epilogue {
    /// Only rounds.
    pub const fn plain(y_type: Element) -> Self {
        Self {
            alpha: Scalar::ONE,
            beta: Scalar::ONE,
            y_type,
            c_type: y_type,
            bias_type: y_type,
            activation: Activation::Identity,
        }
    }

    pub fn check_pointers(&self, y_name: &str, output: &Output) -> Result<()> {
        extent::check_pointer(y_name, output.y, self.y_type.size())?;
        self.check_input_pointers(output)
    }

    pub fn check_input_pointers(&self, output: &Output) -> Result<()> {
        extent::check_optional_pointers(&[("c", output.c)], self.c_type.size())?;
        extent::check_optional_pointers(&[("bias", output.bias)], self.bias_type.size())?;
        extent::check_optional_pointers(&[("alpha", self.alpha.at), ("beta", self.beta.at)], 4)
    }

    pub fn scalars(&self, groups: i64) -> [Buffer; 2] {
        [("alpha", self.alpha), ("beta", self.beta)]
            .map(|(name, of)| Buffer::new(name, of.at, DType::F32, 1).over([(of.group_stride, groups)]))
    }

    /// The buffers of an output of `rows` rows, in each of `groups`. `group_strides` are those of y and of c.
    pub fn buffers(
        &self,
        y_name: &'static str,
        output: &Output,
        rows: i64,
        groups: i64,
        group_strides: [i64; 2],
    ) -> [Buffer; 5] {
        let columns = |name, base, element: Element| Buffer::new(name, base, element.dtype(), output.cols);
        let [alpha, beta] = self.scalars(groups);
        let c_rows = if self.beta.at.is_null() && self.beta.value == 0.0 { 0 } else { rows };
        [
            // Even with no group, the rows become zeros.
            columns(y_name, output.y.cast_const(), self.y_type)
                .over([(output.y_row_stride, rows), (group_strides[0], groups.max(1))]),
            columns("c", output.c, self.c_type).over([(output.c_row_stride, c_rows), (group_strides[1], groups)]),
            columns("bias", output.bias, self.bias_type).over([(output.bias_group_stride, groups)]),
            alpha,
            beta,
        ]
    }

    /// Finishes consecutive sums of one row on the CPU.
    ///
    /// # Safety
    /// The buffers are in host memory and cover these elements.
    pub unsafe fn finish(&self, output: &Output, group: i64, row: i64, first_col: i64, sums: &[f32]) {
        let (alpha, beta) = (self.alpha.get(group), if output.c.is_null() { 0.0 } else { self.beta.get(group) });
        for (col, sum) in (first_col..).zip(sums) {
            let mut value = alpha * sum;
            if beta != 0.0 {
                value += beta * self.c_type.read(output.c, row * output.c_row_stride + col);
            }
            if !output.bias.is_null() {
                value += self.bias_type.read(output.bias, group * output.bias_group_stride + col);
            }
            self.y_type.write(output.y, row * output.y_row_stride + col, self.activation.apply(value));
        }
    }

    /// Zeroes rows on the CPU.
    ///
    /// # Safety
    /// `y` is in host memory and has these rows.
    pub unsafe fn clear(&self, output: &Output, rows: Range<i64>) {
        let size = self.y_type.size();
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

    pub fn check_strides(&self, groups: &Groups) -> Result<()> {
        let axis = |stride_name, stride, length| Axis { stride_name, stride, length };
        extent::check_output(self.cols, [axis("y_row_stride", self.y_row_stride, groups.rows)])?;
        let bias = axis("bias_expert_stride", self.bias_group_stride, groups.count);
        extent::check_input(&[axis("c_row_stride", self.c_row_stride, groups.rows), bias])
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
