//! Which solver of the causal product runs, how its blocks lie on the state, and how the sequences are segmented.

use super::params::*;
use super::problem::Problem;
use crate::base::extent::ceil_div;
use crate::base::{DType, Verdict};
use crate::call::{CpuSolver, GpuSolver, Planner, Solvers, always};
use crate::runtime::memory::Workspace;
use crate::runtime::{Block, Device, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    Wgmma,
    Split,
    Chunked,
    Recurrent,
    Cpu,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub kernel: Kernel,
    /// For passes on the state as it is stored, and on its transpose.
    pub stored: Geometry,
    pub transposed: Geometry,
    pub block: Block,
    pub segments: i64,
    pub segment_tokens: i64,
}

impl Planner for Problem {
    type GpuPlan = Plan;
    type CpuPlan = Plan;
    const SOLVERS: Solvers<Self> = Solvers {
        gpu: &[
            // Its chunks are twice as long, which only pays beyond one of the other's.
            GpuSolver { name: c"wgmma", plan: wgmma, preferred: |problem, _| problem.longest > CHUNK_TOKENS.into() },
            GpuSolver {
                name: c"wgmma_split",
                plan: wgmma_split,
                preferred: |problem, _| problem.longest > CHUNK_TOKENS.into(),
            },
            GpuSolver {
                name: c"chunked",
                plan: chunked,
                preferred: |problem, _| problem.longest > RECURRENT_BEST_TOKENS,
            },
            GpuSolver { name: c"recurrent", plan: recurrent, preferred: always },
        ],
        cpu: &[CpuSolver { name: c"cpu_chunked", plan: cpu, preferred: |_| true }],
        per_isa: None,
    };
}

/// So few tokens are bound by the state's trip through memory, which the recurrent kernel makes with more threads.
const RECURRENT_BEST_TOKENS: i64 = 8;
/// Shorter segments would spend more on their states than on their tokens.
const MIN_SEGMENT_TOKENS: i64 = 256;
/// The tasks that the CPU aims for. It is not the thread count, so that results do not depend on that.
const CPU_TASKS: i64 = 16;
/// A multiprocessor runs this many of the chunked kernel's blocks at once, if they have at most that many threads.
const MAX_OCCUPANCY: i64 = 2;
const SMALL_BLOCK_THREADS: u32 = 256;

fn blocks_wanted(target: &Target) -> i64 {
    target.gpu().map_or(CPU_TASKS, |device| device.multiprocessors)
}

/// The workspace that serves this problem and every smaller one.
pub fn workspace_bytes(problem: &Problem, target: &Target) -> i64 {
    let max_segments = problem.longest / MIN_SEGMENT_TOKENS;
    // Heads are only segmented while the segments fit in one wave. Short packed sequences have empty ones besides.
    let ragged = problem.tokens < problem.sequences * problem.longest;
    let one_wave = MAX_OCCUPANCY * blocks_wanted(target) * if ragged { problem.sequences } else { 1 };
    let per_head = problem.segment_bytes() / problem.all_heads().max(1);
    let states = per_head.saturating_mul(problem.all_heads().saturating_mul(max_segments).min(one_wave));
    let room = problem.input_bytes() - Workspace::ALIGNMENT as i64;
    let statistics = problem.statistics_bytes();
    Workspace::asking_for(if max_segments < 2 {
        statistics
    } else {
        statistics.saturating_add(states).min(room).max(statistics)
    })
}

/// The state as a pass sees it.
#[derive(Clone, Copy)]
struct StateShape {
    rows: i64,
    cols: i64,
}

fn stored_shape(problem: &Problem) -> StateShape {
    StateShape { rows: problem.key_dim, cols: problem.value_dim }
}

/// A forward call has no transposed pass, so it repeats the stored shape.
fn transposed_shape(problem: &Problem) -> StateShape {
    if problem.backward { StateShape { rows: problem.value_dim, cols: problem.key_dim } } else { stored_shape(problem) }
}

/// How a kernel lies on one shape of state, and the block that it then needs.
#[derive(Clone, Copy)]
struct Footprint {
    geometry: Geometry,
    threads: i64,
    shared_bytes: i64,
}

