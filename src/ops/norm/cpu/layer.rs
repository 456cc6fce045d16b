//! LayerNorm and its gradients on the CPU.

use super::average;
use crate::base::{Number, Real};
use crate::call::rows::{for_each_row, write_each};
use crate::ops::norm::params::LayerParams;
use crate::runtime::cpu::Isa;

/// Element `index` of a buffer that may be NULL.
///
/// # Safety
/// `base` is NULL, or has that element of `T`.
#[inline(always)]
unsafe fn read_or<T: Number>(base: *const u8, index: usize, absent: T::Real) -> T::Real {
    if base.is_null() { absent } else { (*base.cast::<T>().add(index)).to_real() }
}

/// # Safety
/// As for [`run`], and `row` is one of the call's, which no other thread writes.
#[inline(always)]
unsafe fn forward<X: Number, Y: Number<Real = X::Real>>(p: &LayerParams, row: i64) {
    let cols = p.walk.cols as usize;
    let from = p.x.at::<X>(row);
    let y = p.y.at::<Y>(row);
    let rough = average(cols, |i| (*from.add(i)).to_real());
    let correction = average(cols, |i| (*from.add(i)).to_real() - rough);
    let deviation = |i| (*from.add(i)).to_real() - rough - correction;
    let rstd = X::Real::ONE / (average(cols, |i| deviation(i) * deviation(i)) + Real::from_f64(p.eps)).sqrt();
    for (to, value) in [(p.mean, rough + correction), (p.rstd, rstd)].into_iter().filter(|(to, _)| !to.is_null()) {
        *to.cast::<X::Real>().add(row as usize) = value;
    }
    write_each(y, 0..cols, |i| {
        Y::from_real(deviation(i) * rstd * read_or::<Y>(p.gamma, i, Real::ONE) + read_or::<Y>(p.beta, i, Real::ZERO))
    });
}

/// By the column, a row's normalized values and y's gradient.
///
/// # Safety
/// As for [`run`], and `row` is one of a backward call's. The closures take only its columns.
unsafe fn saved<X: Number, Y: Number>(
    p: &LayerParams,
    row: i64,
) -> (impl Fn(usize) -> X::Real, impl Fn(usize) -> Y::Real) {
    let [mean, rstd] = [p.mean, p.rstd].map(|at| *at.cast::<X::Real>().add(row as usize));
    let x = p.x.at::<X>(row);
    let grad = p.y.at::<Y>(row);
    (move |i| ((*x.add(i)).to_real() - mean) * rstd, move |i| (*grad.add(i)).to_real())
}

/// # Safety
/// As for [`run`], and `row` is one of the call's, which no other thread writes.
unsafe fn backward<X: Number, Y: Number<Real = X::Real>>(p: &LayerParams, row: i64) {
    let cols = p.walk.cols as usize;
    let (normalized, grad) = saved::<X, Y>(p, row);
    let to = p.grad_x.at::<X>(row);
    let rstd = *p.rstd.cast::<X::Real>().add(row as usize);
    let weighted = |i| grad(i) * read_or::<Y>(p.gamma, i, Real::ONE);
    let mean = average(cols, weighted);
    let product = average(cols, |i| weighted(i) * normalized(i));
    (0..cols).for_each(|i| *to.add(i) = X::from_real(rstd * (weighted(i) - mean - normalized(i) * product)));
}

const STRIP: usize = 64;

/// # Safety
/// As for [`run`], and no other thread has this strip.
unsafe fn columns<X: Number, Y: Number<Real = X::Real>>(p: &LayerParams, strip: i64) {
    let mut sums = [[X::Real::ZERO; STRIP]; 2];
    let cols = (strip as usize * STRIP..p.walk.cols as usize).take(STRIP);
    for row in 0..p.walk.rows {
        let (normalized, grad) = saved::<X, Y>(p, row);
        for (i, col) in cols.clone().enumerate() {
            sums[0][i] = sums[0][i] + grad(col) * normalized(col);
            sums[1][i] = sums[1][i] + grad(col);
        }
    }
    for (to, sums) in [p.grad_gamma, p.grad_beta].into_iter().zip(sums).filter(|(to, _)| !to.is_null()) {
        cols.clone().zip(sums).for_each(|(col, sum)| *to.cast::<Y>().add(col) = Y::from_real(sum));
    }
}

/// # Safety
/// `p` is checked, its buffers are in host memory and cover their extents, and x is of `X` and y of `Y`.
pub unsafe fn run<X: Number, Y: Number<Real = X::Real>>(p: &LayerParams, gradients: bool) {
    if !gradients {
        return for_each_row(p, p.walk.shape(), |p, row| with_isa!(Isa::best(), forward::<X, Y>(p, row)));
    }
    if !(p.grad_gamma.is_null() && p.grad_beta.is_null()) {
        let strips = (p.walk.cols as usize).div_ceil(STRIP) as i64;
        for_each_row(p, [strips, p.walk.rows.saturating_mul(STRIP as i64)], |p, strip| columns::<X, Y>(p, strip));
    }
    if !p.grad_x.base.is_null() {
        for_each_row(p, p.walk.shape(), |p, row| backward::<X, Y>(p, row));
    }
}
