//! bitsandbytes' formats: int8, FP4 and NF4.

use crate::reference::{self, Float, Format, Matrix, Options, Spec, Stored};
use crate::support::convert::{Placement, check_decoding, check_encoding, round_trip};
use crate::support::{Backend, Buffer, Uploaded, assert_same, data, ok};
use mixprec::*;
use proptest::prelude::*;
use proptest::sample::select;
use std::ffi::c_void;

cases! {
    golden_values_decode_bit_for_bit,
    golden_inputs_encode_as_bitsandbytes_does,
    the_default_table_is_bitsandbytes_to_rounding: cpu,
    any_size_block_and_alignment_matches_the_reference,
    values_on_and_beside_each_threshold,
    zeros_come_back_as_zeros,
    equal_absmax_values_nest_without_nan,
    sixteen_values_in_a_block_of_4096,
    block_257_gets_a_second_nested_scale,
    a_nested_mean_of_many_chunks,
    fp4_codes_1_and_9_are_a_192th,
    an_absmax_too_small_to_invert_gives_no_nan,
}

const FORMATS: [(&str, Format); 3] = [("int8", Format::Int8), ("fp4", Format::Fp4), ("nf4", Format::Nf4)];

type Decode<Size> = fn(*const f32, *const u8, *const f32, *mut c_void, Size, Size, mxp_stream) -> mxp_status;
type Encode = fn(*const f32, *const c_void, *mut u8, *mut f32, i64, i64, mxp_stream) -> mxp_status;

macro_rules! decoders {
    ($($name:ident)+) => { [$(|code, packed, absmax, out: *mut c_void, size, n, stream| unsafe { $name(code, packed, absmax, out.cast(), size, n, stream) }),+] };
}

macro_rules! encoders {
    ($($name:ident)+) => { [$(|code, input: *const c_void, packed, absmax, size, n, stream| unsafe { $name(code, input.cast(), packed, absmax, size, n, stream) }),+] };
}

// Each by type, and then by format.
const DECODE: [Decode<i64>; 9] = decoders!(
    mxp_dequantize_blockwise_f32_int8 mxp_dequantize_blockwise_f32_fp4 mxp_dequantize_blockwise_f32_nf4
    mxp_dequantize_blockwise_f16_int8 mxp_dequantize_blockwise_f16_fp4 mxp_dequantize_blockwise_f16_nf4
    mxp_dequantize_blockwise_bf16_int8 mxp_dequantize_blockwise_bf16_fp4 mxp_dequantize_blockwise_bf16_nf4);
const UNPREFIXED: [Decode<i32>; 9] = decoders!(
    dequantize_blockwise_f32_int8 dequantize_blockwise_f32_fp4 dequantize_blockwise_f32_nf4
    dequantize_blockwise_f16_int8 dequantize_blockwise_f16_fp4 dequantize_blockwise_f16_nf4
    dequantize_blockwise_bf16_int8 dequantize_blockwise_bf16_fp4 dequantize_blockwise_bf16_nf4);
const ENCODE: [Encode; 9] = encoders!(
    mxp_quantize_blockwise_f32_int8 mxp_quantize_blockwise_f32_fp4 mxp_quantize_blockwise_f32_nf4
    mxp_quantize_blockwise_f16_int8 mxp_quantize_blockwise_f16_fp4 mxp_quantize_blockwise_f16_nf4
    mxp_quantize_blockwise_bf16_int8 mxp_quantize_blockwise_bf16_fp4 mxp_quantize_blockwise_bf16_nf4);

struct Golden {
    name: String,
    stored: Stored,
    input: Vec<f32>,
    decoded: [Vec<f32>; 3],
}

fn golden() -> Vec<Golden> {
    let tensors = data::tensors("blockwise");
    let case = |name: &str| {
        let (part, words) =
            (|part: &str| tensors[&format!("{name}.{part}")].clone(), name.split('.').collect::<Vec<_>>());
        let format = FORMATS.iter().find(|(known, _)| *known == words[0]).unwrap().1;
        let spec =
            Spec { blocksize: words[1][1..].parse().unwrap(), ..Spec::new(format, 1, words[2][1..].parse().unwrap()) };
        let matrices = vec![Matrix { data: part("packed"), scales: part("absmax"), ..Matrix::default() }];
        let stored = Stored { spec, matrices, table: Float::F32.values(&part("code")) };
        let decoded = Float::ALL.map(|float| float.values(&part(&format!("{float:?}").to_lowercase())));
        Golden { name: name.into(), stored, input: Float::BF16.values(&part("input")), decoded }
    };
    let cases: Vec<_> = tensors.keys().filter_map(|key| key.strip_suffix(".input")).map(case).collect();
    assert_eq!(cases.len(), 23);
    cases
}

