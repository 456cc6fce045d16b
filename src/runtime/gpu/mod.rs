//! The GPU runtime, over the driver API alone.

#[macro_use]
mod driver;
mod checking;
mod device;
mod kernel;
mod queue;
mod tensor_map;

pub use device::{describe, device_count, targets};
pub use kernel::{ByDType, Kernel};
pub use queue::{Queue, create_stream};
pub use tensor_map::{Tiles, encode_tensor_map};

/// The embedded images and their kernels, listed by the build script.
pub mod kernels {
    use super::kernel::{Aligned, ByDType, Image, Kernel};
    use crate::base::DType;

    include!(concat!(env!("OUT_DIR"), "/kernels.rs"));
}
