//! The gates on the CPU.

use super::params::{GateParams, Up};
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
