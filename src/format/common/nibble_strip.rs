//! Unpacks the formats that have a plane of 4-bit codes, and one of scales.

use crate::base::DType;
use crate::format::params::WeightParams;
use crate::format::strip::{BLOCK_COLS, Coding, Rows, Sink, Strip, Strips, Unpacked, split_nibbles};
use crate::runtime::cpu::prefetch;
use crate::runtime::cpu::simd::Simd;
use std::mem::MaybeUninit;
use std::ops::Range;

/// bitsandbytes' formats: a table of any numbers, with the even value in the high nibble.
pub struct Absmax;

/// E2M1 values, with a scale for each block or each half.
pub struct E2m1<const HALVES: bool>;

impl Strips for Absmax {
    const KEEPS_TABLE: bool = true;

    fn coding(p: &WeightParams, _: i64, may_round: bool) -> Option<Coding> {
        Some(Coding { evens_first: true, ..Coding::of_table(&p.nibbles, may_round) })
    }

    #[inline(always)]
    unsafe fn unpack<S: Simd>(strip: Strip, sink: &mut impl Sink<S>) {
        match strip.coding.in_table {
            true => unpack(strip, Coding::IN_TABLE, true, sink),
            false => unpack(strip, Coding { is_rounded: true, ..Coding::SIGNED_BYTES }, true, sink),
        }
    }
}

impl<const HALVES: bool> Strips for E2m1<HALVES> {
    fn coding(p: &WeightParams, _: i64, _: bool) -> Option<Coding> {
        Some(Coding { evens_first: true, halves: HALVES, ..Coding::of_table(&p.nibbles, false) })
    }

    #[inline(always)]
    unsafe fn unpack<S: Simd>(strip: Strip, sink: &mut impl Sink<S>) {
        unpack(strip, Coding { halves: HALVES, ..Coding::SMALL_ENTRIES }, false, sink);
    }
}

/// # Safety
/// As for `Strips::unpack`, and the coding is `known`.
#[inline(always)]
unsafe fn unpack<S: Simd>(strip: Strip, known: Coding, high_first: bool, sink: &mut impl Sink<S>) {
    let Strip { matrix, coding, span, .. } = strip;
    let coding = coding.known_as(known);
    let first = matrix.index(span);
    let mut rows = Rows { first: matrix.data.add(first / 2), stride: matrix.params.stored_cols as usize / 2 };
    let p = matrix.params;
    // Where blocks span rows, each row's scale changes at a different column.
    let shift = if p.stored_cols & (p.blocksize - 1) == 0 { p.block_shift as u32 } else { BLOCK_COLS.ilog2() };
    let mut scales = [const { MaybeUninit::<S::F32>::uninit() }; SCALES_AT_ONCE];
    // The next strip's scales are one run, which this one's columns divide among themselves.
    let bytes = |values: usize| (values * p.scale_dtype.size() as usize) >> p.block_shift;
    let ahead = first + S::LANES * p.stored_cols as usize + (S::LANES - 1) * span.col as usize;
    let mut later_scales = matrix.scales.wrapping_add(bytes(ahead));
    let step = bytes(S::LANES * BLOCK_COLS);
    let (mut index, end) = (first, first + span.count);
    while index < end {
        let runs = index >> shift..(((end - 1) >> shift) + 1).min((index >> shift) + SCALES_AT_ONCE);
        read_scales(&strip, runs.clone(), shift, scales.as_mut_ptr().cast());
        let stop = end.min(runs.end << shift);
        while index < stop {
            prefetch(later_scales);
            later_scales = later_scales.wrapping_add(step);
            let codes = split_nibbles::<S>(rows.words::<S, 4>(), high_first);
            let codes = if coding.in_table { codes } else { coding.look_up::<S>(codes) };
            let own = scales.as_ptr().cast::<S::F32>().add(index.wrapping_shr(shift).wrapping_sub(runs.start));
            let scales = [own.read(), own.add(coding.parts() - 1).read()];
            sink.take(&coding, &Unpacked { codes, scales, minima: [S::splat_f32(0.0); 2] });
            rows = rows.after(BLOCK_COLS / 2);
            index = index.wrapping_add(BLOCK_COLS);
        }
    }
}

/// Reading them apart from the codes keeps the many types of scale out of that loop.
const SCALES_AT_ONCE: usize = 64;

/// Stores a vector of scales for each of some runs of `1 << shift` values, which are the first row's in the flattened
/// matrix.
///
/// # Safety
/// As for `Strips::unpack`, and `to` has room.
#[inline(never)]
unsafe fn read_scales(strip: &Strip, runs: Range<usize>, shift: u32, to: *mut f32) {
    let p = strip.matrix.params;
    with_isa!(strip.isa, S => match p.scale_dtype {
        _ if p.stored_cols & (p.blocksize - 1) != 0 => read_ragged::<S>(*strip, runs, shift, to.cast()),
        DType::F32 => read_whole::<S>(*strip, DType::F32, runs, to.cast()),
        DType::U8 => read_whole::<S>(*strip, DType::U8, runs, to.cast()),
        DType::E8M0 => read_whole::<S>(*strip, DType::E8M0, runs, to.cast()),
        _ => read_whole::<S>(*strip, DType::E4M3, runs, to.cast()),
    })
}

/// For rows of whole blocks, whose scales have this type.
///
/// # Safety
/// As for [`read_scales`].
#[inline(always)]
unsafe fn read_whole<S: Simd>(strip: Strip, scale_dtype: DType, mut blocks: Range<usize>, mut to: *mut S::F32) {
    let p = WeightParams { scale_dtype, ..*strip.matrix.params };
    let (matrix, factor) = (strip.matrix.over(&p), S::splat_f32(strip.coding.factor));
    let stride = (p.stored_cols >> p.block_shift) as usize;
    while scale_dtype == DType::F32 && blocks.len() >= 4 {
        for words in S::load_rows(matrix.scales.add(4 * blocks.start), 4 * stride) {
            to.write(S::mul_f32(S::from_bits(words), factor));
            to = to.add(1);
        }
        blocks.start += 4;
    }
    for (i, block) in blocks.enumerate() {
        to.add(i).write(S::mul_f32(matrix.scales::<S>(block, stride), factor));
    }
}

/// # Safety
/// As for [`read_scales`].
#[inline(always)]
unsafe fn read_ragged<S: Simd>(strip: Strip, runs: Range<usize>, shift: u32, to: *mut S::F32) {
    let Strip { matrix, coding, .. } = strip;
    for (i, run) in runs.enumerate() {
        let block =
            |row: usize| ((run << shift) + row * matrix.params.stored_cols as usize) >> matrix.params.block_shift;
        to.add(i).write(S::gather_f32(|row| matrix.scale(block(row)) * coding.factor));
    }
}
