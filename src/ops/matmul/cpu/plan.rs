//! Which matmul solver runs on the CPU.

use crate::call::CpuSolver;
use crate::ops::matmul::problem::Problem;

#[derive(Clone, Copy, Debug)]
pub enum Plan {
    Gemm,
    Decode,
}

/// The GEMM's panels pay only where many tokens share them.
const GEMM_MIN_TOKENS: i64 = 48;

pub const SOLVERS: &[CpuSolver<Problem>] = &[CpuSolver {
    name: c"cpu_gemm",
    plan: |p| p.check_gemm().map(|()| Plan::Gemm),
    preferred: |p| p.typical_tokens() >= GEMM_MIN_TOKENS && !p.invariant,
}];

pub const PER_ISA: Plan = Plan::Decode;
