//! A format's strips, compiled for each sink.

use super::block::{BLOCK_COLS, Coding, Sink, Term};
use super::sinks::{Dot, Store, TableDot};
use crate::format::matrix::{Matrix, Span};
use crate::format::params::WeightParams;
use crate::runtime::cpu::simd::{Bytes, Simd, Vector};
use crate::runtime::cpu::{Isa, Prefetcher};

/// Some columns of a strip of a weight in host memory, for an instruction set that this CPU supports.
///
/// They are whole blocks, of the format's and of the unpacked kind. The strip starts a multiple of its height from the
/// first row, or ends at the last.
#[derive(Clone, Copy)]
pub struct Strip<'a> {
    pub matrix: &'a Matrix<'a>,
    /// The weight's.
    pub coding: &'a Coding,
    /// Of the first row.
    pub span: Span,
    pub isa: Isa,
}

pub trait Strips {
    /// Whether a coding of its may be `in_table`.
    const KEEPS_TABLE: bool = false;

    /// For a view of so many rows, or None if it cannot be unpacked. `may_round` lets a table be rounded to 8 bits.
    fn coding(params: &WeightParams, rows: i64, may_round: bool) -> Option<Coding>;

    /// Gives the sink each block in turn. Mark it `#[inline(always)]`.
    ///
    /// # Safety
    /// The strip is as its type says, of this format and for `S`.
    unsafe fn unpack<S: Simd>(strip: Strip, sink: &mut impl Sink<S>);
}

/// Each function needs a strip that is as its type says, and pointers that cover its blocks or its rows. Those that
/// multiply advance the prefetcher once for each block, and store a sum for each row. They are not compiled for the
/// portable instruction set.
pub struct Unpacker {
    pub coding: fn(&WeightParams, i64, bool) -> Option<Coding>,
    /// To an `Unpacked` of the instruction set for each block.
    pub store: unsafe fn(Strip, *mut u8),
    /// For integer codes.
    pub dot: unsafe fn(Strip, *const Term, Prefetcher, *mut f32),
    /// For a coding that is `in_table`.
    pub table_dot: unsafe fn(Strip, *const [f32; BLOCK_COLS], Prefetcher, *mut f32),
}

impl Unpacker {
    pub const fn of<F: Strips>() -> Option<Self> {
        Some(Self { coding: F::coding, store: store::<F>, dot: dot::<F>, table_dot: table_dot::<F> })
    }
}

/// # Safety
/// See [`Unpacker`].
unsafe fn store<F: Strips>(strip: Strip, to: *mut u8) {
    with_isa!(strip.isa, S => F::unpack::<S>(strip, &mut Store(to.cast())))
}

/// # Safety
/// See [`Unpacker`].
unsafe fn dot<F: Strips>(strip: Strip, x: *const Term, prefetcher: Prefetcher, sums: *mut f32) {
    with_bytes!(strip.isa, B => if const { !<B as Bytes>::Simd::IS_PORTABLE } {
        let mut sink = Dot::<B> { x, prefetcher, total: <B as Bytes>::Simd::splat_f32(0.0) };
        F::unpack(strip, &mut sink);
        sink.total.store(sums);
    } else {
        unreachable!()
    })
}

/// # Safety
/// See [`Unpacker`].
unsafe fn table_dot<F: Strips>(strip: Strip, x: *const [f32; BLOCK_COLS], prefetcher: Prefetcher, sums: *mut f32) {
    with_isa!(strip.isa, S => if const { F::KEEPS_TABLE && !S::IS_PORTABLE } {
        let table = S::table(&strip.matrix.params.nibbles);
        let mut sink = TableDot::<S> { x, prefetcher, table: &table, total: S::splat_f32(0.0) };
        F::unpack(strip, &mut sink);
        sink.total.store(sums);
    } else {
        unreachable!()
    })
}
