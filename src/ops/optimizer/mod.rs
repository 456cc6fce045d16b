//! Adam and AdamW over a list of tensors, and the L2 norm of the list's gradients.

mod cpu;
mod entry;
#[cfg(feature = "cuda")]
mod gpu;
pub mod params;

pub use entry::{Entry, Typed};

use crate::base::extent::ceil_div;
use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::epilogue::params::Scalar;
use crate::call::rows::Rowwise;
use crate::call::{Buffer, CpuRun, Operation};
use crate::runtime::memory::Workspace;
use entry::MAX_PIECE;
use params::*;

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
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        let Self(entries, s) = self;
        check_each(entries, Entry::check_for_step)?;
        for (name, beta) in ["beta1", "beta2"].into_iter().zip(s.betas) {
            ensure!((0.0..1.0).contains(&beta), InvalidArgument, "{name} is {beta}; it must be at least 0 and below 1");
        }
        ensure!(s.eps >= 0.0, InvalidArgument, "eps is {}; it must be 0 or more", s.eps);
        ensure!(s.step >= 1 || !s.steps_taken.is_null(), InvalidArgument, "step is {}; it starts at 1", s.step);
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let Self(entries, s) = self;
        entries.iter().enumerate().flat_map(|(index, entry)| entry.buffers(index)).chain([
            Buffer::new("steps_taken", s.steps_taken, DType::I64, 1).written().optional(),
            Buffer::new("skip", s.skip, DType::I32, 1).optional(),
            scalar("lr_in_stream", s.lr),
            scalar("grad_scale", s.grad_scale),
        ])
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        cpu::step(&self.0, &self.1)
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        gpu::step(queue, &self.0, self.1)
    }
}

/// The partial sums and their count are filled in from the workspace.
pub struct GradNorm(pub Vec<Entry>, pub NormParams);

impl Operation for GradNorm {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        let Self(entries, p) = self;
        check_each(entries, Entry::check_for_norm)?;
        ensure!(p.max_norm > 0.0, InvalidArgument, "max_norm is {}; it must be above 0", p.max_norm);
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let Self(entries, p) = self;
        entries.iter().enumerate().map(|(index, entry)| entry.buffers(index)[0]).chain([
            Buffer::new("norm", p.norm, DType::F32, 1).written().optional(),
            Buffer::new("grad_scale", p.grad_scale, DType::F32, 1).written().optional(),
            Buffer::new("skip", p.skip, DType::I32, 1).written().optional(),
            scalar("loss_scale", p.loss_scale),
        ])
    }

    fn min_workspace(&self, _: &Rowwise) -> (usize, &'static str) {
        let pieces = self.0.iter().fold(0, |sum: i64, entry| sum.saturating_add(ceil_div(entry.count, MAX_PIECE)));
        let launches = ceil_div(pieces.min(1 << 48), LONG_LIST as i64);
        (Workspace::asking_for(8 * i64::from(NORM_BLOCKS) * launches) as usize, "the norm")
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        cpu::norm(&self.0, &self.1)
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { call, queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        gpu::norm(queue, &self.0, self.1, call.workspace.aligned().cast())
    }
}
