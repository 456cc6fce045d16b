//! RMSNorm and its gradients.

use super::cpu;
use super::params::{Gradients, Norm, Operand, RmsParams};
use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::rows::{Rowwise, dtypes};
use crate::call::{Buffer, CpuRun, Operation, Query};
use crate::runtime::Target;
use crate::runtime::memory::Workspace;

/// The names of a buffer and of its strides.
macro_rules! names {
    ($name:literal) => {
        [$name, concat!($name, "_stride"), concat!($name, "_head_stride")]
    };
}

/// Calls `$function::<T, S>` with the types of y and of what is normalized.
macro_rules! with_types {
    ($y:expr, $normalized:expr, $($function:ident)::+($($argument:expr),+)) => {
        match $normalized {
            DType::F32 => with_float!($y, T => $($function)::+::<T, f32>($($argument),+)),
            _ => with_number!($y, T => $($function)::+::<T, T>($($argument),+)),
        }
    };
}

pub struct RmsNorm(pub RmsParams);

impl RmsNorm {
    /// With no residual.
    pub fn plain(norm: Norm, y: Operand) -> Self {
        let none = Operand { dtype: y.dtype, ..Operand::NONE };
        Self(RmsParams { norm, residual: none, sum: none, branch_weight: none, y })
    }
}

impl Operation for RmsNorm {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        let RmsParams { norm, residual, sum, y, .. } = self.0;
        dtypes::RMS_NORM.check("rms_norm", [y.dtype])?;
        dtypes::RMS_NORM_WEIGHT.check("rms_norm", [y.dtype, norm.weight.dtype])?;
        dtypes::RMS_NORM_RESIDUAL.check("rms_norm", [y.dtype, residual.dtype])?;
        norm.check()?;
        let heads = norm.heads;
        ensure!(heads <= 1 || !sum.is_present(), Unsupported, "heads is {heads}; a residual has no head axis");
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let RmsParams { norm, residual, sum, branch_weight, y } = self.0;
        let is_in_place = sum.base == residual.base && sum.stride == residual.stride;
        [
            norm.buffer(names!("x"), norm.x),
            norm.buffer(names!("y"), y).written().may_be(&["x", "gate"]),
            norm.buffer(names!("residual"), residual).written_if(is_in_place).optional(),
            norm.buffer(names!("sum"), if is_in_place { Operand::NONE } else { sum }).written().optional(),
            norm.buffer(names!("gate"), norm.gate).optional(),
            norm.weight_buffer("weight", norm.weight),
            norm.weight_buffer("branch_weight", branch_weight),
        ]
    }

    fn check_pointer_rules(&self, _: &Rowwise) -> Result<()> {
        let RmsParams { norm, residual, sum, branch_weight, .. } = self.0;
        let needs_residual = (sum.is_present() || branch_weight.is_present()) && norm.rows > 0 && norm.cols > 0;
        ensure!(
            residual.is_present() || !needs_residual,
            InvalidArgument,
            "residual is NULL; sum and branch_weight need it"
        );
        Ok(())
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        with_types!(self.0.y.dtype, self.0.residual.dtype, cpu::rms::forward(&self.0));
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        super::gpu::rms(queue, self.0)
    }
}

pub struct RmsNormBackward {
    pub forward: RmsParams,
    pub gradients: Gradients,
}

impl RmsNormBackward {
    fn needs_partials(&self) -> bool {
        let Gradients { norm, grad_weight, .. } = self.gradients;
        grad_weight.is_present() && norm.rows * norm.heads > 0 && norm.cols > 0
    }

    /// The partial sums to make in this workspace. Without any, it is the tasks or groups to use.
    fn parts(&self, target: &Target, workspace: Workspace) -> i64 {
        let norm = self.gradients.norm;
        let room = if self.needs_partials() { workspace.usable_bytes() / norm.part_bytes() } else { i64::MAX };
        norm.best_parts(target).min(room)
    }
}

impl Operation for RmsNormBackward {
    type Problem = Rowwise;

    fn problem(&self, workspace: Workspace) -> Result<Rowwise> {
        ensure!(
            !self.forward.branch_weight.is_present(),
            Unsupported,
            "forward.branch_weight is not NULL; take the gradients of its two norms in two calls"
        );
        RmsNorm(self.forward).problem(workspace)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let g @ Gradients { norm, .. } = self.gradients;
        let RmsParams { residual, sum, .. } = self.forward;
        let normalized = match (sum.is_present(), sum.base == residual.base) {
            (false, _) => names!("x"),
            (true, false) => names!("sum"),
            (true, true) => names!("residual"),
        };
        let output = |names, of| norm.buffer(names, of).written().optional().may_be(&["grad_y", "grad_sum", "gate"]);
        [
            norm.buffer(normalized, norm.x),
            norm.buffer(names!("gate"), norm.gate).optional_if(!g.grad_gate.is_present()),
            norm.weight_buffer("weight", norm.weight),
            norm.buffer(names!("grad_y"), g.grad_y),
            norm.buffer(names!("grad_sum"), g.grad_sum).optional(),
            output(names!("grad_x"), g.grad_x),
            output(names!("grad_residual"), g.grad_residual),
            output(names!("grad_gate"), g.grad_gate),
            norm.weight_buffer("grad_weight", g.grad_weight).written(),
        ]
    }

    fn check_pointer_rules(&self, _: &Rowwise) -> Result<()> {
        let Gradients { norm, grad_sum, grad_residual, .. } = self.gradients;
        let needs_sum = (grad_sum.is_present() || grad_residual.is_present()) && norm.rows > 0 && norm.cols > 0;
        let has_sum = self.forward.sum.is_present();
        ensure!(has_sum || !needs_sum, InvalidArgument, "forward.residual is NULL; grad_sum and grad_residual need it");
        Ok(())
    }

    fn min_workspace(&self, _: &Rowwise) -> (usize, &'static str) {
        let bytes = if self.needs_partials() { self.gradients.norm.part_bytes() } else { 0 };
        (Workspace::asking_for(bytes) as usize, "grad_weight")
    }

    fn best_workspace(&self, _: &Rowwise, query: &Query) -> Result<usize> {
        let norm = self.gradients.norm;
        let parts = if self.needs_partials() { norm.best_parts(&query.target()?) } else { 0 };
        Ok(Workspace::asking_for(parts * norm.part_bytes()) as usize)
    }

    unsafe fn on_cpu(&self, CpuRun { call, .. }: CpuRun<Rowwise>) -> Result<()> {
        let (g, parts) = (&self.gradients, self.parts(&Target::Cpu, call.workspace));
        with_types!(g.grad_y.dtype, g.norm.x.dtype, cpu::rms::backward(g, call.workspace.aligned(), parts));
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { call, queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        let parts = self.parts(&Target::Gpu(*queue.device()), call.workspace);
        super::gpu::rms_backward(queue, self.gradients, call.workspace.aligned(), parts)
    }
}
