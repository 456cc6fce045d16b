//! The one form that the CPU's matmul reads quantized weights in.
//!
//! A strip is as many adjacent rows as a vector has 32-bit lanes. A format unpacks a strip's codes to bytes, with a row
//! in each lane, so the kernels need no horizontal sum, apply scales as vectors, and know no format:
//!
//! ```text
//!            lane 0       lane 1
//! codes[0]   row 0, 0..4  row 1, 0..4  ...
//! codes[1]   row 0, 4..8  row 1, 4..8  ...
//! ```
//!
//! Each block goes to a sink, which stores it for many tokens, or multiplies it by one while it is in registers.

mod block;
mod rows;
mod sinks;
mod unpacker;

pub use block::{BLOCK_COLS, Codes, Coding, Sink, Term, Unpacked};
pub use rows::{Rows, byte_fields, split_nibbles};
pub use sinks::add_term;
pub use unpacker::{Strip, Strips, Unpacker};
