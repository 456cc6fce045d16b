//! The harness: cases, back ends, guarded buffers, and calls that check what they wrote.

pub mod attention;
pub mod causal;
pub mod convert;
pub mod data;
pub mod driver;
pub mod files;
pub mod fuzzing;
pub mod gemm;
mod memory;
pub mod product;
#[macro_use]
pub mod rows;
pub mod tensor;
mod weight;

pub use memory::{Buffer, Grid};
pub use weight::{Uploaded, describe};

use crate::reference::Float;
use mixprec::*;
use std::ffi::{CStr, c_char};
use std::process::Command;
use std::{env, ptr};

#[derive(Clone, Copy, PartialEq)]
pub enum Runs {
    Both,
    Cpu,
    Gpu,
}

#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    pub body: fn(&Backend),
    pub runs: Runs,
    /// Too large for a memory checker.
    pub heavy: bool,
    /// Needs a process to itself.
    pub alone: bool,
    /// No other case may use the GPU meanwhile.
    pub whole_gpu: bool,
}

impl Case {
    pub fn cpu(self) -> Self {
        Self { runs: Runs::Cpu, ..self }
    }
    pub fn gpu(self) -> Self {
        Self { runs: Runs::Gpu, ..self }
    }
    pub fn heavy(self) -> Self {
        Self { heavy: true, ..self }
    }
    pub fn whole_gpu(self) -> Self {
        Self { whole_gpu: true, ..self }
    }
    pub fn alone(self) -> Self {
        Self { alone: true, ..self }
    }
}

/// Lists a family's cases, each optionally marked, as in `name: gpu alone`.
macro_rules! cases {
    ($($body:ident $(: $($mark:ident)+)?),+ $(,)?) => {
        pub fn cases() -> Vec<$crate::support::Case> {
            use $crate::support::{Case, Runs};
            let case = |name, body| Case { name, body, runs: Runs::Both, heavy: false, alone: false, whole_gpu: false };
            vec![$(case(concat!(module_path!(), "::", stringify!($body)), $body)$($(.$mark())+)?),+]
        }
    };
}

pub fn under_sanitizer() -> bool {
    env::var_os("MIXPREC_SANITIZER").is_some()
}

/// True in the child that this starts to run the named test; in the parent, checks that the child passed, and repeats
/// what it measured.
pub fn is_fresh_process(name: &str) -> bool {
    if env::var_os("MIXPREC_CHILD").is_some() {
        return true;
    }
    let child =
        Command::new(env::current_exe().unwrap()).args(["--exact", name]).env("MIXPREC_CHILD", "1").output().unwrap();
    let printed = String::from_utf8_lossy(&[child.stdout, child.stderr].concat()).into_owned();
    assert!(child.status.success() && printed.contains("1 passed"), "{}:\n{printed}", child.status);
    printed.lines().filter(|line| line.starts_with("measured: ")).for_each(|line| println!("{line}"));
    false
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
        let names =
            (0..).map(|index| unsafe { mxp_solver_name(operation.as_ptr(), index) }).take_while(|name| !name.is_null());
        [ptr::null()].into_iter().chain(names.filter(|&name| text(name).starts_with("cpu_") != self.is_gpu())).collect()
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        unsafe { mxp_stream_destroy(self.stream) };
    }
}

/// Whether a call ran. Only a forced solver may refuse.
#[track_caller]
pub fn ran(status: mxp_status, solver: *const c_char) -> bool {
    let refused = status == MXP_UNSUPPORTED && !solver.is_null() && last_error().contains("does not apply");
    if !refused {
        ok(status);
    }
    !refused
}

pub fn solver_name(solver: *const c_char) -> String {
    if solver.is_null() { "default".into() } else { text(solver) }
}
