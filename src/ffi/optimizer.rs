//! The optimizers.
//!
//! Adam, SGD and LAMB over a list of tensors, and the gradient norm that unscales, clips or skips a mixed-precision step.
//! docs/optimizers.md lists the types, and shows how to capture a whole step in a graph.

use super::arguments::{Arguments, call};
use super::boundary::guard;
use super::device::mxp_stream;
use super::dtype::{DTYPES, MXP_DTYPE_F32, mxp_dtype};
use super::marshal::{Growing, optional_value, read_element, required, reserved, write};
use super::status::mxp_status;
use super::tags::Tags;
use super::typed::Of;
use crate::base::{DType, Result, extent, heap};
use crate::call::Call;
use crate::call::epilogue::params::Scalar;
use crate::ops::optimizer::params::{Absmax, NormParams, Settings};
use crate::ops::optimizer::{Entry, GradNorm, Rule, Step, Typed};
use std::ffi::{c_char, c_void};

/// A tensor of an optimizer's list. Each buffer has `count` adjacent values, and overlaps no other.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_adam_tensor {
    pub struct_size: usize,
    pub grad_dtype: mxp_dtype,
    pub param_dtype: mxp_dtype,
    /// f32, the parameter's, or for `mxp_adam` u8: the codes of bitsandbytes' 8-bit moments.
    pub moment_dtype: mxp_dtype,
    /// f16 or bf16. Needed only with `copy`.
    pub copy_dtype: mxp_dtype,
    pub count: i64,
    pub grad: *const c_void,
    pub param: *mut c_void,
    pub m: *mut c_void,
    pub v: *mut c_void,
    /// NULL, or where an f32 parameter's new values also go.
    pub copy: *mut c_void,
    /// For moments of u8: a scale for each 256 of them, or fewer at the end. Codes and scales all start as 0.
    pub m_absmax: *mut f32,
    pub v_absmax: *mut f32,
}
growing!(mxp_adam_tensor, oldest_size = 72);

/// Sets an `mxp_adam_tensor`'s `struct_size` to `size`, which is `sizeof *value`, and its other fields to 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_adam_tensor_init(value: *mut mxp_adam_tensor, size: usize) -> mxp_status {
    guard("mxp_adam_tensor_init", || write("value", value, size, || Ok(Growing::zeroed())))
}

/// How much of a tensor an operation uses. Each includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Used {
    Grad,
    Param,
    FirstMoment,
    BothMoments,
}

/// # Safety
/// `tensors` is NULL, or has `count` readable structs of `size` bytes each.
unsafe fn read_list(tensors: *const mxp_adam_tensor, count: i64, size: usize, used: Used) -> Result<Vec<Entry>> {
    if extent::count("tensor_count", count)? > 0 {
        required("tensors", tensors)?;
    }
    let entry = |index| {
        let t = read_element("tensor", tensors, index, size)?;
        let typed = |pointer: *mut c_void, name, tag, is_used: bool| match is_used {
            true => DTYPES.parse(name, tag).map(|dtype| Typed { pointer: pointer.cast(), dtype }),
            false => Ok(Typed { pointer: std::ptr::null_mut(), dtype: DType::F32 }),
        };
        Result::Ok(Entry {
            count: t.count,
            m: typed(t.m, "moment_dtype", t.moment_dtype, used >= Used::FirstMoment)?,
            v: typed(t.v, "moment_dtype", t.moment_dtype, used == Used::BothMoments)?,
            grad: typed(t.grad.cast_mut(), "grad_dtype", t.grad_dtype, true)?,
            param: typed(t.param, "param_dtype", t.param_dtype, used >= Used::Param)?,
            copy: typed(t.copy, "copy_dtype", t.copy_dtype, used >= Used::Param && !t.copy.is_null())?,
            absmax: Absmax { m: t.m_absmax, v: t.v_absmax },
        })
    };
    heap::try_list(count as usize, "tensors", |index| {
        entry(index).map_err(|error| error.within(format_args!("tensors[{index}]")))
    })
}

