//! Which solver of the gated delta rule runs, and with how much memory.

use crate::base::extent::{MAX_ELEMENTS, ceil_div};
use crate::base::{DType, Verdict};
use crate::call::{CpuSolver, GpuSolver, Planner, Solvers, always};
use crate::ops::delta::params::*;
use crate::runtime::memory::Workspace;
use crate::runtime::{Block, Device, Target};

#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub dtype: DType,
    /// The value heads of all sequences.
    pub all_heads: i64,
    /// One for each chunk of each value head.
    pub records: i64,
    /// The most tokens that a sequence can have.
    pub longest: i64,
    pub key_dim: i64,
    pub value_dim: i64,
    pub decay: Decay,
    /// Whether q, k, v, the output and their strides are aligned to 16 bytes.
    pub in_vectors: bool,
    pub keeps_every_state: bool,
    /// The bytes of workspace from its first aligned address on.
    pub workspace: i64,
}

impl Problem {
    /// Whether a token's norms and decays can stay out of its query and key, as factors of the products. In f16 the
    /// factor of a very short key could overflow an operand.
    pub fn is_factored(&self) -> bool {
        self.dtype == DType::BF16 && self.decay != Decay::PerChannel
    }

    pub fn record_bytes(&self) -> i32 {
        if self.is_factored() { FACTORED_RECORD_BYTES } else { FULL_RECORD_BYTES }
    }

