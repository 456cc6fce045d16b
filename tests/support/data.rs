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

/// Runs of `block` values that are exact in `float`: of every size that it has, of one sign, of zeros of either sign, of
/// widely mixed sizes, and with an infinity or a NaN.
pub fn extreme_blocks(float: Float, block: usize) -> Vec<f32> {
    let (exponents, largest) = match float {
        Float::F16 => (-25..15, 65504.0),
        Float::BF16 => (-134..127, f32::from_bits(0x7F7F_0000)),
        _ => (-150..127, f32::MAX),
    };
    let scaled = |value: f32, exponent: i32| (f64::from(value) * 2f64.powi(exponent)) as f32;
    let usual = values(float, block, 1);
    let with = |index: usize, odd: f32| (0..block).map(|i| if i == index { odd } else { usual[i] }).collect();
    let mut runs: Vec<Vec<f32>> = vec![
        vec![0.0; block],
        vec![-0.0; block],
        usual.iter().map(|value| value.abs()).collect(),
        usual.iter().map(|value| -value.abs()).collect(),
        usual.iter().map(|&value| largest.copysign(value)).collect(),
        usual.iter().zip(exponents.clone().step_by(9).cycle()).map(|(&value, e)| scaled(value, e)).collect(),
        with(1, -0.0),
        with(2, -scaled(1.0, exponents.start + 1)),
        with(0, f32::INFINITY),
        with(block - 1, f32::NEG_INFINITY),
        with(block / 2, f32::NAN),
        with(3, -f32::NAN),
    ];
    for (seed, exponent) in (0..).zip(exponents) {
        runs.push(values(float, block, seed).iter().map(|&value| scaled(value, exponent)).collect());
    }
    runs.concat().into_iter().map(|value| float.round(value)).collect()
}
