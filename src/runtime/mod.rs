//! The driver, kernel images, launches and the thread pool. Nothing here knows an operation.

pub mod checking;
pub mod cpu;
#[cfg(feature = "cuda")]
pub mod gpu;
#[cfg(not(feature = "cuda"))]
#[path = "no_gpu.rs"]
pub mod gpu;
pub mod memory;
pub mod panics;
mod stream;
pub mod switches;
mod target;

pub use stream::{Backend, Stream};
pub use target::{Block, Cover, Description, Device, Target};
