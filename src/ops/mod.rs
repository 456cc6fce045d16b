//! The operations. In each, a call flows one way: `problem`, `plan`, then `gpu` or `cpu`.

pub mod dequantize;
pub mod epilogue;
pub mod matmul;
pub mod quantize;
pub mod shard;
pub mod solver;
pub mod values;
pub mod weight;
