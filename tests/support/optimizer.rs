//! Lists of tensors for the optimizers' tests.

use super::convert::Placement;
use super::rows::{Rows, initialized, random};
use super::tensor::Tensor;
use super::{Backend, tag};
use crate::reference::Float;
use mixprec::*;
use std::ptr::null_mut;

/// The gradient, the parameter, both moments, and the copy.
pub struct Entry {
    pub floats: [Float; 5],
    pub values: [Rows; 5],
    pub tensors: [Tensor; 5],
}

impl Entry {
    pub fn new(backend: &Backend, [grad, param, moments, copy]: [Float; 4], count: usize, shift: usize) -> Self {
        let floats = [grad, param, moments, moments, copy];
        let mut values: [Rows; 5] = std::array::from_fn(|i| random(floats[i], [1, count], (5 * count + i) as u64));
        values[3][0].iter_mut().for_each(|v| *v = v.abs());
        let tensors = std::array::from_fn(|i| Placement { padding: 0, shift }.input(backend, floats[i], &values[i]));
        Self { floats, values, tensors }
    }

    pub fn describe(&self) -> mxp_adam_tensor {
        let ([grad_dtype, param_dtype, moment_dtype, _, copy_dtype], [grad, param, m, v, copy]) =
            (self.floats.map(tag), self.tensors.each_ref().map(Tensor::ptr));
        let (count, copy) =
            (self.values[0][0].len() as i64, if self.floats[4] == Float::F32 { null_mut() } else { copy });
        let blank = initialized(mxp_adam_tensor_init);
        mxp_adam_tensor { grad_dtype, param_dtype, moment_dtype, copy_dtype, count, grad, param, m, v, copy, ..blank }
    }
}

/// Every combination, and then the same backwards.
pub fn entries(backend: &Backend, counts: &[usize]) -> Vec<Entry> {
    let [f32, f16, bf16] = Float::ALL;
    let of_half = |half| {
        [
            [f32, half, f32, f32],
            [f32, half, half, f32],
            [half, f32, f32, half],
            [half, half, f32, f32],
            [half, half, half, f32],
        ]
    };
    let kinds = [&[[f32; 4]][..], &of_half(f16), &of_half(bf16)].concat();
    let cycle = kinds.iter().chain(kinds.iter().rev()).cycle();
    cycle.zip(counts).enumerate().map(|(i, (&kind, &count))| Entry::new(backend, kind, count, i % 3 / 2)).collect()
}