/// Where the weight decay goes: one of the `MXP_DECAY_` constants.
pub type mxp_decay = i32;
/// The decay goes into the gradient, as in Adam.
pub const MXP_DECAY_COUPLED: mxp_decay = 1;
/// The decay goes into the update, as in AdamW.
pub const MXP_DECAY_DECOUPLED: mxp_decay = 2;

/// Whether it is decoupled.
static DECAYS: Tags<bool> =
    Tags { prefix: "MXP_DECAY_", values: &[(MXP_DECAY_COUPLED, false), (MXP_DECAY_DECOUPLED, true)] };

/// The settings `$own`, with the fields that all optimizers' arguments have.
macro_rules! shared_settings {
    ($args:expr, $own:expr) => {
        Settings {
            lr: Scalar { at: $args.lr_in_stream, value: $args.lr, ..Scalar::ONE },
            grad_scale: Scalar { at: $args.grad_scale, ..Scalar::ONE },
            weight_decay: $args.weight_decay,
            decoupled: DECAYS.parse("decay", $args.decay)?,
            stochastic: $args.stochastic_rounding != 0,
            seed: $args.seed,
            step: $args.step,
            steps_taken: $args.steps_taken,
            skip: $args.skip,
            ..$own
        }
    };
}

/// For `mxp_adam`: one bias-corrected step, in f32.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_adam_args {
    pub struct_size: usize,
    /// `tensor_count` structs of `tensor_size` bytes each, in host memory.
    pub tensors: *const mxp_adam_tensor,
    pub tensor_count: i64,
    pub tensor_size: usize,
    pub decay: mxp_decay,
    pub weight_decay: f32,
    pub beta1: f32,
    pub beta2: f32,
    pub eps: f32,
    pub lr: f32,
    /// This step's number, from 1.
    pub step: i64,
    /// This and the next three are NULL, or in the stream's memory. This one replaces `lr`.
    pub lr_in_stream: *const f32,
    /// Replaces `step` by one more than its value, and is then counted up unless the step is skipped.
    pub steps_taken: *mut i64,
    /// What the gradients are divided by.
    pub grad_scale: *const f32,
    /// If its value is not 0, nothing is written.
    pub skip: *const i32,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
    /// Non-zero to round bf16 parameters and moments up or down at random, without bias. f16 parameters are refused.
    pub stochastic_rounding: i32,
    /// Must be 0.
    pub reserved: i32,
    /// The random bits depend on this, the step's number, a tensor's place in the list and a value's in the tensor.
    pub seed: u64,
}
growing!(mxp_adam_args, oldest_size = 104);

/// One step of Adam or AdamW for every tensor of a list: updates the moments `m` and `v` from the gradient, and then
/// the parameter from the bias-corrected moments, all in place. No buffers may overlap.
///
/// # Defaults
/// As in torch, `lr` is 1e-3, the betas are 0.9 and 0.999, and `eps` is 1e-8. `step` is 1, and `decay` is
/// `MXP_DECAY_DECOUPLED`.
impl Arguments for mxp_adam_args {
    type Operation = Step;

    fn defaults() -> Self {
        Self { decay: MXP_DECAY_DECOUPLED, beta1: 0.9, beta2: 0.999, eps: 1e-8, lr: 1e-3, step: 1, ..Self::zeroed() }
    }

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let settings = shared_settings!(self, Settings::new([self.beta1, self.beta2], self.eps));
        let list = read_list(self.tensors, self.tensor_count, self.tensor_size, Used::BothMoments)?;
        Ok((Step(Rule::Adam, list, settings), call(stream, self.solver)))
    }
}

