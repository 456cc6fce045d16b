//! Cross-entropy, and the scaled softmax with its backward pass.

mod cpu;
pub mod params;

#[cfg(feature = "cuda")]
use crate::base::extent::Axis;
use crate::base::extent::{self, check_counts};
use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::logits::{check_index, check_soft_cap};
use crate::call::rows::Rowwise;
use crate::call::rows::params::Walk;
#[cfg(feature = "cuda")]
use crate::call::rows::params::{MAX_ROW_THREADS, ROW_THREADS, Rows, VECS_PER_THREAD};
use crate::call::{Buffer, CpuRun, Operation};
use crate::runtime::memory::Workspace;
#[cfg(feature = "cuda")]
use crate::runtime::{Block, Device, Grid};
use params::*;

#[cfg(feature = "cuda")]
include_kernels!("softmax");

#[cfg(feature = "cuda")]
impl CrossEntropyParams {
    /// Shares a row among blocks so small that several fit a multiprocessor, and some load while others compute.
    fn plan(&mut self, size: i64, device: &Device) -> Grid {
        const BLOCK_BYTES: i64 = 40 << 10;
        /// With fewer, the reduction would be much of a thread's work, and registers would limit the blocks.
        const THREAD_VECTORS: i64 = 26;
        let thread_vectors = if self.soft_cap > 0.0 { KEPT_VECTORS.into() } else { THREAD_VECTORS };
        let vectors = extent::ceil_div(self.vocab * size, 16);
        let most_blocks = if device.hopper { 8 } else { 1 };
        let blocks = (extent::ceil_div(16 * vectors, BLOCK_BYTES).clamp(1, most_blocks) as u32).next_power_of_two();
        let share = extent::ceil_div(vectors, blocks.into());
        let threads = extent::ceil_div(share, thread_vectors).clamp(32, ROW_THREADS.into());
        let threads = (threads as u32).next_power_of_two();
        // Three blocks share a multiprocessor, which takes 1 KB for each.
        let room = device.shared_bytes / 3 - 1024 - i64::from(EXCHANGE_BYTES);
        self.blocks = blocks as i32;
        self.held = extent::ceil_div(share, threads.into()).min(room / i64::from(16 * threads)) as i32;
        let shared_bytes = EXCHANGE_BYTES as u32 + 16 * threads * self.held as u32;
        let block = Block { threads, shared_bytes, cluster: blocks };
        Grid { tiles: [self.rows * i64::from(blocks), 1, 1], block }
    }
}

pub struct CrossEntropy(pub DType, pub CrossEntropyParams);

impl Operation for CrossEntropy {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        let Self(dtype, p @ CrossEntropyParams { label_smoothing: smoothing, .. }) = *self;
        dtype.among(DType::FLOATS, "cross_entropy", "logits")?;
        p.label_dtype.among(&[DType::I32, DType::I64], "cross_entropy", "labels")?;
        check_counts(&[("rows", p.rows), ("vocab", p.vocab)]).and(check_index("vocab", p.vocab))?;
        ensure!(
            (0.0..=1.0).contains(&smoothing),
            InvalidArgument,
            "label_smoothing is {smoothing}; it must be from 0 to 1"
        );
        check_soft_cap(p.soft_cap)?;
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let Self(dtype, p) = *self;
        let grad = Buffer::of_rows(["grad_logits", "grad_logits_stride"], p.grad_logits, dtype, [p.rows, p.vocab]);
        [
            Buffer::of_rows(["logits", "logits_stride"], p.logits, dtype, [p.rows, p.vocab]),
            Buffer::new("labels", p.labels, p.label_dtype, p.rows),
            Buffer::new("losses", p.losses, DType::F32, p.rows).written(),
            Buffer::new("loss", p.loss, DType::F32, 1).written().optional_if(!p.mean || p.rows == 0),
            grad.written().optional().may_be(&["logits"]),
            Buffer::of_rows(["grad_loss", "grad_loss_stride"], p.grad_loss, DType::F32, [p.rows, 1]).optional(),
        ]
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        cpu::cross_entropy(self.0, &self.1)
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        use kernels::cross_entropy::{COUNT_LABELS, CROSS_ENTROPY, SUM_LOSSES};
        let Self(dtype, mut p) = *self;
        let (grid, one_block) = (p.plan(dtype.size(), queue.device()), Grid::new([1; 3], MAX_ROW_THREADS));
        if p.mean {
            queue.launch(&COUNT_LABELS, one_block, &p)?;
        }
        queue.launch(CROSS_ENTROPY.of(dtype)?, grid, &p)?;
        if p.loss.is_null() { Ok(()) } else { queue.launch(&SUM_LOSSES, one_block, &p) }
    }
}

