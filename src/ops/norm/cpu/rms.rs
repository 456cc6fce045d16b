//! RMSNorm and its gradients on the CPU. `T` is the type of y, and `S` that of the residual.

use super::average;
use crate::base::{DType, Number, Real};
use crate::call::activation::Erfc;
use crate::call::activation::params::Activation;
use crate::call::rows::{for_each_piece, for_each_row, write_each};
use crate::ops::norm::params::{Gradients, Norm, Operand, RmsParams};
use crate::runtime::cpu::Isa;

impl Norm {
    /// The start of an operand's `index`-th head, counting through all rows. NULL stays NULL.
    #[inline(always)]
    fn head<T>(&self, of: Operand, index: i64) -> *mut T {
        let offset = || index / self.heads * of.stride + index % self.heads * of.head_stride;
        of.base.cast::<T>().wrapping_offset(if of.base.is_null() { 0 } else { offset() as isize })
    }

    /// What column `i` is multiplied by.
    ///
    /// # Safety
    /// `weight` is NULL, or has that element of `T` or of f32.
    #[inline(always)]
    unsafe fn factor<T: Number>(&self, weight: Operand, i: usize) -> T::Real {
        let offset = T::Real::from_f64(self.weight_offset.into());
        if weight.base.is_null() {
            T::Real::ONE
        } else if size_of::<T>() == 2 && weight.dtype == DType::F32 {
            *weight.base.cast::<T::Real>().add(i) + offset
        } else {
            (*weight.base.cast::<T>().add(i)).to_real() + offset
        }
    }

    #[inline(always)]
    fn reciprocal_rms<R: Real>(&self, x: impl Fn(usize) -> R) -> R {
        R::ONE / (average(self.cols as usize, |i| x(i) * x(i)) + R::from_f64(self.eps)).sqrt()
    }

    #[inline(always)]
    fn activated<R: Erfc>(&self, gate: R) -> R {
        Activation::Sigmoid.of(gate) * if self.silu { gate } else { R::ONE }
    }
}

/// # Safety
/// `params` is checked, its buffers are in host memory and cover their extents, and it has these types.
pub unsafe fn forward<T: Number<Real: Erfc>, S: Number<Real = T::Real>>(params: &RmsParams) {
    let Norm { rows, heads, cols, .. } = params.norm;
    for_each_row(params, [rows * heads, cols], |&p, head| {
        let (norm, x) = (p.norm, p.norm.head::<T>(p.norm.x, head));
        let x = |i| (*x.add(i)).to_real();
        let (residual, sum) = (norm.head::<S>(p.residual, head), norm.head::<S>(p.sum, head));
        let added = |i, value| S::from_real(value + (*residual.add(i)).to_real());
        with_isa!(Isa::best(), {
            if residual.is_null() {
                return normalize::<T>(&p, head, x);
            }
            if p.branch_weight.base.is_null() {
                write_each(sum, 0..cols as usize, |i| added(i, x(i)));
            } else {
                let scale = norm.reciprocal_rms(x);
                write_each(sum, 0..cols as usize, |i| added(i, x(i) * scale * norm.factor::<T>(p.branch_weight, i)));
            }
            normalize::<T>(&p, head, |i| (*sum.add(i)).to_real())
        })
    });
}

/// # Safety
/// As for [`forward`], and no other thread has this head.
#[inline(always)]
unsafe fn normalize<T: Number<Real: Erfc>>(p: &RmsParams, head: i64, x: impl Fn(usize) -> T::Real) {
    let (norm, cols) = (p.norm, 0..p.norm.cols as usize);
    let (gate, y) = (norm.head::<T>(norm.gate, head), norm.head::<T>(p.y, head));
    let scale = norm.reciprocal_rms(&x);
    if gate.is_null() {
        write_each(
            y,
            cols,
            #[inline(always)]
            |i| T::from_real(x(i) * scale * norm.factor::<T>(norm.weight, i)),
        );
    } else {
        write_each(
            y,
            cols,
            #[inline(always)]
            |i| {
                T::from_real(x(i) * scale * norm.factor::<T>(norm.weight, i) * norm.activated((*gate.add(i)).to_real()))
            },
        );
    }
}

