//! What TMA, Hopper's tensor memory accelerator, can describe.

pub mod params;

use crate::base::extent::{self, Axis};
use params::TensorMap;

/// A map's coordinates are 32 bits wide, and kernels add a tile's size to them.
pub const MAX_EXTENT: i64 = 1 << 30;
/// In elements of up to 4 bytes. A map's pitches are under 2^40 bytes.
pub const MAX_STRIDE: i64 = 1 << 38;

/// Whether a map can describe runs of `run` adjacent elements along these axes. An axis with a stride of 0 counts as one
/// of length 1, so kernels ask for its first place only.
pub fn is_tma_compatible(base: *const u8, element_size: i64, run: i64, axes: &[Axis]) -> bool {
    let fits = |axis: &Axis| axis.length <= 1 || (axis.length < MAX_EXTENT && axis.stride < MAX_STRIDE);
    extent::alignment(base.addr(), element_size, axes) == 16 && (1..MAX_EXTENT).contains(&run) && axes.iter().all(fits)
}

impl TensorMap {
    pub const UNUSED: Self = Self { opaque: [0; 16] };
}
