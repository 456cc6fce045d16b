//! Runs a matmul's plan on the CPU.

use super::batch;
use super::method::Options;
use super::plan::Plan;
use crate::base::Result;
use crate::call::CpuRun;
use crate::ops::matmul::problem::Problem;
use crate::ops::matmul::request::Matmul;
use crate::runtime::cpu::Scratch;

impl Matmul<'_> {
    /// # Safety
    /// The buffers are checked, in host memory, and cover their extents.
    pub(in crate::ops::matmul) unsafe fn run_first_launch_on_cpu(&self, run: &CpuRun<Problem>) -> Result<()> {
        let CpuRun { call, problem, plan, isa } = *run;
        let options = Options { isa, invariant: problem.invariant, quantize_x: problem.quantize_x };
        if self.launches().nth(1).is_some() {
            // The thread keeps it, so no later launch runs out of memory after an earlier one has written.
            let (_, [task_bytes, x_bytes]) = batch::needs(self, options);
            let for_gemm = self.launches().filter(|parts| parts[0].is_dense() || self.transposed);
            let for_gemm = for_gemm.map(|parts| self.with_parts(parts).as_gemm().scratch_bytes());
            Scratch::reserve(for_gemm.fold(task_bytes.saturating_add(x_bytes), usize::max))?;
        }
        match plan {
            Plan::Decode if !self.transposed => batch::run(self, options),
            _ => self.run_by_gemm(call),
        }
    }
}
