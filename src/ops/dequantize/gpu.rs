//! Launches the dequantize kernels.

use super::params::DequantizeParams;
use super::plan::{Kernel, Plan};
use super::problem::Problem;
use crate::base::Result;
use crate::runtime::gpu::Queue;

include_kernels!("dequantize");

/// # Safety
/// `params` is `problem` in the queue's memory, and `plan` is its plan.
pub unsafe fn launch(queue: &Queue, problem: &Problem, plan: &Plan, params: &DequantizeParams) -> Result<()> {
    let format = problem.layout.format;
    let kernel = match plan.kernel {
        Kernel::Vector => kernels::vector::DEQUANTIZE_VECTOR.of((format, problem.dtype))?,
        Kernel::Scalar => kernels::scalar::DEQUANTIZE_SCALAR.of(format)?,
    };
    queue.launch(kernel, plan.grid, params)
}
