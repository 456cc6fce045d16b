//! What a format is: one row of traits, after ggml's. docs/formats.md defines each format's arithmetic.

use super::fused::FusedDecoder;
use super::matrix::{Destination, Matrix, Span};
use super::params::{Cells, EncoderParams, Scaling};
use super::plane::Plane;
use super::strip::Unpacker;
use crate::base::DType;
use crate::base::extent::ceil_div;
use crate::runtime::cpu::Isa;
use std::ffi::CStr;
use std::fmt;
use std::ops::Deref;

/// The most values that an encoder is given at a time: the largest block.
pub const MAX_BATCH: usize = 4096;

/// An entry of the registry.
pub struct Format {
    /// Its `MXP_FORMAT_` constant.
    pub tag: i32,
    pub name: &'static CStr,
    traits: Traits,
}

/// No field has a default, so a format that leaves one out does not compile.
pub struct Traits {
    pub packing: Packing,
    pub blocks: Blocks,
    /// The types that [`Plane::Scales`] may have, the default first. With none, there is no such plane.
    pub scale_dtypes: &'static [DType],
    /// Whether the scales may themselves be quantized, which adds the three nested planes.
    pub nests: bool,
    /// Those beyond the data, the scales and the nested ones.
    pub other_planes: &'static [Plane],
    /// Whether [`Plane::TensorScale`] divides each block's scale, instead of multiplying it.
    pub tensor_scale_divides: bool,
    /// A constant that multiplies each decoded value last, where the codes are integers.
    pub factor: f32,
    /// What each code means, where a table says so.
    pub table: &'static [f32],
    pub decode: Decode,
    /// Without it, the CPU's matmul decodes rows to f32, and never rounds x.
    pub unpacker: Option<Unpacker>,
    /// The decoders that can read it, best first. With none, the general matmul kernels run.
    pub fused: &'static [FusedDecoder],
    /// Without it, repacking only copies.
    pub repacking: Option<Repacking>,
    /// Without it, quantizing is unsupported.
    pub encoder: Option<Encoder>,
}

/// How values lie in [`Plane::Data`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    /// As elements of the weight's `dtype`.
    Dense,
    /// Two codes to a byte. `high_first` has the even value in the high nibble.
    Nibbles {
        high_first: bool,
    },
    Bytes,
    /// Each block's codes and scales lie together, as in GGUF.
    Interleaved {
        block_bytes: i64,
    },
    /// Fields of the weight's `bits` bits, which is one of `widths`, end to end in 32-bit words.
    Fields {
        order: FieldOrder,
        widths: &'static [i64],
    },
    /// As `repacked.rs` says.
    Repacked,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FieldOrder {
    /// Words of `[N, K * bits / 32]`.
    RowMajor,
    /// Words of `[K * bits / 32, N]`, with the other planes transposed too.
    Transposed,
    /// Likewise, but packed along N: `[K, N * bits / 32]`.
    TransposedAlongRows,
}

/// What a format's weights become in the repacked format, and the fused decoders that can then read them, best first.
#[derive(Clone, Copy)]
pub struct Repacking {
    /// 0 for the weight's own.
    pub bits: i64,
    /// The code of zero, unless the weight has zero points. Codes that index the format's table have none.
    pub zero: Zero,
    /// The values under one scale, or 0 for the weight's own blocks.
    pub blocksize: i64,
    pub scaling: Scaling,
    /// None for the weight's own.
    pub scale_dtype: Option<DType>,
    pub fused: &'static [FusedDecoder],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Zero {
    /// Code 0.
    Bottom,
    /// Code 2^(bits - 1).
    Middle,
    InTable,
}

impl Packing {
    pub fn is_transposed(self) -> bool {
        matches!(self, Self::Fields { order, .. } if order != FieldOrder::RowMajor)
    }

    /// The elements of the data plane that hold `values` values, where blocks are not tiles.
    pub fn elements(self, values: i64, blocksize: i64) -> i64 {
        match self {
            Self::Dense | Self::Bytes => values,
            Self::Nibbles { .. } => ceil_div(values, 2),
            Self::Interleaved { block_bytes } => ceil_div(values, blocksize) * block_bytes,
            Self::Fields { .. } | Self::Repacked => unreachable!("their blocks are tiles"),
        }
    }
}

/// Which values share a scale.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Blocks {
    /// This many of a row, which is made of whole blocks.
    Fixed(i64),
    /// `blocksize` values of the flattened matrix. A block may span rows, and the last may be short.
    Flat,
    /// `block_rows` by `blocksize`. Those at the edges may be short.
    Tiles,
    /// Tiles that are by default one row high, and as wide as the row.
    Groups,
}

/// Decodes a span on the CPU, rounding once. Every instruction set gives the same bits.
///
/// # Safety
/// The span is in the weight, the destination covers it, and this CPU supports the instruction set.
pub type Decode = unsafe fn(&Matrix, Span, Destination, Isa);

pub enum Encoder {
    Blocks(BlockEncoder),
    Tiles(TileEncoder),
    Groups(GroupEncoder),
}

/// For row-major integers of 4 or 8 bits, with a scale and perhaps a zero point for each group of a row.
pub struct GroupEncoder {
    /// Whether codes are two's complement bytes, rather than fields of words that are offset by half their range.
    pub signed_bytes: bool,
}

/// For blocks of a power of two, from 16 to 4096, adjacent values.
pub struct BlockEncoder {
    /// Encodes some blocks, the last of which may be short. It may change the values.
    ///
    /// # Safety
    /// The destination has room for them, and this CPU supports the instruction set.
    pub encode: unsafe fn(&mut [f32], &EncodedBlocks, Isa),
    /// The GPU's table, for 4-bit codes that it cannot compute.
    pub cells: Cells,
    /// A tensor scale is the largest finite magnitude divided by this.
    pub tensor_scale_divisor: Option<f32>,
    pub can_round_scales_up: bool,
}

/// Where some blocks are encoded to, and how.
pub struct EncodedBlocks<'a> {
    /// The first block's, at any alignment.
    pub data: *mut u8,
    pub scales: *mut u8,
    pub blocksize: usize,
    pub tensor_scale: f32,
    pub params: &'a EncoderParams,
    pub upcoming: Upcoming,
}

/// Where the input after a batch is likely to be, for an encoder to prefetch as it computes.
#[derive(Clone, Copy)]
pub struct Upcoming {
    pub start: *const u8,
    pub value_bytes: usize,
}

/// For tiles of one-byte codes.
pub struct TileEncoder {
    /// Those that it can write.
    pub scale_dtypes: &'static [DType],
    /// Stores the scale of a tile with this largest magnitude, and returns its value.
    ///
    /// # Safety
    /// The pointer has room for a scale, at any alignment.
    pub scale: unsafe fn(f32, *mut u8, &EncoderParams) -> f32,
    /// Encodes some of a tile's values under its scale.
    ///
    /// # Safety
    /// The pointer has room for them, and this CPU supports the instruction set.
    pub encode: unsafe fn(&[f32], f32, *mut u8, Isa),
}

impl Format {
    /// `name` ends in a NUL.
    pub(super) const fn new(tag: i32, name: &'static str, traits: Traits) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("the name has no NUL") };
        Self { tag, name, traits }
    }

    pub fn is_dense(&self) -> bool {
        self.packing == Packing::Dense
    }
}

impl Deref for Format {
    type Target = Traits;

    fn deref(&self) -> &Traits {
        &self.traits
    }
}

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        self.tag == other.tag
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name.to_string_lossy())
    }
}

impl fmt::Debug for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
