//! Every export and public C type, in a file for each family.
//!
//! The build reads the families. Each becomes a section of the header, with its module comment as the heading and its
//! public items in the order of the source. It also generates the exports that differ only in a type: the four of each
//! [`arguments::Arguments`] impl, and those of each function with an `# Exports` heading, which [`typed`] explains.

#![allow(non_camel_case_types)]
// One contract covers all exports: the rules at the top of the header, and each function's own description.
#![allow(clippy::missing_safety_doc)]
// A typed form has the arguments of its C symbols.
#![allow(clippy::too_many_arguments)]

// What the families share.
#[macro_use]
mod marshal;

mod arguments;
mod boundary;
mod epilogue;
mod tags;
mod typed;

// The families. The header follows the order of the `pub use` lines, so each uses only the types of those before it.
mod status;
pub use status::*;
mod version;
pub use version::*;
mod device;
pub use device::*;
mod diagnosis;
pub use diagnosis::*;
mod dtype;
pub use dtype::*;
mod operation;
pub use operation::*;
mod format;
pub use format::*;
mod weight;
pub use weight::*;
mod checkpoint;
pub use checkpoint::*;
mod metadata;
pub use metadata::*;
mod dequantize;
pub use dequantize::*;
mod quantize;
pub use quantize::*;
mod activation;
pub use activation::*;
mod gate;
pub use gate::*;
mod matmul;
pub use matmul::*;
mod gemm;
pub use gemm::*;
mod norm;
pub use norm::*;
mod elementwise;
pub use elementwise::*;
mod rotary;
pub use rotary::*;
mod kv_cache;
pub use kv_cache::*;
mod attention;
pub use attention::*;
mod attention_backward;
pub use attention_backward::*;
mod merge;
pub use merge::*;
mod causal;
pub use causal::*;
mod delta;
pub use delta::*;
mod routing;
pub use routing::*;
mod sampling;
pub use sampling::*;
mod softmax;
pub use softmax::*;
mod optimizer;
pub use optimizer::*;

use crate::format::Layout;
use boundary::guard;
use std::ffi::{c_char, c_int, c_void};

include!(concat!(env!("OUT_DIR"), "/exports.rs"));
