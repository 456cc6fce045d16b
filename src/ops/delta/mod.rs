//! The gated delta rule, and the causal convolution that comes before it. Both keep their states in a pool.

mod batch;
#[cfg(feature = "cuda")]
mod compiled;
mod conv;
pub mod params;
mod pool;
mod rule;

pub use conv::Conv;
pub use rule::Rule;
