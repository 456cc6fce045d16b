//! Hopper's solvers: the form of the kernel, how it reaches its inputs, and its tiles.

use super::{
    Choice, Kernel, MAX_NARROW_DIM, Plan, WorkspaceBytes, check_narrow, check_wide, size_class, split, whole_lines,
};
use crate::base::extent::ceil_div;
use crate::base::{DType, Verdict};
use crate::ops::attention::params::*;
use crate::ops::attention::problem::{Access, Mode, Problem};
use crate::runtime::tensor_map::MAX_EXTENT;
use crate::runtime::{Block, Device};

/// Copying the keys first only pays if this many rows use them.
const MIN_ROWS_TO_COPY: i64 = 128;
/// A TMA box starts on a group of the swizzle.
const SWIZZLE_ROWS: i64 = 8;

/// Whether TMA can load this input of the 16-bit kernels as it is.
fn is_loadable(access: Access, dtype: DType) -> bool {
    access.tma_compatible && dtype.size() == 2
}

/// Whether TMA loads both K and V as they are.
pub fn loads_in_place(problem: &Problem) -> bool {
    let loadable = [problem.k, problem.v].iter().all(|&access| is_loadable(access, problem.kv_dtype));
    is_fast(problem) || (loadable && problem.page_size % SWIZZLE_ROWS == 0)
}

/// Whether FP8's fast mode can run on FP8 tensor cores, which read all inputs in place.
fn is_fast(problem: &Problem) -> bool {
    let Problem { q, k, v, out, page_size, .. } = *problem;
    let applies = problem.mode == Some(Mode::Fast) && [problem.dtype, problem.kv_dtype] == [DType::E4M3; 2];
    let reachable = [q, k, v].iter().all(|x| x.tma_compatible) && out.in_vectors && page_size % SWIZZLE_ROWS == 0;
    applies && reachable && !problem.has_options && !problem.batch_invariant && problem.padded_dim() <= MAX_NARROW_DIM
}

/// A cache is never copied. Neither is an invariant call's input, since its kernel would then depend on the workspace.
fn may_copy_keys(problem: &Problem) -> bool {
    !problem.paged && !problem.batch_invariant
}

fn pays_at(problem: &Problem, queries: i64) -> bool {
    loads_in_place(problem) || !may_copy_keys(problem) || queries * problem.group >= MIN_ROWS_TO_COPY
}

pub fn is_preferred(problem: &Problem, _: &Device) -> bool {
    pays_at(problem, problem.typical_queries())
}

/// For this problem or any smaller one.
pub fn may_be_preferred(problem: &Problem) -> bool {
    pays_at(problem, problem.queries.longest)
}

/// A kernel, and the workspace that it cannot do without.
struct Form {
    kernel: Kernel,
    gathers: bool,
    workspace: WorkspaceBytes,
}

/// All but the fast form multiply in 16 bits, and copy or gather the inputs that TMA cannot load so.
fn form(problem: &Problem, device: &Device) -> Verdict<Form> {
    device.check_hopper()?;
    if problem.keys.longest == 0 || problem.sequences >= MAX_EXTENT {
        return Err("there are no keys, or too many sequences for a tensor map");
    }
    if is_fast(problem) {
        // The widest heads leave no shared memory for the promoted accumulators.
        let dim = problem.padded_dim();
        let rows = device.multiprocessors * i64::from(WARPGROUP_ROWS * HOPPER_WARPGROUPS[size_class(dim)]);
        let promoted = if dim == MAX_NARROW_DIM { rows * dim * DType::F32.size() } else { 0 };
        return Ok(Form {
            kernel: Kernel::Fast,
            gathers: false,
            workspace: WorkspaceBytes { promoted, ..Default::default() },
        });
    }
    let gathers = !loads_in_place(problem) && !may_copy_keys(problem);
    let kernel = match problem.is_strict() {
        true if problem.has_options || !may_copy_keys(problem) => {
            return Err("its strict mode takes no cache, bias, ALiBi, soft-capping, dropout, tree or batch_invariant");
        }
        _ if gathers && !(problem.k.in_vectors && problem.v.in_vectors) => {
            return Err(
                "it gathers these keys and values, and a size, address or stride is not a multiple of 8 elements",
            );
        }
        _ if problem.batch_invariant && !is_loadable(problem.q, problem.dtype) => {
            return Err("batch_invariant rules out a copy of q, which is FP8 or unaligned");
        }
        true => Kernel::Strict,
        false if problem.padded_dim() > MAX_NARROW_DIM => Kernel::Wide,
        false if problem.is_plain() && !gathers => Kernel::Plain,
        false => Kernel::Options,
    };
    let copy = |in_place: bool, heads: i64, dim: i64| {
        if in_place { 0 } else { whole_lines(heads * Problem::widened_bytes(dim)) }
    };
    let kv =
        |access, dim| copy(gathers || is_loadable(access, problem.kv_dtype), problem.keys.all * problem.kv_heads, dim);
    let q = copy(is_loadable(problem.q, problem.dtype), problem.queries.all * problem.heads(), problem.head_dim);
    let copies = [q, kv(problem.k, problem.head_dim), kv(problem.v, problem.value_dim)];
    Ok(Form { kernel, gathers, workspace: WorkspaceBytes { copies, ..Default::default() } })
}

