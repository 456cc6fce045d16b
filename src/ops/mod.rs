//! The operations, a folder for each family. In each, a call flows one way: `problem`, `plan`, then `gpu` or `cpu`.

pub mod attention;
pub mod attention_backward;
pub mod cache_copy;
pub mod causal;
pub mod delta;
pub mod dequantize;
pub mod elementwise;
pub mod gate;
pub mod gemm;
pub mod matmul;
pub mod merge;
pub mod norm;
pub mod optimizer;
pub mod quantize;
pub mod rotary;
pub mod routing;
pub mod sampling;
pub mod self_test;
pub mod softmax;
pub mod weight;
