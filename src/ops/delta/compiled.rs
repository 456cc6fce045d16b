//! The kernels of both operations.

include_kernels!("delta");

pub use kernels::{conv, conv_step, recurrent, sm80_prepare, sm80_scan, sm90_scan};
