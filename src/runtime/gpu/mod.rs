//! The GPU runtime, over the driver API alone.

#[macro_use]
mod driver;
mod device;
pub mod image;
#[macro_use]
pub mod kernel;
mod launch_config;
mod pointers;
mod queue;
mod tma;

pub use device::{describe, device_count, targets};
pub use kernel::{Kernel, Variants};
pub use queue::{Queue, create_stream};
pub use tma::TmaTensor;

/// The toolkit and the architectures that the kernels were built with.
mod toolkit {
    include!(concat!(env!("OUT_DIR"), "/toolkit.rs"));
}

/// Each embedded image's entry points, listed by the build script.
pub mod images {
    use crate::runtime::gpu::image::{Aligned, EntryPoint, Image};

    include!(concat!(env!("OUT_DIR"), "/images.rs"));
}
