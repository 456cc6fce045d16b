//! A tensor map among a kernel's arguments. The build script writes the C++ copy.

/// A `CUtensorMap`.
#[repr(C, align(64))]
#[derive(Clone, Copy)]
pub struct TensorMap {
    pub opaque: [u64; 16],
}
