//! Decodes formats whose codes and scales lie in separate planes: `value = meaning(code) * scale(block)`.

use crate::base::Float;
use crate::base::minifloat::E4M3;
use crate::format::matrix::{Destination, Matrix, Span, read};
use crate::runtime::cpu::Isa;
use crate::runtime::cpu::isa::Portable;
use half::{bf16, f16};

/// How the data plane spells a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Codes {
    /// They index the format's table.
    Nibbles,
    /// Bytes that index the weight's own table.
    Indices,
    E4M3,
    F32,
    F16,
    BF16,
}

/// Consecutive values under one scale.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// The first value's index in the flattened stored matrix.
    pub index: usize,
    pub count: usize,
    pub scale: f32,
}

/// One instruction set's loops.
pub(super) trait Kernels {
    /// # Safety
    /// As for [`decode`].
    unsafe fn decode<T: Float, const NON_TEMPORAL: bool>(codes: Codes, matrix: &Matrix, span: Span, out: *mut T);
}

/// # Safety
/// As for a `Decode`, and the weight has these codes.
pub unsafe fn decode(codes: Codes, matrix: &Matrix, span: Span, to: Destination, isa: Isa) {
    with_float!(to.dtype, T => with_isa!(isa, I => match to.non_temporal {
        true => I::decode::<T, true>(codes, matrix, span, to.pointer.cast()),
        false => I::decode::<T, false>(codes, matrix, span, to.pointer.cast()),
    }))
}

/// # Safety
/// As for a `Decode`, and the weight has 4-bit codes.
pub unsafe fn decode_nibbles(matrix: &Matrix, span: Span, to: Destination, isa: Isa) {
    decode(Codes::Nibbles, matrix, span, to, isa);
}

impl Kernels for Portable {
    unsafe fn decode<T: Float, const NON_TEMPORAL: bool>(codes: Codes, matrix: &Matrix, span: Span, out: *mut T) {
        for_each_run(matrix, span, |run, done| decode_run(codes, matrix, run, out.add(done)));
    }
}

#[cfg(target_arch = "aarch64")]
impl Kernels for crate::runtime::cpu::isa::Neon {
    unsafe fn decode<T: Float, const NON_TEMPORAL: bool>(codes: Codes, matrix: &Matrix, span: Span, out: *mut T) {
        Portable::decode::<T, false>(codes, matrix, span, out);
    }
}

/// Splits a span into runs, and gives each with its position in the span. With no scales it is one run, with a scale of 1.
///
/// # Safety
/// The span is in the weight.
#[inline(always)]
pub(super) unsafe fn for_each_run(matrix: &Matrix, span: Span, mut visit: impl FnMut(Run, usize)) {
    let p = *matrix.params;
    let (matrix, index, scaled) = (matrix.over(&p), matrix.index(span), !matrix.scales.is_null());
    let blocksize = if scaled { p.blocksize as usize } else { usize::MAX };
    let (first_block, position) = match p.tiled {
        true => {
            (((p.row_offset + span.row) / p.block_rows * p.scale_cols) as usize, (p.col_offset + span.col) as usize)
        }
        false => (0, index),
    };
    // A matmul's spans are short enough for a division to show.
    let blocks_before = if blocksize.is_power_of_two() { position >> blocksize.ilog2() } else { position / blocksize };
    let mut block = first_block + blocks_before;
    let mut room = blocksize - (position - blocks_before * blocksize);
    let mut done = 0;
    while done < span.count {
        let scale = if scaled { matrix.scale(block) } else { 1.0 };
        let run = Run { index: index.wrapping_add(done), count: room.min(span.count - done), scale };
        visit(run, done);
        block = block.wrapping_add(1);
        room = blocksize;
        done = done.wrapping_add(run.count);
    }
}

/// # Safety
/// The run is in the weight, and `out` covers it.
#[inline(always)]
pub(super) unsafe fn decode_run<T: Float>(codes: Codes, matrix: &Matrix, run: Run, out: *mut T) {
    let (p, data) = (matrix.params, matrix.data);
    let first_nibble = usize::from(p.high_nibble_first);
    let nibble = |index: usize| read::<u8>(data, index / 2) >> (4 * ((index ^ first_nibble) & 1)) & 15;
    match codes {
        Codes::Nibbles => fill(run, out, |index| p.nibbles[usize::from(nibble(index))]),
        Codes::Indices => fill(run, out, |index| read(p.code.cast(), read::<u8>(data, index).into())),
        Codes::E4M3 => fill(run, out, |index| E4M3[usize::from(read::<u8>(data, index))]),
        Codes::F32 => fill(run, out, |index| read(data, index)),
        Codes::F16 => fill(run, out, |index| read::<f16>(data, index).widen()),
        Codes::BF16 => fill(run, out, |index| read::<bf16>(data, index).widen()),
    }
}

/// # Safety
/// `out` covers the run.
#[inline(always)]
unsafe fn fill<T: Float>(run: Run, out: *mut T, meaning: impl Fn(usize) -> f32) {
    for i in 0..run.count {
        out.add(i).write_unaligned(T::narrow(meaning(run.index.wrapping_add(i)) * run.scale));
    }
}
