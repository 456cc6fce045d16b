//! The arguments of the kernel that copies within a paged cache. The build script writes the C++ copy.

pub const COPY_THREADS: i32 = 256;

/// What one copy moves of the keys or of the values. Strides count bytes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Region {
    pub base: *mut u8,
    pub page_stride: i64,
    pub slot_stride: i64,
    /// Its axes, from the largest stride down, over runs of adjacent bytes.
    pub lengths: [i64; 3],
    pub strides: [i64; 3],
    /// A run is `run_pieces` aligned pieces of up to 16 bytes.
    pub run_pieces: i64,
    pub piece_bytes: i64,
    pub pieces: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct CopyParams {
    pub regions: [Region; 2],
    pub pages: i64,
    /// The indices in a page: its slots, or 1 where they name whole pages.
    pub per_page: i64,
    pub sequences: i64,
    pub copies: i64,
    pub sources: *const i32,
    pub destinations: *const i32,
}
