//! Merging attention states on the CPU.

use super::params::{MergeParams, Tensor};
use crate::base::Float;
use crate::call::rows::{AT_ONCE, for_each_row};
use crate::runtime::cpu::Isa;

impl Tensor {
    fn at<T>(&self, part: i64, row: [i64; 3]) -> *mut T {
        let offset = row.iter().zip(self.strides).fold(part * self.part_stride, |sum, (at, stride)| sum + at * stride);
        self.base.cast::<T>().wrapping_offset(offset as isize)
    }
}

/// # Safety
/// As for [`run`], and `row` is one of the call's, which no other thread has.
#[inline(always)]
unsafe fn merge_row<T: Float>(p: &MergeParams, row: [i64; 3]) {
    let other = (!p.other.values.base.is_null()).then_some((&p.other, 0));
    let states = (0..p.parts)
        .map(|part| (&p.x, part))
        .chain(other)
        .map(|(states, part)| (*states.log_sum_exp.at::<f32>(part, row), states.values.at::<T>(part, row)))
        .filter(|(log_sum_exp, _)| !log_sum_exp.is_infinite());
    let max = states.clone().fold(f32::NEG_INFINITY, |max, (log_sum_exp, _)| max.max(log_sum_exp));
    let sum: f32 = states.clone().map(|(log_sum_exp, _)| (log_sum_exp - max).exp()).sum();
    let dim = p.value_dim as usize;
    for first in (0..dim).step_by(AT_ONCE) {
        let merged = &mut [0.0f32; AT_ONCE][..AT_ONCE.min(dim - first)];
        for (log_sum_exp, values) in states.clone() {
            let weight = (log_sum_exp - max).exp() / sum;
            let values = std::slice::from_raw_parts(values.add(first), merged.len());
            merged.iter_mut().zip(values).for_each(|(merged, value)| *merged += weight * value.widen());
        }
        T::DTYPE.write_all(p.out.values.at::<T>(0, row).cast(), first, merged);
    }
    if !p.out.log_sum_exp.base.is_null() {
        *p.out.log_sum_exp.at(0, row) = max + sum.ln();
    }
}

/// # Safety
/// `params` is checked, its buffers are in host memory and cover their extents, and its values are `T`.
pub unsafe fn run<T: Float>(params: &MergeParams) {
    let [outer, middle, inner] = params.lengths;
    for_each_row(params, [outer * middle * inner, params.value_dim.saturating_mul(params.parts + 1)], |p, row| {
        with_isa!(Isa::best(), merge_row::<T>(p, [row / inner / middle, row / inner % middle, row % inner]))
    });
}
