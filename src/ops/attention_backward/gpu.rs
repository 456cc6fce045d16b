//! Launches the kernels of attention's backward pass.

use super::params::*;
use super::plan::{Plan, Problem};
use crate::base::Result;
use crate::base::extent::{Axis, ceil_div};
use crate::ops::attention::params::{CONTROL_BYTES, HOPPER_SHARED_BYTES, Tensor, Tiling};
use crate::ops::attention::{Tokens, size_class};
use crate::runtime::gpu::{Queue, TmaTensor};
use crate::runtime::{Block, Grid};
use kernels::{prepare, simt, sm80_options, sm80_plain, sm90_options, sm90_plain};
use std::f32::consts::LOG2_E;

include_kernels!("attention_backward");

/// A section has tiles for this many waves, so that its short ones can even out its long ones.
const WAVES_PER_SECTION: i64 = 3;
/// The CTAs of the `mma` and `simt` kernels that a multiprocessor runs at once, by their launch bounds.
const PORTABLE_OCCUPANCY: i64 = 2;

/// A pass's kernel, from a file of them. The file's head sizes are the plan's.
macro_rules! kernel_of {
    ($file:ident, $pass:expr, $variant:expr) => {
        match $pass {
            Pass::Dq => $file::DQ.of($variant),
            Pass::Dkv => $file::DKV.of($variant),
            Pass::Dk => $file::DK.of($variant),
            Pass::Dv => $file::DV.of($variant),
        }
    };
}

/// # Safety
/// `backward` is `problem` in the queue's memory, with its workspace, and `plan` is its plan.
pub unsafe fn run(queue: &Queue, problem: &Problem, plan: Plan, backward: &Backward) -> Result<()> {
    let launcher = Launcher { queue, problem, backward };
    launcher.prepare(plan != Plan::Simt && !problem.forward.has_options)?;
    let [dq, dk, dv] = [backward.grad_q, backward.grad_k, backward.grad_v].map(|gradient| !gradient.base.is_null());
    let fused = matches!(plan, Plan::Wgmma(dim) | Plan::Mma(dim) if dim < 256);
    let passes = [(Pass::Dq, dq), (Pass::Dkv, fused && (dk || dv)), (Pass::Dk, !fused && dk), (Pass::Dv, !fused && dv)];
    for (index, (pass, _)) in passes.into_iter().filter(|&(_, wanted)| wanted).enumerate() {
        match plan {
            Plan::Wgmma(dim) => launcher.wgmma(pass, dim, launcher.tickets().wrapping_add(index)),
            Plan::Mma(dim) => launcher.mma(pass, dim),
            Plan::Simt => launcher.simt(pass),
        }?;
    }
    Ok(())
}

struct Launcher<'a> {
    queue: &'a Queue,
    problem: &'a Problem,
    backward: &'a Backward,
}

