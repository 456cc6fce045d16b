//! Decodes formats that keep each block's codes and scales together, as GGUF's do.

use crate::base::Float;
use crate::format::matrix::{Destination, Matrix, Span, read};
use crate::format::strip::{BLOCK_COLS, Coding, Rows, Unpacked, Unpacker};
use crate::runtime::cpu::Isa;
use crate::runtime::cpu::simd::Simd;

/// A block of `N` values, as it is stored.
///
/// # Safety
/// It has no padding, and any bytes are a valid value.
pub unsafe trait Block<const N: usize>: Copy {
    /// Mark it `#[inline(always)]`, so that it is compiled for each instruction set.
    fn decode(&self) -> [f32; N];

    /// None where the codes index the format's table.
    const CODING: Option<Coding>;

    /// Unpacks one of these from each row. Mark it `#[inline(always)]` too.
    ///
    /// # Safety
    /// The rows are at such blocks, `to` has `N` columns, and this CPU supports `S`.
    unsafe fn unpack<S: Simd>(rows: Rows, coding: &Coding, to: &mut [Unpacked<S>]);
}

pub const fn unpacker<B: Block<N>, const N: usize>() -> Unpacker {
    Unpacker { coding: |p, _, _| B::CODING.or_else(|| Some(Coding::of_table(&p.nibbles, false))), unpack: unpack::<B, N> }
}

/// # Safety
/// As for `Unpacker::unpack`, and the data plane is made of `B`.
unsafe fn unpack<B: Block<N>, const N: usize>(matrix: &Matrix, coding: &Coding, span: Span, to: *mut u8, isa: Isa) {
    let bytes = |values: usize| values / N * size_of::<B>();
    let first = matrix.data.add(bytes(matrix.index(span)));
    let stride = bytes(matrix.params.stored_cols as usize);
    with_isa!(isa, S => {
        let (mut rows, coding) = (Rows { first, stride }, *coding);
        let blocks = std::slice::from_raw_parts_mut(to.cast::<Unpacked<S>>(), span.count / BLOCK_COLS);
        for to in blocks.chunks_exact_mut(N / BLOCK_COLS) {
            B::unpack(rows, &coding, to);
            rows = rows.after(size_of::<B>());
        }
    })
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
