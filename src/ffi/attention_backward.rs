//! Softmax attention's gradients.
//!
//! The backward pass of `mxp_attention`, which recomputes the probabilities from the log-sum-exp that the forward pass
//! kept. docs/attention_backward.md has the solvers and the accuracy.

use super::arguments::{Arguments, call};
use super::attention::mxp_attention_args;
use super::device::mxp_stream;
use super::marshal::read;
use crate::base::Result;
use crate::call::Call;
use crate::ops::attention::{AttentionOp, Statistics, Strided};
use crate::ops::attention_backward::AttentionBackward;
use std::ffi::{c_char, c_void};
use std::ptr::{null, null_mut};

/// For `mxp_attention_backward`. Each gradient has its tensor's type and shape, and strides of its own: those of the
/// batch, the head and the token. Those that are written may be NULL.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_attention_backward_args {
    pub struct_size: usize,
    /// As `mxp_attention` ran with it, `out` and `log_sum_exp` included: in f32, f16 or bf16, with no cache and no tree
    /// mask. Its `row_max`, `row_inverse_sum`, workspace and solver are not used.
    pub forward: *const mxp_attention_args,
    pub grad_out: *const c_void,
    pub grad_out_strides: [i64; 3],
    /// A query that sees no key, a key that no query sees, and a token that no sequence uses get zeros.
    pub grad_q: *mut c_void,
    pub grad_q_strides: [i64; 3],
    pub grad_k: *mut c_void,
    pub grad_k_strides: [i64; 3],
    pub grad_v: *mut c_void,
    pub grad_v_strides: [i64; 3],
    /// A value for each query head. It must be NULL if there are no sinks.
    pub grad_sinks: *mut f32,
    /// Required: scratch memory, which `mxp_attention_backward_workspace` sizes.
    pub workspace: *mut c_void,
    pub workspace_bytes: usize,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_attention_backward_args, oldest_size = 176);

/// Attention's gradients for q, k, v and the sinks, from that of `out`. They have the same bits at every run. No output
/// may overlap anything.
///
/// # Workspace
/// Gives the workspace that this `mxp_attention_backward` needs: 8 bytes for each query of each head, and a few more.
impl Arguments for mxp_attention_backward_args {
    type Operation = AttentionBackward;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let forward = read("args.forward", self.forward)?;
        let forward = mxp_attention_args { solver: null(), ..forward }.parse(stream)?.0;
        let statistics = Statistics { log_sum_exp: null_mut(), row_max: null_mut(), row_inverse_sum: null_mut() };
        let backward = AttentionBackward {
            forward: AttentionOp { statistics, ..forward },
            log_sum_exp: forward.statistics.log_sum_exp,
            grad_out: Strided::new(self.grad_out, self.grad_out_strides),
            grad_q: Strided::new(self.grad_q, self.grad_q_strides),
            grad_k: Strided::new(self.grad_k, self.grad_k_strides),
            grad_v: Strided::new(self.grad_v, self.grad_v_strides),
            grad_sinks: self.grad_sinks,
        };
        Ok((backward, call(stream, self.solver).with_workspace(self.workspace, self.workspace_bytes)))
    }
}
