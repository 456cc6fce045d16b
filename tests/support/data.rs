//! Inputs: seeded random ones, and the committed files.

use super::ok;
use crate::reference::{Float, Format, Matrix, Spec, Stored};
use mixprec::*;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use safetensors::SafeTensors;
use std::collections::BTreeMap;

pub const CHECKPOINT: &str = "tests/data/checkpoint.safetensors";

/// The bytes of each tensor of a file in `tests/data`.
pub fn tensors(name: &str) -> BTreeMap<String, Vec<u8>> {
    let bytes = std::fs::read(format!("tests/data/{name}.safetensors")).unwrap();
    SafeTensors::deserialize(&bytes)
        .unwrap()
        .iter()
        .map(|(key, tensor)| (key.to_owned(), tensor.data().to_vec()))
        .collect()
}

pub fn default_table() -> Vec<f32> {
    let mut table = vec![0.0; 256];
    ok(unsafe { mxp_format_table(MXP_FORMAT_INT8, table.as_mut_ptr(), 256) });
    table
}

/// Bell-shaped, of about unit size, and exact in `float`.
pub fn values(float: Float, count: usize, seed: u64) -> Vec<f32> {
    let mut rng = SmallRng::seed_from_u64(seed);
    (0..count).map(|_| float.round((0..3).map(|_| rng.random_range(-1.0..1.0f32)).sum())).collect()
}

/// Any codes but NaN, under scales that differ widely and give values of about a model's size.
pub fn weight(spec: Spec, seed: u64) -> Stored {
    let mut rng = SmallRng::seed_from_u64(seed);
    let mut matrix = |_| {
        let mut data = vec![0u8; if spec.is_4bit() { spec.count().div_ceil(2) } else { spec.count() }];
        rng.fill(&mut data[..]);
        data.iter_mut().filter(|byte| spec.format == Format::Fp8 && **byte & 0x7F == 0x7F).for_each(|byte| *byte -= 9);
        let mut scale = |_| match spec.format {
            Format::Mxfp4 => vec![rng.random_range(119..124)],
            Format::Nvfp4 => vec![rng.random_range(0x60..0x7F)],
            _ if spec.nested => vec![rng.random()],
            Format::Fp8 => (rng.random_range(0.01..0.2f32) / 448.0).to_le_bytes().into(),
            _ => rng.random_range(0.01..0.2f32).to_le_bytes().into(),
        };
        let scales = (0..spec.blocks()).flat_map(&mut scale).collect();
        let nested_scales =
            (0..spec.blocks().div_ceil(256) * usize::from(spec.nested)).map(|_| rng.random_range(0.02..0.1)).collect();
        let scalar = rng.random_range(0.11..0.2) / if spec.nested { 1.0 } else { 2688.0 };
        Matrix { data, scales, nested_scales, scalar }
    };
    Stored { spec, matrices: (0..spec.experts).map(&mut matrix).collect(), table: default_table() }
}

/// Runs a property on `cases` inputs from a fixed seed, and shrinks one that fails.
pub fn property<S: proptest::strategy::Strategy>(cases: u32, inputs: S, check: impl Fn(S::Value)) {
    use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
    let cases = if super::under_sanitizer() { cases / 8 } else { cases };
    let config = Config { cases, failure_persistence: None, max_shrink_iters: 4, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    runner
        .run(&inputs, |input| {
            check(input);
            Ok(())
        })
        .unwrap();
}
