//! RMSNorm and LayerNorm, with their gradients.

mod cpu;
#[cfg(feature = "cuda")]
mod gpu;
mod layer;
mod operand;
pub mod params;
mod plan;
mod rms;

pub use layer::LayerNorm;
pub use rms::{RmsNorm, RmsNormBackward};
