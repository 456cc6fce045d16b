//! The inner loop, written so that the compiler can use whatever vectors every CPU of the target has.

use super::kernels::{Accumulators, Kernels, Line, PANEL_ROWS};
use crate::runtime::cpu::isa::Portable;

impl Kernels for Portable {
    unsafe fn accumulate(rows: &[Line; PANEL_ROWS], x: &[Line], k: usize, acc: &mut Accumulators, first_row: usize) {
        for (x, acc) in x.iter().zip(acc) {
            let mut lanes = [[0.0; 8]; PANEL_ROWS];
            for (step, x) in x.0[..k].as_chunks::<8>().0.iter().enumerate() {
                for (lanes, row) in lanes.iter_mut().zip(rows) {
                    let w = &row.0.as_chunks::<8>().0[step];
                    *lanes = std::array::from_fn(|lane| lanes[lane] + w[lane] * x[lane]);
                }
            }
            acc[first_row..].iter_mut().zip(lanes).for_each(|(sum, lanes)| *sum += lanes.iter().sum::<f32>());
        }
    }
}
