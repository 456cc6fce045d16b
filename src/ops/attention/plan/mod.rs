//! Attention's solvers: which applies, its work tiles, and what workspace it takes.

mod hopper;
mod portable;
mod split;
#[cfg(test)]
mod tests;
mod tiling;

use super::params::*;
use super::problem::Problem;
use crate::base::extent::ceil_div;
use crate::base::{DType, Verdict};
use crate::call::{GpuSolver, Planner, Solvers, always};
use crate::runtime::memory::Workspace;
use crate::runtime::{Block, Device};
use std::ffi::CStr;

/// The widest head of the tensor-core kernels that keep a query's O in one warp.
const MAX_NARROW_DIM: i64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    Decode,
    /// Hopper's: with no rare option, with them, FP8's strict mode, its fast one, and for wide heads.
    Plain,
    Options,
    Strict,
    Fast,
    Wide,
    MmaPlain,
    MmaOptions,
    MmaWide,
    Simt,
}

/// What a solver chooses, before the work is split and scheduled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    pub kernel: Kernel,
    /// The head size that it is compiled for.
    pub dim: i64,
    pub block: Block,
    pub tiling: Tiling,
    /// The CTAs that the GPU runs at once.
    pub resident: i64,
    /// See [`HopperParams`].
    pub box_keys: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub choice: Choice,
    /// Of every tile, where there is no schedule.
    pub splits: i64,
    pub schedule: Option<ScheduleLimits>,
    /// The partial results that there is room for. With none there is no merge.
    pub slots: i64,
    pub workspace: WorkspaceBytes,
}

/// The sizes of the workspace's parts, which lie in this order. Any may be 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WorkspaceBytes {
    /// TMA-compatible copies of q, k and v.
    pub copies: [i64; 3],
    /// FP8's promoted accumulators.
    pub promoted: i64,
    pub schedule: i64,
    /// Split-KV's results.
    pub partials: i64,
}

impl WorkspaceBytes {
    fn total(&self) -> i64 {
        self.copies.iter().sum::<i64>() + self.promoted + self.schedule + self.partials
    }
}

/// Each part of the workspace starts on a cache line.
fn whole_lines(bytes: i64) -> i64 {
    const LINE: i64 = 128;
    ceil_div(bytes, LINE) * LINE
}

impl Planner for Problem {
    type GpuPlan = Plan;
    type CpuPlan = ();
    const SOLVERS: Solvers<Self> = Solvers {
        gpu: &[
            GpuSolver { name: c"decode", plan: portable::decode, preferred: prefers_decode },
            GpuSolver { name: c"wgmma", plan: hopper::narrow, preferred: hopper::is_preferred },
            GpuSolver { name: c"mma", plan: portable::mma, preferred: always },
            GpuSolver { name: c"wgmma_wide", plan: hopper::wide, preferred: hopper::is_preferred },
            GpuSolver { name: c"mma_wide", plan: portable::mma_wide, preferred: always },
            GpuSolver { name: c"simt", plan: portable::simt, preferred: always },
        ],
        cpu: &[],
        per_isa: Some(()),
    };
}

/// The decode kernel reads the keys once for each tile, which pays for two unless Hopper can load them by TMA.
fn prefers_decode(problem: &Problem, device: &Device) -> bool {
    let tiles = if device.hopper && hopper::loads_in_place(problem) { 1 } else { 2 };
    !problem.batch_invariant && problem.queries.longest * problem.group <= tiles * i64::from(DECODE_ROWS)
}

fn check_tensor_cores(problem: &Problem, device: &Device) -> Verdict<()> {
    device.check_tensor_cores()?;
    if problem.dtype == DType::F32 { Err("the inputs are f32, which tensor cores would narrow") } else { Ok(()) }
}

fn check_narrow(problem: &Problem, device: &Device) -> Verdict<()> {
    check_tensor_cores(problem, device)?;
    if problem.padded_dim() > MAX_NARROW_DIM { Err("head_dim or value_dim is over 256") } else { Ok(()) }
}

fn check_wide(problem: &Problem, device: &Device) -> Verdict<()> {
    check_tensor_cores(problem, device)?;
    match problem {
        _ if problem.padded_dim() <= MAX_NARROW_DIM => Err("head_dim and value_dim are at most 256"),
        _ if problem.head_dim > WIDE_KEY_DIM.into() => Err("head_dim is over 576"),
        _ if problem.value_dim > WIDE_VALUE_DIM.into() => Err("value_dim is over 512"),
        _ => check_one_pass(problem),
    }
}

fn check_one_pass(problem: &Problem) -> Verdict<()> {
    if problem.is_strict() { Err("it makes one pass, and strict mode needs two") } else { Ok(()) }
}

impl Problem {
    /// The head size of the narrow tensor-core kernels that can take this one, if it is 64, 128 or 256.
    pub fn padded_dim(&self) -> i64 {
        (self.head_dim.max(self.value_dim) as u64).next_power_of_two().max(64) as i64
    }

    /// The same for the plain kernels, which also come in DeepSeek's size.
    pub fn plain_dim(&self) -> i64 {
        let fits = self.head_dim <= MLA_KEY_DIM.into() && self.value_dim <= MLA_VALUE_DIM.into();
        if fits { self.padded_dim().min(MLA_KEY_DIM.into()) } else { self.padded_dim() }
    }

    /// Whether the kernels with no rare option can do it. An invariant call's kernel must not depend on its layout.
    fn is_plain(&self) -> bool {
        !self.has_options && !self.batch_invariant && self.mode.is_none() && self.out.in_vectors
    }
}

/// A compiled head size's place in the tables of `params`.
pub fn size_class(dim: i64) -> usize {
    dim as usize / 64 - 1
}

/// What the solvers want for this problem and any smaller one.
pub fn workspace_bytes(problem: &Problem, device: &Device, forced: Option<&CStr>) -> i64 {
    let on_hopper = forced.map_or(hopper::may_be_preferred(problem), |name| name.to_bytes().starts_with(b"wgmma"));
    let copies = if on_hopper { hopper::least_workspace(problem, device) } else { 0 };
    Workspace::asking_for(copies + split::most_workspace(problem, device))
}