    fn all_record_bytes(&self) -> i64 {
        self.records.saturating_mul(self.record_bytes().into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plan {
    Chunked { wgmma: bool, stages: i32, block: Block },
    Recurrent,
}

/// Up to here, one launch that takes the tokens in turn should be done before two that take them in chunks.
const RECURRENT_BEST_TOKENS: i64 = 8;

fn is_prefill(problem: &Problem, _: &Device) -> bool {
    problem.longest > RECURRENT_BEST_TOKENS
}

impl Planner for Problem {
    type GpuPlan = Plan;
    type CpuPlan = ();
    const SOLVERS: Solvers<Self> = Solvers {
        gpu: &[
            GpuSolver {
                name: c"wgmma",
                plan: |problem, device| device.check_hopper().and(chunked(problem, device, true)),
                preferred: is_prefill,
            },
            GpuSolver {
                name: c"chunked",
                plan: |problem, device| chunked(problem, device, false),
                preferred: is_prefill,
            },
            GpuSolver { name: c"recurrent", plan: |_, _| Ok(Plan::Recurrent), preferred: always },
        ],
        cpu: &[CpuSolver { name: c"cpu_recurrent", plan: |_| Ok(()), preferred: |_| true }],
        per_isa: None,
    };
}

/// The workspace that serves this problem, and any with fewer sequences, tokens or heads.
/// Alignment does not count, since a query need not know it.
pub fn workspace_bytes(problem: &Problem, target: &Target) -> i64 {
    let best = Problem { in_vectors: true, workspace: MAX_ELEMENTS, ..*problem };
    let in_chunks = target.gpu().is_some_and(|device| chunked(&best, device, false).is_ok());
    if in_chunks { Workspace::asking_for(problem.all_record_bytes()) } else { 0 }
}

fn chunked(problem: &Problem, device: &Device, wgmma: bool) -> Verdict<Plan> {
    /// What each resident block costs a multiprocessor besides its own shared memory.
    const BLOCK_OVERHEAD_BYTES: i64 = 1024;
    const MIN_STAGES: i64 = 2;

    device.check_tensor_cores()?;
    match problem {
        _ if problem.dtype == DType::F32 => return Err("the type is f32, which tensor cores would narrow"),
        _ if problem.keeps_every_state => return Err("it has no state for each token"),
        _ if problem.key_dim > CHUNKED_KEY_DIM.into() => return Err("key_dim is over 128"),
        _ if [problem.key_dim, problem.value_dim].iter().any(|dim| dim % 8 != 0 || *dim == 0) => {
            return Err("key_dim or value_dim is not a multiple of 8");
        }
        _ if !problem.in_vectors => return Err("a pointer or a stride is not a multiple of 16 bytes"),
        _ if problem.workspace < problem.all_record_bytes() => return Err("the workspace is too small"),
        _ => {}
    }
    // Two chunks of the output, and stages of V, the record, and the keys and queries if the record has none.
    let fixed_bytes = i64::from(2 * CHUNK_PANEL_BYTES);
    let loaded_bytes = if problem.is_factored() { KEYS_AND_QUERIES_BYTES } else { 0 };
    let stage_bytes = i64::from(CHUNK_PANEL_BYTES + problem.record_bytes() + loaded_bytes);
    // A block mostly waits for its own MMAs, so where there are enough, Hopper's leave room for a second. Where there
    // are not, that would let two share a multiprocessor while others stand idle.
    let blocks = problem.all_heads.saturating_mul(ceil_div(problem.value_dim, SCAN_COLS.into()));
    let room = if wgmma && blocks > device.multiprocessors {
        (device.shared_bytes - BLOCK_OVERHEAD_BYTES) / 2
    } else {
        device.shared_bytes
    };
    let stages = ((room - fixed_bytes) / stage_bytes).min(MAX_SCAN_STAGES.into());
    if stages < MIN_STAGES {
        return Err("its stages do not fit in shared memory");
    }
    let shared_bytes = (fixed_bytes + stages * stage_bytes) as u32;
    Ok(Plan::Chunked {
        wgmma,
        stages: stages as i32,
        block: Block { threads: SCAN_THREADS as u32, shared_bytes, cluster: 1 },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PREFILL: Problem = Problem {
        dtype: DType::BF16,
        all_heads: 32,
        records: 256 * 32,
        longest: 8192,
        key_dim: 128,
        value_dim: 128,
        decay: Decay::PerHead,
        in_vectors: true,
        keeps_every_state: false,
        workspace: 1 << 40,
    };

    fn chosen(problem: Problem) -> [&'static str; 5] {
        Device::ALL.map(|device| Problem::SOLVERS.on_gpu(&problem, &device, None).unwrap().0.to_str().unwrap())
    }

    #[test]
    fn prefill_runs_in_chunks_with_the_workspace_that_it_asks_for() {
        for (dtype, decay) in
            [(DType::BF16, Decay::PerHead), (DType::BF16, Decay::PerChannel), (DType::F16, Decay::None)]
        {
            let problem = Problem { dtype, decay, ..PREFILL };
            let asked = workspace_bytes(&problem, &Target::Gpu(Device::H100)) as usize;
            let workspace = Workspace::new(std::ptr::dangling_mut::<u8>(), asked).usable_bytes();
            assert_eq!(
                chosen(Problem { workspace, ..problem }),
                ["recurrent", "chunked", "chunked", "wgmma", "chunked"]
            );
            assert_eq!(chosen(Problem { workspace: workspace - 1, ..problem }), ["recurrent"; 5]);
            for device in &Device::ALL[1..] {
                let Ok(Plan::Chunked { block, .. }) = chunked(&problem, device, device.hopper) else { panic!() };
                assert!(i64::from(block.shared_bytes) <= device.shared_bytes);
            }
        }
    }

    #[test]
    fn two_blocks_share_a_multiprocessor_only_if_none_is_idle() {
        for (all_heads, decay) in
            [32, 128].into_iter().flat_map(|heads| [(heads, Decay::PerHead), (heads, Decay::PerChannel)])
        {
            let plan = chunked(&Problem { all_heads, decay, ..PREFILL }, &Device::H100, true);
            let Ok(Plan::Chunked { block, .. }) = plan else { panic!() };
            assert_eq!(2 * (block.shared_bytes + 1024) <= 228 << 10, all_heads == 128);
        }
    }

    #[test]
    fn decoding_and_speculation_take_a_token_at_a_time() {
        assert_eq!(chosen(Problem { longest: 1, ..PREFILL }), ["recurrent"; 5]);
        assert_eq!(chosen(Problem { keeps_every_state: true, ..PREFILL }), ["recurrent"; 5]);
    }
}
