//! The quantization schemes: a file for each way to name a weight's parts, and the rules that all of them share.

mod bitsandbytes;
mod compressed_tensors;
pub mod dense;
mod descriptor;
mod foreign;
mod fp4;
mod fp8;
mod gpt_oss;
pub mod parts;
mod scaled;
pub mod siblings;

use parts::Scheme;

/// In the order in which they are offered the keys.
pub fn all() -> impl Iterator<Item = &'static Scheme> {
    [foreign::SCHEMES, compressed_tensors::SCHEMES, bitsandbytes::SCHEMES, gpt_oss::SCHEMES, scaled::SCHEMES]
        .into_iter()
        .flatten()
}