impl Problem {
    /// A head of `dim` elements in a widened copy.
    pub fn widened_bytes(dim: i64) -> i64 {
        ceil_div(dim, 8) * 8 * DType::F16.size()
    }
}

pub fn least_workspace(problem: &Problem, device: &Device) -> i64 {
    let form = check_narrow(problem, device).or(check_wide(problem, device)).and_then(|()| form(problem, device));
    form.map_or(0, |form| form.workspace.total())
}

/// A tile is one TMA box: whole tokens of some of a group's heads. This is the packing with the fewest tiles, and of
/// those the fewest tokens in each, which wastes least under a causal mask.
fn tiling(problem: &Problem, block_m: i64) -> Tiling {
    let packs = (2..=problem.group.min(block_m)).rev();
    let packs = packs.filter(|&pack| problem.group % pack == 0 && Tiling::can_pack(problem.queries, pack));
    let of = |pack| problem.query_tiling(pack, (block_m / pack * pack) as i32);
    packs.chain([1]).map(of).min_by_key(|tiling| tiling.all_tiles(problem.sequences)).unwrap_or(of(1))
}

fn plan(problem: &Problem, device: &Device) -> Verdict<Plan> {
    let Form { kernel, gathers, workspace } = form(problem, device)?;
    let dim = match kernel {
        Kernel::Plain => problem.plain_dim(),
        Kernel::Wide => WIDE_KEY_DIM.into(),
        _ => problem.padded_dim(),
    };
    let (consumers, block_n) = match kernel {
        Kernel::Wide => (HOPPER_OPTIONS_WARPGROUPS, HOPPER_WIDE_BLOCK_N),
        Kernel::Options => (HOPPER_OPTIONS_WARPGROUPS, HOPPER_OPTIONS_BLOCK_N[size_class(dim)]),
        Kernel::Fast => (HOPPER_WARPGROUPS[size_class(dim)], HOPPER_FP8_BLOCK_N),
        _ => (HOPPER_WARPGROUPS[size_class(dim)], HOPPER_BLOCK_N[size_class(dim)]),
    };
    // One more warpgroup is the producer.
    let block = Block { threads: 128 * (consumers as u32 + 1), shared_bytes: HOPPER_SHARED_BYTES as u32, cluster: 1 };
    let tiling = tiling(problem, (WARPGROUP_ROWS * if kernel == Kernel::Wide { 1 } else { consumers }).into());
    // An unpaged call's page size is 0, which any box divides.
    let block_n = i64::from(block_n);
    let box_keys = (1..=block_n / SWIZZLE_ROWS).rev().map(|groups| groups * SWIZZLE_ROWS);
    let mut box_keys = box_keys.filter(|keys| !gathers && block_n % keys == 0 && problem.page_size % keys == 0);
    let box_keys = box_keys.next().unwrap_or(0);
    let choice = Choice { kernel, dim, block, tiling, resident: device.multiprocessors, box_keys };
    split::plan(problem, device, choice, workspace)
}

pub fn narrow(problem: &Problem, device: &Device) -> Verdict<Plan> {
    check_narrow(problem, device).and_then(|()| plan(problem, device))
}

pub fn wide(problem: &Problem, device: &Device) -> Verdict<Plan> {
    check_wide(problem, device).and_then(|()| plan(problem, device))
}
