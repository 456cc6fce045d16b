//! Every export and public C type. Doc comments here become the header's.

#![allow(non_camel_case_types)]
// One contract covers all exports: the rules at the top of the header, and each function's own description.
#![allow(clippy::missing_safety_doc)]

// The header follows this order.
mod types;

mod arguments;
mod boundary;
mod flat;
mod status;

mod device;
mod diagnosis;
mod tags;

mod weight;

mod checkpoint;

mod convert;
mod epilogue;
mod matmul;

mod gemm;

mod causal;

mod attention;

mod decoder;
mod optimizer;

pub use attention::*;
pub use causal::*;
pub use checkpoint::*;
pub use convert::*;
pub use device::*;
pub use diagnosis::*;
pub use gemm::*;
pub use matmul::*;
pub use status::*;
pub use tags::*;
pub use types::*;
pub use weight::*;

use crate::base::{DType, extent};
use crate::call::Call;
use crate::format::{self, Layout, Plane};
use crate::ops;
use arguments::Arguments;
use boundary::{Growing, guard};
use flat::Flat;
use std::ffi::{c_char, c_int, c_void};

/// Runs a call on the CPU, on host pointers.
pub const MXP_STREAM_HOST: mxp_stream = usize::MAX as mxp_stream;

include!(concat!(env!("OUT_DIR"), "/typed.rs"));
