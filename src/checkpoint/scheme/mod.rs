//! The quantization schemes: a file for each way to name a weight's parts, and the rules that all of them share.

mod bitsandbytes;
mod compressed_tensors;
mod ct_integers;
pub mod dense;
mod descriptor;
mod foreign;
mod fp4;
mod fp8;
pub mod gguf;
mod gpt_oss;
mod gptq;
mod grouping;
mod llm_int8;
pub mod parts;
mod scaled;
pub mod siblings;

use parts::Scheme;

/// In the order in which they are offered the keys.
pub fn all() -> impl Iterator<Item = &'static Scheme> {
    [
        gptq::SCHEMES,
        llm_int8::SCHEMES,
        foreign::SCHEMES,
        compressed_tensors::SCHEMES,
        bitsandbytes::SCHEMES,
        gpt_oss::SCHEMES,
        scaled::SCHEMES,
    ]
    .into_iter()
    .flatten()
}
