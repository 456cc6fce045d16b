//! Attention's solvers: which applies, how it cuts up the work, and what workspace it takes.

use super::params::*;
use super::problem::{Mode, Problem, Tokens};
use crate::base::extent::ceil_div;
use crate::base::{DType, Verdict};
use crate::call::{GpuSolver, Planner, Solvers, always};
use crate::runtime::memory::Workspace;
use crate::runtime::tensor_map::MAX_EXTENT;
use crate::runtime::{Block, Device};
use std::ffi::CStr;

/// The most that is spent on gathering pages. A loose bound on the lengths could otherwise ask for any amount.
const MAX_GATHERED_BYTES: i64 = 256 << 20;
const TOO_MANY_PAGES: &str = "gathering the pages would take over 256 MB";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    Decode,
    /// Hopper's: with no rare option, with them, FP8's strict mode, and its fast one.
    Plain,
    Options,
    Strict,
    Fast,
    MmaPlain,
    MmaOptions,
    Simt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub kernel: Kernel,
    pub tiling: Tiling,
    pub splits: i64,
    pub block: Block,
    /// The workspace's parts, in order: copies of q, k and v, FP8's promoted, and the splits' results.
    pub bytes: [i64; 5],
}

impl Planner for Problem {
    type GpuPlan = Plan;
    type CpuPlan = ();
    const SOLVERS: Solvers<Self> = Solvers {
        gpu: &[
            GpuSolver {
                name: c"decode",
                plan: decode,
                preferred: |problem, _| problem.typical_queries() * problem.group <= 2 * i64::from(DECODE_ROWS),
            },
            GpuSolver {
                name: c"wgmma",
                plan: wgmma,
                preferred: |problem, _| fills_hopper_tiles(problem, problem.typical_queries()),
            },
            GpuSolver { name: c"mma", plan: mma, preferred: always },
            GpuSolver { name: c"simt", plan: simt, preferred: always },
        ],
        cpu: &[],
        per_isa: Some(()),
    };
}

/// Hopper's tiles have one head each, and copying the keys first only pays if many rows use them.
fn fills_hopper_tiles(problem: &Problem, queries: i64) -> bool {
    queries >= 48 && (problem.is_plain() || queries * problem.group >= 128)
}

impl Tiling {
    /// For `heads` heads of these tokens, with `pack` of them side by side if their rows can be counted in 32 bits.
    pub fn new(tokens: Tokens, sequences: i64, heads: i64, pack: i64, rows: i32) -> Self {
        let (pack, tall) = (if tokens.longest * pack < MAX_EXTENT { pack.max(1) } else { 1 }, i64::from(rows));
        let (each, all) = (ceil_div(tokens.longest * pack, tall), tokens.all * pack / tall + sequences);
        let varlen = tokens.packed && all < each.saturating_mul(sequences);
        Self {
            rows,
            pack: pack as i32,
            head_groups: (heads / pack) as i32,
            varlen,
            tiles: if varlen { all } else { each },
        }
    }

    /// The runs of `tiles` tiles.
    pub fn runs(&self, sequences: i64) -> i64 {
        i64::from(self.head_groups) * if self.varlen { 1 } else { sequences }
    }
}

impl Problem {
    /// Which of the three compiled head sizes serves this one.
    pub fn size_class(&self) -> usize {
        (self.padded_dim() / 64).ilog2() as usize
    }

    /// A row's floats in the splits' results, and its elements in a widened copy.
    pub fn width(&self) -> i64 {
        ceil_div(self.head_dim, 8) * 8
    }

    /// The tiles of keys in each head of FP8's transposed values.
    pub fn transposed_tiling(&self) -> Tiling {
        Tiling::new(self.keys, self.sequences, self.kv_heads, 1, TRANSPOSED_KEYS)
    }

    fn split_bytes(&self, rows: i64) -> i64 {
        rows.saturating_mul(4 * (self.width() + 2))
    }

    /// As many as leave each enough keys to be worth a block.
    fn max_splits(&self) -> i64 {
        if self.is_strict() { 1 } else { (self.visible_keys / 128).clamp(1, MAX_SPLITS.into()) }
    }
}

