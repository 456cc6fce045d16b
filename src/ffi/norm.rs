//! Normalization.
//!
//! RMSNorm and LayerNorm, with their backward passes. Each works row by row in f32, or in f64
//! for f64. docs/decoder.md lists the types that each takes.

use super::activation::{ACTIVATIONS, mxp_activation};
use super::arguments::{Arguments, call, call_on};
use super::device::mxp_stream;
use super::dtype::{DTYPES, mxp_dtype};
use super::marshal::{Growing, read, required, reserved};
use super::typed::{Of, RealOf};
use crate::base::{Result, extent};
use crate::call::Call;
use crate::call::activation::params::Activation;
use crate::call::rows::params::{Rows, Walk};
use crate::ops::norm::params::{Gradients, LayerParams, Norm, Operand, RmsParams};
use crate::ops::norm::{LayerNorm, RmsNorm, RmsNormBackward};
use std::ffi::{c_char, c_void};
use std::ptr::{null, null_mut};

/// For `mxp_rms_norm`: `y = x * rsqrt(mean(x^2) + eps) * (weight + weight_offset) * activation(gate)`, row
/// by row or head by head.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_rms_norm_args {
    pub struct_size: usize,
    /// Of every buffer that has no type of its own.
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
    /// Of both weights: f32, or 0 for `dtype`.
    pub weight_dtype: mxp_dtype,
    /// Of `residual` and `sum`: f32, or 0 for `dtype`.
    pub residual_dtype: mxp_dtype,
    /// Added in f32 to each weight that is not NULL: 1 for Gemma's `1 + weight`.
    pub weight_offset: f32,
    /// SiLU, which 0 also means, or the sigmoid.
    pub gate_activation: mxp_activation,
    /// NULL, or values of y's shape whose activation multiplies it.
    pub gate: *const c_void,
    pub gate_stride: i64,
    /// NULL, or where `x + residual` goes. `residual` is then only read.
    pub sum: *mut c_void,
    pub sum_stride: i64,
    /// NULL, or the weight of a norm that x goes through before it is added to the residual, as in Gemma 3.
    pub branch_weight: *const c_void,
    /// Unless both are 0, a row is `heads` heads of `head_dim` values, each normalized alone with the same weight. `cols`
    /// is then 0 or their product, and there is no residual.
    pub heads: i64,
    pub head_dim: i64,
    pub x_head_stride: i64,
    pub y_head_stride: i64,
    pub gate_head_stride: i64,
}
growing!(mxp_rms_norm_args, oldest_size = 104);

/// RMSNorm: divides each row or head by its root mean square and multiplies it by a weight, optionally after adding it to
/// a residual, and optionally by a gate. `y` may be `x` or `gate`; an output may overlap nothing else.
impl Arguments for mxp_rms_norm_args {
    type Operation = RmsNorm;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let dtype = DTYPES.parse("dtype", self.dtype)?;
        let weight_dtype = DTYPES.parse_optional("weight_dtype", self.weight_dtype)?.unwrap_or(dtype);
        let residual_dtype = DTYPES.parse_optional("residual_dtype", self.residual_dtype)?.unwrap_or(dtype);
        let activation = ACTIVATIONS.parse("gate_activation", self.gate_activation)?;
        ensure!(
            matches!(activation, Activation::Identity | Activation::Silu | Activation::Sigmoid),
            Unsupported,
            "gate_activation is {}; it may be MXP_ACTIVATION_SILU or MXP_ACTIVATION_SIGMOID",
            self.gate_activation
        );
        let (heads, cols) = self.heads_and_length()?;
        let x = Operand::new(self.x, dtype, [self.x_stride, self.x_head_stride]);
        let weight = Operand::weight(self.weight, weight_dtype);
        let residual = Operand::new(self.residual, residual_dtype, [self.residual_stride, 0]);
        let params = RmsParams {
            norm: Norm {
                heads,
                gate: Operand::new(self.gate, dtype, [self.gate_stride, self.gate_head_stride]),
                silu: activation != Activation::Sigmoid,
                ..Norm::plain([self.rows, cols], x, weight, self.weight_offset, self.eps)
            },
            residual,
            sum: if self.sum.is_null() {
                residual
            } else {
                Operand::new(self.sum, residual_dtype, [self.sum_stride, 0])
            },
            branch_weight: Operand::weight(self.branch_weight, weight_dtype),
            y: Operand::new(self.y, dtype, [self.y_stride, self.y_head_stride]),
        };
        Ok((RmsNorm(params), call(stream, self.solver)))
    }
}