/// Each of `parts` tasks takes a run of heads, and leaves its sums for the weight in a row of `partials`, or NULL.
///
/// # Safety
/// As for [`forward`], and `partials` has that many rows.
pub unsafe fn backward<T: Number<Real: Erfc>, S: Number<Real = T::Real>>(g: &Gradients, partials: *mut u8, parts: i64) {
    let (heads, cols) = (g.norm.rows * g.norm.heads, g.norm.cols);
    let partials = partials.cast::<T::Real>();
    if g.grad_weight.base.is_null() {
        return for_each_row(g, [heads, cols], |g, head| {
            with_isa!(Isa::best(), backward_head::<T, S>(g, head, std::ptr::null_mut()))
        });
    }
    let run = (heads as u64).div_ceil(parts.max(1) as u64) as i64;
    for_each_row(&(g, partials), [parts, run * cols], |&(g, partials), part| {
        let sums = partials.add((part * cols) as usize);
        sums.write_bytes(0, cols as usize);
        for head in part * run..heads.min((part + 1) * run) {
            with_isa!(Isa::best(), backward_head::<T, S>(g, head, sums));
        }
    });
    for_each_piece(&(g.grad_weight, partials), [1, cols], |&(to, partials), _, piece| {
        for col in piece {
            let total = (0..parts).fold(T::Real::ZERO, |sum, part| sum + *partials.add((part * cols) as usize + col));
            match to.dtype {
                DType::F32 => *to.base.cast::<T::Real>().add(col) = total,
                _ => *to.base.cast::<T>().add(col) = T::from_real(total),
            }
        }
    });
}

/// # Safety
/// As for [`backward`], and no other thread has this head or these sums.
#[inline(always)]
unsafe fn backward_head<T: Number<Real: Erfc>, S: Number<Real = T::Real>>(
    g: &Gradients,
    head: i64,
    sums: *mut T::Real,
) {
    let (norm, cols) = (g.norm, g.norm.cols as usize);
    let [x, grad_sum, grad_residual] = [norm.x, g.grad_sum, g.grad_residual].map(|of| norm.head::<S>(of, head));
    let [gate, grad_y, grad_x, grad_gate] =
        [norm.gate, g.grad_y, g.grad_x, g.grad_gate].map(|of| norm.head::<T>(of, head));
    let scale = norm.reciprocal_rms(|i| (*x.add(i)).to_real());
    let normalized = |i| (*x.add(i)).to_real() * scale;
    let weight = |i| norm.factor::<T>(norm.weight, i);
    let gated = |i| {
        let grad = (*grad_y.add(i)).to_real();
        if gate.is_null() { grad } else { grad * norm.activated((*gate.add(i)).to_real()) }
    };
    let product = average(cols, |i| gated(i) * weight(i) * normalized(i));
    if !sums.is_null() {
        write_each(sums, 0..cols, |i| *sums.add(i) + gated(i) * normalized(i));
    }
    let activation = if norm.silu { Activation::Silu } else { Activation::Sigmoid };
    for i in 0..cols {
        // Every input is read before an output takes its place.
        let own = scale * (gated(i) * weight(i) - normalized(i) * product);
        let total = if grad_sum.is_null() { own } else { own + (*grad_sum.add(i)).to_real() };
        if !grad_gate.is_null() {
            let slope = activation.slope((*gate.add(i)).to_real(), Real::ONE);
            *grad_gate.add(i) = T::from_real((*grad_y.add(i)).to_real() * weight(i) * normalized(i) * slope);
        }
        if !grad_x.is_null() {
            *grad_x.add(i) = T::from_real(total);
        }
        if !grad_residual.is_null() {
            *grad_residual.add(i) = S::from_real(total);
        }
    }
}
