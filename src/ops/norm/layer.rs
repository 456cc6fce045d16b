//! LayerNorm and its gradients.

use super::cpu;
use super::params::LayerParams;
use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::rows::{Rowwise, dtypes};
use crate::call::{Buffer, CpuRun, Operation};
use crate::runtime::memory::Workspace;

pub struct LayerNorm {
    /// Of x and of y.
    pub dtypes: [DType; 2],
    pub params: LayerParams,
    pub backward: bool,
}

impl Operation for LayerNorm {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        let p = &self.params;
        dtypes::LAYER_NORM.check("layer_norm", self.dtypes).and(p.norm(self.dtypes).check())?;
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let p = &self.params;
        let [x, y] = self.dtypes;
        let backward = self.backward;
        let shape = p.walk.shape();
        let column = |name, at| Buffer::new(name, at, y, p.walk.cols).optional();
        // A row of nothing has no statistics.
        let statistic = |name, at| {
            Buffer::new(name, at, x.real(), p.walk.rows * p.walk.cols.min(1))
                .written_if(!backward)
                .optional_if(!backward)
        };
        let y_names = if backward { ["grad_y", "grad_y_stride"] } else { ["y", "y_stride"] };
        [
            Buffer::of_rows(["x", "x_stride"], p.x, x, shape),
            Buffer::of_rows(y_names, p.y, y, shape).written_if(!backward).may_be(&["x"]),
            column("gamma", p.gamma),
            column("beta", if backward { std::ptr::null() } else { p.beta }),
            statistic("mean", p.mean),
            statistic("rstd", p.rstd),
            Buffer::of_rows(["grad_x", "grad_x_stride"], p.grad_x, x, shape).written().optional().may_be(&["grad_y"]),
            column("grad_gamma", p.grad_gamma).written(),
            column("grad_beta", p.grad_beta).written(),
        ]
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        match self.dtypes {
            [DType::F32, y] => with_float!(y, Y => cpu::layer::run::<f32, Y>(&self.params, self.backward)),
            [x, _] => with_number!(x, T => cpu::layer::run::<T, T>(&self.params, self.backward)),
        }
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        let launch = if self.backward { super::gpu::layer_backward } else { super::gpu::layer };
        launch(queue, self.dtypes, self.params)
    }
}
