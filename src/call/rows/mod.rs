//! What the memory-bound operations share: their two solvers, and how they walk rows.

pub mod dtypes;
pub mod params;

use super::buffer::Buffer;
use super::solver::{CpuSolver, GpuSolver, Planner, Solvers, always};
use crate::base::extent::{ceil_div, check_counts};
use crate::base::{DType, Real, Result};
use crate::runtime::Grid;
use crate::runtime::cpu::{Shared, for_each_task};
use params::{MAX_ROW_THREADS, ROW_THREADS, Rows, VECS_PER_THREAD, Walk};
use std::mem::MaybeUninit;
use std::ops::Range;

/// The problem of an operation that has one solver on each back end, and so nothing to choose.
pub struct Rowwise;

impl Planner for Rowwise {
    type GpuPlan = ();
    type CpuPlan = ();
    const SOLVERS: Solvers<Self> = Solvers {
        gpu: &[GpuSolver { name: c"rows", plan: |_, _| Ok(()), preferred: always }],
        cpu: &[CpuSolver { name: c"cpu_rows", plan: |_| Ok(()), preferred: |_| true }],
        per_isa: None,
    };
}

/// The values in a CPU task, which make it worth a thread's while.
const TASK_VALUES: i64 = 1 << 15;

/// The values that a CPU task keeps on its stack between two loops.
pub const AT_ONCE: usize = 128;

impl Buffer {
    pub fn of_rows([name, stride_name]: [&'static str; 2], rows: Rows, dtype: DType, [count, cols]: [i64; 2]) -> Self {
        Self::new(name, rows.base, dtype, cols).along(stride_name, rows.stride, count)
    }
}

impl Rows {
    pub const NONE: Self = Self { base: std::ptr::null_mut(), stride: 0 };

    pub fn new<T>(base: *const T, stride: i64) -> Self {
        Self { base: base.cast_mut().cast(), stride }
    }

    /// A row's start. NULL stays NULL.
    pub fn at<T>(&self, row: i64) -> *mut T {
        self.base.cast::<T>().wrapping_offset(if self.base.is_null() { 0 } else { row * self.stride } as isize)
    }
}

impl Walk {
    /// Until a launch is planned.
    pub fn of(rows: i64, cols: i64) -> Self {
        Self { rows, cols, chunks: 1, lane_shift: 0 }
    }

    pub fn shape(&self) -> [i64; 2] {
        [self.rows, self.cols]
    }

    pub fn check(&self) -> Result<()> {
        check_counts(&[("rows", self.rows), ("cols", self.cols)])
    }

    /// Plans a launch whose vectors are 16 bytes of elements of `size` bytes. The threads on a row depend only on its
    /// length, so its sums do not vary with the other rows.
    pub fn plan(&mut self, size: i64, whole_rows: bool) -> Grid {
        let per_lane = i64::from(VECS_PER_THREAD) * 16 / size;
        let most = if whole_rows { MAX_ROW_THREADS } else { ROW_THREADS };
        let lanes = (ceil_div(self.cols, per_lane).clamp(2, most.into()) as u32).next_power_of_two() as i32;
        let threads = lanes.max(if whole_rows { 128 } else { ROW_THREADS });
        self.lane_shift = lanes.ilog2() as i32;
        self.chunks = if whole_rows { 1 } else { ceil_div(self.cols, per_lane * i64::from(lanes)) };
        Grid::new([ceil_div(self.rows, (threads / lanes).into()) * self.chunks, 1, 1], threads)
    }
}

/// Calls `visit(shared, row)` for each row, on the CPU's threads.
///
/// # Safety
/// No row's call writes what another's reads or writes.
pub unsafe fn for_each_row<P>(shared: &P, [rows, cols]: [i64; 2], visit: impl Fn(&P, i64) + Sync) {
    let shared = Shared::new(shared);
    let at_once = (TASK_VALUES / cols.max(1)).max(1);
    for_each_task(ceil_div(rows, at_once), |task| {
        (task * at_once..rows.min((task + 1) * at_once)).for_each(|row| visit(shared.get(), row))
    });
}

/// The same for pieces of rows, with their columns.
///
/// # Safety
/// No piece's call writes what another's reads or writes.
pub unsafe fn for_each_piece<P>(shared: &P, [rows, cols]: [i64; 2], visit: impl Fn(&P, i64, Range<usize>) + Sync) {
    let pieces = ceil_div(cols, TASK_VALUES);
    for_each_row(shared, [rows * pieces, cols.min(TASK_VALUES)], |shared, piece| {
        let first = piece % pieces * TASK_VALUES;
        visit(shared, piece / pieces, first as usize..cols.min(first + TASK_VALUES) as usize);
    });
}

/// `to[i] = value(i)`, by way of the stack, so that the loop vectorizes even where `value` reads `to[i]`.
///
/// # Safety
/// `to` has these elements.
#[inline(always)]
pub unsafe fn write_each<T: Copy>(to: *mut T, range: Range<usize>, value: impl Fn(usize) -> T) {
    let mut staged = [MaybeUninit::<T>::uninit(); AT_ONCE];
    for first in range.clone().step_by(AT_ONCE) {
        let staged = &mut staged[..AT_ONCE.min(range.end - first)];
        for (i, to) in staged.iter_mut().enumerate() {
            to.write(value(first.wrapping_add(i)));
        }
        to.add(first).copy_from_nonoverlapping(staged.as_ptr().cast(), staged.len());
    }
}

/// The sum of `term(0..count)`, in lanes that the compiler can vectorize.
#[inline(always)]
pub fn sum<R: Real>(count: usize, term: impl Fn(usize) -> R) -> R {
    const LANES: usize = 16;
    let mut lanes = [R::ZERO; LANES];
    for first in (0..count / LANES).map(|step| step * LANES) {
        for (lane, sum) in lanes.iter_mut().enumerate() {
            *sum = *sum + term(first + lane);
        }
    }
    let mut total = lanes.into_iter().fold(R::ZERO, |sum, value| sum + value);
    for index in count / LANES * LANES..count {
        total = total + term(index);
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walk_covers_its_rows() {
        for (rows, cols, whole) in
            [(1, 1), (1000, 7), (3, 4096), (2, 1 << 33)].into_iter().flat_map(|(r, c)| [(r, c, false), (r, c, true)])
        {
            let mut walk = Walk::of(rows, cols);
            let Grid { tiles, block } = walk.plan(2, whole);
            assert!(tiles[0] / walk.chunks * i64::from(block.threads >> walk.lane_shift) >= rows, "{walk:?}");
            assert!(if whole { walk.chunks == 1 } else { (walk.chunks * 32) << walk.lane_shift >= cols }, "{walk:?}");
        }
    }
}
