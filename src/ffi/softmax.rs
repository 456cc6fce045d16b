//! Cross-entropy and softmax.
//!
//! A language model's loss with its gradient, and the softmax of attention scores that are in memory. docs/softmax.md
//! has the formulas.

use super::arguments::{Arguments, call};
use super::device::mxp_stream;
use super::dtype::{DTYPES, MXP_DTYPE_I64, mxp_dtype};
use super::marshal::{Growing, reserved};
use crate::base::Result;
use crate::call::Call;
use crate::call::rows::params::Rows;
use crate::ops::softmax::params::{CrossEntropyParams, Scores, SoftmaxBackwardParams, SoftmaxParams};
use crate::ops::softmax::{CrossEntropy, Softmax, SoftmaxBackward};
use std::ffi::{c_char, c_void};

/// For `mxp_cross_entropy`. A row whose label is `ignore_index`, or outside the vocabulary, is ignored: its loss is 0 and
/// its gradient zeros.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_cross_entropy_args {
    pub struct_size: usize,
    /// Of the logits and their gradient: f32, f16 or bf16.
    pub dtype: mxp_dtype,
    /// i32 or i64.
    pub label_dtype: mxp_dtype,
    pub rows: i64,
    pub vocab: i64,
    pub logits: *const c_void,
    pub logits_stride: i64,
    pub labels: *const c_void,
    pub ignore_index: i64,
    /// The share of the target that is spread over all classes, from 0 to 1.
    pub label_smoothing: f32,
    /// Unless it is 0, a logit z first becomes `soft_cap * tanh(z / soft_cap)`.
    pub soft_cap: f32,
    /// Each row's own.
    pub losses: *mut f32,
    /// NULL, or one value: the sum of `losses`.
    pub loss: *mut f32,
    /// Non-zero divides `loss`, which it needs, and the gradient by the number of rows that are not ignored, if there are any.
    pub mean: i32,
    /// Must be 0.
    pub reserved: i32,
    /// NULL, or the gradient with respect to the logits, which it may replace.
    pub grad_logits: *mut c_void,
    pub grad_logits_stride: i64,
    /// NULL, or in the stream's memory a factor for each row's gradient, such as a loss scale.
    pub grad_loss: *const f32,
    /// 0 gives all rows one factor.
    pub grad_loss_stride: i64,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_cross_entropy_args, oldest_size = 136);

/// Computes the cross-entropy of logits against class labels, and in the same pass its gradient. `grad_logits` may be
/// `logits`; no output may overlap anything else.
///
/// # Defaults
/// `label_dtype` is i64 and `ignore_index` -100, as in PyTorch.
impl Arguments for mxp_cross_entropy_args {
    type Operation = CrossEntropy;

    fn defaults() -> Self {
        Self { label_dtype: MXP_DTYPE_I64, ignore_index: -100, ..Self::zeroed() }
    }

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let params = CrossEntropyParams {
            rows: self.rows,
            vocab: self.vocab,
            logits: Rows::new(self.logits, self.logits_stride),
            labels: self.labels.cast(),
            ignore_index: self.ignore_index,
            losses: self.losses,
            loss: self.loss,
            grad_logits: Rows::new(self.grad_logits, self.grad_logits_stride),
            grad_loss: Rows::new(self.grad_loss, self.grad_loss_stride),
            label_dtype: DTYPES.parse("label_dtype", self.label_dtype)?,
            label_smoothing: self.label_smoothing,
            soft_cap: self.soft_cap,
            blocks: 1,
            held: 0,
            mean: self.mean != 0,
        };
        Ok((CrossEntropy(DTYPES.parse("dtype", self.dtype)?, params), call(stream, self.solver)))
    }
}

/// For `mxp_scaled_softmax`: `y = softmax(scale * x)` along the keys. x and y are `batch * heads * q_length` rows of
/// `kv_length` scores. A row with no score above minus infinity gives zeros.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_scaled_softmax_args {
    pub struct_size: usize,
    /// f32, f16 or bf16.
    pub dtype: mxp_dtype,
    /// Must be 0.
    pub reserved: i32,
    pub batch: i64,
    pub heads: i64,
    pub q_length: i64,
    pub kv_length: i64,
    pub x: *const c_void,
    pub x_stride: i64,
    pub y: *mut c_void,
    pub y_stride: i64,
    /// NULL, or a byte for each score. Where it is 1, -10000 takes the place of `scale * x`.
    pub mask: *const u8,
    /// Of the batch, the heads and the queries. 0 broadcasts.
    pub mask_strides: [i64; 3],
    pub scale: f32,
    /// Non-zero gives exactly 0 for the keys after a query's own. The last query lines up with the last key.
    pub causal: i32,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_scaled_softmax_args, oldest_size = 128);

/// Computes the softmax of scaled attention scores, under a padding mask or a causal one. `y` may be `x`; it may overlap
/// nothing else.
///
/// # Defaults
/// `scale` is 1.
impl Arguments for mxp_scaled_softmax_args {
    type Operation = Softmax;

    fn defaults() -> Self {
        Self { scale: 1.0, ..Self::zeroed() }
    }

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let shape = [self.batch, self.heads, self.q_length, self.kv_length];
        let params = SoftmaxParams {
            scores: Scores::new(shape, self.scale, self.causal != 0)?,
            x: Rows::new(self.x, self.x_stride),
            y: Rows::new(self.y, self.y_stride),
            mask: self.mask,
            mask_strides: self.mask_strides,
        };
        Ok((Softmax(DTYPES.parse("dtype", self.dtype)?, params), call(stream, self.solver)))
    }
}

/// For `mxp_scaled_softmax_backward`: `grad_x = scale * y * (grad_y - sum(grad_y * y))`, on rows as in
/// `mxp_scaled_softmax_args`. It needs no mask.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_scaled_softmax_backward_args {
    pub struct_size: usize,
    /// f32, f16 or bf16.
    pub dtype: mxp_dtype,
    /// Must be 0.
    pub reserved: i32,
    pub batch: i64,
    pub heads: i64,
    pub q_length: i64,
    pub kv_length: i64,
    /// The forward pass's result.
    pub y: *const c_void,
    pub y_stride: i64,
    pub grad_y: *const c_void,
    pub grad_y_stride: i64,
    pub grad_x: *mut c_void,
    pub grad_x_stride: i64,
    pub scale: f32,
    /// Non-zero gives exactly 0 for the keys after a query's own, whatever `y` and `grad_y` hold there.
    pub causal: i32,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_scaled_softmax_backward_args, oldest_size = 112);

/// Computes the gradient of `mxp_scaled_softmax` with respect to x. `grad_x` may be `grad_y`; it may overlap nothing else.
///
/// # Defaults
/// `scale` is 1.
impl Arguments for mxp_scaled_softmax_backward_args {
    type Operation = SoftmaxBackward;

    fn defaults() -> Self {
        Self { scale: 1.0, ..Self::zeroed() }
    }

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let shape = [self.batch, self.heads, self.q_length, self.kv_length];
        let params = SoftmaxBackwardParams {
            scores: Scores::new(shape, self.scale, self.causal != 0)?,
            y: Rows::new(self.y, self.y_stride),
            grad_y: Rows::new(self.grad_y, self.grad_y_stride),
            grad_x: Rows::new(self.grad_x, self.grad_x_stride),
        };
        Ok((SoftmaxBackward(DTYPES.parse("dtype", self.dtype)?, params), call(stream, self.solver)))
    }
}
