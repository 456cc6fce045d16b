//! Integers with a scale for each group of a row, by compressed-tensors' min-max arithmetic.
//! `cuda/quantize/groups.cu` is the GPU's form.

use super::source::{Batch, TASK_VALUES};
use crate::base::extent::ceil_div;
use crate::base::number::CANONICAL_NAN;
use crate::base::{DType, Float};
use crate::format::MAX_BATCH;
use crate::ops::quantize::params::{GROUP_STACK, GroupsParams};
use crate::runtime::cpu::{Isa, Shared, for_each_task};
use half::{bf16, f16};

/// compressed-tensors' floor on a scale.
const SMALLEST_SCALE: f32 = f32::EPSILON;
/// Adding this to a small number leaves it, rounded to even, in the low bits.
const ROUNDER: f32 = 12582912.0;
const STACK: i64 = GROUP_STACK as i64;

/// The bits of the largest magnitude of each sign. NaN is above infinity.
#[derive(Clone, Copy, Default)]
struct Extremes {
    positive: i32,
    negative: i32,
}

impl Extremes {
    #[inline(always)]
    fn with(self, value: &f32) -> Self {
        let bits = value.to_bits() as i32;
        Self { positive: self.positive.max(bits), negative: self.negative.max(bits ^ i32::MIN) }
    }
}

/// One group's scale and zero point. Codes and zero points run from `-middle` to `middle - 1`.
struct Coder {
    middle: f32,
    scale: f32,
    zero: i8,
}

impl Coder {
    #[inline(always)]
    fn new(p: &GroupsParams, extremes: Extremes) -> Self {
        let middle = if p.bits == 4 { 8.0 } else { 128.0 };
        let [positive, negative] = [extremes.positive, extremes.negative].map(|bits| f32::from_bits(bits as u32));
        if !(positive.is_finite() && negative.is_finite()) {
            return Self { middle, scale: CANONICAL_NAN, zero: 0 };
        }
        let symmetric = p.zeros.base.is_null();
        let reach = if symmetric { positive.max(negative) } else { positive * 0.5 + negative * 0.5 };
        let exact = (reach / (middle - 0.5)).max(SMALLEST_SCALE);
        let scale = match p.scale_dtype {
            DType::F16 => f16::from_f32(exact).min(f16::MAX).to_f32(),
            DType::BF16 => bf16::from_f32(exact).to_f32(),
            _ => exact,
        };
        let coder = Self { middle, scale, zero: 0 };
        if symmetric { coder } else { Self { zero: coder.round(negative / scale - middle), ..coder } }
    }

    #[inline(always)]
    fn round(&self, value: f32) -> i8 {
        (value.max(-self.middle).min(self.middle - 1.0) + ROUNDER).to_bits() as i8
    }

    #[inline(always)]
    fn code(&self, value: f32) -> u8 {
        if self.scale.is_nan() { 0 } else { self.round(value / self.scale + f32::from(self.zero)) as u8 }
    }

    /// Stores the codes, and zeros up to the end of their last word if they are in words.
    ///
    /// # Safety
    /// `to` has room for that.
    #[inline(always)]
    unsafe fn encode(&self, p: &GroupsParams, values: &[f32], codes: &mut [u8; MAX_BATCH], to: *mut u8) {
        let offset = if p.signed_bytes { 0 } else { self.middle as u8 };
        for (code, &value) in codes.iter_mut().zip(values) {
            *code = self.code(value).wrapping_add(offset);
        }
        let padded = if p.signed_bytes { values.len() } else { values.len().next_multiple_of(32 / p.bits as usize) };
        codes[values.len()..padded].fill(0);
        if p.bits == 8 {
            return to.copy_from_nonoverlapping(codes.as_ptr(), padded);
        }
        for (i, [low, high]) in codes[..padded].as_chunks().0.iter().enumerate() {
            *to.add(i) = low | high << 4;
        }
    }

    /// # Safety
    /// The weight has this scale.
    #[inline(always)]
    unsafe fn store_scale(&self, p: &GroupsParams, expert: i64, index: i64) {
        match p.scale_dtype {
            DType::F16 => p.scales.at::<f16>(expert, index).write_unaligned(f16::from_f32(self.scale)),
            DType::BF16 => p.scales.at::<bf16>(expert, index).write_unaligned(bf16::from_f32(self.scale)),
            _ => p.scales.at::<f32>(expert, index).write_unaligned(self.scale),
        }
    }
}

/// # Safety
/// The buffers are in host memory and cover their extents, the source is of `T`, and this CPU supports `isa`.
pub unsafe fn encode<T: Float>(params: &GroupsParams, isa: Isa) {
    let per_expert = ceil_div(params.source.rows, STACK) * params.groups;
    let stacks = params.source.experts * per_expert;
    let per_task = ceil_div(TASK_VALUES / STACK, params.blocksize);
    let shared = Shared::new(params);
    for_each_task(ceil_div(stacks, per_task), |task| {
        let params = *shared.get();
        let mut batch = [0.0; MAX_BATCH];
        let mut codes = [0; MAX_BATCH];
        for stack in task * per_task..stacks.min((task + 1) * per_task) {
            with_isa!(isa, encode_stack::<T>(params, [stack / per_expert, stack % per_expert], &mut batch, &mut codes));
        }
    });
}

/// Encodes one group in each of [`GROUP_STACK`] rows. It reads each twice: for its range, and for its codes.
///
/// # Safety
/// As for [`encode`], and the source has this stack.
#[inline(always)]
unsafe fn encode_stack<T: Float>(
    p: &GroupsParams,
    [expert, stack]: [i64; 2],
    batch: &mut Batch,
    codes: &mut [u8; MAX_BATCH],
) {
    let source = &p.source;
    let bits = i64::from(p.bits);
    let top = stack / p.groups * STACK;
    let group = stack % p.groups;
    let mut zero_word = 0;
    for row in top..source.rows.min(top + STACK) {
        let start = row * source.cols;
        let positions = start + group * p.blocksize..start + source.cols.min((group + 1) * p.blocksize);
        let mut extremes = Extremes::default();
        source.for_each_batch::<T>(
            expert,
            positions.clone(),
            batch,
            #[inline(always)]
            |values, _| extremes = values.iter().fold(extremes, Extremes::with),
        );
        let coder = Coder::new(p, extremes);
        coder.store_scale(p, expert, row * p.groups + group);
        if p.zero_dtype == DType::I8 {
            *p.zeros.at(expert, row * p.groups + group) = coder.zero;
        } else if p.zero_dtype == DType::I32 {
            let shift = row * bits % 32;
            let field = (f32::from(coder.zero) + coder.middle) as u32;
            zero_word = if shift == 0 { field } else { zero_word | field << shift };
            p.zeros.at::<u32>(expert, row * bits / 32 * p.groups + group).write_unaligned(zero_word);
        }
        source.for_each_batch::<T>(
            expert,
            positions,
            batch,
            #[inline(always)]
            |values, index| {
                coder.encode(p, values, codes, p.data.at(expert, row * p.row_bytes + (index - start) * bits / 8))
            },
        );
    }
}
