//! What every quantized format in the library's registry must do. A format with no sample here fails.

use crate::reference::{Float, Format, Spec, Window, e2m1, e4m3};
use crate::support::convert::{Placement, check_decoding, quantize_args};
use crate::support::matmul::{Operand, Setup};
use crate::support::{Backend, Buffer, Grid, Uploaded, assert_same, data, describe, fails, made, ok, text};
use mixprec::*;
use std::ptr::null_mut;

cases! {
    every_format_decodes_any_view,
    every_format_is_copied_and_sharded,
    every_format_multiplies,
    every_format_has_typed_symbols: cpu,
    a_format_without_an_encoder_is_unsupported,
    q8_0_decodes_random_bits_as_ggml_does,
    q8_0_has_typed_forms,
    nvfp4ct_divides_by_each_experts_own_scale,
}

/// A weight in a back end's memory, with its values as the reference or the format's own makers decode them.
struct Sample {
    weight: mxp_weight,
    values: Vec<f32>,
    _memory: Box<dyn std::any::Any>,
}

fn quantized_formats() -> impl Iterator<Item = (mxp_format, String)> {
    let named = (MXP_FORMAT_DENSE + 1..).map(|format| (format, text(mxp_format_name(format))));
    named.take_while(|(_, name)| name != "unknown")
}

impl Sample {
    /// `shift` elements past an aligned address.
    fn of(backend: &Backend, format: mxp_format, shift: usize) -> Self {
        if format == MXP_FORMAT_NVFP4CT {
            return Self::nvfp4ct(backend, Spec::new(Format::Nvfp4, 17, 160), shift);
        }
        let Some(spec) = Spec::every_kind(17, 160).into_iter().find(|spec| describe(spec).format == format) else {
            return Self::from_ggml(backend, format, "model", [17, 160], shift);
        };
        let stored = data::weight(spec, 1);
        let uploaded = Uploaded::new(backend, &stored, shift);
        Self { weight: uploaded.weight, values: stored.values(stored.whole()), _memory: Box::new(uploaded) }
    }

    /// NVFP4's buffers, under global scales whose reciprocals are inexact.
    fn nvfp4ct(backend: &Backend, spec: Spec, shift: usize) -> Self {
        let mut stored = data::weight(spec, 1);
        let mut values = Vec::new();
        for (expert, matrix) in stored.matrices.iter_mut().enumerate() {
            matrix.scalar = 21011.0 + 4000.0 * expert as f32;
            let code = |index: usize| matrix.data[index / 2] >> (4 * (index % 2)) & 15;
            let scale = |index: usize| e4m3(matrix.scales[index / 16]) / matrix.scalar;
            values.extend((0..spec.count()).map(|index| e2m1(code(index)) * scale(index)));
        }
        assert!(values.iter().any(|value| value.to_bits() == (-0f32).to_bits()));
        let uploaded = Uploaded::new(backend, &stored, shift);
        Self {
            weight: mxp_weight { format: MXP_FORMAT_NVFP4CT, ..uploaded.weight },
            values,
            _memory: Box::new(uploaded),
        }
    }

    fn from_ggml(backend: &Backend, format: mxp_format, kind: &str, [rows, cols]: [i64; 2], shift: usize) -> Self {
        let (name, tensors) = (text(mxp_format_name(format)), data::tensors("ggml"));
        let tensor =
            |part| tensors.get(&format!("{name}.{kind}.{part}")).unwrap_or_else(|| panic!("{name} has no sample"));
        let blocks = Buffer::new(backend, tensor("blocks"), shift);
        let weight = mxp_weight {
            format,
            rows,
            cols,
            data: blocks.ptr(),
            ..made(|weight, size| unsafe { mxp_weight_init(weight, size) })
        };
        Self { weight, values: Float::F32.values(tensor("values")), _memory: Box::new(blocks) }
    }

    fn view(&self, [row, rows, col, cols]: [usize; 4]) -> Operand {
        let window = Window { row, rows, col, cols };
        let [row, rows, col, cols] = [row, rows, col, cols].map(|count| count as i64);
        let weight = made(|view, size| unsafe { mxp_weight_view(&self.weight, row, rows, col, cols, view, size) });
        let lines = self.values.chunks(self.weight.cols as usize).skip(window.row).take(window.rows);
        Operand { weight, values: lines.flat_map(|line| &line[window.col..][..window.cols]).copied().collect() }
    }
}

/// The whole, whole rows, aligned columns, a short last chunk, and odd edges.
const WINDOWS: [[usize; 4]; 5] = [[0, 17, 0, 160], [3, 9, 0, 160], [1, 16, 32, 96], [2, 5, 8, 77], [5, 7, 31, 34]];

fn every_format_decodes_any_view(backend: &Backend) {
    for (format, _) in quantized_formats() {
        for shift in [0, 1, 2] {
            let sample = Sample::of(backend, format, shift);
            for (view, float) in WINDOWS.iter().flat_map(|&window| Float::ALL.map(|float| (sample.view(window), float)))
            {
                let padding = 168 - view.weight.cols as usize;
                for place in [Placement::TIGHT, Placement { padding, shift: 0 }, Placement { padding: 1, shift: 1 }] {
                    check_decoding(backend, &view.weight, float, place, &view.values);
                }
            }
        }
    }
}

