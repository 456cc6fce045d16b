//! What CPU kernels run on: threads, instruction sets and their vectors, scratch memory and a single-threaded GEMM.

#[macro_use]
pub mod isa;
#[macro_use]
pub mod simd;

mod cores;
mod futex;
pub mod gemm;
mod ieee;
mod job;
mod pool;
mod prefetch;
mod scratch;
mod tasks;

pub use isa::Isa;
pub use pool::{MAX_THREADS, set_threads, threads};
pub use prefetch::{Prefetcher, prefetch};
pub use scratch::Arena;
pub use tasks::{Scratch, Shared, for_each_task};