/// One AdamW step of one tensor of `n` values, with {G} gradients, {P} parameters and f32 moments. `step` starts at 1.
///
/// # Exports
/// `mxp_adamw_{G}_{P}` for G P in adam
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn adamw<const G: mxp_dtype, const P: mxp_dtype>(
    grad: *const Of<G>,
    param: *mut Of<P>,
    m: *mut f32,
    v: *mut f32,
    n: i64,
    lr: f32,
    beta1: f32,
    beta2: f32,
    eps: f32,
    weight_decay: f32,
    step: i64,
    stream: mxp_stream,
) -> Result<()> {
    extent::count("n", n)?;
    let tensor_size = size_of::<mxp_adam_tensor>();
    let tensor = mxp_adam_tensor {
        struct_size: tensor_size,
        grad_dtype: G,
        param_dtype: P,
        moment_dtype: MXP_DTYPE_F32,
        count: n,
        grad,
        param,
        m: m.cast(),
        v: v.cast(),
        ..Growing::zeroed()
    };
    let args = mxp_adam_args {
        tensors: &tensor,
        tensor_count: 1,
        tensor_size,
        weight_decay,
        beta1,
        beta2,
        eps,
        lr,
        step,
        ..Arguments::defaults()
    };
    args.run(stream)
}

/// For `mxp_sgd`. A tensor's `m` is its momentum buffer, which is not used if `momentum` is 0. `v` is never used.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_sgd_args {
    pub struct_size: usize,
    /// `tensor_count` structs of `tensor_size` bytes each, in host memory.
    pub tensors: *const mxp_adam_tensor,
    pub tensor_count: i64,
    pub tensor_size: usize,
    pub decay: mxp_decay,
    pub weight_decay: f32,
    pub lr: f32,
    pub momentum: f32,
    /// The gradient enters `m` times 1 less this.
    pub dampening: f32,
    /// Non-zero to step by `g + momentum * m` rather than by `m`.
    pub nesterov: i32,
    /// Non-zero to round as `mxp_adam_args` describes.
    pub stochastic_rounding: i32,
    /// Must be 0.
    pub reserved: i32,
    /// This step's number, from 1.
    pub step: i64,
    /// This and the next three are as in `mxp_adam_args`.
    pub lr_in_stream: *const f32,
    pub steps_taken: *mut i64,
    pub grad_scale: *const f32,
    pub skip: *const i32,
    /// Of the stochastic rounding.
    pub seed: u64,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_sgd_args, oldest_size = 120);

/// One step of SGD for every tensor of a list, in place. At step 1 `m` becomes the gradient, whatever it held. Decoupled
/// decay is added after the momentum. No buffers may overlap.
///
/// # Defaults
/// As in torch, `lr` is 1e-3 and `decay` is `MXP_DECAY_COUPLED`. `step` is 1.
impl Arguments for mxp_sgd_args {
    type Operation = Step;

    fn defaults() -> Self {
        Self { decay: MXP_DECAY_COUPLED, lr: 1e-3, step: 1, ..Self::zeroed() }
    }

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let plain = Settings::new([self.momentum, 0.0], 0.0);
        let own = Settings { gain: 1.0 - self.dampening, nesterov: self.nesterov != 0, ..plain };
        let used = if self.momentum == 0.0 { Used::Param } else { Used::FirstMoment };
        let list = read_list(self.tensors, self.tensor_count, self.tensor_size, used)?;
        Ok((Step(Rule::Sgd, list, shared_settings!(self, own)), call(stream, self.solver)))
    }
}

/// For `mxp_lamb`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_lamb_args {
    pub struct_size: usize,
    /// `tensor_count` structs of `tensor_size` bytes each, in host memory.
    pub tensors: *const mxp_adam_tensor,
    pub tensor_count: i64,
    pub tensor_size: usize,
    pub decay: mxp_decay,
    pub weight_decay: f32,
    pub beta1: f32,
    pub beta2: f32,
    pub eps: f32,
    pub lr: f32,
    /// Non-zero to divide the moments by `1 - beta^step`.
    pub bias_correction: i32,
    /// Non-zero for the gradient to enter `m` times `1 - beta1`, rather than times 1.
    pub grad_averaging: i32,
    /// Non-zero to use the trust ratio even if `weight_decay` is 0, as NVLAMB does.
    pub always_adapt: i32,
    /// Non-zero to round as `mxp_adam_args` describes.
    pub stochastic_rounding: i32,
    /// This step's number, from 1.
    pub step: i64,
    /// This and the next three are as in `mxp_adam_args`.
    pub lr_in_stream: *const f32,
    pub steps_taken: *mut i64,
    pub grad_scale: *const f32,
    pub skip: *const i32,
    /// Of the stochastic rounding.
    pub seed: u64,
    /// It needs what `mxp_lamb_workspace` says.
    pub workspace: *mut c_void,
    pub workspace_bytes: usize,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_lamb_args, oldest_size = 144);