/// Segments the sequences if their heads and strips would leave half of the machine idle. Each segment but the last
/// then takes an extra pass over its keys and values.
fn plan(problem: &Problem, target: &Target, kernel: Kernel, stored: Footprint, transposed: Footprint) -> Plan {
    let block = Block {
        threads: stored.threads.max(transposed.threads) as u32,
        shared_bytes: stored.shared_bytes.max(transposed.shared_bytes) as u32,
        cluster: 1,
    };
    let per_pass = |geometry: Geometry| i64::from(geometry.strips / geometry.strips_per_block);
    // The gradients of q and k are the transposed passes. On tensor cores the normalized form launches its passes one
    // by one, and each must fill the machine.
    let in_one_launch = problem.backward && !(problem.normalized && kernel == Kernel::Split);
    let per_head = per_pass(stored.geometry) + if in_one_launch { 2 * per_pass(transposed.geometry) } else { 0 };
    let blocks = problem.full_heads().saturating_mul(per_head);
    let occupancy = if kernel == Kernel::Chunked && block.threads <= SMALL_BLOCK_THREADS { MAX_OCCUPANCY } else { 1 };

    let wanted = if blocks <= blocks_wanted(target) / 2 { blocks_wanted(target) * occupancy / blocks } else { 1 };
    let with_room = (problem.workspace - problem.statistics_bytes()) / problem.segment_bytes().max(1);
    let segments = wanted.min(with_room).min(problem.longest / MIN_SEGMENT_TOKENS).max(1);
    // A segment is whole chunks of any kernel.
    let chunk = i64::from(WGMMA_TOKENS);
    let segment_tokens = chunk * ceil_div(problem.longest, chunk * segments).max(1);
    let segments = ceil_div(problem.longest, segment_tokens).max(1);
    Plan { kernel, stored: stored.geometry, transposed: transposed.geometry, block, segments, segment_tokens }
}

fn check_tensor_cores(problem: &Problem, device: &Device) -> Verdict<()> {
    device.check_tensor_cores()?;
    match problem {
        _ if problem.dtype == DType::F64 => Err("the type is f64, which tensor cores would narrow"),
        _ if [problem.key_dim, problem.value_dim].iter().any(|dim| dim % 8 != 0 || *dim == 0) => {
            Err("key_dim or value_dim is not a multiple of 8")
        }
        _ if !problem.in_vectors => Err("a pointer or a stride is not a multiple of 16 bytes"),
        _ => Ok(()),
    }
}

/// The panels in a stage: one of V, and one each of Q and K for every 64 of the state's rows.
fn stage_panels(down: i64) -> i64 {
    1 + 2 * down
}

/// A consumer warpgroup's warps lie side by side on a strip of the state.
const WGMMA_ACROSS: i32 = 4;

fn wgmma_strips(cols: i64) -> i64 {
    ceil_div(cols, (WGMMA_ACROSS * WARP_TILE_COLS).into())
}

/// The tiles of 64 rows that Hopper's kernels keep. They are compiled for one and for two.
fn wgmma_down(problem: &Problem, device: &Device) -> Verdict<i64> {
    check_tensor_cores(problem, device).and(device.check_hopper())?;
    let down = ceil_div(stored_shape(problem).rows.max(transposed_shape(problem).rows), WARP_TILE_ROWS.into());
    if down > 2 { Err("it keeps at most 128 rows of the state") } else { Ok(down) }
}

/// `footprint` has no strips yet.
fn wgmma_plan(problem: &Problem, device: &Device, kernel: Kernel, footprint: Footprint) -> Plan {
    let [stored, transposed] = [stored_shape(problem), transposed_shape(problem)].map(|shape| Footprint {
        geometry: Geometry { strips: wgmma_strips(shape.cols) as i32, ..footprint.geometry },
        ..footprint
    });
    plan(problem, &Target::Gpu(*device), kernel, stored, transposed)
}

fn wgmma_geometry(down: i64, stages: i64) -> Geometry {
    Geometry { down: down as i32, across: WGMMA_ACROSS, strips: 0, strips_per_block: 1, stages: stages as i32 }
}

