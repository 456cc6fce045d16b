//! The norms on the CPU.

use crate::base::Real;
use crate::call::rows::sum;

pub mod layer;
pub mod rms;

#[inline(always)]
fn average<R: Real>(count: usize, term: impl Fn(usize) -> R) -> R {
    sum(count, term) / R::from_f64(count as f64)
}
