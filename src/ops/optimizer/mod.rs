//! Adam, SGD and LAMB over a list of tensors, and the L2 norm of the list's gradients.

mod cpu;
mod entry;
#[cfg(feature = "cuda")]
mod gpu;
mod moments;
pub mod params;

pub use entry::{Entry, Typed};

use crate::base::extent::ceil_div;
use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::epilogue::params::Scalar;
use crate::call::rows::{Rowwise, dtypes};
use crate::call::{Buffer, CpuRun, Operation};
use crate::runtime::memory::Workspace;
use entry::{MAX_PIECE, count_pieces};
use params::*;
use std::ptr::{null, null_mut};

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
    /// Step 1 of AdamW with a rate of 1, and no decay, scale or flag.
    pub fn new(betas: [f32; 2], eps: f32) -> Self {
        Self {
            lr: Scalar::ONE,
            grad_scale: Scalar::ONE,
            betas,
            log_betas: betas.map(|beta| libm::log(beta.into()) as f32),
            gain: 1.0 - betas[0],
            eps,
            weight_decay: 0.0,
            decoupled: true,
            nesterov: false,
            stochastic: false,
            first_piece: 0,
            seed: 0,
            step: 1,
            steps_taken: null_mut(),
            skip: null(),
            partials: null_mut(),
            ratios: null_mut(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    Adam,
    Sgd,
    /// Unless it adapts, it is Adam.
    Lamb {
        adapts: bool,
    },
}

pub struct Step(pub Rule, pub Vec<Entry>, pub Settings);

impl Step {
    fn check_settings(&self) -> Result<()> {
        let Self(rule, _, s) = self;
        ensure!(s.step >= 1 || !s.steps_taken.is_null(), InvalidArgument, "step is {}; it starts at 1", s.step);
        if *rule == Rule::Sgd {
            let momentum = s.betas[0];
            ensure!(momentum >= 0.0, InvalidArgument, "momentum is {momentum}; it must be 0 or more");
            let allows_nesterov = momentum > 0.0 && s.gain == 1.0;
            ensure!(
                allows_nesterov || !s.nesterov,
                InvalidArgument,
                "nesterov is set; it needs momentum and no dampening"
            );
            return Ok(());
        }
        for (name, beta) in ["beta1", "beta2"].into_iter().zip(s.betas) {
            ensure!((0.0..1.0).contains(&beta), InvalidArgument, "{name} is {beta}; it must be at least 0 and below 1");
        }
        ensure!(s.eps >= 0.0, InvalidArgument, "eps is {}; it must be 0 or more", s.eps);
        Ok(())
    }

    /// The bytes of LAMB's partial sums and of its ratios, which follow them in the workspace.
    fn lamb_bytes(&self) -> Option<[i64; 2]> {
        let bytes = || [16 * count_pieces(&self.1, LONG_TILE.into()), 4 * count_pieces(&self.1, MAX_PIECE)];
        (self.0 == Rule::Lamb { adapts: true }).then(bytes)
    }

    fn settings(&self, workspace: Workspace) -> Settings {
        self.lamb_bytes().map_or(self.2, |[sums, _]| {
            let start = workspace.aligned();
            Settings { partials: start.cast(), ratios: start.wrapping_add(sums as usize).cast(), ..self.2 }
        })
    }
}

impl Operation for Step {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        let (name, moments) = match self.0 {
            Rule::Adam => ("adam", &dtypes::ADAM_MOMENTS),
            Rule::Sgd => ("sgd", &dtypes::SGD_MOMENTS),
            Rule::Lamb { .. } => ("lamb", &dtypes::LAMB_MOMENTS),
        };
        check_each(&self.1, |entry| {
            entry.check_for_step(name, moments)?;
            let is_rounded = !self.2.stochastic || entry.param.dtype != DType::F16;
            ensure!(
                is_rounded,
                Unsupported,
                "param_dtype is f16; stochastic_rounding is for bf16, and leaves f32 alone"
            );
            Ok(())
        })?;
        self.check_settings().map(|()| Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let Self(rule, entries, s) = self;
        let moments = if *rule == Rule::Sgd { usize::from(s.betas[0] != 0.0) } else { 2 };
        let with_absmax = entries.iter().enumerate().filter(|(_, entry)| entry.has_byte_moments());
        let tensors = entries.iter().enumerate().flat_map(move |(index, entry)| entry.buffers(index, moments));
        tensors.chain(with_absmax.flat_map(|(index, entry)| entry.absmax_buffers(index))).chain([
            Buffer::new("steps_taken", s.steps_taken, DType::I64, 1).written().optional(),
            Buffer::new("skip", s.skip, DType::I32, 1).optional(),
            scalar("lr_in_stream", s.lr),
            scalar("grad_scale", s.grad_scale),
        ])
    }

    fn min_workspace(&self, _: &Rowwise) -> (usize, &'static str) {
        let bytes = self.lamb_bytes().map_or(0, |[sums, ratios]| sums + ratios);
        (Workspace::asking_for(bytes) as usize, "the trust ratios")
    }

    unsafe fn on_cpu(&self, CpuRun { call, .. }: CpuRun<Rowwise>) -> Result<()> {
        cpu::step(self.0, &self.1, &self.settings(call.workspace))
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { call, queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        gpu::step(queue, self.0, &self.1, self.settings(call.workspace))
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
        entries.iter().enumerate().map(|(index, entry)| entry.buffers(index, 0)[0]).chain([
            Buffer::new("norm", p.norm, DType::F32, 1).written().optional(),
            Buffer::new("grad_scale", p.grad_scale, DType::F32, 1).written().optional(),
            Buffer::new("skip", p.skip, DType::I32, 1).written().optional(),
            scalar("loss_scale", p.loss_scale),
        ])
    }

    fn min_workspace(&self, _: &Rowwise) -> (usize, &'static str) {
        let launches = ceil_div(count_pieces(&self.0, MAX_PIECE), LONG_LIST as i64);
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
