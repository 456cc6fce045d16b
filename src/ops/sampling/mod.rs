//! Sampling with draft verification, and a vocabulary's top k.

mod cpu;
pub mod params;

use crate::base::extent::{self, ceil_div, check_counts};
use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::logits::{check_choice, check_index, check_soft_cap};
use crate::call::rows::Rowwise;
use crate::call::{Buffer, CpuRun, Operation};
use crate::runtime::memory::Workspace;
#[cfg(feature = "cuda")]
use crate::runtime::{Device, Grid};
use params::*;

#[cfg(feature = "cuda")]
include_kernels!("sampling");

#[cfg(feature = "cuda")]
impl Logits {
    /// Few rows get the largest clusters that all run at once, a block to a multiprocessor, and leave each thread two
    /// loads. No result depends on the choice.
    fn plan(&mut self, rows: i64, device: &Device) -> Grid {
        let useful = self.vocab / i64::from(2 * GROUP_TOKENS * SAMPLE_THREADS);
        let fits = |blocks: &i64| *blocks <= useful && rows <= device.clusters[*blocks as usize - 1];
        let blocks = [8, 4, 2].into_iter().find(fits).unwrap_or(1);
        self.blocks = blocks as i32;
        let mut grid = Grid::new([rows * blocks, 1, 1], SAMPLE_THREADS);
        grid.block.cluster = blocks as u32;
        grid
    }
}

pub struct Sample(pub SampleParams);

impl Operation for Sample {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        let SampleParams { logits: Logits { vocab, dtype, .. }, rows, drafts, slots, slot_count, .. } = self.0;
        dtype.among(DType::FLOATS, "sample", "logits")?;
        check_counts(&[("rows", rows), ("vocab", vocab), ("drafts", drafts), ("slot_count", slot_count)])?;
        check_index("vocab", vocab).and(check_index("drafts", drafts))?;
        extent::product("rows x (drafts + 1)", rows, drafts + 1)?;
        ensure!(vocab > 0 || rows == 0, InvalidArgument, "vocab is 0; it must be at least 1");
        ensure!(
            !slots.is_null() || slot_count >= rows,
            InvalidArgument,
            "slot_count is {slot_count}; without slots it must be 0, or at least the {rows} rows"
        );
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let p @ SampleParams { logits: Logits { vocab, dtype, .. }, settings: s, .. } = self.0;
        let (positions, drafts) = (p.rows * (p.drafts + 1), p.rows * p.drafts);
        let advances = p.advance && p.rows > 0;
        let setting = |name, at: *const f32| Buffer::new(name, at, DType::F32, p.slot_count).optional();
        let table = |names, rows, dtype, count| Buffer::of_rows(names, rows, dtype, [count, vocab]).optional();
        [
            Buffer::of_rows(["logits", "logits_stride"], p.logits.rows, dtype, [positions, vocab]),
            Buffer::new("tokens", p.tokens, DType::I32, positions).written(),
            Buffer::new("logprobs", p.logprobs, DType::F32, positions).written().optional(),
            table(["probs", "probs_stride"], p.probs, DType::F32, positions).written(),
            Buffer::new("slots", p.slots, DType::I32, p.rows).optional(),
            setting("soft_cap", s.soft_cap),
            table(["bias", "bias_stride"], s.bias, DType::F32, p.slot_count),
            Buffer::of_rows(["mask", "mask_stride"], p.mask, DType::I32, [positions, ceil_div(vocab, 32)]).optional(),
            table(["counts", "counts_stride"], s.counts, DType::I32, p.slot_count).written_if(advances),
            setting("repetition_penalty", s.repetition_penalty),
            setting("frequency_penalty", s.frequency_penalty),
            setting("presence_penalty", s.presence_penalty),
            setting("temperature", s.temperature),
            Buffer::new("top_k", s.top_k, DType::I32, p.slot_count).optional(),
            setting("top_p", s.top_p),
            setting("min_p", s.min_p),
            Buffer::new("seeds", s.seeds, DType::U64, p.slot_count).optional(),
            Buffer::new("offsets", s.offsets, DType::U64, p.slot_count).optional().written_if(advances),
            Buffer::new("draft_tokens", p.draft_tokens, DType::I32, drafts),
            table(["draft_probs", "draft_probs_stride"], p.draft_probs, DType::F32, drafts),
            Buffer::new("accepted", p.accepted, DType::I32, p.rows).written().optional(),
        ]
    }

    fn check_pointer_rules(&self, _: &Rowwise) -> Result<()> {
        let s = self.0.settings;
        let penalizes = [s.repetition_penalty, s.frequency_penalty, s.presence_penalty].iter().any(|at| !at.is_null());
        ensure!(
            !penalizes || !s.counts.base.is_null() || self.0.rows == 0 || self.0.slot_count == 0,
            InvalidArgument,
            "counts is NULL; it is required with a penalty"
        );
        Ok(())
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        cpu::sample(&self.0)
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        let mut p = self.0;
        let grid = p.logits.plan(p.rows * (p.drafts + 1), queue.device());
        queue.launch(&kernels::sample::SAMPLE, grid, &p)?;
        if p.drafts == 0 {
            return Ok(());
        }
        queue.launch(&kernels::sample::COMMIT, Grid::new([ceil_div(p.rows, 32), 1, 1], 32), &p)
    }
}

pub struct TopK(pub TopKParams);

impl Operation for TopK {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        let TopKParams { logits: Logits { vocab: cols, dtype, .. }, rows, k, soft_cap, .. } = self.0;
        dtype.among(DType::FLOATS, "top_k", "x")?;
        check_counts(&[("rows", rows), ("cols", cols), ("k", k)]).and(check_choice("cols", rows, cols, k))?;
        extent::product("rows x k", rows, k).and(check_soft_cap(soft_cap))?;
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let p = self.0;
        [
            Buffer::of_rows(["x", "x_stride"], p.logits.rows, p.logits.dtype, [p.rows, p.logits.vocab]),
            Buffer::new("indices", p.indices, DType::I32, p.rows * p.k).written(),
            Buffer::new("values", p.values, p.logits.dtype, p.rows * p.k).written().optional(),
            Buffer::new("logprobs", p.logprobs, DType::F32, p.rows * p.k).written().optional(),
        ]
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        cpu::top_k(&self.0)
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        let mut p = self.0;
        let grid = p.logits.plan(p.rows, queue.device());
        queue.launch(&kernels::top::TOP_K, grid, &p)
    }
}
