//! Normalization.
//!
//! RMSNorm, with or without a residual, and LayerNorm with its backward pass. Each works row by row in f32, or in f64
//! for f64. docs/decoder.md lists the types that each takes.

use super::arguments::{Arguments, call, call_on};
use super::device::mxp_stream;
use super::dtype::{DTYPES, mxp_dtype};
use super::marshal::{Growing, read, required, reserved};
use super::typed::{Of, RealOf};
use crate::base::Result;
use crate::call::Call;
use crate::call::rows::params::{Rows, Walk};
use crate::ops::norm::params::{LayerParams, RmsParams};
use crate::ops::norm::{LayerNorm, RmsNorm};
use std::ffi::{c_char, c_void};
use std::ptr::null_mut;

/// For `mxp_rms_norm`: `y = x * rsqrt(mean(x^2) + eps) * weight`, row by row. `y` may be `x`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_rms_norm_args {
    pub struct_size: usize,
    /// Of every buffer.
    pub dtype: mxp_dtype,
    /// Must be 0.
    pub reserved: i32,
    pub rows: i64,
    pub cols: i64,
    pub x: *const c_void,
    pub x_stride: i64,
    /// NULL, or rows that first become `x + residual`, and are then normalized in x's place.
    pub residual: *mut c_void,
    pub residual_stride: i64,
    /// NULL means ones.
    pub weight: *const c_void,
    pub y: *mut c_void,
    pub y_stride: i64,
    pub eps: f64,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_rms_norm_args, oldest_size = 104);

/// RMSNorm: divides each row by its root mean square and multiplies it by a weight, optionally after adding it to a
/// residual. `y` may be `x`; an output may overlap nothing else.
impl Arguments for mxp_rms_norm_args {
    type Operation = RmsNorm;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let params = RmsParams {
            walk: Walk::of(self.rows, self.cols),
            x: Rows::new(self.x, self.x_stride),
            residual: Rows::new(self.residual, self.residual_stride),
            y: Rows::new(self.y, self.y_stride),
            weight: self.weight.cast(),
            eps: self.eps,
        };
        Ok((RmsNorm(DTYPES.parse("dtype", self.dtype)?, params), call(stream, self.solver)))
    }
}

/// RMSNorm of contiguous {T} rows. `weight` may be NULL for ones.
///
/// # Exports
/// `mxp_rms_norm_{T}` for T in rms_norm
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn rms_norm<const T: mxp_dtype>(
    x: *const Of<T>,
    weight: *const Of<T>,
    y: *mut Of<T>,
    rows: i64,
    cols: i64,
    eps: f32,
    stream: mxp_stream,
) -> Result<()> {
    let args = mxp_rms_norm_args {
        dtype: T,
        rows,
        cols,
        x,
        x_stride: cols,
        weight,
        y,
        y_stride: cols,
        eps: eps.into(),
        ..Growing::zeroed()
    };
    args.run(stream)
}

/// `residual += x`, and then `y` is the RMSNorm of the residual, on contiguous {T} rows.
///
/// # Exports
/// `mxp_add_rms_norm_{T}` for T in rms_norm
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn add_rms_norm<const T: mxp_dtype>(
    x: *const Of<T>,
    residual: *mut Of<T>,
    weight: *const Of<T>,
    y: *mut Of<T>,
    rows: i64,
    cols: i64,
    eps: f32,
    stream: mxp_stream,
) -> Result<()> {
    if rows > 0 && cols > 0 {
        required("residual", residual)?;
    }
    let args = mxp_rms_norm_args {
        dtype: T,
        rows,
        cols,
        x,
        x_stride: cols,
        residual,
        residual_stride: cols,
        weight,
        y,
        y_stride: cols,
        eps: eps.into(),
        ..Growing::zeroed()
    };
    args.run(stream)
}

/// For `mxp_layer_norm`: `y = (x - mean) * rstd * gamma + beta`, row by row, where `rstd = rsqrt(variance + eps)`. `y`
/// may be `x` if it has the same type.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_layer_norm_args {
    pub struct_size: usize,
    pub x_dtype: mxp_dtype,
    /// Also gamma's and beta's.
    pub y_dtype: mxp_dtype,
    pub rows: i64,
    pub cols: i64,
    pub x: *const c_void,
    pub x_stride: i64,
    /// NULL means ones.
    pub gamma: *const c_void,
    /// NULL means zeros.
    pub beta: *const c_void,
    pub y: *mut c_void,
    pub y_stride: i64,
    /// Each is NULL, or gets a value for each row, in f32, or in f64 for f64.
    pub mean: *mut c_void,
    pub rstd: *mut c_void,
    pub eps: f64,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_layer_norm_args, oldest_size = 112);

