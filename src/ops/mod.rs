//! The operations. In each, a call flows one way: `problem`, `plan`, then `gpu` or `cpu`.

pub mod causal;
pub mod dequantize;
pub mod epilogue;
pub mod gemm;
pub mod matmul;
pub mod panels;
pub mod quantize;
pub mod shard;
pub mod solver;
pub mod tensor_map;
pub mod values;
pub mod weight;
