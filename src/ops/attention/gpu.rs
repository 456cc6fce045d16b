//! Launches the attention kernels.

use super::params::*;
use super::plan::{Kernel, Launch, Plan};
use super::problem::Problem;
use crate::base::Result;
use crate::runtime::gpu::Queue;

pub unsafe fn run(_: &Queue, _: &Problem, _: &Plan, _: Attention, _: *mut u8) -> Result<()> {
    Err(error!(Unsupported, "attention has no GPU kernels"))
}
pub unsafe fn reset_peaks(_: &Queue, _: &Attention) -> Result<()> {
    Ok(())
}
