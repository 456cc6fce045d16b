//! Formats whose blocks run over the flattened matrix. `cuda/quantize/encoders.cuh` does the same arithmetic.

use super::{BATCH, TASK_VALUES, Tasks, absmax};
use crate::base::codebook::{self, Codebook, E2M1_MAX};
use crate::base::extent::ceil_div;
use crate::base::minifloat::{E4M3, E4M3_NAN, E8M0_NAN, from_e8m0, to_e4m3, to_e8m0_rounding_up};
use crate::base::{Float, Format};
use crate::ops::quantize::params::{BlocksParams, Scaling};

pub struct Blocks {
    pub format: Format,
    pub params: BlocksParams,
}

impl Tasks for Blocks {
    fn count(&self) -> i64 {
        self.params.source.experts * ceil_div(self.params.source.count(), TASK_VALUES)
    }

    #[inline(always)]
    unsafe fn run<T: Float>(&self, task: i64) {
        let p = &self.params;
        let per_expert = ceil_div(p.source.count(), TASK_VALUES);
        let (expert, first) = (task / per_expert, task % per_expert * TASK_VALUES);
        let scalar = (!p.scalar.base.is_null()).then(|| p.scalar.at::<f32>(expert, 0).read_unaligned());
        let count = TASK_VALUES.min(p.source.count() - first);
        p.source.for_each_batch::<T>(
            expert,
            first,
            count,
            &mut [0.0; BATCH],
            #[inline(always)]
            |values, index| {
                if let (Format::Int8, Some(offset)) = (self.format, scalar) {
                    values.iter_mut().for_each(|value| *value -= offset);
                }
                for (block, values) in (index >> p.block_shift..).zip(values.chunks_mut(1 << p.block_shift)) {
                    match p.scaling {
                        Scaling::Absmax => p.scales.at::<f32>(expert, block).write_unaligned(normalize(values)),
                        scaling => *p.scales.at(expert, block) = normalize_e2m1(values, scaling, scalar.unwrap_or(1.0)),
                    }
                }
                let packed = || p.data.at(expert, index / 2);
                match self.format {
                    Format::Nf4 => pack(&codebook::NF4, values, packed()),
                    Format::Fp4 => pack(&codebook::FP4, values, packed()),
                    Format::Mxfp4 | Format::Nvfp4 => pack(&codebook::MXFP4, values, packed()),
                    _ => index_table(&p.code.cast::<[f32; 256]>().read_unaligned(), values, p.data.at(expert, index)),
                }
            },
        );
    }
}

/// Multiplies a block by the reciprocal of its absmax, which it returns. A block of zeros becomes NaN.
#[inline(always)]
fn normalize(values: &mut [f32]) -> f32 {
    let absmax = absmax(values);
    let boost = if (1.0 / absmax).is_infinite() { (1u128 << 64) as f32 } else { 1.0 };
    let reciprocal = 1.0 / (absmax * boost);
    values.iter_mut().for_each(|value| *value = *value * boost * reciprocal);
    absmax
}

/// Divides a block by its scale, and returns the scale's byte.
#[inline(always)]
fn normalize_e2m1(values: &mut [f32], scaling: Scaling, tensor_scale: f32) -> u8 {
    let absmax = absmax(values);
    let byte = match scaling {
        Scaling::Nvfp4 if !absmax.is_finite() => E4M3_NAN,
        Scaling::Nvfp4 => {
            let scale = absmax / (E2M1_MAX * tensor_scale);
            to_e4m3(if scale > 0.0 { scale.max(1.0 / 512.0) } else { 1.0 })
        }
        _ if !absmax.is_finite() => E8M0_NAN,
        Scaling::MxRoundedUp => to_e8m0_rounding_up(absmax / E2M1_MAX),
        _ => ((absmax.to_bits() >> 23) as u8).saturating_sub(2),
    };
    let scale = if scaling == Scaling::Nvfp4 { E4M3[usize::from(byte)] * tensor_scale } else { from_e8m0(byte) };
    for value in values {
        let magnitude = (*value / scale).abs();
        // A negative value keeps its sign bit even when it rounds to zero.
        *value = if *value < 0.0 { -magnitude.max(f32::MIN_POSITIVE) } else { magnitude };
    }
    byte
}

/// Writes two codes to a byte. NaN, and the spare nibble of an odd count, get the code for zero.
#[inline(always)]
unsafe fn pack(codebook: &Codebook, values: &[f32], out: *mut u8) {
    let mut codes = [codebook.zero(); BATCH];
    for (code, &value) in codes.iter_mut().zip(values) {
        let ranked = if codebook.signed { value.abs() } else { value };
        let mut picked = u32::from(codebook.codes[0]);
        for (&threshold, &above) in codebook.thresholds.iter().zip(&codebook.codes[1..]) {
            picked = if ranked > threshold { above.into() } else { picked };
        }
        let sign = if codebook.signed && value < 0.0 { 8 } else { 0 };
        *code = if value.is_nan() { codebook.zero() } else { (picked | sign) as u8 };
    }
    for (i, pair) in codes.chunks_exact(2).take(values.len().div_ceil(2)).enumerate() {
        *out.add(i) = if codebook.high_first { pair[0] << 4 | pair[1] } else { pair[1] << 4 | pair[0] };
    }
}

/// Writes the index of the nearest entry of a sorted table, the even one on a tie. NaN counts as zero.
#[inline(always)]
unsafe fn index_table(table: &[f32; 256], values: &[f32], out: *mut u8) {
    for (i, &value) in values.iter().enumerate() {
        let value = if value.is_nan() { 0.0 } else { value };
        let entry = |index: u8| table[usize::from(index)];
        let mut below = 0;
        for bit in [128, 64, 32, 16, 8, 4, 2, 1] {
            below |= bit * u8::from(entry(below | bit) <= value);
        }
        let above = below.saturating_add(1);
        let (down, up) = (value - entry(below), entry(above) - value);
        *out.add(i) = std::hint::select_unpredictable((up < down) | (up == down) & (above % 2 == 0), above, below);
    }
}
