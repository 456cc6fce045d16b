//! The block-scaled floats: FP8 blocks, MXFP4 and NVFP4.

use crate::reference::{Float, Format, Matrix, Options, Spec, Stored};
use crate::support::convert::{Placement, check_decoding, check_encoding, quantize_args, round_trip};
use crate::support::{Backend, Buffer, Grid, Uploaded, assert_same, data, ok};
use mixprec::*;
use proptest::prelude::*;
use proptest::sample::select;

cases! {
    every_code_decodes_as_ml_dtypes_has_it,
    every_16_bit_value_rounds_as_ml_dtypes_does,
    any_fp8_tile_and_shape_matches_the_reference,
    any_fp4_shape_matches_the_reference,
    the_typed_forms_match_the_reference,
    fp8_scales_may_be_16_bit_or_e8m0,
    sparse_and_tiny_fp8_tiles_stay_finite,
    ragged_fp8_edges_use_their_own_scales,
    mxfp4_scales_reach_both_ends,
    nvfp4_block_scales_saturate,
    nan_and_infinity_spoil_only_their_block,
}

fn stored(spec: Spec, data: Vec<u8>, scales: Vec<u8>) -> Stored {
    Stored { spec, matrices: vec![Matrix { data, scales, scalar: 1.0, ..Matrix::default() }], table: vec![] }
}

fn check_in_every_type(backend: &Backend, stored: &Stored, expected: &[f32]) {
    for float in Float::ALL {
        check_decoding(backend, &Uploaded::new(backend, stored, 0).weight, float, Placement::TIGHT, expected);
    }
}

fn every_code_decodes_as_ml_dtypes_has_it(backend: &Backend) {
    let tables = data::tensors("minifloats");
    let [e4m3, e2m1, e8m0] = ["e4m3", "e2m1", "e8m0"].map(|name| Float::F32.values(&tables[&format!("{name}.values")]));
    let (bytes, nibbles) =
        ((0..=255).collect::<Vec<u8>>(), (0..8).map(|i| (2 * i) | (2 * i + 1) << 4).collect::<Vec<u8>>());
    check_in_every_type(
        backend,
        &stored(Spec::new(Format::Fp8, 2, 128), bytes.clone(), 1f32.to_le_bytes().into()),
        &e4m3,
    );
    let products = |scales: &[f32], values: &[f32]| {
        scales.iter().flat_map(|scale| values.iter().map(move |value| value * scale)).collect::<Vec<_>>()
    };
    check_in_every_type(
        backend,
        &stored(Spec::new(Format::Mxfp4, 256, 32), nibbles.repeat(512), bytes.clone()),
        &products(&e8m0, &e2m1.repeat(2)),
    );
    let unsigned_zero: Vec<f32> = e2m1.iter().map(|value| value + 0.0).collect();
    check_in_every_type(
        backend,
        &stored(Spec::new(Format::Nvfp4, 256, 16), nibbles.repeat(256), bytes),
        &products(&e4m3, &unsigned_zero),
    );
}

/// Each block also holds the format's maximum, which makes its scale 1.
fn every_16_bit_value_rounds_as_ml_dtypes_does(backend: &Backend) {
    let tables = data::tensors("minifloats");
    for (float, source) in [(Float::BF16, "bf16"), (Float::F16, "f16")] {
        let all = float.values(&(0..=u16::MAX).flat_map(u16::to_le_bytes).collect::<Vec<_>>());
        for (format, name, most) in [(Format::Fp8, "e4m3", 448.0), (Format::Mxfp4, "e2m1", 6.0)] {
            // The sign of an E2M1 code is set only by a value below zero.
            let in_range: Vec<usize> =
                (0..all.len()).filter(|&i| all[i].abs() <= most && (i != 0x8000 || format == Format::Fp8)).collect();
            let mut values: Vec<f32> = in_range.iter().flat_map(|&i| [all[i], most]).collect();
            values.resize(values.len().next_multiple_of(128), most);
            let spec = Spec { block_rows: 1, ..Spec::new(format, values.len() / 128, 128) };
            let stored = check_encoding(backend, spec, float, Placement::TIGHT, &values, Options::default());
            let theirs = &tables[&format!("{name}.from_{source}")];
            in_range
                .iter()
                .enumerate()
                .for_each(|(at, &i)| assert_eq!(stored.code(0, 2 * at), theirs[i], "{name} of {}", all[i]));
        }
    }
}

