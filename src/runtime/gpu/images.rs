//! Each embedded image's entry points, listed by the build script.

use super::image::{Aligned, EntryPoint, Image};

include!(concat!(env!("OUT_DIR"), "/images.rs"));
