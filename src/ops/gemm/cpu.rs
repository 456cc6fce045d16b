//! The GEMM on the CPU. A task widens panels of A and B to f32, and the `gemm` crate multiplies them.

use super::params::{Gemm, Grouping, Operand, SCALE_BLOCK};
use crate::base::extent::ceil_div;
use crate::base::minifloat::E4M3;
use crate::base::{DType, Float};
use crate::call::epilogue::params::Output;
use crate::runtime::cpu::gemm::{View, add_product};
use crate::runtime::cpu::with_scratch;
use crate::runtime::cpu::{Shared, for_each_task};
use std::ops::Range;

/// A task's tile, and the K of its panels.
const TASK_ROWS: usize = 192;
const TASK_COLS: usize = 128;
const TILE_K: usize = 256;
/// The crate picks its method by the shape, so an invariant call gives it this many rows every time.
const INVARIANT_ROWS: usize = 16;

/// One group's product. The operands' and the output's pointers are to the start of its matrices.
struct Product {
    index: i64,
    a: Operand,
    b: Operand,
    output: Output,
    rows: Range<i64>,
    k_range: Range<i64>,
}

impl Operand {
    fn of_group(mut self, group: i64, element_size: i64) -> Self {
        self.base = self.base.wrapping_offset((group * self.group_stride * element_size) as isize);
        if !self.scales.at.is_null() {
            self.scales.at = self.scales.at.wrapping_offset((group * self.scales.group_stride) as isize);
        }
        self
    }

    /// Widens a panel, keeping its order in memory. `mn_per_scale` rows of A or columns of B share a scale.
    ///
    /// # Safety
    /// The operand is of `dtype`, and it and its scales have both ranges in host memory.
    unsafe fn widen(
        &self,
        dtype: DType,
        mn_per_scale: i64,
        mn: &Range<i64>,
        k_range: &Range<i64>,
        to: &mut [f32],
        pitch: usize,
    ) {
        let (outer, inner) = if self.transposed { (k_range, mn) } else { (mn, k_range) };
        for (at, to) in outer.clone().zip(to.chunks_mut(pitch)) {
            let from = self.base.offset(((at * self.stride + inner.start) * dtype.size()) as isize);
            let to = &mut to[..(inner.end - inner.start) as usize];
            if dtype != DType::E4M3 {
                let values = to.iter_mut().enumerate();
                with_float!(dtype, T => values.for_each(|(i, to)| *to = from.cast::<T>().add(i).read().widen()));
                continue;
            }
            for ((i, along), to) in inner.clone().enumerate().zip(to) {
                let (mn, k) = if self.transposed { (along, at) } else { (at, along) };
                let offset =
                    mn / mn_per_scale * self.scales.mn_stride + k / i64::from(SCALE_BLOCK) * self.scales.k_stride;
                let scale = if self.scales.at.is_null() { 1.0 } else { self.scales.at.offset(offset as isize).read() };
                *to = E4M3[usize::from(from.add(i).read())] * scale;
            }
        }
    }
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
        let [a, b] = [a, b].map(|operand| operand.of_group(index, gemm.element_size.into()));
        Self { index, a, b, output, rows, k_range }
    }

    fn tiles(&self) -> [i64; 2] {
        [ceil_div(self.rows.end - self.rows.start, TASK_ROWS as i64), ceil_div(self.output.cols, TASK_COLS as i64)]
    }

    /// # Safety
    /// As for [`run`], and `tile` is one of this product's, which no other thread has.
    unsafe fn run_tile(&self, gemm: &Gemm, dtype: DType, invariant: bool, tile: i64) {
        let piece = |whole: &Range<i64>, index: i64, size: usize| {
            let start = whole.start + index * size as i64;
            (start..whole.end.min(start + size as i64), size.min((whole.end - start) as usize))
        };
        let down = self.tiles()[0];
        let (rows, m) = piece(&self.rows, tile % down, TASK_ROWS);
        let (cols, n) = piece(&(0..self.output.cols), tile / down, TASK_COLS);
        let at_once = if invariant { INVARIANT_ROWS } else { m };
        let padded = m.next_multiple_of(at_once);
        with_scratch([padded * TILE_K, n * TILE_K, padded * n], |[a, b, acc]: [&mut [f32]; 3]| {
            acc.fill(0.0);
            if padded > m {
                a.fill(0.0);
            }
            for step in 0..ceil_div(self.k_range.end - self.k_range.start, TILE_K as i64) {
                let (k_range, k) = piece(&self.k_range, step, TILE_K);
                let panel = |operand: &Operand, mn_per_scale, mn, count, to: &mut [f32]| {
                    operand.widen(dtype, mn_per_scale, mn, &k_range, to, if operand.transposed { count } else { k });
                };
                panel(&self.a, 1, &rows, padded, a);
                panel(&self.b, SCALE_BLOCK.into(), &cols, n, b);
                let view = |operand: &Operand, values, mn| match operand.transposed {
                    true => View::new(values, k, mn).transposed(),
                    false => View::new(values, mn, k),
                };
                let left = view(&self.a, a, padded);
                let right = view(&self.b, b, n).transposed();
                for (i, acc) in acc.chunks_mut(at_once * n).enumerate() {
                    add_product(acc, left.rows(i * at_once, at_once), right);
                }
            }
            for (row, acc) in rows.zip(acc.chunks(n)) {
                gemm.epilogue.apply(&self.output, self.index, row, cols.start, acc);
            }
        });
    }
}

/// # Safety
/// `gemm` is a checked problem of `dtype` in host memory.
pub unsafe fn run(gemm: &Gemm, dtype: DType, invariant: bool) {
    /// The groups whose tiles are handed out together.
    const ROUND: usize = 256;
    let mut groups = (0..).zip(gemm.groups.ranges()).peekable();
    let mut last_end = 0;
    while groups.peek().is_some() {
        let mut tiles = 0;
        let numbered = groups.by_ref().take(ROUND).map(|(index, range)| {
            last_end = range.end;
            let product = Product::new(gemm, index, range);
            let first = tiles;
            tiles += product.tiles().iter().product::<i64>();
            (first, product)
        });
        let shared = Shared::new((gemm, numbered.collect::<Vec<_>>()));
        for_each_task(tiles, |task| {
            let (gemm, products) = shared.get();
            let (first, product) = &products[products.partition_point(|(first, _)| *first <= task) - 1];
            product.run_tile(gemm, dtype, invariant, task - first);
        });
    }
    if gemm.grouping == Grouping::Rows {
        gemm.epilogue.clear(&gemm.output, last_end..gemm.m);
    }
}
