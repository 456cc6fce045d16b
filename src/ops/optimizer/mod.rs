//! Adam and AdamW over a list of tensors, and the L2 norm of the list's gradients.

mod cpu;
#[cfg(feature = "cuda")]
mod gpu;
pub mod params;

use super::buffer::check_memory;
use super::epilogue::params::Scalar;
use super::rows::{Buffer, Operation, dtypes};
use crate::base::extent::{self, ceil_div};
use crate::base::{DType, Result};
use crate::runtime::Backend;
#[cfg(feature = "cuda")]
use crate::runtime::gpu::Queue;
use crate::runtime::memory::Workspace;
use params::*;

/// A piece has at most this many values, so that kernels count them, and a launch's tiles, in 32 bits.
const MAX_PIECE: i64 = 1 << 30;

/// A list's tensor. For the norm only its gradient counts, and the other types are f32.
#[derive(Clone, Copy)]
pub struct Entry {
    pub count: i64,
    /// The gradient, the parameter, both moments, and the copy.
    pub buffers: [(*const u8, DType); 5],
}

impl Precision {
    fn of(dtype: DType) -> Self {
        match dtype {
            DType::F16 => Self::F16,
            DType::BF16 => Self::BF16,
            _ => Self::F32,
        }
    }
}

impl Entry {
    fn check(&self, whole: bool) -> Result<()> {
        let [grad, param, moments, _, copy] = self.buffers.map(|(_, dtype)| dtype);
        extent::count("count", self.count)?;
        if !whole {
            return dtypes::GRAD_NORM.check("grad_norm", [grad]);
        }
        dtypes::ADAM.check("adam", [grad, param]).and(dtypes::ADAM_MOMENTS.check("adam", [param, moments]))?;
        if self.buffers[4].0.is_null() { Ok(()) } else { dtypes::ADAM_COPY.check("adam", [param, copy]) }
    }

    /// The first `used` buffers, with their names.
    fn named(&self, used: usize) -> impl Iterator<Item = (&'static str, (*const u8, DType))> {
        let all = ["grad", "param", "m", "v", "copy"].into_iter().zip(self.buffers);
        all.take(if self.count > 0 { used } else { 0 }).filter(|(name, (at, _))| *name != "copy" || !at.is_null())
    }

    fn check_pointers(&self, used: usize) -> Result<()> {
        self.named(used).try_for_each(|(name, (at, dtype))| extent::check_pointer(name, at, dtype.size()))
    }

    fn check_memory(&self, used: usize, backend: &Backend) -> Result<()> {
        let buffers = || self.named(used).map(|(name, (at, dtype))| Buffer::new(name, at, dtype, self.count));
        check_memory(backend, Workspace::NONE, buffers)
    }

    fn pieces(self, most: i64) -> impl Iterator<Item = Tensor> {
        (0..ceil_div(self.count, most)).map(move |piece| {
            let skip = |(at, dtype): (*const u8, DType)| {
                at.cast_mut().wrapping_add(if at.is_null() { 0 } else { piece * most * dtype.size() } as usize)
            };
            let [grad, param, m, v, copy] = self.buffers.map(skip);
            let [grad_type, param_type, moment_type, _, copy_type] =
                self.buffers.map(|(_, dtype)| Precision::of(dtype));
            let count = most.min(self.count - piece * most) as i32;
            Tensor { grad, param, m, v, copy, count, grad_type, param_type, moment_type, copy_type }
        })
    }
}

/// Applies a check to each entry, and says which failed.
fn check_each(entries: &[Entry], check: impl Fn(&Entry) -> Result<()>) -> Result<()> {
    entries
        .iter()
        .enumerate()
        .try_for_each(|(i, entry)| check(entry).map_err(|error| error.within(format_args!("tensors[{i}]"))))
}

fn scalar(name: &'static str, scalar: Scalar) -> Buffer {
    Buffer::new(name, scalar.at, DType::F32, 1).optional()
}