/// Values whose size changes from one stretch to the next.
fn check_both_ways(backend: &Backend, spec: Spec, float: Float, place: Placement, round_up: bool, seed: u64) {
    let values = data::values(float, spec.experts * spec.count(), seed).into_iter().enumerate();
    let values: Vec<f32> = values.map(|(i, value)| float.round(value * 0.5f32.powi((i / 48 % 19) as i32))).collect();
    let stored = check_encoding(backend, spec, float, place, &values, Options { round_up, tensor_scale: None });
    check_decoding(
        backend,
        &Uploaded::new(backend, &stored, place.shift).weight,
        float,
        place,
        &stored.values(stored.whole()),
    );
}

fn any_fp8_tile_and_shape_matches_the_reference(backend: &Backend) {
    let side = || prop_oneof![1..200usize, select(vec![64, 128, 192, 576])];
    let tiles =
        select(vec![(128, 128), (1, 128), (128, 1), (32, 32), (1, 1), (3, 48), (5, 7), (1, 1000), (1000, 1000)]);
    let rest = (1..3usize, select(Float::ALL.to_vec()), select(Placement::ALL.to_vec()), any::<bool>(), any::<u64>());
    data::property(
        96,
        (side(), side(), tiles, rest),
        |(rows, cols, (block_rows, blocksize), (experts, float, place, round_up, seed))| {
            check_both_ways(
                backend,
                Spec { experts, block_rows, blocksize, ..Spec::new(Format::Fp8, rows, cols) },
                float,
                place,
                round_up,
                seed,
            );
        },
    );
}

fn any_fp4_shape_matches_the_reference(backend: &Backend) {
    let kinds = select(vec![(Format::Mxfp4, false), (Format::Mxfp4, true), (Format::Nvfp4, false)]);
    let rest = (1..4usize, select(Float::ALL.to_vec()), select(Placement::ALL.to_vec()), any::<u64>());
    data::property(
        64,
        (kinds, 1..70usize, 1..20usize, rest),
        |((format, round_up), rows, blocks, (experts, float, place, seed))| {
            let spec = Spec::new(format, rows, 0);
            check_both_ways(
                backend,
                Spec { experts, cols: blocks * spec.blocksize, ..spec },
                float,
                place,
                round_up,
                seed,
            );
        },
    );
}

fn the_typed_forms_match_the_reference(backend: &Backend) {
    macro_rules! check {
        ($float:expr, $format:expr, $encode:ident, $decode:ident, |$w:ident| ($($buffers:expr),+), ($($sizes:expr),+)) => {{
            let (spec, values) = (Spec::new($format, 130, 160), data::values($float, 130 * 160, 5));
            let expected = Stored::encode(spec, &values, &[], Options::default());
            let (input, weight) = (Buffer::new(backend, &$float.bytes(&values), 0), Uploaded::poisoned(backend, &expected, 0));
            let ($w, out) = (weight.weight, Buffer::poisoned(backend, spec.count() * $float.size(), 0));
            ok(unsafe { $encode(input.ptr(), $($buffers.cast()),+, $($sizes),+, backend.stream) });
            weight.assert_holds(&expected, stringify!($encode));
            ok(unsafe { $decode($($buffers.cast()),+, out.ptr(), $($sizes),+, backend.stream) });
            assert_same($float, &$float.values(&out.read()), &expected.values(expected.whole()), stringify!($decode));
        }};
    }
    macro_rules! check_type {
        ($float:expr, $to_fp8:ident $from_fp8:ident $to_mx:ident $from_mx:ident $to_nv:ident $from_nv:ident) => {
            check!($float, Format::Fp8, $to_fp8, $from_fp8, |w| (w.data, w.scales), (130, 160, 128, 128));
            check!($float, Format::Mxfp4, $to_mx, $from_mx, |w| (w.data, w.scales), (130, 160));
            check!($float, Format::Nvfp4, $to_nv, $from_nv, |w| (w.data, w.scales, w.tensor_scale), (130, 160));
        };
    }
    check_type!(Float::F32, mxp_quantize_f32_fp8_block mxp_dequantize_f32_fp8_block mxp_quantize_f32_mxfp4
        mxp_dequantize_f32_mxfp4 mxp_quantize_f32_nvfp4 mxp_dequantize_f32_nvfp4);
    check_type!(Float::F16, mxp_quantize_f16_fp8_block mxp_dequantize_f16_fp8_block mxp_quantize_f16_mxfp4
        mxp_dequantize_f16_mxfp4 mxp_quantize_f16_nvfp4 mxp_dequantize_f16_nvfp4);
    check_type!(Float::BF16, mxp_quantize_bf16_fp8_block mxp_dequantize_bf16_fp8_block mxp_quantize_bf16_mxfp4
        mxp_dequantize_bf16_mxfp4 mxp_quantize_bf16_nvfp4 mxp_dequantize_bf16_nvfp4);
}

