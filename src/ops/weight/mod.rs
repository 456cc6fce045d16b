//! Moving a weight: copies, placing one to quantize into, and shards.

mod copy;
#[cfg(feature = "cuda")]
mod gpu;
pub mod params;
pub mod shard;

pub use copy::{copy, place};