fn wgmma(problem: &Problem, device: &Device) -> Verdict<Plan> {
    /// One for the scores, and two for the output.
    const FIXED_PANELS: i64 = 3;
    /// f32 has a stage for each of its three pieces, and takes two more as it is loaded.
    const F32_STAGES: i64 = 5;

    let down = wgmma_down(problem, device)?;
    if problem.normalized || problem.reads_f32 || problem.writes_f32 {
        return Err("it has no normalized form, and takes a single type");
    }
    let fixed_bytes = FIXED_PANELS * i64::from(WGMMA_PANEL_BYTES);
    let stage_bytes = stage_panels(down) * i64::from(WGMMA_PANEL_BYTES);
    let stages = match problem.dtype {
        DType::F32 => F32_STAGES,
        _ => ((device.shared_bytes - fixed_bytes) / stage_bytes).min(MAX_STAGES.into()),
    };
    let footprint = Footprint {
        geometry: wgmma_geometry(down, stages),
        threads: WGMMA_BLOCK_THREADS.into(),
        shared_bytes: fixed_bytes + stages * stage_bytes,
    };
    Ok(wgmma_plan(problem, device, Kernel::Wgmma, footprint))
}

const SHARED_SUMS: &str = "sums_out is sums_in, and several blocks would share a head";

fn wgmma_split(problem: &Problem, device: &Device) -> Verdict<Plan> {
    let down = wgmma_down(problem, device)?;
    if wgmma_strips(problem.value_dim) > 1 && problem.sums_in_place {
        return Err(SHARED_SUMS);
    }
    let threads = match (problem.has_fixed_recipes(), down) {
        (true, 1) if problem.dtype == DType::BF16 => LIGHT_SPLIT_THREADS,
        (false, 2) => HEAVY_SPLIT_THREADS,
        _ => SPLIT_THREADS,
    };
    let footprint = Footprint {
        geometry: wgmma_geometry(down, 0),
        threads: threads.into(),
        shared_bytes: SPLIT_SHARED_BYTES.into(),
    };
    Ok(wgmma_plan(problem, device, Kernel::Split, footprint))
}

fn chunked(problem: &Problem, device: &Device) -> Verdict<Plan> {
    const MAX_CONSUMER_WARPS: i64 = (CHUNKED_THREADS - PRODUCER_THREADS) as i64 / 32;
    /// A strip is at most one panel of V.
    const MAX_ACROSS: i64 = 4;
    /// That leaves each row two warps, which the normalized form needs.
    const MAX_DOWN: i64 = 4;
    const MIN_STAGES: i64 = 2;

    check_tensor_cores(problem, device)?;
    match problem {
        _ if problem.dtype == DType::F32 || problem.reads_f32 => return Err("an input is f32, which it would narrow"),
        _ if problem.normalized && problem.backward => {
            return Err("the normalized form's gradients need the state in f32");
        }
        _ if problem.normalized && problem.dtype == DType::F16 => return Err("elu + 1 can be too small for f16"),
        _ => {}
    }
    // The normalized form has one more column of warps, for the denominators.
    let extra = i64::from(problem.normalized);
    let footprint = |StateShape { rows, cols }| {
        let down = ceil_div(rows, WARP_TILE_ROWS.into());
        let across = ceil_div(cols, WARP_TILE_COLS.into()).min(MAX_CONSUMER_WARPS / down - extra).clamp(1, MAX_ACROSS);
        let strips = ceil_div(cols, across * i64::from(WARP_TILE_COLS));
        let fixed_bytes = i64::from(CHUNKED_HEADER_BYTES) + 2 * down * i64::from(PARTIAL_BYTES);
        let stage_bytes = stage_panels(down) * i64::from(PANEL_BYTES);
        let stages = ((device.shared_bytes - fixed_bytes) / stage_bytes).min(MAX_STAGES.into());
        if down > MAX_DOWN || stages < MIN_STAGES {
            return Err("the state has over 256 rows, or its stages do not fit in shared memory");
        }
        if strips > 1 && problem.sums_in_place {
            return Err(SHARED_SUMS);
        }
        Ok(Footprint {
            geometry: Geometry {
                down: down as i32,
                across: across as i32,
                strips: strips as i32,
                strips_per_block: 1,
                stages: stages as i32,
            },
            threads: i64::from(PRODUCER_THREADS) + 32 * down * (across + extra),
            shared_bytes: fixed_bytes + stages * stage_bytes,
        })
    };
    let stored = footprint(stored_shape(problem))?;
    let transposed = footprint(transposed_shape(problem))?;
    Ok(plan(problem, &Target::Gpu(*device), Kernel::Chunked, stored, transposed))
}

