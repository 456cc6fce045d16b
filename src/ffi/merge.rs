//! Merging attention states.
//!
//! A state is `mxp_attention`'s out and `log_sum_exp`. Those of the same queries over disjoint keys merge into the state
//! over all of them, as a shared prefix or keys spread over several GPUs need.

use super::arguments::{Arguments, call};
use super::device::mxp_stream;
use super::dtype::{DTYPES, mxp_dtype};
use super::marshal::{Growing, reserved};
use crate::base::Result;
use crate::call::Call;
use crate::ops::merge::Merge;
use crate::ops::merge::params::{MergeParams, States, Tensor};
use std::ffi::{c_char, c_void};

/// For `mxp_attention_merge`: `L = log(sum(exp(L_i)))` and `out = sum(exp(L_i - L) * x_i)`. A state whose log-sum-exp
/// is infinite saw no key, and its values do not matter. If none saw any, the result is zeros and -infinity.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_attention_merge_args {
    pub struct_size: usize,
    /// Of x, other and out: f32, f16 or bf16.
    pub dtype: mxp_dtype,
    /// Must be 0.
    pub reserved: i32,
    pub parts: i64,
    pub batch: i64,
    pub heads: i64,
    pub length: i64,
    pub value_dim: i64,
    /// `[parts, batch, heads, length, value_dim]`, with the strides of the first four axes.
    pub x: *const c_void,
    pub x_strides: [i64; 4],
    /// `[parts, batch, heads, length]`, in natural units.
    pub x_log_sum_exp: *const f32,
    pub x_log_sum_exp_strides: [i64; 4],
    /// NULL, or one more state, which has no axis of parts.
    pub other: *const c_void,
    pub other_strides: [i64; 3],
    /// Required with `other`.
    pub other_log_sum_exp: *const f32,
    pub other_log_sum_exp_strides: [i64; 3],
    pub out: *mut c_void,
    pub out_strides: [i64; 3],
    /// NULL, or the merged state's.
    pub log_sum_exp: *mut f32,
    pub log_sum_exp_strides: [i64; 3],
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_attention_merge_args, oldest_size = 272);

/// Merges attention states over disjoint keys. `out` may be `other`, and `log_sum_exp` may be `other_log_sum_exp`; an
/// output may overlap nothing else.
///
/// # Defaults
/// `parts` and `batch` are 1.
impl Arguments for mxp_attention_merge_args {
    type Operation = Merge;

    fn defaults() -> Self {
        Self { parts: 1, batch: 1, ..Self::zeroed() }
    }

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let params = MergeParams {
            parts: self.parts,
            lengths: [self.batch, self.heads, self.length],
            value_dim: self.value_dim,
            x: States {
                values: Tensor::stacked(self.x, self.x_strides),
                log_sum_exp: Tensor::stacked(self.x_log_sum_exp, self.x_log_sum_exp_strides),
            },
            other: States {
                values: Tensor::single(self.other, self.other_strides),
                log_sum_exp: Tensor::single(self.other_log_sum_exp, self.other_log_sum_exp_strides),
            },
            out: States {
                values: Tensor::single(self.out, self.out_strides),
                log_sum_exp: Tensor::single(self.log_sum_exp, self.log_sum_exp_strides),
            },
            lane_shift: 0,
        };
        Ok((Merge(DTYPES.parse("dtype", self.dtype)?, params), call(stream, self.solver)))
    }
}
