//! A weight as kernels see it. The build script writes the C++ copy.

/// How the data spells a value.
#[repr(i32)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Codes {
    HighNibbleFirst,
    LowNibbleFirst,
    /// Bytes that index `code`.
    Indices,
    /// The only kind whose blocks are tiles; the others' run over the flattened matrix.
    E4M3,
    F32,
    F16,
    BF16,
    /// No data: every value is 1, so decoding gives the scales.
    Ones,
}

/// How a block's scale is stored.
#[repr(i32)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScaleKind {
    One,
    F32,
    F16,
    BF16,
    E8M0,
    E4M3TimesScalar,
    /// `nested_code[byte] * nested_scale + scalar`, with two roundings.
    Nested,
}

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
    pub codes: Codes,
    pub scale_kind: ScaleKind,
    pub nibbles: [f32; 16],
}
