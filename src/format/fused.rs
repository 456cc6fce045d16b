//! The decoders of the fused matmul kernels. The build script includes this file, and compiles those kernels for each.

/// A layout that tuned kernels decode in registers. Many formats share few of these; `cuda/format/fused.cuh` has each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FusedDecoder {
    /// 4-bit codes, and an f32 scale for each block of 64 values or more.
    Absmax,
    /// The same with nested scales.
    Nested,
    /// 4-bit codes, and an f32, nested or E8M0 scale that may change every 32 values.
    Per32,
    /// 4-bit codes, and an E8M0 scale for each 32.
    Mx,
    /// 4-bit codes, an E4M3 scale for each 16, and one for the tensor.
    Nv,
    /// E4M3 codes, and a scale for each tile.
    Tiled,
}

impl FusedDecoder {
    #[allow(dead_code, reason = "only the build script lists them")]
    pub const ALL: [Self; 6] = [Self::Absmax, Self::Nested, Self::Per32, Self::Mx, Self::Nv, Self::Tiled];

    #[allow(dead_code, reason = "the build script does not ask")]
    pub fn values_per_byte(self) -> i64 {
        match self {
            Self::Absmax | Self::Nested | Self::Per32 | Self::Mx | Self::Nv => 2,
            Self::Tiled => 1,
        }
    }
}
