//! The operations. In each, a call flows one way: `problem`, `plan`, then `gpu` or `cpu`.

pub mod attention;
pub mod buffer;
pub mod cache;
pub mod causal;
pub mod dequantize;
pub mod elementwise;
pub mod epilogue;
pub mod gemm;
pub mod matmul;
pub mod norm;
pub mod optimizer;
pub mod panels;
pub mod quantize;
pub mod rotary;
pub mod routing;
pub mod rows;
pub mod self_test;
pub mod shard;
pub mod solver;
pub mod tensor_map;
pub mod values;
pub mod weight;
