//! Decodes formats that keep each block's codes and scales together, as GGUF's do.

use crate::base::Float;
use crate::format::matrix::{Destination, Matrix, Span, read};
use crate::format::params::WeightParams;
use crate::format::strip::{Coding, Rows, Sink, Strip, Strips};
use crate::runtime::cpu::Isa;
use crate::runtime::cpu::simd::Simd;
use std::marker::PhantomData;

/// A block of `N` values, as it is stored.
///
/// # Safety
/// It has no padding, and any bytes are a valid value.
pub unsafe trait Block<const N: usize>: Copy {
    /// Mark it `#[inline(always)]`, so that it is compiled for each instruction set.
    fn decode(&self) -> [f32; N];

    /// Of its unpacked codes. With a table, it is what `Coding::of_table` makes of that.
    const CODING: Coding;

    /// Unpacks one of these from each row. Mark it `#[inline(always)]` too.
    ///
    /// # Safety
    /// The rows are at such blocks, the sink has room, and this CPU supports `S`.
    unsafe fn unpack<S: Simd>(rows: Rows, coding: &Coding, sink: &mut impl Sink<S>);
}

/// A data plane that is made of `B`.
pub struct Plane<B, const N: usize>(PhantomData<B>);

impl<B: Block<N>, const N: usize> Strips for Plane<B, N> {
    fn coding(p: &WeightParams, _: i64, _: bool) -> Option<Coding> {
        Some(if p.has_table { Coding::of_table(&p.nibbles, false).known_as(B::CODING) } else { B::CODING })
    }

    #[inline(always)]
    unsafe fn unpack<S: Simd>(Strip { matrix, coding, span, .. }: Strip, sink: &mut impl Sink<S>) {
        let bytes = |values: usize| values / N * size_of::<B>();
        let first = matrix.data.add(bytes(matrix.index(span)));
        let mut rows = Rows { first, stride: bytes(matrix.params.stored_cols as usize) };
        let coding = coding.known_as(B::CODING);
        for _ in 0..span.count / N {
            B::unpack(rows, &coding, sink);
            rows = rows.after(size_of::<B>());
        }
    }
}

/// # Safety
/// As for a `Decode`, and the data plane is made of `B`.
pub unsafe fn decode<B: Block<N>, const N: usize>(matrix: &Matrix, span: Span, to: Destination, isa: Isa) {
    with_float!(to.dtype, T => with_isa!(isa, decode_to::<B, N, T>(matrix, span, to.pointer.cast())))
}

/// # Safety
/// As for [`decode`].
#[inline(always)]
unsafe fn decode_to<B: Block<N>, const N: usize, T: Float>(matrix: &Matrix, span: Span, out: *mut T) {
    let start = matrix.index(span);
    let end = start + span.count;
    for block in start / N..end.div_ceil(N) {
        let values = read::<B>(matrix.data, block).decode();
        let (first, last) = (start.max(block * N), end.min((block + 1) * N));
        let to = out.add(first - start);
        if last - first == N {
            to.cast::<[T; N]>().write_unaligned(values.map(T::narrow));
        } else {
            let part = &values[first % N..][..last - first];
            part.iter().enumerate().for_each(|(i, &value)| to.add(i).write_unaligned(T::narrow(value)));
        }
    }
}
