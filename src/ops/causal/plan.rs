//! Which solver of the causal product runs, how its blocks lie on the state, and how the sequences are cut.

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
    Chunked,
    Recurrent,
    Cpu,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub kernel: Kernel,
    /// For passes on the state as it is stored, and on its transpose.
    pub geometries: [Geometry; 2],
    pub block: Block,
    pub segments: i64,
    pub segment_tokens: i64,
}

impl Planner for Problem {
    type GpuPlan = Plan;
    type CpuPlan = Plan;
    const SOLVERS: Solvers<Self> = Solvers {
        gpu: &[
            GpuSolver { name: c"wgmma", plan: wgmma, preferred: |problem, _| problem.longest > 32 },
            // A few tokens are bound by the state's trip through memory, which the other kernel makes with more threads.
            GpuSolver { name: c"chunked", plan: chunked, preferred: |problem, _| problem.longest > 8 },
            GpuSolver { name: c"recurrent", plan: recurrent, preferred: always },
        ],
        cpu: &[CpuSolver { name: c"cpu_chunked", plan: cpu, preferred: |_| true }],
        per_isa: None,
    };
}

/// Shorter segments would spend more on their states than on their tokens.
const LEAST_SEGMENT_TOKENS: i64 = 256;
/// The tasks that the CPU aims for. It is not the thread count, so that results do not depend on that.
const CPU_TASKS: i64 = 16;

fn blocks_wanted(target: &Target) -> i64 {
    target.gpu().map_or(CPU_TASKS, |device| device.multiprocessors)
}

/// The workspace that serves this problem and every smaller one.
pub fn workspace_bytes(problem: &Problem, target: &Target) -> i64 {
    let most_segments = problem.longest / LEAST_SEGMENT_TOKENS;
    // Heads are only cut into segments while those number at most this. Short packed sequences have empty ones.
    let at_once = 2
        * blocks_wanted(target)
        * if problem.tokens < problem.sequences * problem.longest { problem.sequences } else { 1 };
    let per_head = problem.segment_bytes() / problem.all_heads().max(1);
    let states = per_head.saturating_mul(problem.all_heads().saturating_mul(most_segments).min(at_once));
    let room = problem.input_bytes() - Workspace::ALIGNMENT as i64;
    let statistics = problem.statistics_bytes();
    Workspace::asking_for(if most_segments < 2 {
        statistics
    } else {
        statistics.saturating_add(states).min(room).max(statistics)
    })
}

/// Cuts the sequences if their heads and strips would leave most of the machine idle. Each segment but the last then takes
/// an extra pass over its keys and values.
fn plan(problem: &Problem, target: &Target, kernel: Kernel, geometries: [Geometry; 2], block: Block) -> Plan {
    let strips = |geometry: Geometry| i64::from(geometry.strips / geometry.strips_per_block);
    let per_head = strips(geometries[0]) + if problem.backward { 2 * strips(geometries[1]) } else { 0 };
    let blocks = problem.full_heads().saturating_mul(per_head);
    let room = (problem.workspace - problem.statistics_bytes()) / problem.segment_bytes().max(1);
    let at_once = blocks_wanted(target) * if kernel == Kernel::Chunked && block.threads <= 256 { 2 } else { 1 };
    let wanted = if blocks <= blocks_wanted(target) / 2 { at_once / blocks } else { 1 };
    let segments = wanted.min(room).min(problem.longest / LEAST_SEGMENT_TOKENS).max(1);
    let unit = i64::from(WGMMA_TOKENS);
    let segment_tokens = unit * ceil_div(problem.longest, unit * segments).max(1);
    Plan { kernel, geometries, block, segments: ceil_div(problem.longest, segment_tokens).max(1), segment_tokens }
}

/// The state's rows and columns, as stored and transposed. A forward call has no transposed pass.
fn shapes(problem: &Problem) -> [[i64; 2]; 2] {
    let stored = [problem.key_dim, problem.value_dim];
    [stored, if problem.backward { [problem.value_dim, problem.key_dim] } else { stored }]
}

