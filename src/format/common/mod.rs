//! What several formats share.

pub mod absmax;
pub mod cells;
pub mod codebook;
pub mod e2m1;
pub mod ggml;
pub mod ggml_encoder;
pub mod ggml_strip;
pub mod group_strip;
pub mod groups;
pub mod interleaved;
pub mod nibble_strip;
pub mod planar;
#[cfg(target_arch = "x86_64")]
mod planar_avx2;
