//! What the tests of the row operations share.

use super::convert::Placement;
use super::tensor::Tensor;
use super::{Backend, Buffer, data};
use crate::reference::Float;
pub use crate::reference::causal::Rows;

/// An initialized argument struct with these fields.
macro_rules! args {
    ($name:ident, $init:ident { $($fields:tt)* }) => {
        $name { $($fields)*, ..$crate::support::rows::initialized($init) }
    };
}

pub fn initialized<T>(init: unsafe extern "C" fn(*mut T, usize) -> mixprec::mxp_status) -> T {
    super::made(|args, size| unsafe { init(args, size) })
}

/// Shapes on both sides of what a thread, a warp and a CTA each load at once.
pub fn shapes() -> impl Iterator<Item = ([usize; 2], Placement)> + Clone {
    let shapes = [[1, 1], [300, 7], [70, 64], [5, 1000], [3, 4096], [2, 17_003]];
    shapes.into_iter().flat_map(|shape| Placement::ALL.map(|place| (shape, place)))
}

pub fn random(float: Float, [rows, cols]: [usize; 2], seed: u64) -> Rows {
    let values = data::values(float, rows * cols, seed);
    (0..rows).map(|row| values[row * cols..][..cols].iter().map(|&value| value.into()).collect()).collect()
}

impl Placement {
    pub fn stride(self, cols: usize) -> i64 {
        (cols + self.padding) as i64
    }

    pub fn input(self, backend: &Backend, float: Float, rows: &Rows) -> Tensor {
        Tensor::new(
            backend,
            float,
            rows.iter().enumerate().map(|(i, row)| (i * (row.len() + self.padding), row)),
            true,
            self.shift,
        )
    }

    pub fn output(self, backend: &Backend, float: Float, [rows, cols]: [usize; 2]) -> Tensor {
        let row = vec![0.0; cols];
        Tensor::new(backend, float, (0..rows).map(|i| (i * (cols + self.padding), &row)), false, self.shift)
    }
}

pub fn integers(buffer: &Buffer) -> Vec<i32> {
    buffer.read().as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes)).collect()
}

/// Each expected value comes with the sum of its terms' magnitudes. `summed` is the length of the longest sum behind it.
#[track_caller]
pub fn assert_close(float: Float, actual: &[f64], expected: &[(f64, f64)], summed: usize, what: &str) {
    let unit =
        (4.0 * (summed as f64).sqrt()).max(8.0) * if float == Float::F64 { float } else { Float::F32 }.roundoff();
    let within =
        |(actual, (value, terms)): &(&f64, &(f64, f64))| (*actual - value).abs() <= float.ulp(*value) + unit * terms;
    let wrong: Vec<_> = actual.iter().zip(expected).enumerate().filter(|(_, pair)| !within(pair)).collect();
    assert!(
        actual.len() == expected.len() && wrong.is_empty(),
        "{what} {float:?}: {} of {} are wrong: {:?}",
        wrong.len(),
        actual.len(),
        &wrong[..wrong.len().min(3)]
    );
}
