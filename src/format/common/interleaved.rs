//! Decodes formats that keep each block's codes and scales together, as GGUF's do.

use crate::base::Float;
use crate::format::matrix::{Destination, Matrix, Span, read};
use crate::runtime::cpu::Isa;

/// A block of `N` values, as it is stored.
///
/// # Safety
/// It has no padding, and any bytes are a valid value.
pub unsafe trait Block<const N: usize>: Copy {
    /// Mark it `#[inline(always)]`, so that it is compiled for each instruction set.
    fn decode(&self) -> [f32; N];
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
