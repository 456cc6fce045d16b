//! Which matmul solver runs, and with what tiles.

use super::params::*;
use super::problem::{Decoder, Problem};
use crate::base::DType;
use crate::base::extent::ceil_div;
use crate::ops::solver::{Solver, Solvers, Verdict, always};
use crate::runtime::{Block, Cover, Device, MAX_CLUSTER, Target};

fn tune(name: &str, default: i64) -> i64 {
    std::env::var(name).ok().and_then(|v| v.parse().ok()).unwrap_or(default)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    /// `mapped` has the copy engine bring the weight.
Stream { decoder: Decoder, tokens: i64, shape: StreamShape, mapped: bool },
    Wgmma { decoder: Decoder, tokens: i64, shape: WgmmaShape },
    Mma,
    SimtFew,
    SimtMany,
}

#[derive(Clone, Copy, Debug)]
pub enum Plan {
    Cpu { avx2: bool },
    /// A block, or a cluster, takes `tile_rows` of a weight's rows.
    Gpu { kernel: Kernel, tile_rows: i64, cover: Cover },
}

pub static SOLVERS: Solvers<Problem, Plan> = Solvers(&[
    Solver { name: c"stream_tma", plan: |p, target| stream(p, hopper(p, target)?, true), preferred: |p, _| p.typical_tokens() <= 16 },
    Solver { name: c"wgmma", plan: wgmma, preferred: always },
    Solver { name: c"stream", plan: |p, target| stream(p, fused(p, target)?, false), preferred: |p, _| p.typical_tokens() <= 64 },
    Solver { name: c"mma", plan: mma, preferred: always },
    Solver { name: c"simt", plan: simt, preferred: always },
    Solver { name: c"cpu_avx2", plan: |_, target| target.cpu(true).map(|()| Plan::Cpu { avx2: true }), preferred: always },
    Solver { name: c"cpu_portable", plan: |_, target| target.cpu(false).map(|()| Plan::Cpu { avx2: false }), preferred: always },
]);

fn tensor_cores<'a>(problem: &Problem, target: &'a Target) -> Verdict<&'a Device> {
    match target.gpu()? {
        _ if problem.dtype == DType::F32 => Err("x is f32, which tensor cores would narrow"),
        device if device.architecture < 80 => Err("it needs compute capability 8.0"),
        device => Ok(device),
    }
}

/// What the kernels that decode in registers need.
fn fused<'a>(problem: &Problem, target: &'a Target) -> Verdict<(&'a Device, Decoder)> {
    let (device, decoder) = (tensor_cores(problem, target)?, problem.decoder?);
    if problem.x_in_vectors { Ok((device, decoder)) } else { Err("x or its row stride is not a multiple of 16 bytes") }
}

fn slices(problem: &Problem, decoder: Decoder) -> i64 {
    ceil_div(problem.k, i64::from(SLICE_BYTES) * decoder.values_per_byte())
}

fn launch(problem: &Problem, kernel: Kernel, tile_rows: i64, tokens: i64, block: Block) -> Plan {
    let tiles = [problem.row_tiles(tile_rows) * i64::from(block.cluster), problem.token_tiles(tokens), 1];
    Plan::Gpu { kernel, tile_rows, cover: Cover { tiles, block } }
}

/// Narrow tiles leave room for a block of the next launch, which prefetches meanwhile. Each block costs 1 KB more than it
/// asks for.
fn half_of_shared_memory(device: &Device) -> i64 {
    (device.shared_bytes - 1024) / 2
}

fn stream(problem: &Problem, (device, decoder): (&Device, Decoder), mapped: bool) -> Verdict<Plan> {
    const MAX_TILES: i64 = 16;
    let tokens = if problem.typical_tokens() <= 8 { 8 } else { 16 };
    let warps = if mapped { tune("T_WARPS", 16) } else { STREAM_WARPS.into() };
    let pair_shift = (ceil_div(problem.m.clamp(1, tokens), 2) as u64).next_power_of_two().ilog2() as i32;
    let (tile_rows, token_tiles, slices) = (i64::from(STREAM_TILE_ROWS), problem.typical_token_tiles(tokens), slices(problem, decoder));
    let budget = if tune("T_HALF", 0) > 0 { half_of_shared_memory(device) } else { device.shared_bytes };
    let partials_at = |stages: i64| i64::from(STREAM_RINGS_AT) + warps * stages * i64::from(STREAM_STEP_BYTES);
    let partial_bytes = |tiles: i64| (warps * tiles * tile_rows * 8) << pair_shift;
    let (least_stages, most_split) = if mapped { (tune("T_STAGES", 2).min(2), 2) } else { (STREAM_STAGES.into(), 1) };
    let mut best = (i64::MAX, 0, 0);
    for tiles in (1..=MAX_TILES).take_while(|&tiles| partials_at(least_stages) + partial_bytes(tiles) <= budget) {
        let clusters = problem.row_tiles(tiles * tile_rows).saturating_mul(token_tiles).min(1 << 32);
        for split in (1..=most_split).filter(|&s| tune("T_SPLIT", s) == s) {
            let time = ceil_div(clusters * split, device.multiprocessors) * (slices * (tiles * 8 + (2 << pair_shift)) / split + 300 + 50 * split);
            best = best.min((time, tiles, split));
        }
    }
    let (_, tiles, split) = best;
    if tiles == 0 {
        return Err("its tables do not fit in shared memory");
    }
    let stages = (least_stages..=tune("T_STAGES", 2)).rfind(|&stages| partials_at(stages) + partial_bytes(tiles) <= budget).unwrap_or(least_stages);
    let workers = warps * split;
    let shape = StreamShape {
        tiles: tiles as i32,
        split: split as i32,
        worker_shift: workers.ilog2() as i32,
        passes: (slices / workers) as i32,
        spare_slices: (slices % workers) as i32,
        pair_shift,
        stages: stages as i32,
        
        partials_at: partials_at(stages) as i32,
        flags: tune("T_FLAGS", 3) as i32,
        stamps: tune("T_STAMPS", 0),
    };
    let block = Block { threads: 32 * warps as u32, shared_bytes: (partials_at(stages) + partial_bytes(tiles)) as u32, cluster: split as u32 };
    Ok(launch(problem, Kernel::Stream { decoder, tokens, shape, mapped }, tiles * tile_rows, tokens, block))
}

