//! The inner loops, written so that the compiler can use whatever vectors every CPU of the target has.

use super::{Kernels, Line, PANEL_ROWS, Sums};
use crate::base::Float;
use crate::ops::weight::decode::Matrix;

pub struct Portable;

impl Kernels for Portable {
    #[inline(always)]
    unsafe fn widen<T: Float>(from: &[T], to: &mut [f32]) {
        to.iter_mut().zip(from).for_each(|(to, from)| *to = from.widen());
    }

    unsafe fn decode(matrix: &Matrix, row: i64, col: i64, to: &mut [f32]) {
        matrix.decode(row, col, to.len(), to.as_mut_ptr());
    }

    unsafe fn accumulate(rows: &[Line; PANEL_ROWS], x: &[Line], depth: usize, sums: &mut Sums, first_row: usize) {
        for (x, sums) in x.iter().zip(sums) {
            let mut lanes = [[0.0; 8]; PANEL_ROWS];
            for (step, x) in x.0[..depth].as_chunks::<8>().0.iter().enumerate() {
                for (lanes, row) in lanes.iter_mut().zip(rows) {
                    let w = &row.0.as_chunks::<8>().0[step];
                    *lanes = std::array::from_fn(|lane| lanes[lane] + w[lane] * x[lane]);
                }
            }
            sums[first_row..].iter_mut().zip(lanes).for_each(|(sum, lanes)| *sum += lanes.iter().sum::<f32>());
        }
    }
}