/// LayerNorm: gives each row a mean of 0 and a variance of 1, and then scales and shifts it. It can keep each row's
/// statistics for the backward pass. `y` may be `x` if it has the same type; an output may overlap nothing else.
impl Arguments for mxp_layer_norm_args {
    type Operation = LayerNorm;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let params = LayerParams {
            walk: Walk::of(self.rows, self.cols),
            x: Rows::new(self.x, self.x_stride),
            y: Rows::new(self.y, self.y_stride),
            gamma: self.gamma.cast(),
            beta: self.beta.cast(),
            mean: self.mean.cast(),
            rstd: self.rstd.cast(),
            eps: self.eps,
            grad_x: Rows::NONE,
            grad_gamma: null_mut(),
            grad_beta: null_mut(),
        };
        let dtypes = [DTYPES.parse("x_dtype", self.x_dtype)?, DTYPES.parse("y_dtype", self.y_dtype)?];
        Ok((LayerNorm { dtypes, params, backward: false }, call(stream, self.solver)))
    }
}

/// LayerNorm of contiguous {X} rows, with `gamma`, `beta` and `y` in {Y}. `mean` and `rstd` may be NULL.
///
/// # Exports
/// `mxp_layer_norm_{X}_{Y}` for X Y in layer_norm
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn layer_norm<const X: mxp_dtype, const Y: mxp_dtype>(
    x: *const Of<X>,
    gamma: *const Of<Y>,
    beta: *const Of<Y>,
    y: *mut Of<Y>,
    mean: *mut RealOf<X>,
    rstd: *mut RealOf<X>,
    rows: i64,
    cols: i64,
    eps: f32,
    stream: mxp_stream,
) -> Result<()> {
    let args = mxp_layer_norm_args {
        x_dtype: X,
        y_dtype: Y,
        rows,
        cols,
        x,
        x_stride: cols,
        gamma,
        beta,
        y,
        y_stride: cols,
        mean,
        rstd,
        eps: eps.into(),
        ..Growing::zeroed()
    };
    args.run(stream)
}

/// For `mxp_layer_norm_backward`. Each gradient has its buffer's type, and those that are written may be NULL. `grad_x`
/// may be `grad_y` if it has the same type.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_layer_norm_backward_args {
    pub struct_size: usize,
    /// As `mxp_layer_norm` ran with it, `mean` and `rstd` included. Its `y` and `beta` are not used.
    pub forward: *const mxp_layer_norm_args,
    pub grad_y: *const c_void,
    pub grad_y_stride: i64,
    pub grad_x: *mut c_void,
    pub grad_x_stride: i64,
    pub grad_gamma: *mut c_void,
    pub grad_beta: *mut c_void,
}
growing!(mxp_layer_norm_backward_args, oldest_size = 64);

impl mxp_layer_norm_backward_args {
    fn after(&self, forward: LayerNorm) -> LayerNorm {
        let params = LayerParams {
            y: Rows::new(self.grad_y, self.grad_y_stride),
            grad_x: Rows::new(self.grad_x, self.grad_x_stride),
            grad_gamma: self.grad_gamma.cast(),
            grad_beta: self.grad_beta.cast(),
            ..forward.params
        };
        LayerNorm { params, backward: true, ..forward }
    }
}

/// LayerNorm's gradients for x, gamma and beta, from that of y and the statistics that the forward pass kept. `grad_x`
/// may be `grad_y` if it has the same type; an output may overlap nothing else.
impl Arguments for mxp_layer_norm_backward_args {
    type Operation = LayerNorm;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let forward = read("args.forward", self.forward)?;
        Ok((self.after(forward.parse(stream)?.0), call(stream, forward.solver)))
    }
}

/// LayerNorm's gradients on contiguous rows, with `x` and `grad_x` in {X}, and `gamma` and the other gradients in {Y}.
///
/// # Exports
/// `mxp_layer_norm_backward_{X}_{Y}` for X Y in layer_norm
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn layer_norm_backward<const X: mxp_dtype, const Y: mxp_dtype>(
    x: *const Of<X>,
    gamma: *const Of<Y>,
    mean: *const RealOf<X>,
    rstd: *const RealOf<X>,
    grad_y: *const Of<Y>,
    grad_x: *mut Of<X>,
    grad_gamma: *mut Of<Y>,
    grad_beta: *mut Of<Y>,
    rows: i64,
    cols: i64,
    stream: mxp_stream,
) -> Result<()> {
    let forward = mxp_layer_norm_args {
        x_dtype: X,
        y_dtype: Y,
        rows,
        cols,
        x,
        x_stride: cols,
        gamma,
        mean: mean.cast_mut(),
        rstd: rstd.cast_mut(),
        ..Growing::zeroed()
    };
    let args = mxp_layer_norm_backward_args {
        grad_y,
        grad_y_stride: cols,
        grad_x,
        grad_x_stride: cols,
        grad_gamma,
        grad_beta,
        ..Growing::zeroed()
    };
    let (forward, _) = forward.parse(stream)?;
    call_on(stream).run(&args.after(forward))
}