fn hopper<'a>(problem: &Problem, target: &'a Target) -> Verdict<(&'a Device, Decoder)> {
    match fused(problem, target)? {
        (device, _) if !device.hopper => Err("it needs a Hopper GPU, and the library's sm_90a code"),
        _ if !problem.mappable => Err("x's rows overlap, or a size is beyond the tensor copy engine"),
        applies => Ok(applies),
    }
}

/// A model of the kernel's time in cycles, for choosing its tile of tokens and its split of K.
fn wgmma_cycles(problem: &Problem, device: &Device, decoder: Decoder, tokens: i64, split: i64) -> i64 {
    // Shared memory bounds the narrow tiles, and the tensor cores the widest.
    let per_16_values = (108 + tokens / 2).max(tokens + 16);
    let depth = ceil_div(slices(problem, decoder), split) * i64::from(SLICE_BYTES) * decoder.values_per_byte();
    let overhead = 4000 + 10 * tokens + if split > 1 { 1500 } else { 0 };
    let clusters = problem.row_tiles(WGMMA_ROWS.into()).saturating_mul(problem.typical_token_tiles(tokens)).min(1 << 36);
    ceil_div(clusters, device.clusters[split as usize - 1]) * (depth / 16 * per_16_values + overhead)
}

fn wgmma(problem: &Problem, target: &Target) -> Verdict<Plan> {
    let (device, decoder) = hopper(problem, target)?;
    let splits = (1..=slices(problem, decoder).min(MAX_CLUSTER as i64)).filter(|&split| device.clusters[split as usize - 1] > 0);
    // Experts' shares vary, and one that overflows its tile reads its weight twice.
    let planned = Problem { m: if problem.experts.is_some() { problem.m + problem.m / 2 } else { problem.m }, ..*problem };
    let shapes = [32, 64, 128, 256].into_iter().flat_map(|tokens| splits.clone().map(move |split| (tokens, split)));
    let best = shapes.min_by_key(|&(tokens, split)| wgmma_cycles(&planned, device, decoder, tokens, split));
    let (tokens, split) = best.ok_or("no cluster fits on this GPU")?;
    let (tokens, split) = (tune("T_TOKENS", tokens), tune("T_SPLIT", split));
    if tune("T_LOG", 0) > 0 { eprintln!("tokens {tokens} split {split} {:?}", device.clusters); }

    let budget = if tokens <= tune("T_HALF", 32) { half_of_shared_memory(device) } else { device.shared_bytes };
    let rings = budget - i64::from(TABLE_BYTES + WGMMA_BARRIER_BYTES);
    let (weight_stage, x_stage) = (i64::from(WGMMA_ROWS * SLICE_BYTES), tokens * 128);
    // Both rings reach about equally far along K: a stage of the weight meets up to four of x.
    let weight_stages = tune("T_WS", (rings / (weight_stage + 3 * x_stage)).max(2));
    let x_stages = ((rings - weight_stages * weight_stage) / x_stage).min(WGMMA_MAX_STAGES.into());
    let barriers_at = i64::from(TABLE_BYTES) + weight_stages * weight_stage + x_stages * x_stage;
    if x_stages < 2 || barriers_at < tokens * i64::from(WGMMA_STAGING_PITCH) * 4 {
        return Err("its stages do not fit in shared memory");
    }
    let [split, weight_stages, x_stages, barriers_at] = [split, weight_stages, x_stages, barriers_at].map(|value| value as i32);
    let block = Block { threads: WGMMA_THREADS as u32, shared_bytes: (barriers_at + WGMMA_BARRIER_BYTES) as u32, cluster: split as u32 };
    let kernel = Kernel::Wgmma { decoder, tokens, shape: WgmmaShape { split, weight_stages, x_stages, barriers_at } };
    Ok(launch(problem, kernel, WGMMA_ROWS.into(), tokens, block))
}

fn mma(problem: &Problem, target: &Target) -> Verdict<Plan> {
    tensor_cores(problem, target)?;
    let block = Block { threads: MMA_THREADS as u32, shared_bytes: MMA_SHARED_BYTES as u32, cluster: 1 };
    Ok(launch(problem, Kernel::Mma, MMA_ROWS.into(), MMA_TOKENS.into(), block))
}

fn simt(problem: &Problem, target: &Target) -> Verdict<Plan> {
    target.gpu()?;
    let block = Block { threads: SIMT_THREADS as u32, shared_bytes: 0, cluster: 1 };
    Ok(if problem.typical_tokens() <= 16 {
        launch(problem, Kernel::SimtFew, (SIMT_THREADS / 32).into(), SIMT_FEW_TOKENS.into(), block)
    } else {
        launch(problem, Kernel::SimtMany, SIMT_TILE.into(), SIMT_TILE.into(), block)
    })
}