/// One step of LAMB for every tensor of a list, in place: Adam's update u, times the tensor's trust ratio `|param| / |u|`.
/// The ratio is 1 if either norm is 0. `mxp_grad_norm` gives the `grad_scale` that clips. No buffers may overlap.
///
/// # Defaults
/// As in apex, `lr` is 1e-3, the betas are 0.9 and 0.999, `eps` is 1e-6, `weight_decay` is 0.01 and decoupled, and
/// `bias_correction` and `grad_averaging` are set. `step` is 1.
///
/// # Workspace
/// Gives the workspace that `mxp_lamb` needs for its norms: about a byte for each 500 parameters.
impl Arguments for mxp_lamb_args {
    type Operation = Step;

    fn defaults() -> Self {
        Self {
            decay: MXP_DECAY_DECOUPLED,
            weight_decay: 0.01,
            beta1: 0.9,
            beta2: 0.999,
            eps: 1e-6,
            lr: 1e-3,
            bias_correction: 1,
            grad_averaging: 1,
            step: 1,
            ..Self::zeroed()
        }
    }

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let adam = Settings::new([self.beta1, self.beta2], self.eps);
        let own = Settings {
            log_betas: if self.bias_correction != 0 { adam.log_betas } else { [f32::NEG_INFINITY; 2] },
            gain: if self.grad_averaging != 0 { adam.gain } else { 1.0 },
            ..adam
        };
        let rule = Rule::Lamb { adapts: self.always_adapt != 0 || self.weight_decay != 0.0 };
        let list = read_list(self.tensors, self.tensor_count, self.tensor_size, Used::BothMoments)?;
        let call = call(stream, self.solver).with_workspace(self.workspace, self.workspace_bytes);
        Ok((Step(rule, list, shared_settings!(self, own)), call))
    }
}

/// For `mxp_grad_norm`: the L2 norm of all a list's gradients, and what `mxp_adam` needs to unscale, clip or skip. Only
/// the tensors' `grad`, `grad_dtype` and `count` are used.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_grad_norm_args {
    pub struct_size: usize,
    pub tensors: *const mxp_adam_tensor,
    pub tensor_count: i64,
    pub tensor_size: usize,
    /// In host memory: NULL, or the norm to clip to.
    pub max_norm: *const f32,
    /// This and the outputs are NULL, or in the stream's memory. The gradients are this many times too large.
    pub loss_scale: *const f32,
    /// The norm over `loss_scale`.
    pub norm: *mut f32,
    /// `loss_scale * max(1, (norm + 1e-6) / max_norm)`.
    pub grad_scale: *mut f32,
    /// 1 if a gradient is not finite, and otherwise 0.
    pub skip: *mut i32,
    /// It needs what `mxp_grad_norm_workspace` says.
    pub workspace: *mut c_void,
    pub workspace_bytes: usize,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_grad_norm_args, oldest_size = 96);

/// Computes the L2 norm of all a list's gradients, and from it the scale that clips them and whether the step must be
/// skipped. No output may overlap anything.
///
/// # Workspace
/// Gives the workspace that `mxp_grad_norm` needs for its partial sums. It grows with the number of tensors.
impl Arguments for mxp_grad_norm_args {
    type Operation = GradNorm;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let Self { norm, grad_scale, skip, .. } = *self;
        let max_norm = optional_value("max_norm", self.max_norm)?.unwrap_or(f32::INFINITY);
        let loss_scale = Scalar { at: self.loss_scale, ..Scalar::ONE };
        let params = NormParams { partials: std::ptr::null(), count: 0, loss_scale, max_norm, norm, grad_scale, skip };
        let list = read_list(self.tensors, self.tensor_count, self.tensor_size, Used::Grad)?;
        Ok((GradNorm(list, params), call(stream, self.solver).with_workspace(self.workspace, self.workspace_bytes)))
    }
}
