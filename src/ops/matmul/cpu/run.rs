//! Runs a matmul's plan on the CPU.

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
        if self.launches().nth(1).is_some() {
            // The thread keeps it, so no later launch runs out of memory after an earlier one has written.
            let for_gemm = self.launches().filter(|parts| parts[0].is_dense());
            let for_gemm = for_gemm.map(|parts| self.with_parts(parts).as_gemm().scratch_bytes());
            Scratch::reserve(for_gemm.fold(super::SCRATCH_BYTES, usize::max))?;
        }
        match plan {
            Plan::Gemm => self.run_as_gemm(call)?,
            Plan::Decode => {
                let parts = self.first_launch();
                let formats = std::array::from_fn(|i| parts.get(i).unwrap_or(&self.parts[0]).weight.layout.format);
                let params = self.params(problem, super::TASK_ROWS);
                with_float!(self.dtype, T => super::run::<T>(&params, formats, isa, self.invariant))?;
            }
        }
        Ok(())
    }
}
