//! A weight and an encoder as kernels see them. The build script writes the C++ copy.

use crate::base::params::DType;

/// The values in a super-block of ggml's K-quants, and in a record of repacked codes.
pub const SUPER_BLOCK: i32 = 256;
/// The lanes that dequantize one of those. Their vectors fill a line.
pub const RECORD_LANES: i32 = 8;

/// How a block's scale s, and perhaps its minimum m, make a value of an integer code q whose zero point is z.
#[repr(i32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scaling {
    /// s * (q - z), with a float s.
    Plain,
    /// s * q + m, both f16.
    Minimum,
    /// (d * s) * (q - z), with an i8 s, and an f16 d for each super-block.
    Super,
    /// (d * s) * q - dmin * m, with s in the low byte and m in the high byte of 16 bits, and an f16 each for d and dmin.
    SuperMinimum,
    /// The same, with s in the low nibble and m in the high nibble of one byte.
    SuperNibbles,
}

/// How a fused decoder maps values to blocks: along the flattened weight, along each row, or in tiles.
#[repr(i32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    Flat,
    Rows,
    Tiles,
}

/// The planes that the format lacks are NULL.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct WeightParams {
    pub data: *const u8,
    pub scales: *const u8,
    pub nested_scales: *const u8,
    /// The nested offset or the tensor scale, as f32.
    pub scalar: *const u8,
    pub code: *const f32,
    pub nested_code: *const f32,
    /// Bytes between experts.
    pub data_pitch: i64,
    pub scales_pitch: i64,
    pub nested_scales_pitch: i64,
    pub scalar_pitch: i64,
    pub row_offset: i64,
    pub col_offset: i64,
    pub stored_cols: i64,
    pub block_rows: i64,
    pub blocksize: i64,
    /// Tiles in a stored row.
    pub scale_cols: i64,
    /// Shifts that divide by `block_rows` and `blocksize`, or -1 where it takes a division.
    pub row_shift: i32,
    pub block_shift: i32,
    pub nested_shift: i32,
    /// The format's tag.
    pub format: i32,
    /// The element types of `data` and `scales`. Scales of u8 are nested, and those of E4M3 have a tensor scale.
    pub data_dtype: DType,
    pub scale_dtype: DType,
    pub zero_dtype: DType,
    /// For integer codes: their width, and the code of zero where the weight has no zero points.
    pub bits: i32,
    pub zero: i32,
    pub factor: f32,
    /// For repacked weights, with whether the codes index `nibbles`.
    pub scaling: Scaling,
    pub has_table: bool,
    /// Whether blocks are tiles.
    pub tiled: bool,
    pub tensor_scale_divides: bool,
    /// For 4-bit codes: their order in a byte, and what each means.
    pub high_nibble_first: bool,
    pub nibbles: [f32; 16],
    /// Only integer formats have the rest.
    pub zeros: *const u8,
    pub group_index: *const u8,
    pub zeros_pitch: i64,
    pub group_index_pitch: i64,
    /// Where the planes are transposed.
    pub stored_rows: i64,
    /// Where the data is in words: how many lie between its stored rows.
    pub row_words: i64,
}

/// A 4-bit encoder as a table. `round(value * slope + intercept)` names one of 32 cells, none of which holds two
/// thresholds, so one comparison then picks between two codes. The last cell is NaN's.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Cells {
    pub slope: f32,
    pub intercept: f32,
    pub thresholds: [f32; 32],
    /// For each cell, the code at or below its threshold in the low nibble, and the code above it in the high one.
    pub codes: [u8; 32],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct EncoderParams {
    /// The caller's table, if the format has one.
    pub code: *const f32,
    pub scale_dtype: DType,
    /// To a power of two.
    pub round_scales_up: bool,
    pub cells: Cells,
}