fn every_format_is_copied_and_sharded(backend: &Backend) {
    for (format, _) in quantized_formats() {
        let on_host = Sample::of(&Backend::CPU, format, 1);
        let view = on_host.view(WINDOWS[4]);
        let bytes = made(|bytes, _| unsafe { mxp_weight_size(&view.weight, bytes) });
        let memory = Buffer::poisoned(backend, bytes, 0);
        let copy = made(|copy, size| unsafe {
            mxp_weight_copy(&view.weight, memory.ptr(), bytes, copy, size, backend.stream)
        });
        check_decoding(backend, &copy, Float::F32, Placement::TIGHT, &view.values);

        // Where blocks span rows or are tiles, these columns do not start one.
        let sample = Sample::of(backend, format, 0);
        let view = sample.view(WINDOWS[2]);
        let view = if view.weight.blocksize <= 32 { view } else { sample.view([0, 9, 0, 160]) };
        let bytes = made(|bytes, _| unsafe { mxp_weight_shard_size(&view.weight, bytes) });
        let memory = Buffer::poisoned(backend, bytes, 0);
        let shard = made(|shard, size| unsafe {
            mxp_weight_shard(&view.weight, memory.ptr(), bytes, shard, size, backend.stream)
        });
        check_decoding(backend, &shard, Float::F32, Placement::TIGHT, &view.values);
        memory.check_guards();
    }
}

fn every_format_multiplies(backend: &Backend) {
    for (format, _) in quantized_formats() {
        for shift in [0, 1] {
            let sample = Sample::of(backend, format, shift);
            for window in WINDOWS {
                for (m, float) in [(1, Float::BF16), (3, Float::F32), (70, Float::F16)] {
                    Setup::new(m, float).check(backend, &[sample.view(window)]);
                }
            }
        }
    }
}

fn every_format_has_typed_symbols(_: &Backend) {
    for (_, name) in quantized_formats() {
        for (operation, dtype) in
            ["dequantize", "matmul"].iter().flat_map(|op| ["f32", "f16", "bf16"].map(|dtype| (op, dtype)))
        {
            assert!(HEADER.contains(&format!(" mxp_{operation}_{dtype}_{name}(")), "{operation} {dtype} {name}");
        }
    }
}

fn a_format_without_an_encoder_is_unsupported(backend: &Backend) {
    for (format, name) in quantized_formats() {
        let sample = Sample::of(backend, format, 0);
        let input = Grid::new(backend, Float::F32, [17, 160], Some(&sample.values), 0, 0);
        let status = unsafe { mxp_quantize(&quantize_args(&sample.weight, Float::F32, &input), backend.stream) };
        if HEADER.contains(&format!(" mxp_quantize_f32_{name}(")) {
            // The int8 sample has nested scales, which need a workspace.
            if sample.weight.nested_blocksize == 0 {
                ok(status)
            } else {
                fails(status, MXP_INVALID_ARGUMENT, &["workspace"])
            }
            ok(unsafe { mxp_stream_synchronize(backend.stream) });
        } else {
            fails(status, MXP_UNSUPPORTED, &[&name, "no encoder"]);
            check_decoding(backend, &sample.weight, Float::F32, Placement::TIGHT, &sample.values);
        }
    }
}

/// Scales of both signs, zeros and subnormals, as two experts.
fn q8_0_decodes_random_bits_as_ggml_does(backend: &Backend) {
    let sample = Sample::from_ggml(backend, MXP_FORMAT_Q8_0, "random", [2, 256], 0);
    let weight = mxp_weight { experts: 2, data_expert_stride: 2 * 8 * 34, ..sample.weight };
    for float in Float::ALL {
        check_decoding(backend, &weight, float, Placement::TIGHT, &sample.values);
    }
}

fn q8_0_has_typed_forms(backend: &Backend) {
    let (sample, stream) = (Sample::of(backend, MXP_FORMAT_Q8_0, 0), backend.stream);
    let (blocks, out) = (sample.weight.data, Grid::new(backend, Float::BF16, [17, 160], None, 0, 0));
    ok(unsafe { mxp_dequantize_bf16_q8_0(blocks, out.buffer.ptr(), 17, 160, stream) });
    assert_same(Float::BF16, &out.read(), &sample.values, "dequantize");
    fails(
        unsafe { mxp_dequantize_bf16_q8_0(blocks, out.buffer.ptr(), 17, 150, stream) },
        MXP_INVALID_ARGUMENT,
        &["multiple of 32"],
    );

    // A one-hot x picks a column.
    let x = Buffer::floats(backend, &std::array::from_fn::<_, 160, _>(|col| f32::from(col == 37)));
    let y = Grid::new(backend, Float::F32, [1, 17], None, 0, 0);
    ok(unsafe { mxp_matmul_f32_q8_0(x.ptr(), blocks, y.buffer.ptr(), 1, 17, 160, null_mut(), 0, stream) });
    assert_eq!(y.read(), sample.view([0, 17, 37, 1]).values);
}

/// Its rows are long enough for the fused kernels.
fn nvfp4ct_divides_by_each_experts_own_scale(backend: &Backend) {
    let sample = Sample::nvfp4ct(backend, Spec { experts: 2, ..Spec::new(Format::Nvfp4, 48, 256) }, 0);
    check_decoding(backend, &sample.weight, Float::F32, Placement::TIGHT, &sample.values);
    for (m, float) in [(2, Float::BF16), (2, Float::F16), (70, Float::BF16)] {
        let setup = Setup { row_ends: Some(vec![m / 2, m]), ..Setup::new(m as usize, float) };
        setup.check(backend, &[Operand { weight: sample.weight, values: sample.values.clone() }]);
    }
}
