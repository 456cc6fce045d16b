//! Attention's solvers: which applies, its work tiles, and what workspace it takes.

use super::params::*;
use super::problem::{Access, Mode, Problem, Tokens};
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

/// The decode kernel reads the keys once for each tile, which pays for up to two.
const DECODE_MAX_ROWS: i64 = 2 * DECODE_ROWS as i64;
/// Hopper's tiles have one head each, so fewer queries than this leave them mostly empty.
const HOPPER_MIN_QUERIES: i64 = 48;
/// Copying the keys first only pays if this many rows use them.
const HOPPER_MIN_ROWS_TO_COPY: i64 = 128;
/// The M of `wgmma`, and so one consumer warpgroup's rows.
const WARPGROUP_ROWS: i64 = 64;
/// The widest head that the tensor-core kernels are compiled for.
const MAX_TENSOR_CORE_DIM: i64 = 256;
/// The CTAs of the `mma` and `simt` kernels that a multiprocessor runs at once, by their launch bounds.
const PORTABLE_OCCUPANCY: i64 = 2;
/// No multiprocessor's resident CTAs hold more rows than this.
const MAX_RESIDENT_ROWS: i64 = 256;
/// Fewer keys are not worth a CTA.
const MIN_KEYS_PER_SPLIT: i64 = 128;
/// Tall tiles have more results to merge, so a split also needs this many keys for each of its rows.
const MIN_KEYS_PER_SPLIT_ROW: i64 = 4;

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
    pub workspace: WorkspaceBytes,
}

/// The sizes of the workspace's parts, which lie in this order. Any may be 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WorkspaceBytes {
    /// TMA-compatible copies of the inputs.
    pub q: i64,
    pub k: i64,
    pub v: i64,
    /// FP8's promoted accumulators.
    pub promoted: i64,
    /// Split-KV's results.
    pub partials: i64,
}

impl WorkspaceBytes {
    /// With each part starting on a cache line.
    fn aligned(self) -> Self {
        const LINE: i64 = 128;
        let pad = |bytes| ceil_div(bytes, LINE) * LINE;
        Self {
            q: pad(self.q),
            k: pad(self.k),
            v: pad(self.v),
            promoted: pad(self.promoted),
            partials: pad(self.partials),
        }
    }

    fn total(&self) -> i64 {
        self.q + self.k + self.v + self.promoted + self.partials
    }
}