fn block_for(needs: [(Geometry, i64, i64); 2]) -> ([Geometry; 2], Block) {
    let [(first, threads, bytes), (second, other_threads, other_bytes)] = needs;
    (
        [first, second],
        Block { threads: threads.max(other_threads) as u32, shared_bytes: bytes.max(other_bytes) as u32, cluster: 1 },
    )
}

fn check_tensor_cores(problem: &Problem, device: &Device) -> Verdict<()> {
    device.check_tensor_cores()?;
    match problem {
        _ if problem.dtype == DType::F64 => Err("the type is f64, which tensor cores would narrow"),
        _ if problem.normalized && problem.backward => Err("the normalized form's gradients need the state in f32"),
        _ if problem.normalized && problem.dtype == DType::F16 => Err("elu + 1 can be too small for f16"),
        _ if [problem.key_dim, problem.value_dim].iter().any(|dim| dim % 8 != 0 || *dim == 0) => {
            Err("key_dim or value_dim is not a multiple of 8")
        }
        _ if !problem.in_vectors => Err("a pointer or a stride is not a multiple of 16 bytes"),
        _ => Ok(()),
    }
}

fn wgmma(problem: &Problem, device: &Device) -> Verdict<Plan> {
    check_tensor_cores(problem, device).and(device.check_hopper())?;
    let down = ceil_div(shapes(problem).iter().map(|[rows, _]| *rows).fold(1, i64::max), WARP_TILE_ROWS.into()) as i32;
    if problem.normalized || down > 2 {
        return Err("it has no normalized form, and keeps at most 128 rows of the state");
    }
    let (fixed, stage) = (3 * WGMMA_PANEL_BYTES, (1 + 2 * down) * WGMMA_PANEL_BYTES);
    // f32 has a stage for each of its three pieces, and takes two more as it is fetched.
    let depth =
        if problem.dtype == DType::F32 { 5 } else { ((device.shared_bytes as i32 - fixed) / stage).min(MAX_STAGES) };
    let geometries = shapes(problem).map(|[_, cols]| Geometry {
        down,
        across: 4,
        strips: ceil_div(cols, 64) as i32,
        strips_per_block: 1,
        depth,
    });
    let block = Block { threads: WGMMA_BLOCK_THREADS as u32, shared_bytes: (fixed + depth * stage) as u32, cluster: 1 };
    Ok(plan(problem, &Target::Gpu(*device), Kernel::Wgmma, geometries, block))
}

fn chunked(problem: &Problem, device: &Device) -> Verdict<Plan> {
    check_tensor_cores(problem, device)?;
    if problem.dtype == DType::F32 {
        return Err("the type is f32, which it would narrow");
    }
    let needs = |[rows, cols]: [i64; 2]| {
        let (down, warps) = (ceil_div(rows, WARP_TILE_ROWS.into()), i64::from(CHUNKED_THREADS - PRODUCER_THREADS) / 32);
        let across = ceil_div(cols, WARP_TILE_COLS.into()).min(warps / down - i64::from(problem.normalized)).clamp(1, 4);
        let strips = ceil_div(cols, across * i64::from(WARP_TILE_COLS));
        let (fixed, stage) = (
            i64::from(CHUNKED_HEADER_BYTES) + 2 * down * i64::from(PARTIAL_BYTES),
            (1 + 2 * down) * i64::from(PANEL_BYTES),
        );
        let stages = ((device.shared_bytes - fixed) / stage).min(MAX_STAGES.into());
        if down > 4 || stages < 2 {
            return Err("the state has over 256 rows, or its stages do not fit in shared memory");
        }
        if strips > 1 && problem.sums_in_place {
            return Err("sums_out is sums_in, and several blocks would share a head");
        }
        let threads = i64::from(PRODUCER_THREADS) + 32 * down * (across + i64::from(problem.normalized));
        let [down, across, strips, depth] = [down, across, strips, stages].map(|value| value as i32);
        Ok((Geometry { down, across, strips, strips_per_block: 1, depth }, threads, fixed + stages * stage))
    };
    let [stored, transposed] = shapes(problem);
    let (geometries, block) = block_for([needs(stored)?, needs(transposed)?]);
    Ok(plan(problem, &Target::Gpu(*device), Kernel::Chunked, geometries, block))
}