fn golden_values_decode_bit_for_bit(backend: &Backend) {
    for (Golden { name, stored, decoded, .. }, shift) in golden().iter().flat_map(|case| [(case, 0), (case, 1)]) {
        let (uploaded, spec) = (Uploaded::new(backend, stored, shift), stored.spec);
        let w = uploaded.weight;
        let code = if spec.format == Format::Int8 { w.code } else { std::ptr::null() };
        for (float, expected) in Float::ALL.into_iter().zip(decoded) {
            check_decoding(backend, &w, float, Placement { padding: 0, shift }, expected);
            let outs = [(); 2].map(|()| Buffer::poisoned(backend, spec.cols * float.size(), shift * float.size()));
            let (symbol, packed, absmax) = (3 * float as usize + spec.format as usize, w.data.cast(), w.scales.cast());
            ok(DECODE[symbol](code, packed, absmax, outs[0].ptr(), w.blocksize, w.cols, backend.stream));
            ok(UNPREFIXED[symbol](
                code,
                packed,
                absmax,
                outs[1].ptr(),
                w.blocksize as i32,
                w.cols as i32,
                backend.stream,
            ));
            outs.iter().for_each(|out| assert_same(float, &float.values(&out.read()), expected, name));
        }
    }
}

/// bitsandbytes' reciprocal is approximate, so a code may be its neighbour where a value lies on a threshold.
fn golden_inputs_encode_as_bitsandbytes_does(backend: &Backend) {
    for Golden { name, stored: theirs, input, decoded } in golden() {
        let spec = theirs.spec;
        for float in Float::ALL {
            let values: Vec<f32> = input.iter().map(|&value| float.round(value)).collect();
            let expected = Stored::encode(spec, &values, &theirs.table, Options::default());
            let (from, out) =
                (Buffer::new(backend, &float.bytes(&values), 0), Uploaded::poisoned(backend, &expected, 0));
            let (w, encode) = (out.weight, ENCODE[3 * float as usize + spec.format as usize]);
            ok(encode(w.code, from.ptr(), w.data.cast(), w.scales.cast(), w.blocksize, w.cols, backend.stream));
            out.assert_holds(&expected, &name);
        }
        let ours = Stored::encode(spec, &input, &theirs.table, Options::default());
        assert_eq!(ours.matrices[0].scales, theirs.matrices[0].scales, "{name}");
        for i in (0..spec.cols).filter(|&i| ours.code(0, i) != theirs.code(0, i)) {
            let (absmax, midpoint) = (ours.scale(0, i / spec.blocksize), (ours.value(0, 0, i) + decoded[0][i]) / 2.0);
            assert!(
                absmax == 0.0 || (input[i] - midpoint).abs() <= 1e-6 * input[i].abs(),
                "{name}: value {i}, {}",
                input[i]
            );
        }
    }
}

fn the_default_table_is_bitsandbytes_to_rounding(_: &Backend) {
    let theirs = Float::F32.values(&data::tensors("blockwise")["int8.b64.n1.code"]);
    for (ours, theirs) in data::default_table().into_iter().zip(theirs) {
        assert!((ours - theirs).abs() <= 2.0 * f32::EPSILON * theirs.abs(), "{ours} against {theirs}");
    }
}

fn any_size_block_and_alignment_matches_the_reference(backend: &Backend) {
    let shapes = prop_oneof![
        (Just(1usize), 1..70_000usize),
        (1..40usize, 1..300usize),
        (1..300usize, select(vec![64, 192, 2880 / 8]))
    ];
    let kinds = (select(FORMATS.to_vec()), 5..=12u32, any::<bool>(), select(Float::ALL.to_vec()));
    data::property(160, (shapes, kinds, 1..3usize, select(Placement::ALL.to_vec()), any::<u64>()), |input| {
        let ((rows, cols), ((_, format), block_bits, nested, float), experts, place, seed) = input;
        let spec = Spec { experts, blocksize: 1 << block_bits, nested, ..Spec::new(format, rows, cols) };
        let stored = check_encoding(
            backend,
            spec,
            float,
            place,
            &data::values(float, experts * spec.count(), seed),
            Options::default(),
        );
        check_decoding(
            backend,
            &Uploaded::new(backend, &stored, place.shift).weight,
            float,
            place,
            &stored.values(stored.whole()),
        );
    });
}