fn recurrent(problem: &Problem, device: &Device) -> Verdict<Plan> {
    /// Within the 64 KB of the oldest supported GPU.
    const MAX_SHARED_BYTES: i64 = 60 << 10;
    const MAX_CHUNK_TOKENS: i64 = 16;
    /// A thread loads this many values of each tensor in a chunk.
    const VEC: i64 = 4;

    let max_bytes = device.shared_bytes.min(MAX_SHARED_BYTES);
    let threads = i64::from(RECURRENT_THREADS);
    let footprint = |StateShape { rows, cols }, extra_row: bool| -> Verdict<Footprint> {
        let key_vecs = ceil_div(rows, VEC);
        let cells = ceil_div(cols, CELL_COLS.into()).max(1);
        let down = ceil_div(VEC * key_vecs + i64::from(extra_row), CELL_ROWS.into()).max(1);
        let strips = ceil_div(cells, threads / down);
        let across = ceil_div(cells, strips);
        // For each token: a query and a key, a value, and each row of cells' part of the output and the denominator.
        let key_reals = down * i64::from(CELL_ROWS);
        let value_reals = across * i64::from(CELL_COLS);
        let token_bytes = (2 * key_reals + value_reals + down * (value_reals + 1)) * problem.real().size();
        let tokens = (threads / key_vecs.max(across)).min(MAX_CHUNK_TOKENS).min(max_bytes / token_bytes);
        if tokens < 1 {
            return Err("a token does not fit in shared memory");
        }
        let geometry = Geometry {
            down: down as i32,
            across: across as i32,
            strips: strips as i32,
            strips_per_block: if problem.sums_in_place { strips as i32 } else { 1 },
            stages: tokens as i32,
        };
        Ok(Footprint { geometry, threads, shared_bytes: tokens * token_bytes })
    };
    let stored = footprint(stored_shape(problem), false)?;
    let transposed = footprint(transposed_shape(problem), problem.normalized && problem.backward)?;
    Ok(plan(problem, &Target::Gpu(*device), Kernel::Recurrent, stored, transposed))
}

