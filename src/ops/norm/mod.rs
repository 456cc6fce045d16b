//! RMSNorm, and LayerNorm with its gradients.

mod cpu;
pub mod params;

use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::rows::{Rowwise, dtypes};
use crate::call::{Buffer, CpuRun, Operation};
#[cfg(feature = "cuda")]
use crate::runtime::Grid;
use crate::runtime::memory::Workspace;
use params::{LayerParams, RmsParams};

#[cfg(feature = "cuda")]
include_kernels!("norm");

fn check_eps(eps: f64) -> Result<()> {
    ensure!(eps >= 0.0, InvalidArgument, "eps is {eps}; it must be 0 or more");
    Ok(())
}

pub struct RmsNorm(pub DType, pub RmsParams);

impl Operation for RmsNorm {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        let Self(dtype, p) = self;
        dtypes::RMS_NORM.check("rms_norm", [*dtype]).and(p.walk.check()).and(check_eps(p.eps))?;
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let Self(dtype, p) = *self;
        let rows = |names, rows| Buffer::of_rows(names, rows, dtype, p.walk.shape());
        [
            rows(["x", "x_stride"], p.x),
            rows(["y", "y_stride"], p.y).written(),
            rows(["residual", "residual_stride"], p.residual).written().optional(),
            Buffer::new("weight", p.weight, dtype, p.walk.cols).optional(),
        ]
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        with_number!(self.0, T => cpu::rms::<T>(&self.1));
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        let Self(dtype, mut p) = *self;
        queue.launch(kernels::rms::RMS.of(dtype)?, p.walk.plan(dtype.size(), true), &p)
    }
}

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
        dtypes::LAYER_NORM.check("layer_norm", self.dtypes).and(p.walk.check()).and(check_eps(p.eps))?;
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
            Buffer::of_rows(y_names, p.y, y, shape).written_if(!backward),
            column("gamma", p.gamma),
            column("beta", if backward { std::ptr::null() } else { p.beta }),
            statistic("mean", p.mean),
            statistic("rstd", p.rstd),
            Buffer::of_rows(["grad_x", "grad_x_stride"], p.grad_x, x, shape).written().optional(),
            column("grad_gamma", p.grad_gamma).written(),
            column("grad_beta", p.grad_beta).written(),
        ]
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        match self.dtypes {
            [DType::F32, y] => with_float!(y, Y => cpu::layer::<f32, Y>(&self.params, self.backward)),
            [x, _] => with_number!(x, T => cpu::layer::<T, T>(&self.params, self.backward)),
        }
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        use crate::base::extent::ceil_div;
        use kernels::layer::{BACKWARD, COLUMNS, FORWARD};
        let mut p = self.params;
        let [x, y] = self.dtypes;
        let grid = p.walk.plan(x.size(), true);
        if !self.backward {
            return queue.launch(FORWARD.of((x, y))?, grid, &p);
        }
        // These come first, since the gradient of x may replace that of y.
        if !(p.grad_gamma.is_null() && p.grad_beta.is_null()) {
            let strips = ceil_div(p.walk.cols * x.size(), 16 * i64::from(params::COLUMN_VECS));
            queue.launch(COLUMNS.of((x, y))?, Grid::new([strips, 1, 1], params::COLUMN_THREADS), &p)?;
        }
        if p.grad_x.base.is_null() { Ok(()) } else { queue.launch(BACKWARD.of((x, y))?, grid, &p) }
    }
}
