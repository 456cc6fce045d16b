//! Where a weight's rows and columns lie in each of its planes.
//!
//! If blocks are tiles, each plane is a matrix of its own, with a [`Step`] for each axis. Otherwise each follows the
//! flattened weight.

use super::layout::Layout;
use super::params::SUPER_BLOCK;
use super::plane::Plane;
use super::traits::{FieldOrder, Packing};
use crate::base::DType;
use crate::base::extent::ceil_div;
use std::ops::Range;

/// A rectangle of one expert's plane, in its elements: `count` runs of `run`, which are `pitch` apart.
#[derive(Clone, Copy)]
pub struct Window {
    pub start: i64,
    pub pitch: i64,
    pub count: i64,
    pub run: i64,
}

impl Window {
    fn single(start: i64, run: i64) -> Self {
        Self { start, pitch: 0, count: 1, run }
    }
}

/// How one of a weight's axes runs through a plane.
#[derive(Clone, Copy)]
enum Step {
    /// Each `values` positions take `thirty_seconds / 32` elements.
    Every { values: i64, thirty_seconds: i64 },
    /// It has this many elements, whichever positions are wanted.
    Whole(i64),
}

impl Step {
    const fn elements(values: i64) -> Self {
        Self::Every { values, thirty_seconds: 32 }
    }

    const fn fields(values: i64, bits: i64) -> Self {
        Self::Every { values, thirty_seconds: bits }
    }

    /// The elements that cover these positions, the first of which is a multiple of the period.
    fn cover(self, positions: Range<i64>) -> Range<i64> {
        match self {
            Self::Every { values, thirty_seconds } => {
                let before = |position| ceil_div(ceil_div(position, values) * thirty_seconds, 32);
                before(positions.start)..before(positions.end)
            }
            Self::Whole(count) => 0..count,
        }
    }

    /// An element starts at every multiple of this many positions.
    fn period(self) -> i64 {
        match self {
            Self::Every { values, thirty_seconds } => values << 5u32.saturating_sub(thirty_seconds.trailing_zeros()),
            Self::Whole(_) => 1,
        }
    }
}

/// It saturates, since no weight is that large.
fn least_common_multiple(a: i64, b: i64) -> i64 {
    let (mut divisor, mut rest) = (a, b);
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (a / divisor).saturating_mul(b)
}

impl Layout {
    /// Those of the rows and of the columns, where blocks are tiles.
    fn steps(&self, plane: Plane) -> [Step; 2] {
        let Self { bits, block_rows, blocksize, .. } = *self;
        let each = Step::elements(1);
        let by_index = self.indexed_groups > 0 && !self.is_reordered();
        let groups = if by_index { Step::Whole(self.indexed_groups) } else { Step::elements(blocksize) };
        let record = i64::from(SUPER_BLOCK);
        match (plane, self.format.packing) {
            (Plane::Data, Packing::Fields { order: FieldOrder::TransposedAlongRows, .. }) => {
                [Step::fields(1, bits), each]
            }
            (Plane::Data, Packing::Repacked) if bits % 4 != 0 => [each, Step::fields(record, record * bits)],
            (Plane::Data, Packing::Fields { .. } | Packing::Repacked) => [each, Step::fields(1, bits)],
            (Plane::Data, _) => [each, each],
            (Plane::Zeros, _) if self.zero_dtype == Some(DType::I32) => [Step::fields(block_rows, bits), groups],
            (Plane::Scales | Plane::Zeros, _) => [Step::elements(block_rows), groups],
            (Plane::NestedScales, _) => [each, Step::elements(record)],
            (Plane::GroupIndex, Packing::Repacked) => [Step::Whole(2), each],
            (Plane::GroupIndex, _) => [Step::Whole(1), each],
            (Plane::NestedOffset | Plane::TensorScale | Plane::Code | Plane::NestedCode, _) => {
                unreachable!("no format with tiles has these")
            }
        }
    }

    fn is_transposed(&self, plane: Plane) -> bool {
        self.format.packing.is_transposed() && plane != Plane::GroupIndex
    }

    /// The rows and the columns at whose multiples every plane can be cut, where blocks are tiles.
    pub fn periods(&self) -> [i64; 2] {
        [0, 1].map(|axis| self.planes().map(|plane| self.steps(plane)[axis].period()).fold(1, least_common_multiple))
    }

    /// The elements between the stored rows of a plane, where blocks are tiles.
    pub fn row_pitch(&self, plane: Plane) -> i64 {
        let [down, across] = self.steps(plane);
        if self.is_transposed(plane) {
            down.cover(0..self.stored_rows).end
        } else {
            across.cover(0..self.stored_cols).end
        }
    }

    /// The elements of a plane that follow the first `values` values of the flattened weight.
    fn flat_elements(&self, plane: Plane, values: i64) -> i64 {
        match plane {
            Plane::Data => self.format.packing.elements(values, self.blocksize),
            Plane::Scales => ceil_div(values, self.blocksize),
            Plane::NestedScales => ceil_div(values, self.blocksize * self.nested_blocksize),
            Plane::NestedOffset | Plane::TensorScale => 1,
            Plane::Code | Plane::NestedCode => 256,
            Plane::Zeros | Plane::GroupIndex => unreachable!("only formats with tiles have these"),
        }
    }

    /// The elements of one expert's plane, up to the view's last row, or all of them if it is transposed.
    pub fn elements(&self, plane: Plane) -> i64 {
        let rows = self.stored_rows.max(self.row_offset + self.rows);
        if !self.is_tiled() {
            return self.flat_elements(plane, rows * self.stored_cols);
        }
        let [down, across] = self.steps(plane);
        down.cover(0..rows).end * across.cover(0..self.stored_cols).end
    }

    /// Where some stored rows and columns lie in a plane. Every plane must break at the start of both.
    pub fn window(&self, plane: Plane, rows: Range<i64>, cols: Range<i64>) -> Window {
        if !self.is_tiled() {
            return self.flat_window(plane, rows, cols);
        }
        let [down, across] = self.steps(plane);
        let [down, across] = [down.cover(rows), across.cover(cols)];
        let (outer, inner) = if self.is_transposed(plane) { (across, down) } else { (down, across) };
        let pitch = self.row_pitch(plane);
        let start = outer.start * pitch + inner.start;
        let count = outer.end - outer.start;
        let run = inner.end - inner.start;
        if run == pitch { Window::single(start, count * run) } else { Window { start, pitch, count, run } }
    }

    fn flat_window(&self, plane: Plane, rows: Range<i64>, cols: Range<i64>) -> Window {
        let before = |values| self.flat_elements(plane, values);
        let start = before(rows.start * self.stored_cols + cols.start);
        let count = rows.end - rows.start;
        match plane {
            Plane::Data | Plane::Scales if cols != (0..self.stored_cols) => {
                Window { start, pitch: before(self.stored_cols), count, run: before(cols.end - cols.start) }
            }
            Plane::Data | Plane::Scales | Plane::NestedScales => {
                Window::single(start, before(count * self.stored_cols))
            }
            _ => Window::single(0, before(0)),
        }
    }
}