impl Planner for Problem {
    type GpuPlan = Plan;
    type CpuPlan = ();
    const SOLVERS: Solvers<Self> = Solvers {
        gpu: &[
            GpuSolver {
                name: c"decode",
                plan: decode,
                preferred: |problem, _| problem.typical_queries() * problem.group <= DECODE_MAX_ROWS,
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

fn fills_hopper_tiles(problem: &Problem, queries: i64) -> bool {
    queries >= HOPPER_MIN_QUERIES && (problem.is_plain() || queries * problem.group >= HOPPER_MIN_ROWS_TO_COPY)
}

impl Tiling {
    /// For `heads` heads of these tokens, with `pack` of them side by side if their rows can be counted in 32 bits.
    pub fn new(tokens: Tokens, sequences: i64, heads: i64, pack: i64, rows: i32) -> Self {
        let pack = if tokens.longest * pack < MAX_EXTENT { pack.max(1) } else { 1 };
        let tall = i64::from(rows);
        let each = ceil_div(tokens.longest * pack, tall);
        let all = tokens.all * pack / tall + sequences;
        let varlen = tokens.packed && all < each.saturating_mul(sequences);
        Self {
            rows,
            pack: pack as i32,
            head_groups: (heads / pack) as i32,
            varlen,
            tiles: if varlen { all } else { each },
        }
    }

    /// How many times there are `tiles` tiles.
    pub fn all_head_groups(&self, sequences: i64) -> i64 {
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

    /// Each row has its output and two statistics.
    fn partial_bytes(&self, rows: i64) -> i64 {
        rows.saturating_mul(DType::F32.size() * (self.width() + 2))
    }

    fn max_splits(&self) -> i64 {
        if self.is_strict() { 1 } else { (self.visible_keys / MIN_KEYS_PER_SPLIT).clamp(1, MAX_SPLITS.into()) }
    }
}

/// What a solver chose, before split-KV.
struct Choice {
    kernel: Kernel,
    block: Block,
    /// See [`Tiling`].
    rows: i64,
    pack: i64,
    /// The CTAs that the GPU runs at once.
    resident: i64,
}

/// Tiles the queries, and splits the keys if the tiles alone would not fill the GPU.
fn plan(problem: &Problem, choice: Choice, workspace: WorkspaceBytes) -> Verdict<Plan> {
    let Choice { kernel, block, rows, pack, resident } = choice;
    let mut workspace = workspace.aligned();
    let spare = problem.workspace - workspace.total();
    if spare < 0 {
        return Err("the workspace cannot hold its copies of the inputs");
    }
    let tiling = Tiling::new(problem.queries, problem.sequences, problem.heads(), pack, rows as i32);
    let m_blocks = ceil_div(problem.typical_queries() * i64::from(tiling.pack), rows);
    let tiles = problem.sequences * i64::from(tiling.head_groups) * m_blocks;
    let split_bytes = problem.partial_bytes(problem.queries.all * problem.heads());

    let to_fill_the_gpu = resident / tiles.max(1);
    let worthwhile = problem.max_splits().min(problem.visible_keys / (MIN_KEYS_PER_SPLIT_ROW * rows));
    let with_room = spare / split_bytes.max(1);
    let splits = to_fill_the_gpu.min(worthwhile).min(with_room).max(1);
    workspace.partials = if splits > 1 { splits * split_bytes } else { 0 };
    Ok(Plan { kernel, tiling, splits, block, workspace })
}

fn block(threads: i32, tile_bytes: i64) -> Block {
    Block { threads: threads as u32, shared_bytes: (tile_bytes + i64::from(CONTROL_BYTES)) as u32, cluster: 1 }
}

fn check_tensor_cores(problem: &Problem, device: &Device) -> Verdict<()> {
    device.check_tensor_cores()?;
    match problem {
        _ if problem.dtype == DType::F32 => Err("the inputs are f32, which tensor cores would narrow"),
        _ if problem.head_dim > MAX_TENSOR_CORE_DIM => Err("head_dim is over 256"),
        _ => Ok(()),
    }
}

fn decode(problem: &Problem, device: &Device) -> Verdict<Plan> {
    /// A second CTA on each multiprocessor only repays the merge on contexts longer than this.
    const LONG_CONTEXT: i64 = 4096;
    /// The kernel pads the rows of Q and of each warp's O against bank conflicts.
    const Q_PADDING_BYTES: i64 = 64;
    const O_PADDING_BYTES: i64 = 16;

    check_tensor_cores(problem, device)?;
    if problem.is_strict() {
        return Err("it makes one pass, and strict mode needs two");
    }
    if problem.kv_dtype == DType::E4M3Fnuz {
        return Err("it has no FNUZ form");
    }
    if !(problem.k.in_vectors && problem.v.in_vectors) {
        return Err("head_dim, or the address or a stride of k or v, is not a multiple of 8 elements");
    }
    let rows = i64::from(DECODE_ROWS);
    let warps = i64::from(DECODE_THREADS / 32);
    let q_bytes = rows * (DType::F16.size() * problem.padded_dim() + Q_PADDING_BYTES);
    let o_bytes = rows * (DType::F32.size() * problem.padded_dim() + O_PADDING_BYTES);
    let block = block(DECODE_THREADS, q_bytes + warps * o_bytes);
    let resident = device.multiprocessors * if problem.visible_keys > LONG_CONTEXT { 2 } else { 1 };
    let choice = Choice { kernel: Kernel::Decode, block, rows, pack: problem.group, resident };
    plan(problem, choice, WorkspaceBytes::default())
}

/// The Hopper kernel for a problem, and the workspace that it cannot do without.
fn hopper_form(problem: &Problem, device: &Device) -> Verdict<(Kernel, WorkspaceBytes)> {
    let Problem { q, k, v, out, .. } = *problem;
    let simple = !problem.has_options && !problem.paged;
    if problem.keys.longest == 0 || problem.sequences >= MAX_EXTENT {
        return Err("there are no keys, or too many sequences for a tensor map");
    }

    // FP8's fast mode reads q and k in place, and transposes v.
    let fast = problem.mode == Some(Mode::Fast) && problem.dtype == DType::E4M3 && simple;
    let tma_compatible = q.tma_compatible && k.tma_compatible && v.tma_compatible;
    if fast && tma_compatible && k.in_vectors && v.in_vectors && out.in_vectors {
        let tiling = problem.transposed_tiling();
        let tiles = tiling.all_head_groups(problem.sequences) * tiling.tiles;
        if tiles < MAX_EXTENT {
            let v = tiles * i64::from(TRANSPOSED_KEYS) * problem.head_dim;
            // The widest heads leave no shared memory for the promoted accumulators.
            let dim = problem.padded_dim();
            let [.., warpgroups] = HOPPER_WARPGROUPS;
            let rows = device.multiprocessors * WARPGROUP_ROWS * i64::from(warpgroups);
            let promoted = if dim == MAX_TENSOR_CORE_DIM { rows * dim * DType::F32.size() } else { 0 };
            return Ok((Kernel::Fast, WorkspaceBytes { v, promoted, ..Default::default() }));
        }
    }

    // The others need TMA-compatible inputs of 16 bits, and copy those that are not.
    let copy_bytes = |access: Access, dtype: DType, heads: i64| {
        if access.tma_compatible && dtype.size() == 2 { 0 } else { DType::F16.size() * heads * problem.width() }
    };
    let k = copy_bytes(k, problem.kv_dtype, problem.keys.all * problem.kv_heads);
    let v = copy_bytes(v, problem.kv_dtype, problem.keys.all * problem.kv_heads);
    let kernel = match problem.is_strict() {
        true if !simple => return Err("its strict mode takes no cache, bias, ALiBi, soft-capping or dropout"),
        _ if problem.paged && k + v > MAX_GATHERED_BYTES => return Err(TOO_MANY_PAGES),
        true => Kernel::Strict,
        false if problem.is_plain() => Kernel::Plain,
        false => Kernel::Options,
    };
    let q = copy_bytes(q, problem.dtype, problem.queries.all * problem.heads());
    Ok((kernel, WorkspaceBytes { q, k, v, ..Default::default() }))
}

fn wgmma(problem: &Problem, device: &Device) -> Verdict<Plan> {
    check_tensor_cores(problem, device).and(device.check_hopper())?;
    let (kernel, workspace) = hopper_form(problem, device)?;
    let consumers =
        if kernel == Kernel::Options { HOPPER_OPTIONS_WARPGROUPS } else { HOPPER_WARPGROUPS[problem.size_class()] };
    // One more warpgroup is the producer.
    let block = Block { threads: 128 * (consumers as u32 + 1), shared_bytes: HOPPER_SHARED_BYTES as u32, cluster: 1 };
    let rows = WARPGROUP_ROWS * i64::from(consumers);
    plan(problem, Choice { kernel, block, rows, pack: 1, resident: device.multiprocessors }, workspace)
}

fn mma(problem: &Problem, device: &Device) -> Verdict<Plan> {
    check_tensor_cores(problem, device)?;
    let in_vectors = [problem.q, problem.k, problem.v, problem.out].iter().all(|access| access.in_vectors);
    // The plain kernel's taller tiles only pay if the other's would overflow.
    let tall = problem.typical_queries() * problem.group > MMA_OPTIONS_BLOCK_M.into();
    let plain = problem.is_plain() && in_vectors && tall;
    let kernel = if plain { Kernel::MmaPlain } else { Kernel::MmaOptions };
    let rows = i64::from(if plain { MMA_BLOCK_M[problem.size_class()] } else { MMA_OPTIONS_BLOCK_M });
    // A tile of Q, and an n-block each of K and V.
    let tile_bytes = (rows + 2 * i64::from(MMA_BLOCK_N)) * DType::F16.size() * problem.padded_dim();
    let block = block(MMA_THREADS, tile_bytes);
    if i64::from(block.shared_bytes) > device.shared_bytes {
        return Err("this GPU has too little shared memory");
    }
    let resident = PORTABLE_OCCUPANCY * device.multiprocessors;
    plan(problem, Choice { kernel, block, rows, pack: problem.group, resident }, WorkspaceBytes::default())
}

fn simt(problem: &Problem, device: &Device) -> Verdict<Plan> {
    let ctas_per_tile = ceil_div(problem.head_dim.max(1), SIMT_COLS.into());
    let resident = PORTABLE_OCCUPANCY * device.multiprocessors / ctas_per_tile;
    let block = Block { threads: SIMT_THREADS as u32, shared_bytes: 0, cluster: 1 };
    let choice = Choice { kernel: Kernel::Simt, block, rows: SIMT_ROWS.into(), pack: problem.group, resident };
    plan(problem, choice, WorkspaceBytes::default())
}

/// What the solvers want for this problem and any smaller one.
pub fn workspace_bytes(problem: &Problem, device: &Device, forced: Option<&CStr>) -> i64 {
    let on_hopper = forced.map_or(fills_hopper_tiles(problem, problem.queries.longest), |name| name == c"wgmma");
    let copies = match hopper_form(problem, device) {
        _ if !on_hopper || check_tensor_cores(problem, device).and(device.check_hopper()).is_err() => 0,
        Ok((_, workspace)) => workspace.aligned().total(),
        Err(reason) => MAX_GATHERED_BYTES * i64::from(reason == TOO_MANY_PAGES),
    };
    // Split-KV never goes beyond one wave.
    let split_rows = (problem.queries.all * problem.heads()).saturating_mul(problem.max_splits());
    let rows = split_rows.min(MAX_RESIDENT_ROWS * device.multiprocessors);
    let partials = if problem.max_splits() > 1 { problem.partial_bytes(rows) } else { 0 };
    Workspace::asking_for(copies + partials)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(dtype: DType, [sequences, kv_heads, group, queries, keys, head_dim]: [i64; 6]) -> Problem {
        let tokens = |longest| Tokens { all: sequences * longest, longest, packed: false };
        let access = Access { in_vectors: head_dim % 8 == 0, tma_compatible: head_dim % 16 == 0 };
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
            q: access,
            k: access,
            v: access,
            out: access,
            workspace: 1 << 50,
        }
    }

    fn chosen(problem: &Problem, device: Device) -> Plan {
        Problem::SOLVERS.on_gpu(problem, &device, None).unwrap().1
    }

    #[test]
    fn each_kind_of_call_gets_its_kernel() {
        let prefill = [4, 8, 4, 4096, 4096, 128];
        let step = [1, 8, 4, 1, 32768, 128];
        let halves = problem(DType::BF16, prefill);
        let fp8 = problem(DType::E4M3, prefill);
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
                    let access = Access { tma_compatible: plain.q.tma_compatible && !paged, ..plain.q };
                    Problem { paged, q: access, k: access, v: access, ..plain }
                };
                for (large, small) in shapes.iter().flat_map(|large| shapes.iter().map(move |small| (large, small))) {
                    let given = workspace_bytes(&sized(*large), &device, None) - Workspace::ALIGNMENT as i64;
                    let best = chosen(&sized(*small), device);
                    let limited = chosen(&Problem { workspace: given.max(0), ..sized(*small) }, device);
                    assert!(
                        i64::from(limited.block.shared_bytes) <= device.shared_bytes
                            && limited.workspace.total() <= given.max(0)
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
