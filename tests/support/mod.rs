//! The harness: cases, back ends, guarded buffers, and calls that check what they wrote.

pub mod attention;
pub mod attention_backward;
#[macro_use]
mod case;
pub mod causal;
pub mod convert;
pub mod data;
pub mod delta;
pub mod driver;
pub mod files;
pub mod fuzzing;
pub mod gemm;
pub mod gguf;
pub mod matmul;
mod memory;
pub mod optimizer;
pub mod pooled;
#[macro_use]
pub mod rows;
pub mod sample;
pub mod solvers;
pub mod tensor;
mod weight;

pub use case::{Alone, Case, Side, WholeGpu, child_test};
pub use memory::{Buffer, Grid, POISON};
pub use solvers::ran;
pub use weight::{Uploaded, describe};

use crate::reference::Float;
use mixprec::*;
use std::ffi::{CStr, c_char};
use std::{env, ptr};

pub fn under_sanitizer() -> bool {
    env::var_os("MIXPREC_SANITIZER").is_some()
}

pub fn text(pointer: *const c_char) -> String {
    unsafe { CStr::from_ptr(pointer) }.to_str().unwrap().to_owned()
}

pub fn last_error() -> String {
    text(mxp_last_error())
}

#[track_caller]
pub fn ok(status: mxp_status) {
    assert!(status == MXP_OK, "{}: {}", text(mxp_status_string(status)), last_error());
}

/// Checks a failure's status, and that its message has each of `words`.
#[track_caller]
pub fn fails(status: mxp_status, expected: mxp_status, words: &[&str]) {
    let message = last_error();
    assert_eq!(status, expected, "the last error is: {message}");
    words.iter().for_each(|word| assert!(message.contains(word), "'{word}' is not in: {message}"));
}

/// The struct that a call writes, given its address and size.
#[track_caller]
pub fn made<T>(call: impl FnOnce(*mut T, usize) -> mxp_status) -> T {
    let mut value = std::mem::MaybeUninit::uninit();
    ok(call(value.as_mut_ptr(), size_of::<T>()));
    unsafe { value.assume_init() }
}

pub fn tag(float: Float) -> mxp_dtype {
    [MXP_DTYPE_F32, MXP_DTYPE_F16, MXP_DTYPE_BF16, MXP_DTYPE_E4M3, MXP_DTYPE_F64][float as usize]
}

/// Equal bit for bit after rounding `expected`, except that any NaN matches any other.
#[track_caller]
pub fn assert_same(float: Float, actual: &[f32], expected: &[f32], what: &str) {
    assert_eq!(actual.len(), expected.len(), "{what}");
    let pairs = actual.iter().zip(expected.iter().map(|&value| float.round(value))).enumerate();
    let wrong: Vec<_> = pairs.filter(|(_, (a, b))| a.to_bits() != b.to_bits() && !(a.is_nan() && b.is_nan())).collect();
    assert!(
        wrong.is_empty(),
        "{what}: {} of {} differ; (index, (actual, expected)): {:?}",
        wrong.len(),
        actual.len(),
        &wrong[..wrong.len().min(6)]
    );
}

pub struct Backend {
    pub stream: mxp_stream,
}

impl Backend {
    pub const CPU: Self = Self { stream: MXP_STREAM_HOST };

    pub fn gpu() -> Self {
        Self { stream: made(|stream, _| unsafe { mxp_stream_create(0, stream) }) }
    }

    pub fn is_gpu(&self) -> bool {
        self.stream != MXP_STREAM_HOST
    }

    /// NULL, for the planner's choice, and then each of an operation's solvers for this back end.
    pub fn solvers(&self, operation: &CStr) -> Vec<*const c_char> {
        let side = if self.is_gpu() { Side::Gpu } else { Side::Cpu };
        [ptr::null()].into_iter().chain(solvers::listed(operation, side)).collect()
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        unsafe { mxp_stream_destroy(self.stream) };
    }
}

pub fn solver_name(solver: *const c_char) -> String {
    if solver.is_null() { "default".into() } else { text(solver) }
}
