//! The GEMM on the CPU. A task is one tile of the output, whose operands are widened to f32 as they are packed.

use super::params::{Gemm, Grouping, Operand, SCALE_BLOCK, Scales};
use crate::base::extent::ceil_div;
use crate::base::minifloat::E4M3;
use crate::base::{DType, Float, Result};
use crate::call::epilogue::params::Output;
use crate::runtime::cpu::gemm::{Matrix, Multiplier, Source};
use crate::runtime::cpu::{Arena, Isa, Scratch, Shared};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice;

/// A task's tile. Its accumulators and a k-tile of each operand take 430 KB, which most L2 caches hold.
const TASK_ROWS: usize = 192;
const TASK_COLS: usize = 128;
/// A tile with fewer columns would leave most lanes of a vector idle, so it is computed as its transpose.
const NARROW_COLS: usize = 8;

/// f32 holds any sum of this many int8 products exactly.
const EXACT_I8_K: usize = 1024;

/// What the tasks of one call share.
#[derive(Clone, Copy)]
struct Context<'a> {
    gemm: &'a Gemm,
    isa: Isa,
    invariant: bool,
}

/// A group, the rows or the part of K that it has, and its first task.
#[derive(Clone, Copy)]
struct Group {
    index: i64,
    start: i64,
    end: i64,
    first_tile: i64,
}

/// One group's product. The operands' and the output's pointers are to the start of its matrices.
struct Product {
    index: i64,
    a: Operand,
    b: Operand,
    output: Output,
    rows: Range<i64>,
    k_range: Range<i64>,
}

impl Scales {
    /// # Safety
    /// `at` is NULL, or in host memory with this scale.
    #[inline(always)]
    unsafe fn get(&self, mn: i64, k_block: i64) -> f32 {
        if self.at.is_null() {
            1.0
        } else {
            self.at.offset((mn * self.mn_stride + k_block * self.k_stride) as isize).read()
        }
    }
}

impl Operand {
    fn of_group(mut self, group: i64, element_size: i64) -> Self {
        self.base = self.base.wrapping_offset((group * self.group_stride * element_size) as isize);
        if !self.scales.at.is_null() {
            self.scales.at = self.scales.at.wrapping_offset((group * self.scales.group_stride) as isize);
        }
        self
    }
}

/// The part of an operand that a task reads, as it lies in memory. It and its scales are in host memory.
struct OperandTile<'a> {
    operand: &'a Operand,
    dtype: DType,
    isa: Isa,
    /// How many rows of A or columns of B share a scale, if scales multiply the operand.
    mn_per_scale: Option<i64>,
    mn: &'a Range<i64>,
    k_range: &'a Range<i64>,
}

impl OperandTile<'_> {
    /// As `[m, k]` or `[n, k]`.
    fn matrix(&self) -> Matrix<'_, f32> {
        let [mn, k] = [self.mn, self.k_range].map(|range| (range.end - range.start) as usize);
        if self.operand.transposed { Matrix::decoded(self, k, mn).transposed() } else { Matrix::decoded(self, mn, k) }
    }

    /// Widens part of a stored row.
    ///
    /// # Safety
    /// The operand has these values.
    #[inline(always)]
    unsafe fn widen(&self, row: i64, first_col: i64, to: &mut [f32]) {
        let Operand { base, stride, transposed, ref scales, .. } = *self.operand;
        let offset = (row * stride + first_col) as usize;
        if self.dtype == DType::F32 {
            return to.as_mut_ptr().copy_from_nonoverlapping(base.cast::<f32>().add(offset), to.len());
        }
        if self.dtype == DType::I8 {
            return to.iter_mut().enumerate().for_each(|(i, to)| *to = base.cast::<i8>().add(offset + i).read().into());
        }
        if self.dtype != DType::E4M3 {
            return with_float!(self.dtype, T => for (i, to) in to.iter_mut().enumerate() {
                *to = base.cast::<T>().add(offset).add(i).read().widen();
            });
        }
        for (i, to) in to.iter_mut().enumerate() {
            let col = first_col + i as i64;
            let (mn, k) = if transposed { (col, row) } else { (row, col) };
            let scale =
                self.mn_per_scale.map_or(1.0, |per_scale| scales.get(mn / per_scale, k / i64::from(SCALE_BLOCK)));
            *to = E4M3[usize::from(base.add(offset + i).read())] * scale;
        }
    }
}

impl Source<f32> for OperandTile<'_> {
    fn decode(&self, rows: Range<usize>, cols: Range<usize>, to: &mut [f32], stride: usize) {
        let (down, across) = if self.operand.transposed { (self.k_range, self.mn) } else { (self.mn, self.k_range) };
        // SAFETY: the GEMM asks only for blocks of `Self::matrix`, and the call's instruction set is supported.
        unsafe {
            with_isa!(
                self.isa,
                for row in rows.clone() {
                    let to = &mut to[(row - rows.start) * stride..][..cols.len()];
                    self.widen(down.start + row as i64, across.start + cols.start as i64, to);
                }
            )
        }
    }
}

/// The most rows, columns and K that a task's product has, whichever way round it is computed.
fn largest_product(gemm: &Gemm) -> [usize; 3] {
    let side = TASK_ROWS.min(gemm.m as usize).max(TASK_COLS.min(gemm.output.cols as usize));
    [side, side, gemm.k as usize]
}

/// For each thread.
pub fn scratch_bytes(gemm: &Gemm) -> usize {
    let tile = TASK_ROWS.min(gemm.m as usize) * TASK_COLS.min(gemm.output.cols as usize);
    let exact = if gemm.dtype == DType::I8 { tile } else { 0 };
    Arena::bytes_for::<f32>(&[tile])
        + Arena::bytes_for::<f64>(&[exact])
        + Multiplier::<f32>::scratch_bytes(largest_product(gemm))
}