fn recurrent(problem: &Problem, device: &Device) -> Verdict<Plan> {
    let (most_bytes, real) = (device.shared_bytes.min(60 << 10), problem.real().size());
    let threads = i64::from(RECURRENT_THREADS);
    let needs = |[rows, cols]: [i64; 2], extra_row: bool, one_block: bool| {
        let (runs, cells) = (ceil_div(rows, 4), ceil_div(cols, CELL_COLS.into()).max(1));
        let down = ceil_div(4 * runs + i64::from(extra_row), CELL_ROWS.into()).max(1);
        let strips = ceil_div(cells, threads / down);
        let across = ceil_div(cells, strips);
        // For each token: a query, a key, a value, each cell's part of the output, and the denominator's parts.
        let bytes = |tokens: i64| tokens * (4 * (4 * down + across + down * across) + down) * real;
        let most_tokens = (threads / runs.max(across)).min(16);
        let tokens = (1..=most_tokens)
            .rfind(|&tokens| bytes(tokens) <= most_bytes)
            .ok_or("a token does not fit in shared memory")?;
        let [down, across, strips, depth] = [down, across, strips, tokens].map(|value| value as i32);
        Ok((
            Geometry { down, across, strips, strips_per_block: if one_block { strips } else { 1 }, depth },
            threads,
            bytes(tokens),
        ))
    };
    let ([stored, transposed], extra_row) = (shapes(problem), problem.normalized && problem.backward);
    let (geometries, block) =
        block_for([needs(stored, false, problem.sums_in_place)?, needs(transposed, extra_row, problem.sums_in_place)?]);
    Ok(plan(problem, &Target::Gpu(*device), Kernel::Recurrent, geometries, block))
}

fn cpu(problem: &Problem) -> Verdict<Plan> {
    let whole = Geometry { down: 1, across: 1, strips: 1, strips_per_block: 1, depth: 1 };
    Ok(plan(problem, &Target::Cpu, Kernel::Cpu, [whole; 2], Block { threads: 1, shared_bytes: 0, cluster: 1 }))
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
        for refused in [
            Problem { normalized: true, backward: true, ..base },
            Problem { dtype: DType::F64, ..base },
            problem(8, 1, 64, 64),
        ] {
            assert_eq!(kernels(refused), [false; 5]);
        }
    }

    #[test]
    fn every_plan_fits_its_gpu_and_covers_its_state_and_sequence() {
        for (problem, device) in every_problem().flat_map(|problem| Device::ALL.map(|device| (problem, device))) {
            for plan in Problem::SOLVERS.gpu.iter().filter_map(|solver| (solver.plan)(&problem, &device).ok()) {
                let chunked = plan.kernel != Kernel::Recurrent;
                let (rows, cols, threads) = if chunked {
                    (WARP_TILE_ROWS, WARP_TILE_COLS, CHUNKED_THREADS)
                } else {
                    (CELL_ROWS, CELL_COLS, RECURRENT_THREADS)
                };
                assert!(
                    i64::from(plan.block.shared_bytes) <= device.shared_bytes && plan.block.threads as i32 <= threads,
                    "{plan:?}"
                );
                assert!(plan.segments * plan.segment_tokens >= problem.longest, "{plan:?}");
                for (geometry, shape) in plan.geometries.iter().zip(shapes(&problem)) {
                    let covered = [geometry.down * rows, geometry.across * geometry.strips * cols].map(i64::from);
                    assert!(
                        covered[0] >= shape[0] && covered[1] >= shape[1] && geometry.down * geometry.across <= threads,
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
    fn only_a_few_long_heads_are_cut_into_segments() {
        let few = problem(8, 32768, 64, 64);
        let few = Problem { workspace: workspace_bytes(&few, &Target::Gpu(Device::H100)), ..few };
        assert!(8 * chosen(few, Device::H100).segments >= 128);
        for whole in [Problem { workspace: 0, ..few }, problem(128, 4096, 64, 64), problem(8, 300, 64, 64)] {
            assert_eq!(chosen(whole, Device::H100).segments, 1);
        }
    }
}
