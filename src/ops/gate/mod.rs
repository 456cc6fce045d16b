//! The gates and their gradients.

mod cpu;
#[cfg(feature = "cuda")]
mod gpu;
pub mod params;

use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::rows::{Rowwise, dtypes};
use crate::call::{Buffer, CpuRun, Operation};
use crate::runtime::memory::Workspace;
use params::*;

impl GateParams {
    /// The shapes of `gate` and of `up`.
    fn input_shapes(&self) -> [[i64; 2]; 2] {
        let [rows, cols] = self.walk.shape();
        match self.layout {
            Up::Apart => [[rows, cols], [rows, cols]],
            Up::Interleaved => [[rows, 2 * cols], [rows, 0]],
            Up::Absent => [[rows, cols], [rows, 0]],
        }
    }
}

pub struct Gate(pub DType, pub GateParams);

impl Operation for Gate {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        dtypes::GATE.check("gate", [self.0]).and(self.1.walk.check())?;
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let Self(dtype, p) = *self;
        let [gate_shape, up_shape] = p.input_shapes();
        [
            Buffer::of_rows(["gate", "gate_stride"], p.gate, dtype, gate_shape),
            Buffer::of_rows(["up", "up_stride"], p.up, dtype, up_shape),
            Buffer::of_rows(["out", "out_stride"], p.out, dtype, p.walk.shape()).written().may_be(&["gate", "up"]),
        ]
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        with_number!(self.0, T => cpu::forward::<T>(&self.1));
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        gpu::forward(queue, self.0, self.1)
    }
}

pub struct GateBackward(pub DType, pub GateBackwardParams);

impl Operation for GateBackward {
    type Problem = Rowwise;

    fn problem(&self, workspace: Workspace) -> Result<Rowwise> {
        Gate(self.0, self.1.forward).problem(workspace)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let Self(dtype, GateBackwardParams { forward: p, grad_gate, grad_up }) = *self;
        let [gate_shape, up_shape] = p.input_shapes();
        let inputs = &["gate", "up", "grad_out"];
        [
            Buffer::of_rows(["gate", "gate_stride"], p.gate, dtype, gate_shape),
            Buffer::of_rows(["up", "up_stride"], p.up, dtype, up_shape),
            Buffer::of_rows(["grad_out", "grad_out_stride"], p.out, dtype, p.walk.shape()),
            Buffer::of_rows(["grad_gate", "grad_gate_stride"], grad_gate, dtype, gate_shape).written().may_be(inputs),
            Buffer::of_rows(["grad_up", "grad_up_stride"], grad_up, dtype, up_shape).written().may_be(inputs),
        ]
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        with_number!(self.0, T => cpu::backward::<T>(&self.1));
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        gpu::backward(queue, self.0, self.1)
    }
}
