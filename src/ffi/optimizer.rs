//! From the optimizer operations' arguments to their requests. `typed/decoder.rs.in` has the exports.

use super::arguments::{Arguments, call};
use super::boundary::{Growing, optional_value, read_element, required};
use super::tags::{DTYPES, Tags};
use super::types::*;
use crate::base::{DType, Result, extent};
use crate::call::Call;
use crate::call::epilogue::params::Scalar;
use crate::ops::optimizer::params::{NormParams, Settings};
use crate::ops::optimizer::{Adam, Entry, GradNorm, Typed};

/// Whether it is decoupled.
static DECAYS: Tags<bool> =
    Tags { prefix: "MXP_DECAY_", values: &[(MXP_DECAY_COUPLED, false), (MXP_DECAY_DECOUPLED, true)] };

/// Without `whole`, only the gradients are read.
unsafe fn read_list(tensors: *const mxp_adam_tensor, count: i64, size: usize, whole: bool) -> Result<Vec<Entry>> {
    if extent::count("tensor_count", count)? > 0 {
        required("tensors", tensors)?;
    }
    let entry = |index| {
        let t = read_element("tensor", tensors, index, size)?;
        let dtype = |name, tag, used: bool| if used { DTYPES.parse(name, tag) } else { Ok(DType::F32) };
        let moments = dtype("moment_dtype", t.moment_dtype, whole)?;
        let typed = |pointer: *mut std::ffi::c_void, dtype| Typed { pointer: pointer.cast(), dtype };
        Result::Ok(Entry {
            count: t.count,
            grad: typed(t.grad.cast_mut(), dtype("grad_dtype", t.grad_dtype, true)?),
            param: typed(t.param, dtype("param_dtype", t.param_dtype, whole)?),
            m: typed(t.m, moments),
            v: typed(t.v, moments),
            copy: typed(t.copy, dtype("copy_dtype", t.copy_dtype, whole && !t.copy.is_null())?),
        })
    };
    (0..count as usize)
        .map(|index| entry(index).map_err(|error| error.within(format_args!("tensors[{index}]"))))
        .collect()
}

impl Arguments for mxp_adam_args {
    type Operation = Adam;

    fn defaults() -> Self {
        Self { decay: MXP_DECAY_DECOUPLED, beta1: 0.9, beta2: 0.999, eps: 1e-8, lr: 1e-3, step: 1, ..Self::zeroed() }
    }

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let settings = Settings {
            grad_scale: Scalar { at: self.grad_scale, ..Scalar::ONE },
            weight_decay: self.weight_decay,
            decoupled: DECAYS.parse("decay", self.decay)?,
            step: self.step,
            steps_taken: self.steps_taken,
            skip: self.skip,
            ..Settings::new(
                Scalar { at: self.lr_in_stream, value: self.lr, ..Scalar::ONE },
                [self.beta1, self.beta2],
                self.eps,
            )
        };
        Ok((
            Adam(read_list(self.tensors, self.tensor_count, self.tensor_size, true)?, settings),
            call(stream, self.solver),
        ))
    }
}

impl Arguments for mxp_grad_norm_args {
    type Operation = GradNorm;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let Self { norm, grad_scale, skip, .. } = *self;
        let max_norm = optional_value("max_norm", self.max_norm)?.unwrap_or(f32::INFINITY);
        let loss_scale = Scalar { at: self.loss_scale, ..Scalar::ONE };
        let params = NormParams { partials: std::ptr::null(), count: 0, loss_scale, max_norm, norm, grad_scale, skip };
        let list = read_list(self.tensors, self.tensor_count, self.tensor_size, false)?;
        Ok((GradNorm(list, params), call(stream, self.solver).with_workspace(self.workspace, self.workspace_bytes)))
    }
}
