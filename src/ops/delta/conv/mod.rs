//! The short causal convolution.

mod cpu;

use super::params::{ConvParams, MAX_CONV_WIDTH};
use crate::base::{DType, Result, extent};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::{Buffer, CpuRun, CpuSolver, GpuSolver, Operation, Planner, Solvers, always};
use crate::runtime::memory::Workspace;

/// The channels that a thread of the `vector` solver takes.
const VECTOR: i32 = 4;

pub struct Conv(pub ConvParams);

pub struct Problem {
    /// Whether x and y are whole, aligned vectors.
    in_vectors: bool,
    /// Whether this is a step of decoding with the widest filter, and everything is in aligned vectors of 16 bytes.
    is_a_step: bool,
}

#[derive(Clone, Copy)]
pub enum Plan {
    /// With this many channels for each thread.
    Sliding(i32),
    Step,
}

impl Planner for Problem {
    type GpuPlan = Plan;
    type CpuPlan = ();
    const SOLVERS: Solvers<Self> = Solvers {
        gpu: &[
            GpuSolver {
                name: c"vector",
                plan: |problem, _| match problem {
                    _ if problem.is_a_step => Ok(Plan::Step),
                    _ if problem.in_vectors => Ok(Plan::Sliding(VECTOR)),
                    _ => Err("channels, x, y or a stride is not a multiple of 4 elements"),
                },
                preferred: always,
            },
            GpuSolver { name: c"scalar", plan: |_, _| Ok(Plan::Sliding(1)), preferred: always },
        ],
        cpu: &[CpuSolver { name: c"cpu_rows", plan: |_| Ok(()), preferred: |_| true }],
        per_isa: None,
    };
}

impl Operation for Conv {
    type Problem = Problem;

    fn problem(&self, _: Workspace) -> Result<Problem> {
        let ConvParams { batch, pool, channels, width, x, y, weight, bias, .. } = &self.0;
        x.dtype.among(DType::FLOATS, "causal_conv1d", "dtype")?;
        extent::check_counts(&[("channels", *channels), ("pool.slots", pool.slots)])?;
        ensure!(*width >= 1, InvalidArgument, "width is {width}; it must be 1 or more");
        ensure!(*width <= MAX_CONV_WIDTH.into(), Unsupported, "width is {width}; it may be at most {MAX_CONV_WIDTH}");
        extent::product("channels x width", *channels, *width)?;
        extent::product("batch x length x channels", batch.chunks(), *channels)?;
        let alignment = x.alignment(batch, 1).min(y.alignment(batch, 1));
        let vector = i64::from(VECTOR);
        let size = x.dtype.size();
        let addresses = weight.addr() | bias.addr() | pool.states.addr();
        let in_lines = alignment == 16 && addresses % 16 == 0 && (channels | pool.slot_stride) % (16 / size) == 0;
        Ok(Problem {
            in_vectors: channels % vector == 0 && alignment >= vector * size,
            is_a_step: batch.longest == 1 && *width == i64::from(MAX_CONV_WIDTH) && in_lines,
        })
    }

    fn buffers(&self, _: &Problem) -> impl IntoIterator<Item = Buffer> {
        let p @ &ConvParams { ref batch, channels, width, .. } = &self.0;
        let tensors = [
            p.x.buffer(["x", "x_strides"], batch, 1, channels),
            p.y.buffer(["y", "y_strides"], batch, 1, channels).written(),
            Buffer::new("weight", p.weight, p.x.dtype, channels * width),
            Buffer::new("bias", p.bias, p.x.dtype, channels).optional(),
            batch.buffer(),
        ];
        tensors.into_iter().chain(p.pool.buffers(batch, p.x.dtype, channels * (width - 1)))
    }

    fn check_pointer_rules(&self, _: &Problem) -> Result<()> {
        self.0.pool.check_slots(&self.0.batch)
    }

    unsafe fn on_cpu(&self, CpuRun { isa, .. }: CpuRun<Problem>) -> Result<()> {
        with_float!(self.0.x.dtype, T => cpu::run::<T>(&self.0, isa));
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { plan, queue, .. }: GpuRun<Problem>) -> Result<()> {
        use super::compiled::{conv::CONV, conv_step::STEP};
        use super::params::CONV_THREADS;
        let p = &self.0;
        let dtype = p.x.dtype;
        let (kernel, per_thread, rows) = match plan {
            Plan::Sliding(channels) => (CONV.of((channels, dtype))?, channels.into(), p.batch.chunks()),
            Plan::Step => (STEP.of(dtype)?, 16 / dtype.size(), p.batch.sequences),
        };
        let tiles = [extent::ceil_div(p.channels, per_thread * i64::from(CONV_THREADS)), rows, 1];
        queue.launch(kernel, crate::runtime::Grid::new(tiles, CONV_THREADS), p)
    }
}
