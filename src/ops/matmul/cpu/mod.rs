//! The matmul on the CPU, straight from the stored layouts.
//!
//! Tokens go a batch at a time. The caller converts a batch once, and then tasks multiply it by runs of the weights' rows.
//! No sum is split among tasks, so how the rows are divided changes no result.

mod batch;
mod dots;
mod gemv;
mod method;
mod panels;
pub mod plan;
mod rounded;
mod run;
mod terms;
mod tile;
mod x;