impl mxp_rms_norm_args {
    fn heads_and_length(&self) -> Result<(i64, i64)> {
        let Self { heads, head_dim, cols, .. } = *self;
        if heads == 0 && head_dim == 0 {
            return Ok((1, cols));
        }
        let all =
            extent::product("heads x head_dim", extent::count("heads", heads)?, extent::count("head_dim", head_dim)?)?;
        ensure!(cols == 0 || cols == all, InvalidArgument, "cols is {cols}; it must be 0, or heads x head_dim, {all}");
        Ok((heads, head_dim))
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

/// For `mxp_rms_norm_backward`. Each gradient has its buffer's type and shape, and all but `grad_y` may be NULL.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_rms_norm_backward_args {
    pub struct_size: usize,
    /// As `mxp_rms_norm` ran with it, but with no `branch_weight`. What was normalized must still be there: `sum`, or
    /// without that `residual`, or without that `x`. The others of these and `y` are not used.
    pub forward: *const mxp_rms_norm_args,
    pub grad_y: *const c_void,
    pub grad_y_stride: i64,
    pub grad_y_head_stride: i64,
    /// The gradient that `x + residual` has from its later uses.
    pub grad_sum: *const c_void,
    pub grad_sum_stride: i64,
    pub grad_x: *mut c_void,
    pub grad_x_stride: i64,
    pub grad_x_head_stride: i64,
    /// The same values as `grad_x`, in the residual's type.
    pub grad_residual: *mut c_void,
    pub grad_residual_stride: i64,
    pub grad_gate: *mut c_void,
    pub grad_gate_stride: i64,
    pub grad_gate_head_stride: i64,
    pub grad_weight: *mut c_void,
    /// For `grad_weight` it needs room for a row of f32, or of f64, and wants what `mxp_rms_norm_backward_workspace` says.
    pub workspace: *mut c_void,
    pub workspace_bytes: usize,
}
growing!(mxp_rms_norm_backward_args, oldest_size = 144);

/// RMSNorm's gradients, from that of y and what was normalized. An output may be `grad_y`, `grad_sum` or `gate` if it has
/// the same type; it may overlap nothing else.
///
/// # Workspace
/// Gives the workspace for the partial sums of `grad_weight`, and 0 if that is NULL. With less the call is slower.
impl Arguments for mxp_rms_norm_backward_args {
    type Operation = RmsNormBackward;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let args = read("args.forward", self.forward)?;
        let forward @ RmsParams { norm, sum, y, .. } = args.parse(stream)?.0.0;
        let gradients = Gradients {
            norm: Norm { x: if sum.is_present() { sum } else { norm.x }, ..norm },
            mean: null(),
            rstd: null(),
            grad_y: Operand::new(self.grad_y, y.dtype, [self.grad_y_stride, self.grad_y_head_stride]),
            grad_sum: Operand::new(self.grad_sum, sum.dtype, [self.grad_sum_stride, 0]),
            grad_x: Operand::new(self.grad_x, y.dtype, [self.grad_x_stride, self.grad_x_head_stride]),
            grad_residual: Operand::new(self.grad_residual, sum.dtype, [self.grad_residual_stride, 0]),
            grad_gate: Operand::new(self.grad_gate, y.dtype, [self.grad_gate_stride, self.grad_gate_head_stride]),
            grad_weight: Operand::weight(self.grad_weight, norm.weight.dtype),
            grad_bias: Operand::NONE,
        };
        let call = call(stream, args.solver).with_workspace(self.workspace, self.workspace_bytes);
        Ok((RmsNormBackward { forward, gradients }, call))
    }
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
