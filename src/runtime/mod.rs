//! The driver, launches, the thread pool and the CPU's instruction sets. Nothing here knows an operation or a format.

mod backend;
pub mod checking;
#[macro_use]
pub mod cpu;
pub mod current_call;
#[cfg(feature = "cuda")]
#[macro_use]
pub mod gpu;
#[cfg(not(feature = "cuda"))]
#[path = "no_gpu.rs"]
pub mod gpu;
pub mod memory;
pub mod panics;
pub mod per_thread;
pub mod switches;
mod target;
pub mod tensor_map;

pub use backend::{Backend, Stream};
pub use target::{Block, Description, Device, Grid, Target};
