//! Moving a weight: copies, placing one to quantize into, shards, stacks and repacking.

mod copy;
#[cfg(feature = "cuda")]
mod gpu;
pub mod params;
pub mod repack;
pub mod shard;
pub mod stack;

pub use copy::{copy, place};