impl Product {
    /// # Safety
    /// As for [`run`], and `index` is one of the groups.
    unsafe fn new(gemm: &Gemm, index: i64, range: Range<i64>) -> Self {
        let gemm = &if gemm.grouping == Grouping::List { gemm.with_entry(index) } else { *gemm };
        let Gemm { a, b, mut output, m, k, .. } = *gemm;
        let (rows, k_range) = match gemm.grouping {
            Grouping::Batch | Grouping::List => (0..m, 0..k),
            Grouping::Rows => (range, 0..k),
            Grouping::K => (0..m, range),
        };
        output.y = output.y.wrapping_offset((index * gemm.y_group_stride * gemm.epilogue.y_dtype.size()) as isize);
        if !output.c.is_null() {
            output.c = output.c.wrapping_offset((index * gemm.c_group_stride * gemm.epilogue.c_dtype.size()) as isize);
        }
        let [a, b] = [a, b].map(|operand| operand.of_group(index, gemm.dtype.size()));
        Self { index, a, b, output, rows, k_range }
    }

    fn tiles(&self) -> [i64; 2] {
        [ceil_div(self.rows.end - self.rows.start, TASK_ROWS as i64), ceil_div(self.output.cols, TASK_COLS as i64)]
    }

    /// # Safety
    /// As for [`run`], and `tile` is one of this product's, which no other thread has.
    unsafe fn run_tile(&self, Context { gemm, isa, invariant }: Context, tile: i64, mut arena: Arena) {
        let piece = |whole: &Range<i64>, index: i64, size: usize| {
            let start = whole.start + index * size as i64;
            (start..whole.end.min(start + size as i64), size.min((whole.end - start) as usize))
        };
        let down = self.tiles()[0];
        let (rows, m) = piece(&self.rows, tile % down, TASK_ROWS);
        let (cols, n) = piece(&(0..self.output.cols), tile / down, TASK_COLS);
        let is_transposed = n < NARROW_COLS && n < m;
        let mut multiplier = Multiplier::new(isa, largest_product(gemm), &mut arena).invariant(invariant);
        let mut multiply = |acc: &mut [f32], k_range: &Range<i64>| {
            let per_scale = |count: i32| (!gemm.outer_scales).then_some(count.into());
            let a = OperandTile {
                operand: &self.a,
                dtype: gemm.dtype,
                isa,
                mn_per_scale: per_scale(1),
                mn: &rows,
                k_range,
            };
            let b = OperandTile { operand: &self.b, mn_per_scale: per_scale(SCALE_BLOCK), mn: &cols, ..a };
            let (down, across) = if is_transposed { (&b, &a) } else { (&a, &b) };
            acc.fill(0.0);
            multiplier.add_product(acc, down.matrix(), across.matrix().transposed());
        };
        let [acc] = arena.take([m * n]);
        if gemm.dtype == DType::I8 {
            let [exact] = arena.take::<f64, 1>([m * n]);
            exact.fill(0.0);
            for start in self.k_range.clone().step_by(EXACT_I8_K) {
                multiply(acc, &(start..self.k_range.end.min(start + EXACT_I8_K as i64)));
                exact.iter_mut().zip(&*acc).for_each(|(sum, &part)| *sum += f64::from(part));
            }
            acc.iter_mut().zip(&*exact).for_each(|(to, &sum)| *to = sum as f32);
        } else {
            multiply(acc, &self.k_range);
        }

        let mut gathered = [0.0; NARROW_COLS];
        for (i, row) in rows.clone().enumerate() {
            let sums = if is_transposed {
                (0..n).for_each(|col| gathered[col] = acc[col * m + i]);
                &mut gathered[..n]
            } else {
                &mut acc[i * n..][..n]
            };
            if gemm.outer_scales && !self.k_range.is_empty() {
                let of_row = self.a.scales.get(row, 0);
                sums.iter_mut().zip(cols.clone()).for_each(|(sum, col)| *sum *= of_row * self.b.scales.get(col, 0));
            }
            gemm.epilogue.apply(&self.output, self.index, row, cols.start, sums);
        }
    }
}

/// # Safety
/// `gemm` is a checked problem in host memory, and this CPU supports `isa`.
pub unsafe fn run(gemm: &Gemm, isa: Isa, invariant: bool) -> Result<()> {
    /// The groups whose tiles are handed out together.
    const ROUND: usize = 256;
    let mut scratch = Scratch::reserve(scratch_bytes(gemm))?;
    let mut round = [const { MaybeUninit::uninit() }; ROUND];
    let mut groups = (0..).zip(gemm.groups.ranges()).peekable();
    let mut last_end = 0;
    while groups.peek().is_some() {
        let mut tiles = 0;
        let mut count = 0;
        for (index, Range { start, end }) in groups.by_ref().take(ROUND) {
            round[count].write(Group { index, start, end, first_tile: tiles });
            count += 1;
            tiles += Product::new(gemm, index, start..end).tiles().iter().product::<i64>();
            last_end = end;
        }
        let round: &[Group] = slice::from_raw_parts(round.as_ptr().cast(), count);
        let shared = Shared::new(Context { gemm, isa, invariant });
        scratch.for_each_task(tiles, |task, arena| {
            let context = *shared.get();
            let group = round[round.partition_point(|group| group.first_tile <= task) - 1];
            let product = Product::new(context.gemm, group.index, group.start..group.end);
            product.run_tile(context, task - group.first_tile, arena);
        });
    }
    if gemm.grouping == Grouping::Rows {
        gemm.epilogue.clear(&gemm.output, last_end..gemm.m);
    }
    Ok(())
}