fn aligned(bytes: i64) -> i64 {
    ceil_div(bytes, 128) * 128
}

/// Cuts up the queries, and splits the keys if that leaves some of the `slots` for blocks empty.
fn launch(
    problem: &Problem,
    kernel: Kernel,
    [rows, pack]: [i64; 2],
    block: Block,
    slots: i64,
    mut bytes: [i64; 5],
) -> Verdict<Plan> {
    bytes = bytes.map(aligned);
    let spare = problem.workspace - bytes.iter().sum::<i64>();
    if spare < 0 {
        return Err("the workspace cannot hold its copies of the inputs");
    }
    let tiling = Tiling::new(problem.queries, problem.sequences, problem.heads(), pack, rows as i32);
    let busy =
        problem.sequences * i64::from(tiling.head_groups) * ceil_div(problem.typical_queries() * i64::from(tiling.pack), rows);
    let each = problem.split_bytes(problem.queries.all * problem.heads());
    // Tall tiles have more results to merge.
    let worthwhile = problem.max_splits().min(problem.visible_keys / (4 * rows));
    let splits = (slots / busy.max(1)).min(worthwhile).min(spare / each.max(1)).max(1);
    bytes[4] = if splits > 1 { splits * each } else { 0 };
    Ok(Plan { kernel, tiling, splits, block, bytes })
}

fn block(threads: i32, tile_bytes: i64) -> Block {
    Block { threads: threads as u32, shared_bytes: (tile_bytes + i64::from(CONTROL_BYTES)) as u32, cluster: 1 }
}

fn check_tensor_cores(problem: &Problem, device: &Device) -> Verdict<()> {
    device.check_tensor_cores()?;
    match problem {
        _ if problem.dtype == DType::F32 => Err("the inputs are f32, which tensor cores would narrow"),
        _ if problem.head_dim > 256 => Err("head_dim is over 256"),
        _ => Ok(()),
    }
}

fn decode(problem: &Problem, device: &Device) -> Verdict<Plan> {
    check_tensor_cores(problem, device)?;
    if problem.is_strict() {
        return Err("it makes one pass, and strict mode needs two");
    }
    if problem.kv_dtype == DType::E4M3Fnuz {
        return Err("it has no FNUZ form");
    }
    if problem.in_vectors[1..3] != [true; 2] {
        return Err("head_dim, or the address or a stride of k or v, is not a multiple of 8 elements");
    }
    let (rows, warps, dim) = (i64::from(DECODE_ROWS), i64::from(DECODE_THREADS / 32), problem.padded_dim());
    let block = block(DECODE_THREADS, rows * (2 * dim + 64) + warps * rows * 4 * (dim + 4));
    // A second block on each multiprocessor only repays the merging on long contexts.
    let slots = device.multiprocessors * if problem.visible_keys > 4096 { 2 } else { 1 };
    launch(problem, Kernel::Decode, [rows, problem.group], block, slots, [0; _])
}

/// The Hopper kernel for a problem, and the bytes of the copies and promoted that it needs.
fn hopper_form(problem: &Problem, device: &Device) -> Verdict<(Kernel, [i64; 5])> {
    let simple = !problem.has_options && !problem.paged;
    if problem.keys.longest == 0 || problem.sequences >= MAX_EXTENT {
        return Err("there are no keys, or too many sequences for a tensor map");
    }
    let fast = problem.mode == Some(Mode::Fast) && problem.dtype == DType::E4M3 && simple;
    if fast && problem.tma_compatible == [true; 3] && problem.in_vectors[1..] == [true; 3] {
        let (tiling, dim) = (problem.transposed_tiling(), problem.padded_dim());
        let tiles = tiling.all_head_groups(problem.sequences) * tiling.tiles;
        if tiles < MAX_EXTENT {
            // The widest heads leave no shared memory for the promoted.
            let promoted =
                if dim == 256 { device.multiprocessors * 64 * i64::from(HOPPER_WARPGROUPS[2]) * dim * 4 } else { 0 };
            return Ok((Kernel::Fast, [0, 0, tiles * i64::from(TRANSPOSED_KEYS) * problem.head_dim, promoted, 0]));
        }
    }
    let copy = |side: usize, dtype: DType, values: i64| {
        if problem.tma_compatible[side] && dtype.size() == 2 { 0 } else { 2 * values * problem.width() }
    };
    let [k, v] = [1, 2].map(|side| copy(side, problem.kv_dtype, problem.keys.all * problem.kv_heads));
    let kernel = match problem.is_strict() {
        true if !simple => return Err("its strict mode takes no cache, bias, ALiBi, soft-capping or dropout"),
        _ if problem.paged && k + v > MAX_GATHERED_BYTES => return Err(TOO_MANY_PAGES),
        true => Kernel::Strict,
        false if problem.is_plain() => Kernel::Plain,
        false => Kernel::Options,
    };
    Ok((kernel, [copy(0, problem.dtype, problem.queries.all * problem.heads()), k, v, 0, 0]))
}

