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
}

impl Planner for Problem {
    /// A thread's channels.
    type GpuPlan = i32;
    type CpuPlan = ();
    const SOLVERS: Solvers<Self> = Solvers {
        gpu: &[
            GpuSolver {
                name: c"vector",
                plan: |problem, _| {
                    problem
                        .in_vectors
                        .then_some(VECTOR)
                        .ok_or("channels, x, y or a stride is not a multiple of 4 elements")
                },
                preferred: always,
            },
            GpuSolver { name: c"scalar", plan: |_, _| Ok(1), preferred: always },
        ],
        cpu: &[CpuSolver { name: c"cpu_rows", plan: |_| Ok(()), preferred: |_| true }],
        per_isa: None,
    };
}

impl Operation for Conv {
    type Problem = Problem;

    fn problem(&self, _: Workspace) -> Result<Problem> {
        let ConvParams { batch, pool, channels, width, x, y, .. } = &self.0;
        x.dtype.among(DType::FLOATS, "causal_conv1d", "dtype")?;
        extent::check_counts(&[("channels", *channels), ("pool.slots", pool.slots)])?;
        ensure!(*width >= 1, InvalidArgument, "width is {width}; it must be 1 or more");
        ensure!(*width <= MAX_CONV_WIDTH.into(), Unsupported, "width is {width}; it may be at most {MAX_CONV_WIDTH}");
        extent::product("channels x width", *channels, *width)?;
        extent::product("batch x length x channels", batch.chunks(), *channels)?;
        let alignment = x.alignment(batch, 1).min(y.alignment(batch, 1));
        let vector = i64::from(VECTOR);
        Ok(Problem { in_vectors: channels % vector == 0 && alignment >= vector * x.dtype.size() })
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
    unsafe fn on_gpu(&self, GpuRun { plan: per_thread, queue, .. }: GpuRun<Problem>) -> Result<()> {
        use super::compiled::conv::CONV;
        use super::params::CONV_THREADS;
        let p = &self.0;
        let tiles = [extent::ceil_div(p.channels, (per_thread * CONV_THREADS).into()), p.batch.chunks(), 1];
        queue.launch(CONV.of((per_thread, p.x.dtype))?, crate::runtime::Grid::new(tiles, CONV_THREADS), p)
    }
}
