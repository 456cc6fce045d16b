//! Conversions between types.

#[cfg(feature = "cuda")]
use super::compiled::CAST;
use super::copy::Gather;
use super::params::{CastParams, CopyParams};
use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::epilogue::params::Scalar;
use crate::call::rows::params::{Rows, Walk};
use crate::call::rows::{AT_ONCE, Rowwise, dtypes, for_each_piece};
use crate::call::{Buffer, CpuRun, Operation};
use crate::runtime::cpu::Isa;
use crate::runtime::memory::Workspace;

pub struct Cast {
    /// Of x and of y.
    pub dtypes: [DType; 2],
    pub walk: Walk,
    pub x: Rows,
    pub y: Rows,
    pub scale: Option<Scalar>,
}

impl Cast {
    /// Contiguous rows are one long one, which wastes no threads.
    fn walk(&self) -> Walk {
        let Walk { rows, cols, .. } = self.walk;
        if self.x.stride == cols && self.y.stride == cols { Walk::of(1, rows * cols) } else { self.walk }
    }

    /// A cast that changes nothing keeps every bit, those of a NaN too.
    fn as_copy(&self) -> Option<Gather> {
        let params =
            CopyParams { walk: self.walk(), from: self.x, to: self.y, table_rows: self.walk.rows, ..CopyParams::NONE };
        (self.dtypes[0] == self.dtypes[1] && self.scale.is_none()).then_some(Gather(self.dtypes[0], params))
    }

    fn params(&self) -> CastParams {
        let [from, to] = self.dtypes;
        CastParams { walk: self.walk(), x: self.x, y: self.y, from, to, scale: self.scale.unwrap_or(Scalar::ONE) }
    }
}

impl Operation for Cast {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        dtypes::CAST.check("cast", self.dtypes).and(self.walk.check())?;
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        [
            Buffer::of_rows(["x", "x_stride"], self.x, self.dtypes[0], self.walk.shape()),
            Buffer::of_rows(["y", "y_stride"], self.y, self.dtypes[1], self.walk.shape()).written().may_be(&["x"]),
            Buffer::new("scale", self.scale.unwrap_or(Scalar::ONE).at, DType::F32, 1).optional(),
        ]
    }

    unsafe fn on_cpu(&self, run: CpuRun<Rowwise>) -> Result<()> {
        if let Some(copy) = self.as_copy() {
            return copy.on_cpu(run);
        }
        let params = self.params();
        let [x_size, y_size] = self.dtypes.map(DType::size);
        for_each_piece(&params, params.walk.shape(), |p, row, cols| {
            let x = p.x.base.add((row * p.x.stride * x_size) as usize);
            let y = p.y.base.add((row * p.y.stride * y_size) as usize);
            let scale = p.scale.get(0);
            match x_size.max(y_size) {
                8 => cols.for_each(|i| p.to.write_wide(y, i, p.from.read_wide(x, i) * f64::from(scale))),
                _ => with_isa!(
                    Isa::best(),
                    for first in cols.clone().step_by(AT_ONCE) {
                        let values = &mut [0.0; AT_ONCE][..AT_ONCE.min(cols.end - first)];
                        p.from.read_all(x, first, values);
                        values.iter_mut().for_each(|value| *value *= scale);
                        p.to.write_all(y, first, values);
                    }
                ),
            }
        });
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, run: GpuRun<Rowwise>) -> Result<()> {
        if let Some(copy) = self.as_copy() {
            return copy.on_gpu(run);
        }
        let mut p = self.params();
        let [from, to] = self.dtypes.map(DType::size);
        let kernel = CAST.of((8 * from as i32, 8 * to as i32))?;
        run.queue.launch(kernel, p.walk.plan(from.max(to).max(2), false), &p)
    }
}
