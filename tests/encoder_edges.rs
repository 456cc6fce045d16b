//! Where the GPU's encoders of table and float formats take shortcuts: division by a reciprocal, lookup by cells, tiles in
//! registers, and several spans for a CTA.

use crate::reference::{Float, Format, Options, Spec, Stored, e2m1, e4m3};
use crate::support::convert::{Placement, check_encoding, quantize_args};
use crate::support::{Backend, Grid, Uploaded, data, ok};
use mixprec::*;

cases! {
    extreme_blocks_match_the_reference,
    nvfp4_takes_any_tensor_scale,
    quotients_on_and_beside_each_tie,
    int8_takes_any_sorted_table,
    fp8_tiles_on_each_side_of_what_registers_hold,
    int8_covers_more_spans_than_a_wave_of_ctas: gpu heavy,
}

fn check(backend: &Backend, spec: Spec, float: Float, values: &[f32], options: Options) {
    check_encoding(backend, spec, float, Placement::TIGHT, values, options);
}

/// With a block in each row of 32 values, or two for NVFP4.
fn in_rows(format: Format, values: &[f32]) -> Spec {
    let spec = Spec::new(format, values.len() / 32, 32);
    Spec { block_rows: 1, blocksize: spec.blocksize.min(32), ..spec }
}

fn extreme_blocks_match_the_reference(backend: &Backend) {
    for float in Float::ALL {
        let values = data::extreme_blocks(float, 32);
        for format in [Format::Int8, Format::Fp4, Format::Nf4, Format::Fp8, Format::Mxfp4, Format::Nvfp4] {
            check(backend, in_rows(format, &values), float, &values, Options::default());
        }
        for format in [Format::Fp8, Format::Mxfp4] {
            check(backend, in_rows(format, &values), float, &values, Options { round_up: true, tensor_scale: None });
        }
    }
}

fn nvfp4_takes_any_tensor_scale(backend: &Backend) {
    let values = data::extreme_blocks(Float::F32, 32);
    for scale in [0.0, 1e-42, 1e-37, 3e-28, 1e-20, 0.37, 5e24, 1e36] {
        let options = Options { round_up: false, tensor_scale: Some(scale) };
        check(backend, in_rows(Format::Nvfp4, &values), Float::F32, &values, options);
    }
}

/// Every 16 values start with the format's maximum, times a scale whose reciprocal is inexact.
fn quotients_on_and_beside_each_tie(backend: &Backend) {
    let mut scales: Vec<f32> = data::values(Float::F32, 24, 1).iter().map(|value| value.abs() + 0.01).collect();
    scales.extend([1f32.next_down(), 1f32.next_up()]);
    for (format, meaning, last) in [(Format::Fp8, e4m3 as fn(u8) -> f32, 0x7E), (Format::Nvfp4, e2m1, 7)] {
        let midpoints = (0..last).map(|code| (meaning(code) + meaning(code + 1)) / 2.0);
        let ties: Vec<f32> = midpoints.flat_map(|tie| [tie, -tie]).collect();
        for &scale in &scales {
            let mut values = Vec::new();
            for ties in ties.chunks(5) {
                values.push(meaning(last) * scale);
                values.extend(ties.iter().map(|tie| tie * scale).flat_map(|tie| [tie.next_down(), tie, tie.next_up()]));
            }
            values.resize(values.len().next_multiple_of(32), 0.0);
            let options = Options { round_up: false, tensor_scale: (format == Format::Nvfp4).then_some(scale) };
            check(backend, in_rows(format, &values), Float::F32, &values, options);
        }
    }
}

/// The first three suit the GPU's cells. The others are too dense, too near zero, or too wide.
fn int8_takes_any_sorted_table(backend: &Backend) {
    let of = |entry: fn(f32) -> f32| (0..256).map(|i| entry(i as f32)).collect::<Vec<_>>();
    for table in [
        data::default_table(),
        of(|i| (i - 128.0) / 128.0),
        of(|i| (i / 255.0).powi(2)),
        of(|i| 0.5 + i / 4096.0),
        of(|i| ((i - 127.0) / 128.0).powi(9)),
        of(|i| (i - 127.5) / 64.0),
    ] {
        let centres =
            table.windows(2).flat_map(|pair| [pair[0], (pair[0] + pair[1]) / 2.0]).chain([-1.0, 0.0, 1e-9, -1e-9]);
        let mut values: Vec<f32> =
            centres.flat_map(|y| [1.0, y.next_down(), y, y.next_up()]).map(|y| y.clamp(-1.0, 1.0)).collect();
        values.resize(values.len().next_multiple_of(32), 0.0);
        let spec = in_rows(Format::Int8, &values);
        let expected = Stored::encode(spec, &values, &table, Options::default());
        let input = Grid::new(backend, Float::F32, [spec.rows, spec.cols], Some(&values), 0, 0);
        let out = Uploaded::poisoned(backend, &expected, 0);
        ok(unsafe { mxp_quantize(&quantize_args(&out.weight, Float::F32, &input), backend.stream) });
        out.assert_holds(&expected, &format!("a table from {}", table[0]));
    }
}

fn fp8_tiles_on_each_side_of_what_registers_hold(backend: &Backend) {
    let tiles = [
        (1, 16, 3, 48),
        (1, 80, 3, 176),
        (1, 16384, 2, 16400),
        (1, 16400, 2, 16416),
        (4, 4096, 5, 4112),
        (5, 4096, 6, 4112),
        (128, 128, 161, 144),
        (129, 128, 161, 144),
    ];
    for ((block_rows, blocksize, rows, cols), float) in tiles.into_iter().zip(Float::ALL.into_iter().cycle()) {
        let spec = Spec { block_rows, blocksize, ..Spec::new(Format::Fp8, rows, cols) };
        check(backend, spec, float, &data::values(float, spec.count(), 2), Options::default());
    }
}

/// The last CTA has fewer spans than the others, and the last span is short.
fn int8_covers_more_spans_than_a_wave_of_ctas(backend: &Backend) {
    let spec = Spec { blocksize: 2048, ..Spec::new(Format::Int8, 1201, 4099) };
    check(backend, spec, Float::BF16, &data::values(Float::BF16, spec.count(), 3), Options::default());
}