fn values_on_and_beside_each_threshold(backend: &Backend) {
    let midpoints = |table: &[f64]| table.windows(2).map(|pair| ((pair[0] + pair[1]) / 2.0) as f32).collect::<Vec<_>>();
    let dynamic: Vec<f64> = data::default_table().into_iter().map(f64::from).collect();
    let fp4 = reference::FP4_STEPS.iter().flat_map(|step| [step.0, -step.0]).chain([0.0]).collect();
    for (format, thresholds) in
        [(Format::Nf4, midpoints(&reference::NF4)), (Format::Fp4, fp4), (Format::Int8, midpoints(&dynamic))]
    {
        let values: Vec<f32> = thresholds.iter().flat_map(|&t: &f32| [1.0, t.next_down(), t, t.next_up()]).collect();
        let (stored, _) = round_trip(backend, Spec::new(format, 1, values.len()), &values, Options::default());
        assert!((0..thresholds.len() - 1).all(|i| stored.code(0, 4 * i + 1) != stored.code(0, 4 * i + 3)));
    }
}

fn zeros_come_back_as_zeros(backend: &Backend) {
    for spec in Spec::every_kind(1, 256) {
        assert_same(Float::F32, &round_trip(backend, spec, &[0.0; 256], Options::default()).1, &[0.0; 256], "zeros");
    }
}

fn equal_absmax_values_nest_without_nan(backend: &Backend) {
    let values: Vec<f32> = (0..64 * 300).map(|i| if i % 64 == 5 { 0.3 } else { 0.0 }).collect();
    let spec = Spec { nested: true, ..Spec::new(Format::Nf4, 300, 64) };
    assert_eq!(round_trip(backend, spec, &values, Options::default()).1, values);
}

fn sixteen_values_in_a_block_of_4096(backend: &Backend) {
    let spec = Spec { blocksize: 4096, ..Spec::new(Format::Nf4, 1, 16) };
    let (stored, _) = round_trip(backend, spec, &reference::NF4.map(|value| value as f32), Options::default());
    assert_eq!(stored.matrices[0].data, [0x01, 0x23, 0x45, 0x67, 0x89, 0xAB, 0xCD, 0xEF]);
    assert_eq!(stored.matrices[0].scales, 1f32.to_le_bytes());
}

fn block_257_gets_a_second_nested_scale(backend: &Backend) {
    let values: Vec<f32> = (0..257 * 64).map(|i| if i < 256 * 64 { 1.0 } else { 258.0 }).collect();
    let (stored, decoded) =
        round_trip(backend, Spec { nested: true, ..Spec::new(Format::Nf4, 257, 64) }, &values, Options::default());
    assert_eq!((stored.matrices[0].scalar, &stored.matrices[0].nested_scales[..]), (2.0, &[1.0, 256.0][..]));
    assert_eq!(decoded[256 * 64], 258.0);
}

fn a_nested_mean_of_many_chunks(backend: &Backend) {
    let spec = Spec { nested: true, blocksize: 32, ..Spec::new(Format::Fp4, 9001, 32) };
    round_trip(backend, spec, &data::values(Float::F32, spec.count(), 4), Options::default());
}

fn fp4_codes_1_and_9_are_a_192th(backend: &Backend) {
    let matrices = vec![Matrix { data: vec![0x19, 0x80], scales: 1f32.to_le_bytes().into(), ..Matrix::default() }];
    let uploaded = Uploaded::new(backend, &Stored { spec: Spec::new(Format::Fp4, 1, 4), matrices, table: vec![] }, 0);
    let expected = [0x3BAA_AAAB, 0xBBAA_AAAB, 0x8000_0000, 0].map(f32::from_bits);
    check_decoding(backend, &uploaded.weight, Float::F32, Placement::TIGHT, &expected);
}

fn an_absmax_too_small_to_invert_gives_no_nan(backend: &Backend) {
    for ((_, format), bits) in
        FORMATS.into_iter().flat_map(|format| [1, 1 << 10, 1 << 21, (1 << 21) + 1].map(|bits| (format, bits)))
    {
        let values = [f32::from_bits(bits), 0.0].repeat(32);
        assert_eq!(round_trip(backend, Spec::new(format, 1, 64), &values, Options::default()).1, values);
    }
}
