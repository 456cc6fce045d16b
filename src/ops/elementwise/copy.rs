//! Gather, scatter and fill, which all move bits with one kernel.

#[cfg(feature = "cuda")]
use super::compiled::COPY;
use super::params::CopyParams;
use crate::base::{DType, Result, extent};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::rows::params::{Rows, Walk};
use crate::call::rows::{Rowwise, dtypes, for_each_piece};
use crate::call::{Buffer, CpuRun, Operation};
use crate::runtime::memory::Workspace;
use std::ops::Range;
use std::{ptr, slice};

impl CopyParams {
    pub const NONE: Self = Self {
        walk: Walk { rows: 0, cols: 0, chunks: 1, lane_shift: 0 },
        from: Rows::NONE,
        to: Rows::NONE,
        indices: ptr::null(),
        table_rows: 0,
        filler: 0,
        scatters: false,
    };

    fn check(&self, operation: &str, dtype: DType) -> Result<Rowwise> {
        dtypes::GATHER.check(operation, [dtype]).and(self.walk.check())?;
        extent::count("table_rows", self.table_rows)?;
        Ok(Rowwise)
    }

    /// # Safety
    /// The buffers are checked, in host memory, and have elements of `size` bytes.
    unsafe fn copy_piece(&self, size: usize, row: i64, cols: Range<usize>) {
        let index = if self.indices.is_null() { row } else { (*self.indices.add(row as usize)).into() };
        let at = |rows: Rows, row: i64| rows.base.add(((row * rows.stride) as usize + cols.start) * size);
        let bytes = cols.len() * size;
        match ((0..self.table_rows).contains(&index), self.scatters) {
            (true, false) => at(self.to, row).copy_from(at(self.from, index), bytes),
            (true, true) => at(self.to, index).copy_from(at(self.from, row), bytes),
            (false, false) => {
                let filler = self.filler.to_ne_bytes();
                let (words, rest) = slice::from_raw_parts_mut(at(self.to, row), bytes).as_chunks_mut();
                words.fill(filler);
                rest.copy_from_slice(&filler[..rest.len()]);
            }
            (false, true) => {}
        }
    }

    /// # Safety
    /// The buffers are checked, in the queue's memory, and have elements of `dtype`.
    #[cfg(feature = "cuda")]
    unsafe fn launch(mut self, dtype: DType, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        let size = dtype.size();
        queue.launch(COPY.of(8 * size as i32)?, self.walk.plan(size, false), &self)
    }
}

pub struct Gather(pub DType, pub CopyParams);

impl Operation for Gather {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        self.1.check("gather", self.0)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let Self(dtype, p) = *self;
        [
            Buffer::of_rows(["table", "table_stride"], p.from, dtype, [p.table_rows, p.walk.cols]),
            Buffer::new("indices", p.indices, DType::I32, p.walk.rows),
            Buffer::of_rows(["out", "out_stride"], p.to, dtype, p.walk.shape()).written(),
        ]
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        let size = self.0.size() as usize;
        for_each_piece(&self.1, self.1.walk.shape(), |p, row, cols| p.copy_piece(size, row, cols));
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, run: GpuRun<Rowwise>) -> Result<()> {
        self.1.launch(self.0, run)
    }
}

pub struct Scatter(pub DType, pub CopyParams);

impl Operation for Scatter {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        self.1.check("scatter", self.0)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let Self(dtype, p) = *self;
        let table_rows = if p.walk.rows > 0 { p.table_rows } else { 0 };
        [
            Buffer::of_rows(["x", "x_stride"], p.from, dtype, p.walk.shape()),
            Buffer::new("indices", p.indices, DType::I32, p.walk.rows),
            Buffer::of_rows(["table", "table_stride"], p.to, dtype, [table_rows, p.walk.cols]).written(),
        ]
    }

    /// Threads divide only the columns, since two rows may have one index.
    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        let size = self.0.size() as usize;
        for_each_piece(&self.1, [1, self.1.walk.cols], |p, _, cols| {
            (0..p.walk.rows).for_each(|row| p.copy_piece(size, row, cols.clone()))
        });
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, run: GpuRun<Rowwise>) -> Result<()> {
        self.1.launch(self.0, run)
    }
}

pub struct Fill {
    pub dtype: DType,
    pub walk: Walk,
    pub out: Rows,
    pub value: f64,
}

impl Fill {
    /// The value in the low bits.
    fn bits(&self) -> Result<u64> {
        let Self { dtype, value, .. } = *self;
        let values = 1i128 << (8 * dtype.size());
        let range = match dtype {
            DType::E8M0 => {
                return Err(error!(Unsupported, "fill is not implemented for '{dtype}'; dtype may be any other"));
            }
            DType::Bool => 0..2,
            DType::U8 | DType::U16 | DType::U32 | DType::U64 => 0..values,
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => -values / 2..values / 2,
            _ => {
                let mut bits = 0u64;
                // SAFETY: the type is a float with a sign, and `bits` holds any.
                unsafe { dtype.write_wide((&raw mut bits).cast(), 0, value) };
                return Ok(bits);
            }
        };
        let whole = value as i128;
        let is_held = whole as f64 == value && range.contains(&whole);
        ensure!(is_held, InvalidArgument, "value is {value:?}; it must be a whole number that {dtype} holds");
        Ok((whole & (values - 1)) as u64)
    }

    /// A gather from a table with no rows.
    fn as_gather(&self) -> Result<Gather> {
        let Walk { rows, cols, .. } = self.walk;
        let walk = if self.out.stride == cols { Walk::of(1, rows * cols) } else { self.walk };
        let ones = u64::MAX / (u64::MAX >> (64 - 8 * self.dtype.size()));
        Ok(Gather(self.dtype, CopyParams { walk, to: self.out, filler: self.bits()? * ones, ..CopyParams::NONE }))
    }
}

impl Operation for Fill {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        self.bits().and(self.walk.check())?;
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        [Buffer::of_rows(["out", "out_stride"], self.out, self.dtype, self.walk.shape()).written()]
    }

    unsafe fn on_cpu(&self, run: CpuRun<Rowwise>) -> Result<()> {
        self.as_gather()?.on_cpu(run)
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, run: GpuRun<Rowwise>) -> Result<()> {
        self.as_gather()?.on_gpu(run)
    }
}