impl Launcher<'_> {
    fn tickets(&self) -> *mut u64 {
        self.backward.delta.wrapping_add(self.problem.all_queries() as usize).cast()
    }

    /// The queries or the keys, and their heads.
    fn side(&self, of_keys: bool) -> (Tokens, i64) {
        let forward = &self.problem.forward;
        if of_keys { (forward.keys, forward.kv_heads) } else { (forward.queries, forward.heads()) }
    }

    /// The statistics, the sinks' gradient, and zeros for the tokens that no pass writes.
    ///
    /// # Safety
    /// As for [`run`].
    unsafe fn prepare(&self, lse_in_log2: bool) -> Result<()> {
        let Self { queue, problem, backward } = *self;
        let (a, forward) = (&backward.attention, &problem.forward);
        let grid = |x, y| Grid::new([x, y, 1], BACKWARD_PREPARE_THREADS);
        let queries = problem.all_queries();
        let lse_factor = if lse_in_log2 { LOG2_E } else { 1.0 };
        let params = BackwardPrepareParams { backward: *backward, queries, lse_factor, tickets: self.tickets() };
        let blocks = ceil_div(queries, BACKWARD_PREPARE_QUERIES.into());
        queue.launch(prepare::STATISTICS.of(forward.dtype)?, grid(blocks, 1), &params)?;
        if !backward.grad_sinks.is_null() {
            queue.launch(&prepare::SINKS, grid(forward.heads(), 1), backward)?;
        }
        for (gradient, tokens, heads, dim) in [
            (backward.grad_q, a.queries, forward.heads(), a.head_dim),
            (backward.grad_k, a.keys, forward.kv_heads, a.head_dim),
            (backward.grad_v, a.keys, forward.kv_heads, a.value_dim),
        ] {
            let is_ragged = !tokens.starts.is_null() || !tokens.lengths.is_null();
            if is_ragged && !gradient.base.is_null() {
                let head_bytes = dim * forward.dtype.size() as i32;
                let params = BackwardClearParams { gradient, tokens, sequences: a.sequences, head_bytes };
                queue.launch(&prepare::CLEAR_UNUSED, grid(a.sequences, heads), &params)?;
            }
        }
        Ok(())
    }

    /// A pass in tiles of `rows` rows, of which a multiprocessor runs `occupancy` at once, and their number.
    fn tiled(&self, pass: Pass, rows: i32, occupancy: i64) -> (PassParams, i64) {
        let (tokens, heads) = self.side(pass != Pass::Dq);
        let sequences = self.problem.forward.sequences;
        let tiling = Tiling::new(tokens, sequences, heads, 1, rows);
        let head_groups = tiling.all_head_groups(sequences);
        let wave = occupancy * self.queue.device().multiprocessors;
        let section = ceil_div(WAVES_PER_SECTION * wave, tiling.tiles.max(1));
        (PassParams { backward: *self.backward, tiling, head_groups, section }, head_groups * tiling.tiles)
    }

    /// # Safety
    /// As for [`run`].
    unsafe fn wgmma(&self, pass: Pass, dim: i32, tickets: *mut u64) -> Result<()> {
        let Self { queue, backward: Backward { attention: a, grad_out, .. }, .. } = *self;
        let forward = &self.problem.forward;
        let maps = |of_keys: bool, box_rows: i32| {
            let (_, heads) = self.side(of_keys);
            let (tokens, score, value) = if of_keys { (a.keys, a.k, a.v) } else { (a.queries, a.q, *grad_out) };
            let map = |Tensor { base, pitches: [sequence, head, token], .. }, dim: i32| {
                let size = forward.dtype.size();
                let axes = [(token, tokens.total.into()), (head, heads), (sequence, a.sequences)]
                    .map(|(pitch, length)| Axis::unnamed(pitch / size, length));
                queue.encode_tensor_map(&TmaTensor::new(base, size, dim.into(), axes, box_rows.into()))
            };
            map(score, a.head_dim).and_then(|score| Ok([score, map(value, a.value_dim)?]))
        };
        let variant = (dim, forward.dtype);
        let (kernel, cols) = match pass {
            _ if forward.has_options => (kernel_of!(sm90_options, pass, variant)?, BACKWARD_HOPPER_OPTIONS_COLS),
            Pass::Dq => (kernel_of!(sm90_plain, pass, variant)?, BACKWARD_HOPPER_KEYS[size_class(dim.into())]),
            _ => (kernel_of!(sm90_plain, pass, variant)?, BACKWARD_HOPPER_QUERIES[size_class(dim.into())]),
        };
        let (rows, cols) = (maps(pass != Pass::Dq, BACKWARD_HOPPER_ROWS)?, maps(pass == Pass::Dq, cols)?);
        let (pass, tiles) = self.tiled(pass, BACKWARD_HOPPER_ROWS, 1);
        let block =
            Block { threads: BACKWARD_HOPPER_THREADS as u32, shared_bytes: HOPPER_SHARED_BYTES as u32, cluster: 1 };
        let grid = Grid { tiles: [tiles.min(queue.device().multiprocessors), 1, 1], block };
        queue.launch(kernel, grid, &BackwardHopperParams { rows, cols, pass, tickets })
    }

    /// # Safety
    /// As for [`run`].
    unsafe fn mma(&self, pass: Pass, dim: i32) -> Result<()> {
        let forward = &self.problem.forward;
        let variant = (dim, forward.dtype);
        let plain = |tile: [[i32; 3]; 2]| {
            kernel_of!(sm80_plain, pass, variant).map(|kernel| (kernel, tile.map(|sizes| sizes[dim as usize / 128])))
        };
        let (kernel, [rows, cols]) = match pass {
            _ if forward.has_options => (kernel_of!(sm80_options, pass, variant)?, BACKWARD_MMA_OPTIONS_TILE),
            Pass::Dq => plain([BACKWARD_MMA_QUERY_ROWS, BACKWARD_MMA_KEYS])?,
            _ => plain([BACKWARD_MMA_KEY_ROWS, BACKWARD_MMA_QUERIES])?,
        };
        let (params, tiles) = self.tiled(pass, rows, PORTABLE_OCCUPANCY);
        // Two operands on each side, and P and dS where warps trade them.
        let is_paired = pass == Pass::Dkv && dim == BACKWARD_MMA_PAIRED_DIM && !forward.has_options;
        let elements = 2 * (rows + cols) * dim + if is_paired { 2 * rows * cols } else { 0 };
        let shared_bytes = (elements * forward.dtype.size() as i32 + CONTROL_BYTES) as u32;
        let block = Block { threads: BACKWARD_MMA_THREADS as u32, shared_bytes, cluster: 1 };
        self.queue.launch(kernel, Grid { tiles: [tiles, 1, 1], block }, &params)
    }

    /// # Safety
    /// As for [`run`].
    unsafe fn simt(&self, pass: Pass) -> Result<()> {
        let forward = &self.problem.forward;
        let (kernel, dim) = match pass {
            Pass::Dq => (&simt::DQ, forward.head_dim),
            Pass::Dv => (&simt::DV, forward.value_dim),
            _ => (&simt::DK, forward.head_dim),
        };
        let (params, tiles) = self.tiled(pass, BACKWARD_SIMT_ROWS, PORTABLE_OCCUPANCY);
        let grid = Grid::new([tiles, ceil_div(dim, BACKWARD_SIMT_DIMS.into()), 1], BACKWARD_SIMT_THREADS);
        self.queue.launch(kernel, grid, &params)
    }
}
