//! `out = scale * activation(x) * factor + addend`.

#[cfg(feature = "cuda")]
use super::compiled::ELEMENTWISE;
use super::params::*;
use crate::base::{Result, extent};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::rows::{AT_ONCE, Rowwise, for_each_piece};
use crate::call::{Buffer, CpuRun, Operation};
#[cfg(feature = "cuda")]
use crate::runtime::Grid;
use crate::runtime::cpu::Isa;
use crate::runtime::memory::Workspace;

impl Operand {
    /// Reads from column `first` on, or gives `absent` for each value.
    ///
    /// # Safety
    /// It is NULL, or in host memory with these elements.
    #[inline(always)]
    unsafe fn read(&self, row: i64, first: usize, absent: f32, to: &mut [f32]) {
        let start = || (row * self.rows.stride) as usize;
        match self.step {
            _ if self.rows.base.is_null() => to.fill(absent),
            0 => to.fill(self.dtype.read(self.rows.base, start())),
            _ => self.dtype.read_all(self.rows.base, start() + first, to),
        }
    }
}

pub struct Elementwise(pub ElementwiseParams);

impl Elementwise {
    /// Contiguous rows are one long one, which wastes no threads.
    fn merged(&self) -> ElementwiseParams {
        let p = self.0;
        let is_contiguous = |of: &Operand| of.rows.base.is_null() || of.rows.stride == of.step * p.cols;
        let merges = [p.x, p.factor, p.addend, p.out].iter().all(is_contiguous);
        if merges { ElementwiseParams { rows: 1, cols: p.rows * p.cols, ..p } } else { p }
    }
}

impl Operation for Elementwise {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        let p = self.0;
        extent::check_counts(&[("rows", p.rows), ("cols", p.cols)])?;
        for (name, Operand { step, .. }) in [("x", p.x), ("factor", p.factor), ("addend", p.addend)] {
            ensure!(step >= 0, InvalidArgument, "{name}_strides[1] is {step}; it must not be negative");
            ensure!(step <= 1 || p.cols <= 1, Unsupported, "{name}_strides[1] is {step}; it may be 0 or 1");
        }
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let p = self.0;
        let buffer = |names, of: Operand| {
            Buffer::of_rows(names, of.rows, of.dtype, [p.rows, if of.step == 0 { p.cols.min(1) } else { p.cols }])
        };
        [
            buffer(["x", "x_strides[0]"], p.x),
            buffer(["factor", "factor_strides[0]"], p.factor).optional(),
            buffer(["addend", "addend_strides[0]"], p.addend).optional(),
            buffer(["out", "out_stride"], p.out).written().may_be(&["x", "factor", "addend"]),
        ]
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        let params = self.merged();
        for_each_piece(&params, [params.rows, params.cols], |p, row, cols| {
            with_isa!(
                Isa::best(),
                for first in cols.clone().step_by(AT_ONCE) {
                    let mut values = [[0.0; AT_ONCE]; 3];
                    let [x, factor, addend] = values.each_mut().map(|all| &mut all[..AT_ONCE.min(cols.end - first)]);
                    p.x.read(row, first, 0.0, x);
                    p.factor.read(row, first, 1.0, factor);
                    p.addend.read(row, first, -0.0, addend);
                    p.activation.apply(x);
                    for ((x, factor), addend) in x.iter_mut().zip(factor).zip(addend) {
                        *x = p.scale * *x * *factor + *addend;
                    }
                    p.out.dtype.write_all(p.out.rows.base, (row * p.out.rows.stride) as usize + first, x);
                }
            )
        });
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        let p = self.merged();
        let threads = p.rows * extent::ceil_div(p.cols, ELEMENTWISE_VALUES.into());
        let grid = Grid::new([extent::ceil_div(threads, ELEMENTWISE_THREADS.into()), 1, 1], ELEMENTWISE_THREADS);
        queue.launch(&ELEMENTWISE, grid, &p)
    }
}
