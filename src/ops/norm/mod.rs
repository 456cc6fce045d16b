//! RMSNorm, and LayerNorm with its gradients.

mod cpu;
pub mod params;

use super::rows::{Buffer, Operation, dtypes};
use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::runtime::gpu::{Queue, kernels};
use params::{LayerParams, RmsParams};

fn check_eps(eps: f64) -> Result<()> {
    ensure!(eps >= 0.0, InvalidArgument, "eps is {eps}; it must be 0 or more");
    Ok(())
}

pub struct RmsNorm(pub DType, pub RmsParams);

impl Operation for RmsNorm {
    fn buffers(&self) -> Result<Vec<Buffer>> {
        let Self(dtype, p) = *self;
        dtypes::RMS_NORM.check("rms_norm", [dtype]).and(p.walk.check()).and(check_eps(p.eps))?;
        let rows = |names, rows| Buffer::of_rows(names, rows, dtype, p.walk.shape());
        Ok(vec![
            rows(["x", "x_stride"], p.x),
            rows(["y", "y_stride"], p.y).written(),
            rows(["residual", "residual_stride"], p.residual).written().optional(),
            Buffer::new("weight", p.weight, dtype, p.walk.cols).optional(),
        ])
    }

    unsafe fn on_cpu(&self) {
        with_number!(self.0, T => cpu::rms::<T>(&self.1));
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, queue: &Queue) -> Result<()> {
        let Self(dtype, mut p) = *self;
        queue.launch(kernels::norm_rms::RMS.of(dtype)?, p.walk.plan(dtype.size(), true), &p)
    }
}

pub struct LayerNorm {
    /// Of x and of y.
    pub dtypes: [DType; 2],
    pub params: LayerParams,
    pub backward: bool,
}

impl Operation for LayerNorm {
    fn buffers(&self) -> Result<Vec<Buffer>> {
        let (p, [x, y]) = (&self.params, self.dtypes);
        dtypes::LAYER_NORM.check("layer_norm", self.dtypes).and(p.walk.check()).and(check_eps(p.eps))?;
        let (shape, column) = (p.walk.shape(), |name, at| Buffer::new(name, at, y, p.walk.cols).optional());
        // A row of nothing has no statistics.
        let statistics = [("mean", p.mean), ("rstd", p.rstd)]
            .map(|(name, at)| Buffer::new(name, at, x.real(), p.walk.rows * p.walk.cols.min(1)));
        let mut buffers = vec![Buffer::of_rows(["x", "x_stride"], p.x, x, shape), column("gamma", p.gamma)];
        if self.backward {
            buffers.extend(statistics);
            buffers.extend([
                Buffer::of_rows(["grad_y", "grad_y_stride"], p.y, y, shape),
                Buffer::of_rows(["grad_x", "grad_x_stride"], p.grad_x, x, shape).written().optional(),
                column("grad_gamma", p.grad_gamma).written(),
                column("grad_beta", p.grad_beta).written(),
            ]);
        } else {
            buffers.extend([Buffer::of_rows(["y", "y_stride"], p.y, y, shape).written(), column("beta", p.beta)]);
            buffers.extend(statistics.map(|buffer| buffer.written().optional()));
        }
        Ok(buffers)
    }

    unsafe fn on_cpu(&self) {
        match self.dtypes {
            [DType::F32, y] => with_float!(y, Y => cpu::layer::<f32, Y>(&self.params, self.backward)),
            [x, _] => with_number!(x, T => cpu::layer::<T, T>(&self.params, self.backward)),
        }
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, queue: &Queue) -> Result<()> {
        use crate::base::extent::ceil_div;
        use kernels::norm_layer::*;
        let (mut p, [x, y]) = (self.params, self.dtypes);
        let [forward, backward, columns] = match x {
            DType::F32 => [&FORWARD_F32, &BACKWARD_F32, &COLUMNS_F32],
            DType::F16 => [&FORWARD_F16, &BACKWARD_F16, &COLUMNS_F16],
            DType::BF16 => [&FORWARD_BF16, &BACKWARD_BF16, &COLUMNS_BF16],
            _ => [&FORWARD_F64, &BACKWARD_F64, &COLUMNS_F64],
        };
        let cover = p.walk.plan(x.size(), true);
        if !self.backward {
            return queue.launch(forward.of(y)?, cover, &p);
        }
        // These come first, since the gradient of x may replace that of y.
        if !(p.grad_gamma.is_null() && p.grad_beta.is_null()) {
            let strips = ceil_div(p.walk.cols * x.size(), 16 * i64::from(params::COLUMN_RUNS));
            queue.launch(columns.of(y)?, crate::runtime::Cover::new([strips, 1, 1], params::COLUMN_THREADS), &p)?;
        }
        if p.grad_x.base.is_null() { Ok(()) } else { queue.launch(backward.of(y)?, cover, &p) }
    }
}
