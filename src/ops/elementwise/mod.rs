//! Row gathering and casts.

pub mod params;

use crate::base::{DType, Result, extent};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::epilogue::params::Scalar;
use crate::call::rows::params::{Rows, Walk};
use crate::call::rows::{AT_ONCE, Rowwise, dtypes, for_each_piece};
use crate::call::{Buffer, CpuRun, Operation};
use crate::runtime::cpu::Isa;
use crate::runtime::memory::Workspace;
use params::*;

#[cfg(feature = "cuda")]
include_kernels!("elementwise");

pub struct Gather(pub DType, pub GatherParams);

impl Operation for Gather {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        dtypes::GATHER.check("gather", [self.0]).and(self.1.walk.check())?;
        extent::count("table_rows", self.1.table_rows)?;
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let Self(dtype, p) = *self;
        [
            Buffer::of_rows(["table", "table_stride"], p.table, dtype, [p.table_rows, p.walk.cols]),
            Buffer::new("indices", p.indices, DType::I32, p.walk.rows),
            Buffer::of_rows(["out", "out_stride"], p.out, dtype, p.walk.shape()).written(),
        ]
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        let size = self.0.size();
        for_each_piece(&self.1, self.1.walk.shape(), |p, row, cols| {
            let source = if p.indices.is_null() { row } else { (*p.indices.add(row as usize)).into() };
            let at = |rows: Rows, row: i64| rows.base.add(((row * rows.stride + cols.start as i64) * size) as usize);
            match (0..p.table_rows).contains(&source) {
                true => at(p.out, row).copy_from(at(p.table, source), cols.len() * size as usize),
                false => at(p.out, row).write_bytes(0, cols.len() * size as usize),
            }
        });
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        let size = self.0.size();
        let mut p = self.1;
        queue.launch(kernels::gather::GATHER.of(8 * size as i32)?, p.walk.plan(size, false), &p)
    }
}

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
        let params = GatherParams {
            walk: self.walk(),
            table: self.x,
            table_rows: self.walk.rows,
            indices: std::ptr::null(),
            out: self.y,
        };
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
        let kernel = kernels::cast::CAST.of((8 * from as i32, 8 * to as i32))?;
        run.queue.launch(kernel, p.walk.plan(from.max(to).max(2), false), &p)
    }
}
