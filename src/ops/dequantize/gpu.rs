//! Launches the dequantize kernels.

use super::params::DequantizeParams;
use super::plan::{Kernel, Plan};
use super::problem::Problem;
use crate::base::{DType, Result};
use crate::runtime::gpu::Queue;

include_kernels!("dequantize");

/// # Safety
/// `params` is `problem` in the queue's memory, and `plan` is its plan.
pub unsafe fn launch(queue: &Queue, problem: &Problem, plan: &Plan, params: &DequantizeParams) -> Result<()> {
    let format = problem.layout.format;
    let kernel = match plan.kernel {
        Kernel::Vector => kernels::vector::DEQUANTIZE_VECTOR.of((format, problem.dtype))?,
        Kernel::Records => kernels::records::RECORDS.of(problem.dtype)?,
        Kernel::Indexed => {
            let is_usual = problem.layout.bits == 4 && problem.layout.scale_dtype == Some(DType::F16);
            kernels::indexed::INDEXED.of((if is_usual { 4 } else { 0 }, problem.dtype))?
        }
        Kernel::Transposed => kernels::transposed::TRANSPOSED.of(problem.dtype)?,
        Kernel::Sorted => kernels::sorted::SORTED.of(problem.dtype)?,
        Kernel::Scalar => kernels::scalar::DEQUANTIZE_SCALAR.of(format)?,
    };
    queue.launch(kernel, plan.grid, params)
}