fn wgmma(problem: &Problem, device: &Device) -> Verdict<Plan> {
    check_tensor_cores(problem, device).and(device.check_hopper())?;
    let (kernel, bytes) = hopper_form(problem, device)?;
    let groups = if kernel == Kernel::Options { HOPPER_OPTIONS_WARPGROUPS } else { HOPPER_WARPGROUPS[problem.size_class()] };
    let block = Block { threads: 128 * (groups as u32 + 1), shared_bytes: HOPPER_SHARED_BYTES as u32, cluster: 1 };
    launch(problem, kernel, [64 * i64::from(groups), 1], block, device.multiprocessors, bytes)
}

fn mma(problem: &Problem, device: &Device) -> Verdict<Plan> {
    check_tensor_cores(problem, device)?;
    let plain = problem.is_plain() && problem.in_vectors == [true; 4] && problem.typical_queries() * problem.group > 64;
    let (kernel, rows) = match plain {
        true => (Kernel::MmaPlain, MMA_BLOCK_M[problem.size_class()].into()),
        false => (Kernel::MmaOptions, MMA_OPTIONS_BLOCK_M.into()),
    };
    let block = block(MMA_THREADS, (rows + 2 * i64::from(MMA_BLOCK_N)) * 2 * problem.padded_dim());
    if i64::from(block.shared_bytes) > device.shared_bytes {
        return Err("this GPU has too little shared memory");
    }
    launch(problem, kernel, [rows, problem.group], block, 2 * device.multiprocessors, [0; _])
}

fn simt(problem: &Problem, device: &Device) -> Verdict<Plan> {
    let slots = 2 * device.multiprocessors / ceil_div(problem.head_dim.max(1), SIMT_COLS.into());
    let block = Block { threads: SIMT_THREADS as u32, shared_bytes: 0, cluster: 1 };
    launch(problem, Kernel::Simt, [SIMT_ROWS.into(), problem.group], block, slots, [0; _])
}