impl Settings {
    /// Step 1 of AdamW with no decay, no scale and no flag.
    pub fn new(lr: Scalar, betas: [f32; 2], eps: f32) -> Self {
        Self {
            lr,
            grad_scale: Scalar::ONE,
            betas,
            log_betas: betas.map(|beta| libm::log(beta.into()) as f32),
            eps,
            weight_decay: 0.0,
            decoupled: true,
            step: 1,
            steps_taken: std::ptr::null_mut(),
            skip: std::ptr::null(),
            partials: std::ptr::null_mut(),
        }
    }
}

pub struct Adam(pub Vec<Entry>, pub Settings);

impl Operation for Adam {
    fn buffers(&self) -> Result<Vec<Buffer>> {
        let Self(entries, s) = self;
        check_each(entries, |entry| entry.check(true))?;
        for (name, beta) in ["beta1", "beta2"].into_iter().zip(s.betas) {
            ensure!((0.0..1.0).contains(&beta), InvalidArgument, "{name} is {beta}; it must be at least 0 and below 1");
        }
        ensure!(s.eps >= 0.0, InvalidArgument, "eps is {}; it must be 0 or more", s.eps);
        ensure!(s.step >= 1 || !s.steps_taken.is_null(), InvalidArgument, "step is {}; it starts at 1", s.step);
        // One parameter stands for all, which are checked with their places in the list.
        let first = entries
            .iter()
            .find(|entry| entry.count > 0)
            .map(|entry| Buffer::new("param", entry.buffers[1].0, DType::U8, 1).written());
        let counter = Buffer::new("steps_taken", s.steps_taken, DType::I64, 1).written().optional();
        let skip = Buffer::new("skip", s.skip, DType::I32, 1).optional();
        Ok(first
            .into_iter()
            .chain([counter, skip, scalar("lr_in_stream", s.lr), scalar("grad_scale", s.grad_scale)])
            .collect())
    }

    fn check_before_running(&self) -> Result<()> {
        check_each(&self.0, |entry| entry.check_pointers(5))
    }

    fn check_other_memory(&self, backend: &Backend) -> Result<()> {
        check_each(&self.0, |entry| entry.check_memory(5, backend))
    }

    unsafe fn on_cpu(&self) {
        cpu::step(&self.0, &self.1);
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, queue: &Queue) -> Result<()> {
        gpu::step(queue, &self.0, self.1)
    }
}

/// The partial sums and their count are filled in from the workspace.
pub struct GradNorm(pub Vec<Entry>, pub NormParams, pub Workspace);

impl Operation for GradNorm {
    fn buffers(&self) -> Result<Vec<Buffer>> {
        let Self(entries, p, _) = self;
        check_each(entries, |entry| entry.check(false))?;
        ensure!(p.max_norm > 0.0, InvalidArgument, "max_norm is {}; it must be above 0", p.max_norm);
        let outputs = [("norm", p.norm), ("grad_scale", p.grad_scale), ("skip", p.skip.cast())];
        let outputs = outputs.map(|(name, at)| Buffer::new(name, at, DType::F32, 1).written().optional());
        Ok([&outputs[..], &[scalar("loss_scale", p.loss_scale)]].concat())
    }

    fn workspace_bytes(&self) -> usize {
        let pieces = self.0.iter().fold(0, |sum: i64, entry| sum.saturating_add(ceil_div(entry.count, MAX_PIECE)));
        Workspace::asking_for(8 * i64::from(NORM_BLOCKS) * ceil_div(pieces.min(1 << 48), LONG_LIST as i64)) as usize
    }

    fn check_before_running(&self) -> Result<()> {
        check_each(&self.0, |entry| entry.check_pointers(1)).and(self.2.require(self.workspace_bytes(), "the norm"))
    }

    fn check_other_memory(&self, backend: &Backend) -> Result<()> {
        check_each(&self.0, |entry| entry.check_memory(1, backend)).and(check_memory(backend, self.2, || []))
    }

    unsafe fn on_cpu(&self) {
        cpu::norm(&self.0, &self.1);
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, queue: &Queue) -> Result<()> {
        gpu::norm(queue, &self.0, self.1, self.2.aligned().cast())
    }
}
