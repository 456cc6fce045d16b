//! The gates and their gradients on the CPU.

use super::params::{GateBackwardParams, GateParams, Up};
use crate::base::{Number, Real};
use crate::call::activation::{Erfc, with_activation};
use crate::call::rows::{AT_ONCE, for_each_piece};
use crate::runtime::cpu::Isa;

/// Widens gate and up values from column `first` on. Absent ones are left.
///
/// # Safety
/// The row has these columns.
#[inline(always)]
unsafe fn read<T: Number>(p: &GateParams, row: i64, first: usize, gates: &mut [T::Real], ups: &mut [T::Real]) {
    let widen = |values: &mut [T::Real], from: *const T, step: usize| {
        values.iter_mut().enumerate().for_each(|(i, value)| *value = (*from.add((first + i) * step)).to_real())
    };
    let gate = p.gate.at::<T>(row);
    if p.layout == Up::Interleaved {
        widen(gates, gate, 2);
        return widen(ups, gate.add(1), 2);
    }
    widen(gates, gate, 1);
    if p.layout == Up::Apart {
        widen(ups, p.up.at(row), 1);
    }
}

/// # Safety
/// As for `Operation::on_cpu`.
pub unsafe fn forward<T: Number<Real: Erfc>>(params: &GateParams) {
    for_each_piece(params, params.walk.shape(), |p, row, cols| {
        let [mut gates, mut ups] = [[T::Real::ZERO; AT_ONCE]; 2];
        let gating = p.gating;
        with_isa!(
            Isa::best(),
            for first in cols.clone().step_by(AT_ONCE) {
                let count = AT_ONCE.min(cols.end - first);
                let (gates, ups) = (&mut gates[..count], &mut ups[..count]);
                read::<T>(p, row, first, gates, ups);
                with_activation!(gating.activation, KNOWN => for gate in gates.iter_mut() {
                    *gate = gating.gate_factor(KNOWN, *gate);
                });
                if p.layout != Up::Absent {
                    gates.iter_mut().zip(&*ups).for_each(|(gate, &up)| *gate = *gate * gating.up_factor(up));
                }
                let out = p.out.at::<T>(row).add(first);
                gates.iter().enumerate().for_each(|(i, &value)| *out.add(i) = T::from_real(value));
            }
        )
    });
}

/// # Safety
/// As for `Operation::on_cpu`.
pub unsafe fn backward<T: Number<Real: Erfc>>(params: &GateBackwardParams) {
    for_each_piece(
        params,
        params.forward.walk.shape(),
        |GateBackwardParams { forward: p, grad_gate, grad_up }, row, cols| {
            let [mut gates, mut ups, mut slopes] = [[T::Real::ZERO; AT_ONCE]; 3];
            let gating = p.gating;
            with_isa!(
                Isa::best(),
                for first in cols.clone().step_by(AT_ONCE) {
                    let count = AT_ONCE.min(cols.end - first);
                    read::<T>(p, row, first, &mut gates[..count], &mut ups[..count]);
                    with_activation!(gating.activation, KNOWN => for i in 0..count {
                        slopes[i] = gating.gate_slope(KNOWN, gates[i]);
                        gates[i] = gating.gate_factor(KNOWN, gates[i]);
                    });

                    // The gradients take their inputs' places.
                    let grad_out = p.out.at::<T>(row).add(first);
                    for i in 0..count {
                        let grad = (*grad_out.add(i)).to_real();
                        let up = if p.layout == Up::Absent { T::Real::ONE } else { gating.up_factor(ups[i]) };
                        ups[i] = grad * gates[i] * gating.up_slope(ups[i]);
                        gates[i] = grad * up * slopes[i];
                    }
                    let narrow = |values: &[T::Real], to: *mut T, step: usize| {
                        (0..count).for_each(|i| *to.add((first + i) * step) = T::from_real(values[i]))
                    };
                    if p.layout == Up::Interleaved {
                        narrow(&gates, grad_gate.at(row), 2);
                        narrow(&ups, grad_gate.at::<T>(row).add(1), 2);
                    } else {
                        narrow(&gates, grad_gate.at(row), 1);
                    }
                    if p.layout == Up::Apart {
                        narrow(&ups, grad_up.at(row), 1);
                    }
                }
            )
        },
    );
}
