//! Steps that no kernel fuses. Each is the library's own operation, on a buffer at the start of the workspace.

use super::request::{Matmul, Part};
use super::steps::Fused;
use crate::base::Result;
use crate::call::Call;
use crate::call::epilogue::params::Output;
use crate::call::rows::params::{Rows, Walk};
use crate::ops::elementwise::Gather;
use crate::ops::elementwise::params::GatherParams;
use crate::ops::gate::Gate;
use crate::ops::gate::params::{GateParams, Up};
use crate::ops::norm::RmsNorm;
use crate::ops::norm::params::{Norm, Operand};

impl Matmul<'_> {
    /// Runs the steps that are not `fused` as passes, and the rest as a call of its own.
    ///
    /// # Safety
    /// As for [`Call::run`], and the workspace has room for the passes.
    pub(super) unsafe fn run_in_passes(&self, call: &Call, fused: Fused) -> Result<()> {
        let pass = Call::on(call.stream);
        let mut workspace = call.workspace;
        let mut buffer = |bytes| workspace.take(bytes);
        let [normalized_bytes, gathered_bytes, ungated_bytes] = self.pass_bytes();
        let k = self.k();

        let mut x = Rows::new(self.x, self.x_row_stride);
        if let Some(norm) = self.steps.norm.filter(|_| !fused.norm) {
            let y = Rows::new(buffer(normalized_bytes), k);
            let [input, output] = [x, y].map(|rows| Operand::of_rows(rows, self.dtype));
            let weight = Operand::weight(norm.weight, norm.dtype);
            let norm = Norm::plain([self.x_axis().length, k], input, weight, norm.offset, norm.eps.into());
            pass.run_part(&RmsNorm::plain(norm, output))?;
            x = y;
        }
        if let Some(gather) = self.steps.gather.filter(|_| !fused.gather) {
            let out = Rows::new(buffer(gathered_bytes), k);
            let walk = Walk::of(self.m, k);
            let params = GatherParams { walk, table: x, table_rows: gather.rows, indices: gather.indices, out };
            pass.run_part(&Gather(self.dtype, params))?;
            x = out;
        }
        let steps = self.steps.only(fused);
        let rest = Matmul { x: x.base, x_row_stride: x.stride, steps, ..self.with_parts(&self.parts) };
        let Some(gate) = self.steps.gate.filter(|_| !fused.gate) else {
            return Call { workspace, ..*call }.run_part(&rest);
        };

        // The gate's and the up values lie side by side, so that dense halves stay one matrix.
        let (dtype, cols) = (self.epilogue.y_dtype, self.y_cols(&self.parts[0]));
        let start = buffer(ungated_bytes);
        let halves = [0, cols].map(|col| Rows::new(start.add((col * dtype.size()) as usize), 2 * cols));
        let parts = [0, self.parts.len() - 1].map(|i| {
            let output = Output { y: halves[i].base, y_row_stride: 2 * cols, ..self.parts[i].output };
            Part { output, ..self.parts[i] }
        });
        Call { workspace, ..*call }.run_part(&rest.with_parts(&parts[..self.parts.len()]))?;
        let params = GateParams {
            walk: Walk::of(self.m, cols),
            gate: halves[0],
            up: halves[1],
            out: Rows::new(self.parts[0].output.y, self.parts[0].output.y_row_stride),
            gating: gate.gating,
            layout: if gate.is_interleaved { Up::Interleaved } else { Up::Apart },
        };
        pass.run_part(&Gate(dtype, params))
    }
}
