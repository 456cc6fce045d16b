//! What CPU kernels run on: threads, instruction sets, scratch memory and a single-threaded GEMM.

#[macro_use]
pub mod isa;

mod cores;
mod futex;
pub mod gemm;
mod ieee;
mod job;
mod pool;
mod scratch;
pub mod simd;
mod tasks;

pub use isa::Isa;
pub use pool::{MAX_THREADS, set_threads, threads};
pub use scratch::Arena;
pub use tasks::{Scratch, Shared, for_each_task};
