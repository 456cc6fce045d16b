//! Sizes, alignments, offsets and constants, as Rust and the C compiler each see them.

#![allow(clippy::all, nonstandard_style)]

use mixprec::*;

include!(concat!(env!("OUT_DIR"), "/layout.rs"));
