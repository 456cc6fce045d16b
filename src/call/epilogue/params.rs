//! A matrix product's epilogue, as kernels see it. The build script writes the C++ copy.

use crate::base::params::DType;
use crate::call::activation::params::Activation;

/// A number that is read from `at` when the kernel runs, or if that is NULL was given at the call.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Scalar {
    pub at: *const f32,
    pub group_stride: i64,
    pub value: f32,
}

/// `y = activation(alpha * accumulator + beta * c + bias)`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Epilogue {
    pub alpha: Scalar,
    pub beta: Scalar,
    pub y_dtype: DType,
    pub c_dtype: DType,
    pub bias_dtype: DType,
    pub activation: Activation,
}

/// One product's buffers. `c` and `bias` may be NULL. Strides count elements.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Output {
    pub y: *mut u8,
    pub c: *const u8,
    pub bias: *const u8,
    pub y_row_stride: i64,
    pub c_row_stride: i64,
    pub bias_group_stride: i64,
    pub cols: i64,
}

/// How `rows` rows are divided: group g ends at `ends[g]`. With `ends` NULL there is one group.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Groups {
    pub ends: *const i32,
    pub count: i64,
    pub rows: i64,
}
