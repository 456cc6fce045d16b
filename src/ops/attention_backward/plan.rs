//! The solvers of attention's backward pass: which applies, and with which kernels.

use super::params::BACKWARD_PASSES;
use crate::base::{DType, Verdict};
use crate::call::{GpuSolver, Planner, Solvers, always};
use crate::ops::attention;
use crate::runtime::Device;
use crate::runtime::tensor_map::MAX_EXTENT;

/// The widest head that the tensor-core kernels are compiled for.
const MAX_TENSOR_CORE_DIM: i64 = 256;

#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub forward: attention::Problem,
    /// Whether every head of q, k, v and the gradients is whole, aligned vectors of 8 elements.
    pub in_vectors: bool,
    /// Of q, k, v and `grad_out`.
    pub tma_compatible: bool,
}

impl Problem {
    /// Those of all sequences and heads.
    pub fn all_queries(&self) -> i64 {
        self.forward.queries.all * self.forward.heads()
    }

    /// Two floats for each query, and then a counter for each pass.
    pub fn workspace_bytes(&self) -> i64 {
        let counters = if self.all_queries() == 0 { 0 } else { i64::from(BACKWARD_PASSES) };
        2 * self.all_queries() * DType::F32.size() + counters * DType::U64.size()
    }
}

/// A kernel, and for the tensor cores' the head size that it is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plan {
    Wgmma(i32),
    Mma(i32),
    Simt,
}

impl Planner for Problem {
    type GpuPlan = Plan;
    type CpuPlan = ();
    const SOLVERS: Solvers<Self> = Solvers {
        gpu: &[
            GpuSolver { name: c"wgmma", plan: wgmma, preferred: always },
            GpuSolver { name: c"mma", plan: mma, preferred: always },
            GpuSolver { name: c"simt", plan: |_, _| Ok(Plan::Simt), preferred: always },
        ],
        cpu: &[],
        per_isa: Some(()),
    };
}

/// The least of 64, 128 and 256 that holds both kinds of head. The rare options have no kernels for 64.
fn padded_dim(problem: &Problem, device: &Device) -> Verdict<i32> {
    let attention::Problem { dtype, head_dim, value_dim, has_options, .. } = problem.forward;
    device.check_tensor_cores()?;
    match head_dim.max(value_dim) {
        _ if dtype == DType::F32 => Err("the inputs are f32, which tensor cores would narrow"),
        dim if dim > MAX_TENSOR_CORE_DIM => Err("head_dim or value_dim is over 256"),
        _ if !problem.in_vectors => Err("a head size, an address or a stride is not a multiple of 8 elements"),
        _ => Ok(problem.forward.padded_dim().max(if has_options { 128 } else { 0 }) as i32),
    }
}

fn wgmma(problem: &Problem, device: &Device) -> Verdict<Plan> {
    let forward = &problem.forward;
    let dim = padded_dim(problem, device)?;
    device.check_hopper()?;
    if problem.all_queries() == 0 || forward.keys.all == 0 || forward.sequences >= MAX_EXTENT {
        return Err("there are no queries, no keys, or too many sequences for a tensor map");
    }
    if !problem.tma_compatible {
        return Err("q, k, v or grad_out is not TMA-compatible");
    }
    // MLA's prefill has kernels of its own.
    Ok(Plan::Wgmma(if forward.has_options { dim } else { forward.plain_dim() as i32 }))
}

fn mma(problem: &Problem, device: &Device) -> Verdict<Plan> {
    padded_dim(problem, device).map(Plan::Mma)
}
