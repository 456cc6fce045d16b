//! The GPU runtime, over the driver API alone.

#[macro_use]
mod driver;

mod api;
mod context;
mod device;
pub mod image;
pub mod images;
#[macro_use]
pub mod kernel;
mod launch_config;
mod pointers;
mod queue;
mod tma;
mod toolkit;

pub use device::{describe, device_count, targets};
pub use kernel::{Kernel, Variants};
pub use queue::{Queue, create_stream};
pub use tma::TmaTensor;