impl Scores {
    pub fn new([batch, heads, queries, keys]: [i64; 4], scale: f32, causal: bool) -> Result<Self> {
        check_counts(&[("batch", batch), ("heads", heads), ("q_length", queries), ("kv_length", keys)])?;
        let rows =
            extent::product("batch x heads x q_length", extent::product("batch x heads", batch, heads)?, queries)?;
        ensure!(scale.is_finite(), InvalidArgument, "scale is {scale}; it must be finite");
        Ok(Self { walk: Walk::of(rows, keys), batch, heads, queries, scale, causal })
    }

    /// Whether the kernels that keep a row in registers apply. `mask_alignment` is in bytes, and so in elements.
    #[cfg(feature = "cuda")]
    fn fit_vectors(&self, size: i64, operands: &[Rows], mask_alignment: i64) -> bool {
        let Walk { rows, cols, .. } = self.walk;
        let is_aligned = |of: &Rows| extent::alignment(of.base.addr(), size, &[Axis::unnamed(of.stride, rows)]) == 16;
        let is_one_chunk = cols * size % 16 == 0 && cols * size <= i64::from(16 * VECS_PER_THREAD * MAX_ROW_THREADS);
        is_one_chunk && rows <= i32::MAX.into() && operands.iter().all(is_aligned) && mask_alignment >= 16 / size
    }
}

pub struct Softmax(pub DType, pub SoftmaxParams);

impl Operation for Softmax {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        self.0.among(DType::FLOATS, "scaled_softmax", "x").map(|_| Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let Self(dtype, p @ SoftmaxParams { scores, .. }) = *self;
        let mask = Buffer::new("mask", p.mask, DType::U8, scores.walk.cols)
            .along("mask_strides[0]", p.mask_strides[0], scores.batch)
            .along("mask_strides[1]", p.mask_strides[1], scores.heads)
            .along("mask_strides[2]", p.mask_strides[2], scores.queries);
        [
            Buffer::of_rows(["x", "x_stride"], p.x, dtype, scores.walk.shape()),
            Buffer::of_rows(["y", "y_stride"], p.y, dtype, scores.walk.shape()).written().may_be(&["x"]),
            mask.optional(),
        ]
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        cpu::softmax(self.0, &self.1)
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        let Self(dtype, mut p) = *self;
        let mask_axes = p.mask_strides.map(|stride| Axis::unnamed(stride, 2));
        let mask_alignment = if p.mask.is_null() { 16 } else { extent::alignment(p.mask.addr(), 1, &mask_axes) };
        let fits = p.scores.fit_vectors(dtype.size(), &[p.x, p.y], mask_alignment);
        let variants = if fits { &kernels::vectors::FORWARD } else { &kernels::general::FORWARD };
        queue.launch(variants.of(dtype)?, p.scores.walk.plan(dtype.size(), true), &p)
    }
}

pub struct SoftmaxBackward(pub DType, pub SoftmaxBackwardParams);

impl Operation for SoftmaxBackward {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        self.0.among(DType::FLOATS, "scaled_softmax_backward", "y").map(|_| Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let Self(dtype, p) = *self;
        let buffer = |names, rows| Buffer::of_rows(names, rows, dtype, p.scores.walk.shape());
        [
            buffer(["y", "y_stride"], p.y),
            buffer(["grad_y", "grad_y_stride"], p.grad_y),
            buffer(["grad_x", "grad_x_stride"], p.grad_x).written().may_be(&["grad_y"]),
        ]
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        cpu::softmax_backward(self.0, &self.1)
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        let Self(dtype, mut p) = *self;
        let fits = p.scores.fit_vectors(dtype.size(), &[p.y, p.grad_y, p.grad_x], 16);
        let variants = if fits { &kernels::vectors::BACKWARD } else { &kernels::general::BACKWARD };
        queue.launch(variants.of(dtype)?, p.scores.walk.plan(dtype.size(), true), &p)
    }
}
