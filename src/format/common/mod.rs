//! What several formats share.

pub mod absmax;
pub mod cells;
pub mod codebook;
pub mod e2m1;
pub mod ggml;
pub mod ggml_encoder;
pub mod groups;
pub mod interleaved;
pub mod planar;
#[cfg(target_arch = "x86_64")]
mod planar_avx2;