fn fp8_scales_may_be_16_bit_or_e8m0(backend: &Backend) {
    use crate::support::matmul::{Operand, Setup};
    let spec = Spec { block_rows: 2, ..Spec::new(Format::Fp8, 40, 384) };
    let values: Vec<f32> = data::values(Float::F32, spec.count(), 6)
        .iter()
        .enumerate()
        .map(|(i, value)| value * (1 + i / 128 % 7) as f32)
        .collect();
    let expected = Stored::encode(spec, &values, &[], Options { round_up: true, tensor_scale: None });
    let (uploaded, scales) = (Uploaded::new(backend, &expected, 0), Float::F32.values(&expected.matrices[0].scales));
    let exponents: Vec<u8> = scales.iter().map(|scale| (scale.to_bits() >> 23) as u8).collect();
    for (scale_dtype, bytes) in [
        (MXP_DTYPE_F16, Float::F16.bytes(&scales)),
        (MXP_DTYPE_BF16, Float::BF16.bytes(&scales)),
        (MXP_DTYPE_E8M0, exponents.clone()),
    ] {
        let scales = Buffer::new(backend, &bytes, 0);
        let (weight, values) =
            (mxp_weight { scale_dtype, scales: scales.ptr(), ..uploaded.weight }, expected.values(expected.whole()));
        check_decoding(backend, &weight, Float::F32, Placement::TIGHT, &values);
        Setup::new(3, Float::BF16).check(backend, &[Operand { weight, values }]);
    }
    let (input, scales) =
        (Grid::new(backend, Float::F32, [40, 384], Some(&values), 0, 0), Buffer::poisoned(backend, spec.blocks(), 0));
    let weight = mxp_weight { scale_dtype: MXP_DTYPE_E8M0, scales: scales.ptr(), ..uploaded.weight };
    ok(unsafe { mxp_quantize(&quantize_args(&weight, Float::F32, &input), backend.stream) });
    assert_eq!(scales.read(), exponents);
    uploaded.assert_holds(&expected, "e8m0 scales");
}

fn sparse_and_tiny_fp8_tiles_stay_finite(backend: &Backend) {
    for (value, back) in [(1.0, 1.0), (1e-37, 0.0)] {
        let mut values = vec![0.0; 256 * 256];
        values[300] = value;
        let (stored, decoded) = round_trip(backend, Spec::new(Format::Fp8, 256, 256), &values, Options::default());
        assert!(
            (0..4).all(|tile| stored.scale(0, tile).is_normal())
                && stored.matrices[0].data.iter().all(|byte| byte & 0x7F != 0x7F)
        );
        assert_eq!((decoded[300], decoded.iter().sum::<f32>()), (back, back));
    }
}

fn ragged_fp8_edges_use_their_own_scales(backend: &Backend) {
    let ones = stored(Spec::new(Format::Fp8, 129, 128), vec![0x38; 129 * 128], Float::F32.bytes(&[1.0, 2.0]));
    check_in_every_type(backend, &ones, &[vec![1.0; 128 * 128], vec![2.0; 128]].concat());
    for (rows, cols) in [(64, 576), (192, 64), (576, 192)] {
        check_both_ways(backend, Spec::new(Format::Fp8, rows, cols), Float::BF16, Placement::TIGHT, false, 7);
    }
}

fn mxfp4_scales_reach_both_ends(backend: &Backend) {
    let expected: Vec<f32> = [2f64.powi(-127) as f32, 128.0, f32::NAN].iter().flat_map(|&value| [value; 32]).collect();
    check_in_every_type(
        backend,
        &stored(Spec::new(Format::Mxfp4, 3, 32), vec![0x22; 48], vec![0, 134, 255]),
        &expected,
    );
}

fn nvfp4_block_scales_saturate(backend: &Backend) {
    let options = Options { round_up: false, tensor_scale: Some(1.0) };
    let (stored, decoded) = round_trip(backend, Spec::new(Format::Nvfp4, 1, 16), &[6000.0; 16], options);
    assert_eq!((stored.scale(0, 0), decoded[0]), (448.0, 2688.0));
}

fn nan_and_infinity_spoil_only_their_block(backend: &Backend) {
    for (spec, bad) in
        Spec::every_kind(2, 256).into_iter().flat_map(|spec| [(spec, f32::NAN), (spec, f32::NEG_INFINITY)])
    {
        for float in Float::ALL {
            let mut values = data::values(float, 512, 8);
            values[3] = bad;
            let stored = check_encoding(backend, spec, float, Placement::TIGHT, &values, Options::default());
            let decoded = stored.values(stored.whole());
            check_in_every_type(backend, &stored, &decoded);
            // A nested offset is the mean of all blocks.
            assert!(decoded[3].is_nan() && (spec.nested || decoded[511].is_finite()), "{spec:?}");
        }
    }
}
