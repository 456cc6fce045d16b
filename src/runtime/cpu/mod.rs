//! What CPU kernels run on: threads, instruction sets, scratch memory and a small GEMM.

pub mod gemm;
mod ieee;
#[macro_use]
pub mod isa;
mod scratch;
mod threads;

pub use isa::Isa;
pub use scratch::with_scratch;
pub use threads::{MAX_THREADS, Shared, for_each_task, set_threads, threads};
