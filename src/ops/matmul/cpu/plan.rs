//! Which matmul solver runs on the CPU.

use crate::call::CpuSolver;
use crate::ops::matmul::problem::Problem;

#[derive(Clone, Copy, Debug)]
pub enum Plan {
    Gemm,
    Decode,
}

/// The matmul's own kernels convert x once, and the GEMM does for each tile.
pub const SOLVERS: &[CpuSolver<Problem>] =
    &[CpuSolver { name: c"cpu_gemm", plan: |p| p.check_gemm().map(|()| Plan::Gemm), preferred: |p| p.transposed }];

pub const PER_ISA: Plan = Plan::Decode;
