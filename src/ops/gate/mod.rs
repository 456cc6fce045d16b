//! The gates.

mod cpu;
pub mod params;

use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::rows::params::Walk;
use crate::call::rows::{Rowwise, dtypes};
use crate::call::{Buffer, CpuRun, Operation};
use crate::runtime::memory::Workspace;
use params::*;

#[cfg(feature = "cuda")]
include_kernels!("gate");

pub struct Gate(pub DType, pub GateParams);

impl Operation for Gate {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        dtypes::GATE.check("gate", [self.0]).and(self.1.walk.check())?;
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let Self(dtype, p @ GateParams { walk: Walk { rows, cols, .. }, .. }) = *self;
        let [gate_cols, up_cols] = match p.layout {
            Up::Apart => [cols, cols],
            Up::Interleaved => [2 * cols, 0],
            Up::Absent => [cols, 0],
        };
        [
            Buffer::of_rows(["gate", "gate_stride"], p.gate, dtype, [rows, gate_cols]),
            Buffer::of_rows(["up", "up_stride"], p.up, dtype, [rows, up_cols]),
            Buffer::of_rows(["out", "out_stride"], p.out, dtype, [rows, cols]).written().may_be(&["gate", "up"]),
        ]
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        with_number!(self.0, T => cpu::forward::<T>(&self.1));
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        let Self(dtype, mut p) = *self;
        let variants = if p.layout == Up::Interleaved { &kernels::forward::GPT_OSS } else { &kernels::forward::SILU };
        queue.launch(variants.of(dtype)?, p.walk.plan(dtype.size(), false), &p)
    }
}