/// What the solvers want for this problem and any smaller one.
pub fn workspace_bytes(problem: &Problem, device: &Device, forced: Option<&CStr>) -> i64 {
    let on_hopper = forced.map_or(fills_hopper_tiles(problem, problem.queries.longest), |name| name == c"wgmma");
    let copies = match hopper_form(problem, device) {
        _ if !on_hopper || check_tensor_cores(problem, device).and(device.check_hopper()).is_err() => 0,
        Ok((_, bytes)) => bytes.map(aligned).iter().sum(),
        Err(reason) => MAX_GATHERED_BYTES * i64::from(reason == TOO_MANY_PAGES),
    };
    // Splits only fill empty slots, and no multiprocessor's slots hold more rows than this.
    let rows =
        (problem.queries.all * problem.heads()).saturating_mul(problem.max_splits()).min(256 * device.multiprocessors);
    Workspace::asking_for(copies + if problem.max_splits() > 1 { problem.split_bytes(rows) } else { 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(dtype: DType, [sequences, kv_heads, group, queries, keys, head_dim]: [i64; 6]) -> Problem {
        let tokens = |longest| Tokens { all: sequences * longest, longest, packed: false };
        Problem {
            dtype,
            kv_dtype: dtype,
            mode: (dtype.size() == 1).then_some(Mode::Fast),
            sequences,
            kv_heads,
            group,
            head_dim,
            queries: tokens(queries),
            keys: tokens(keys),
            paged: false,
            ragged: false,
            visible_keys: keys,
            triangular: false,
            has_options: false,
            in_vectors: [head_dim % 8 == 0; _],
            tma_compatible: [head_dim % 16 == 0; _],
            workspace: 1 << 50,
        }
    }

    fn chosen(problem: &Problem, device: Device) -> Plan {
        Problem::SOLVERS.on_gpu(problem, &device, None).unwrap().1
    }

    #[test]
    fn each_kind_of_call_gets_its_kernel() {
        let (prefill, step) = ([4, 8, 4, 4096, 4096, 128], [1, 8, 4, 1, 32768, 128]);
        let (halves, fp8) = (problem(DType::BF16, prefill), problem(DType::E4M3, prefill));
        let kernels =
            |problem| [Device::H100, Device::RTX_4090, Device::T4].map(|device| chosen(&problem, device).kernel);
        assert_eq!(kernels(halves), [Kernel::Plain, Kernel::MmaPlain, Kernel::Simt]);
        assert_eq!(kernels(Problem { paged: true, ..halves }), [Kernel::Options, Kernel::MmaOptions, Kernel::Simt]);
        assert_eq!(kernels(fp8), [Kernel::Fast, Kernel::MmaOptions, Kernel::Simt]);
        assert_eq!(kernels(Problem { mode: Some(Mode::Strict), ..fp8 })[0], Kernel::Strict);
        assert_eq!(kernels(Problem { workspace: 0, ..fp8 })[0], Kernel::MmaOptions);
        assert_eq!(kernels(problem(DType::F16, step)), [Kernel::Decode, Kernel::Decode, Kernel::Simt]);
        assert_eq!(kernels(problem(DType::F32, prefill)), [Kernel::Simt; 3]);
        assert_eq!(chosen(&problem(DType::F16, step), Device::H100).splits, 33);
    }

    #[test]
    fn the_workspace_serves_smaller_calls_and_plans_fit_their_gpus() {
        let shapes = [1, 7].into_iter().flat_map(|batch| [1, 5, 100, 3000].map(|queries| (batch, queries)));
        let shapes: Vec<_> =
            shapes.flat_map(|(batch, queries)| [1, 700, 50000].map(|keys| [batch, queries, keys])).collect();
        for (device, dtype) in Device::ALL
            .into_iter()
            .flat_map(|device| [DType::F32, DType::BF16, DType::E4M3].map(|dtype| (device, dtype)))
        {
            for (dim, paged) in [8, 64, 91, 128, 256, 2048].into_iter().flat_map(|dim| [(dim, false), (dim, true)]) {
                let sized = |[batch, queries, keys]: [i64; 3]| {
                    let plain = problem(dtype, [batch, 2, 4, queries, keys, dim]);
                    Problem { paged, tma_compatible: plain.tma_compatible.map(|can| can && !paged), ..plain }
                };
                for (large, small) in shapes.iter().flat_map(|large| shapes.iter().map(move |small| (large, small))) {
                    let given = workspace_bytes(&sized(*large), &device, None) - Workspace::ALIGNMENT as i64;
                    let (best, limited) = (
                        chosen(&sized(*small), device),
                        chosen(&Problem { workspace: given.max(0), ..sized(*small) }, device),
                    );
                    assert!(
                        i64::from(limited.block.shared_bytes) <= device.shared_bytes
                            && limited.bytes.iter().sum::<i64>() <= given.max(0)
                    );
                    assert!(
                        best == limited || small.iter().zip(large).any(|(a, b)| a > b),
                        "{best:?}, {limited:?} for {large:?}"
                    );
                }
            }
        }
    }

    #[test]
    fn the_workspace_grows_no_faster_than_the_length() {
        for mode in [Mode::Fast, Mode::Strict] {
            let wanted = |length| {
                let problem = Problem { mode: Some(mode), ..problem(DType::E4M3, [1, 8, 1, length, length, 128]) };
                workspace_bytes(&problem, &Device::H100, None)
            };
            assert!(wanted(1 << 20) <= 16 * wanted(1 << 16));
        }
    }
}
