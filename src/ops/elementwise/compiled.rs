//! The family's kernels, which its operations share.

include_kernels!("elementwise");

pub use kernels::arithmetic::ELEMENTWISE;
pub use kernels::cast::CAST;
pub use kernels::copy::COPY;
