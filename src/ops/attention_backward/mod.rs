//! Softmax attention, backward: the gradients of q, k, v and the sinks, with the same bits at every run.

mod cpu;
#[cfg(feature = "cuda")]
mod gpu;
pub mod params;
mod plan;

use super::attention::params::Attention;
use super::attention::{AttentionOp, Operand, Strided};
use crate::base::extent::Axis;
use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::{Buffer, CpuRun, Operation};
use crate::runtime::memory::Workspace;
use params::Backward;
use plan::Problem;

pub struct AttentionBackward {
    /// Without its statistics, which are optional outputs there.
    pub forward: AttentionOp,
    pub log_sum_exp: *mut f32,
    pub grad_out: Strided,
    /// Any of these four may be NULL.
    pub grad_q: Strided,
    pub grad_k: Strided,
    pub grad_v: Strided,
    pub grad_sinks: *mut f32,
}

impl AttentionBackward {
    /// The forward call with each tensor's gradient in its place, since they have the same shapes. Those of empty
    /// heads are left out.
    fn gradients(&self) -> AttentionOp {
        let given = |gradient: Strided| match gradient.base.is_null() || self.forward.head_dim == 0 {
            true => Strided::new(std::ptr::null::<u8>(), [0; 3]),
            false => gradient,
        };
        let [q, k, v] = [self.grad_q, self.grad_k, self.grad_v].map(given);
        AttentionOp { q, k, v, out: self.grad_out, ..self.forward }
    }

    fn params(&self, problem: &Problem, workspace: Workspace) -> Backward {
        let gradients = self.gradients().params(&problem.forward);
        let lse = workspace.aligned().cast::<f32>();
        Backward {
            attention: Attention { log_sum_exp: self.log_sum_exp, ..self.forward.params(&problem.forward) },
            grad_out: gradients.out,
            grad_q: gradients.q,
            grad_k: gradients.k,
            grad_v: gradients.v,
            grad_sinks: self.grad_sinks,
            lse,
            delta: lse.wrapping_add(problem.all_queries() as usize),
        }
    }
}

impl Operation for AttentionBackward {
    type Problem = Problem;

    fn problem(&self, workspace: Workspace) -> Result<Problem> {
        let forward = self.forward.checked(workspace)?;
        let dtype = forward.dtype;
        ensure!(dtype.size() > 1, Unsupported, "dtype is {dtype}; the backward pass takes f32, f16 or bf16");
        ensure!(!forward.paged, Unsupported, "cache is not NULL; the backward pass takes no paged cache");
        ensure!(self.forward.tree.words == 0, Unsupported, "tree_words is not 0; the backward pass takes no tree mask");
        let gradients = self.gradients().checked(workspace)?;
        // The forward pass reads only q, k and v by TMA, so `grad_out` is judged in the place of q.
        let as_query = AttentionOp { q: self.grad_out, head_dim: forward.value_dim, ..self.forward };
        let inputs = [forward.q, forward.k, forward.v, as_query.checked(workspace)?.q];
        Ok(Problem {
            forward,
            in_vectors: inputs.iter().chain(&[gradients.q, gradients.k, gradients.v]).all(|access| access.in_vectors),
            tma_compatible: inputs.iter().all(|access| access.tma_compatible),
        })
    }

    fn buffers(&self, problem: &Problem) -> impl IntoIterator<Item = Buffer> {
        let gradient = |[name, stride_name]: [&'static str; 2], Operand { base, dtype, dim, axes, .. }| {
            Buffer::new(name, base, dtype, dim).over(axes.map(|axis| Axis { stride_name, ..axis }))
        };
        let [q, k, v, out] = self.gradients().operands();
        let own = [
            gradient(["grad_q", "grad_q_strides"], q).written().optional(),
            gradient(["grad_k", "grad_k_strides"], k).written().optional(),
            gradient(["grad_v", "grad_v_strides"], v).written().optional(),
            Buffer::new("grad_sinks", self.grad_sinks, DType::F32, self.forward.q_heads).written().optional(),
            gradient(["grad_out", "grad_out_strides"], out),
            Buffer::new("log_sum_exp", self.log_sum_exp, DType::F32, problem.all_queries()),
        ];
        own.into_iter().chain(self.forward.list_buffers(&problem.forward).map(|buffer| buffer.written_if(false)))
    }

    fn check_pointer_rules(&self, _: &Problem) -> Result<()> {
        let has_sinks = !self.forward.sinks.is_null();
        ensure!(has_sinks || self.grad_sinks.is_null(), InvalidArgument, "grad_sinks is not NULL; it needs sinks");
        Ok(())
    }

    fn min_workspace(&self, problem: &Problem) -> (usize, &'static str) {
        (Workspace::asking_for(problem.workspace_bytes()) as usize, "attention's backward pass")
    }

    unsafe fn on_cpu(&self, CpuRun { call, problem, isa, .. }: CpuRun<Problem>) -> Result<()> {
        cpu::run(&self.params(problem, call.workspace), problem.forward.kv_heads, isa)
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { call, problem, plan, queue }: GpuRun<Problem>) -> Result<()> {
        gpu::run(queue, problem, plan, &self.params(problem, call.workspace))
    }
}