fn cpu(problem: &Problem) -> Verdict<Plan> {
    let geometry = Geometry { down: 1, across: 1, strips: 1, strips_per_block: 1, stages: 1 };
    let whole = Footprint { geometry, threads: 1, shared_bytes: 0 };
    Ok(plan(problem, &Target::Cpu, Kernel::Cpu, whole, whole))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(heads: i64, length: i64, key_dim: i64, value_dim: i64) -> Problem {
        Problem {
            dtype: DType::BF16,
            sequences: 1,
            heads,
            tokens: length,
            longest: length,
            key_dim,
            value_dim,
            normalized: false,
            backward: false,
            writes_f32: false,
            reads_f32: false,
            keeps_state: false,
            in_vectors: true,
            sums_in_place: false,
            workspace: 1 << 40,
        }
    }

    fn chosen(problem: Problem, device: Device) -> Plan {
        Problem::SOLVERS.on_gpu(&problem, &device, None).unwrap().1
    }

    fn every_problem() -> impl Iterator<Item = Problem> {
        let dims = [1, 8, 64, 100, 128, 256, 1024];
        let shapes = dims.into_iter().flat_map(move |e| dims.map(|m| (e, m)));
        let sized =
            shapes.flat_map(|(e, m)| [(1, 1), (3, 600), (2, 40000), (500, 4096)].map(|(h, l)| problem(h, l, e, m)));
        let formed =
            sized.flat_map(|p| [0, 1, 2, 3].map(|form| Problem { normalized: form & 1 != 0, backward: form > 1, ..p }));
        formed.flat_map(|p| [DType::BF16, DType::F32, DType::F64].map(|dtype| Problem { dtype, ..p }))
    }

    #[test]
    fn tensor_cores_run_where_they_are_accurate_enough() {
        let base = problem(8, 1000, 128, 128);
        let kernels = |problem| Device::ALL.map(|device| chosen(problem, device).kernel != Kernel::Recurrent);
        assert_eq!(kernels(base), [false, true, true, true, true]);
        assert_eq!(chosen(base, Device::H100).kernel, Kernel::Wgmma);
        assert_eq!(kernels(Problem { normalized: true, ..base }), kernels(Problem { backward: true, ..base }));
        assert_eq!(kernels(Problem { writes_f32: true, ..base }), kernels(base));
        for only_on_hopper in [
            Problem { normalized: true, backward: true, ..base },
            Problem { normalized: true, dtype: DType::F16, ..base },
            Problem { normalized: true, dtype: DType::F32, ..base },
            Problem { reads_f32: true, backward: true, ..base },
        ] {
            let problem =
                Problem { workspace: workspace_bytes(&only_on_hopper, &Target::Gpu(Device::H100)), ..only_on_hopper };
            assert_eq!(kernels(problem), [false, false, false, true, false]);
            assert_eq!(chosen(problem, Device::H100).kernel, Kernel::Split);
        }
        for refused in [Problem { dtype: DType::F64, ..base }, problem(8, 1, 64, 64)] {
            assert_eq!(kernels(refused), [false; 5]);
        }
    }

    #[test]
    fn every_plan_fits_its_gpu_and_covers_its_state_and_sequence() {
        for (problem, device) in every_problem().flat_map(|problem| Device::ALL.map(|device| (problem, device))) {
            for plan in Problem::SOLVERS.gpu.iter().filter_map(|solver| (solver.plan)(&problem, &device).ok()) {
                let chunked = plan.kernel != Kernel::Recurrent;
                let (rows, cols, threads) = if plan.kernel == Kernel::Split {
                    (WARP_TILE_ROWS, WARP_TILE_COLS, LIGHT_SPLIT_THREADS)
                } else if chunked {
                    (WARP_TILE_ROWS, WARP_TILE_COLS, CHUNKED_THREADS)
                } else {
                    (CELL_ROWS, CELL_COLS, RECURRENT_THREADS)
                };
                assert!(
                    i64::from(plan.block.shared_bytes) <= device.shared_bytes && plan.block.threads as i32 <= threads,
                    "{plan:?}"
                );
                assert!(plan.segments * plan.segment_tokens >= problem.longest, "{plan:?}");
                for (geometry, shape) in
                    [(plan.stored, stored_shape(&problem)), (plan.transposed, transposed_shape(&problem))]
                {
                    let covered = [geometry.down * rows, geometry.across * geometry.strips * cols].map(i64::from);
                    assert!(
                        covered[0] >= shape.rows
                            && covered[1] >= shape.cols
                            && geometry.down * geometry.across <= threads,
                        "{plan:?}"
                    );
                }
            }
        }
    }

    #[test]
    fn the_workspace_is_no_larger_than_the_inputs_and_covers_smaller_sizes() {
        let wanted = |problem| workspace_bytes(&problem, &Target::Gpu(Device::H100));
        for p in every_problem() {
            assert!(wanted(p) <= p.input_bytes().max(Workspace::asking_for(p.statistics_bytes())), "{p:?}");
            let smaller =
                [Problem { heads: p.heads / 2, ..p }, Problem { tokens: p.tokens / 2, longest: p.tokens / 2, ..p }];
            assert!(smaller.iter().all(|&smaller| wanted(smaller) <= wanted(p)), "{p:?}");
        }
    }

    #[test]
    fn only_a_few_long_heads_are_segmented() {
        let few = problem(8, 32768, 64, 64);
        let few = Problem { workspace: workspace_bytes(&few, &Target::Gpu(Device::H100)), ..few };
        assert!(8 * chosen(few, Device::H100).segments >= 128);
        for whole in [Problem { workspace: 0, ..few }, problem(128, 4096, 64, 64), problem(8, 300, 64, 64)] {
            assert_eq!(chosen(whole, Device::H100).segments, 1);
        }
    }
}
