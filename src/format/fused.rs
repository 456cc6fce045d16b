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
    /// Signed bytes, and a scale and perhaps a zero point for each tile.
    Signed8,
    /// Bytes that index the weight's own table, and an f32 or nested scale.
    Table8,
    /// The rest are repacked. 4-bit codes that index a table, and a scale for each 32.
    Table4,
    /// 4-bit integers, and a scale and perhaps a zero point for each 64 or more.
    Group4,
    /// Integers of 4 or 5 bits, and a scale and perhaps a zero point or a minimum for each 32.
    Block4,
    Block5,
    /// Integers of 2, 3 or 6 bits, in super-blocks with a scale for each 16. Or of 2 or 3 bits, in groups as for `Group4`.
    Super2,
    Super3,
    Super6,
}

impl FusedDecoder {
    #[allow(dead_code, reason = "only the build script lists them")]
    pub const ALL: [Self; 15] = {
        use FusedDecoder::*;
        [Absmax, Nested, Per32, Mx, Nv, Tiled, Signed8, Table8, Table4, Group4, Block4, Block5, Super2, Super3, Super6]
    };

    #[allow(dead_code, reason = "the build script does not ask")]
    pub const fn bits(self) -> i64 {
        match self {
            Self::Super2 => 2,
            Self::Super3 => 3,
            Self::Absmax | Self::Nested | Self::Per32 | Self::Mx | Self::Nv => 4,
            Self::Table4 | Self::Group4 | Self::Block4 => 4,
            Self::Block5 => 5,
            Self::Super6 => 6,
            Self::Tiled | Self::Signed8 | Self::Table8 => 8,
        }
    }

    /// Whether it has 4-bit codes and one scale for 64 of them, and so needs few registers. These alone have the
    /// kernels that are shortest of them.
    pub fn is_lean(self) -> bool {
        matches!(self, Self::Absmax | Self::Nested | Self::Group4)
    }

    /// Whether `wgmma`'s mainloop is unrolled over a whole k-tile where the decoding bounds it. That spares up to a
    /// quarter of the instructions, and doubles the code, so only the common 4-bit formats get it.
    pub fn is_unrolled(self) -> bool {
        self.is_lean() || matches!(self, Self::Mx | Self::Table4 | Self::Block4)
    }

    /// Whether a k-tile has 256 codes, and no scale covers fewer than 32. See `XDiagonal` in `cuda/matmul/gemv_x.cuh`.
    pub fn has_one_token_kernel(self) -> bool {
        use FusedDecoder::*;
        matches!(self, Absmax | Nested | Per32 | Mx | Table4 | Group4 | Block4 | Block5)
    }

    /// The values of a row in a k-tile.
    #[allow(dead_code, reason = "the build script does not ask")]
    pub fn block_k(self) -> i64 {
        if self.bits() == 8 { 128 } else { 256 }
    }

    /// Their bytes.
    #[allow(dead_code, reason = "the build script does not ask")]
    pub fn k_tile_bytes(self) -> i64 {
        self.block_k() * self.bits() / 8
    }
}
