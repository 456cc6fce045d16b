//! A small GEMM with a known answer, from allocation to reading back.

use super::gemm::GemmOp;
use crate::base::{DType, Result, heap};
use crate::call::Call;
use crate::runtime::memory::Copy2d;
use crate::runtime::{Backend, Stream};
use half::bf16;
use std::ffi::CStr;

const SIDE: usize = 128;
const VALUES: usize = SIDE * SIDE;

/// From -1 to 1, so that every sum is a whole number that bf16 holds.
fn input(index: usize) -> f32 {
    ((index as u32).wrapping_mul(0x9E37_79B9) >> 16).rem_euclid(3) as f32 - 1.0
}

/// # Safety
/// `backend` is the stream's, and `memory` has room for A, B and D, one after another.
unsafe fn multiply(backend: &Backend, stream: Stream, memory: *mut bf16) -> Result<&'static CStr> {
    let value = |i| Ok(if i < 2 * VALUES { bf16::from_f32(input(i)) } else { bf16::NAN });
    let values = heap::try_list(3 * VALUES, "values", value)?;
    backend.copy(Copy2d::single(memory.cast(), values.as_ptr().cast(), size_of_val(&values[..])))?;
    let [a, b, d] = [0, 1, 2].map(|i| memory.wrapping_add(i * VALUES));
    let gemm = GemmOp::plain(DType::BF16, [a.cast(), b.cast()], d.cast(), [SIDE as i64; 3]);
    Call::on(stream).run(&gemm)?;
    let solver = Call::on(stream).solver_name(&gemm)?;
    for (i, actual) in backend.fetch(d, VALUES)?.into_iter().enumerate() {
        let row = i / SIDE;
        let col = i % SIDE;
        let expected: f32 = (0..SIDE).map(|k| input(row * SIDE + k) * input(VALUES + col * SIDE + k)).sum();
        ensure!(
            actual.to_f32() == expected,
            Internal,
            "solver {solver:?} gave {actual} for {expected} at [{row}, {col}]"
        );
    }
    Ok(solver)
}

/// Returns the solver that gave the right answer.
///
/// # Safety
/// `backend` is the stream's.
pub unsafe fn run(backend: &Backend, stream: Stream) -> Result<&'static CStr> {
    ensure!(!backend.is_capturing()?, InvalidArgument, "stream is capturing; the test must wait for its result");
    let memory = backend.allocate(3 * VALUES * size_of::<bf16>())?;
    let solver = multiply(backend, stream, memory.cast());
    let freed = backend.free(memory);
    solver.and_then(|solver| freed.map(|()| solver))
}
