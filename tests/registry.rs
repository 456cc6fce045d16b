//! What every quantized format in the library's registry must do. A format with no `Kind` of sample fails.

use crate::reference::integers::Zeros;
use crate::reference::{Float, ggml};
use crate::support::convert::{Placement, check_decoding, dequantize_args, quantize_args};
use crate::support::matmul::{Operand, Setup};
use crate::support::sample::{Kind, Sample, format_named};
use crate::support::{Backend, Buffer, Grid, assert_same, data, fails, made, ok, ran, text};
use mixprec::*;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::ptr::null_mut;

cases! {
    every_format_has_a_sample_and_typed_symbols: cpu,
    every_format_decodes_any_view,
    every_format_is_copied_and_sharded,
    every_format_is_stacked,
    every_format_has_its_rows_gathered,
    every_format_multiplies,
    a_format_without_an_encoder_is_unsupported,
    the_reference_decodes_q8_0_as_ggml_does: cpu,
    gguf_blocks_of_any_bits_decode,
    typed_forms_take_each_formats_own_buffers,
    a_descriptor_that_cannot_be_is_refused: cpu,
}

const ROWS: usize = 72;

/// Where the format allows, a row ends inside a block.
fn cols_of(kind: Kind) -> usize {
    kind.round_up(288)
}

fn sample(backend: &Backend, kind: Kind, experts: usize, shift: usize) -> Sample {
    Sample::new(backend, kind, [experts, ROWS, cols_of(kind)], shift)
}

/// The whole, whole rows, aligned columns, a short last chunk, and odd edges.
fn windows(kind: Kind) -> [[usize; 4]; 5] {
    [[0, ROWS, 0, cols_of(kind)], [35, 9, 0, cols_of(kind)], [1, 16, 32, 96], [2, 5, 8, 77], [37, 7, 231, 34]]
}

fn every_format_has_a_sample_and_typed_symbols(_: &Backend) {
    let named = (MXP_FORMAT_DENSE + 1..).map(|format| (format, text(mxp_format_name(format))));
    for (format, name) in named.take_while(|(_, name)| name != "unknown").filter(|(_, name)| name != "repacked") {
        assert!(Kind::all().any(|kind| kind.format() == format), "{name} has no sample");
        for (operation, dtype) in
            ["dequantize", "matmul"].iter().flat_map(|op| ["f32", "f16", "bf16"].map(|dtype| (op, dtype)))
        {
            assert!(HEADER.contains(&format!(" mxp_{operation}_{dtype}_{name}(")), "{operation} {dtype} {name}");
        }
    }
}

fn every_format_decodes_any_view(backend: &Backend) {
    for (kind, shift) in Kind::all().flat_map(|kind| [0, 1, 2].map(|shift| (kind, shift))) {
        let sample = sample(backend, kind, 1 + shift % 2, shift);
        for (window, float) in windows(kind).into_iter().flat_map(|window| Float::ALL.map(|float| (window, float))) {
            let view = sample.view(window);
            let aligned = Placement { padding: 520 - window[3], shift: 0 };
            for place in [Placement::TIGHT, aligned, Placement { padding: 1, shift: 1 }] {
                check_decoding(backend, &view.weight, float, place, &view.values);
            }
        }
    }
}

fn every_format_is_copied_and_sharded(backend: &Backend) {
    for kind in Kind::all() {
        let on_host = sample(&Backend::CPU, kind, 2, 1);
        for window in windows(kind) {
            let copy = Sample::copied(backend, &on_host.view(window));
            check_decoding(backend, &copy.weight, Float::F32, Placement::TIGHT, &copy.values);
        }

        // Every kind of block starts here, but for tiles of 128 rows and groups that are whole rows.
        let sample = Sample::new(backend, kind, [2, ROWS, 1536], 0);
        let row = if sample.weight.block_rows > 1 { 0 } else { 32 };
        let spans_rows = matches!(kind, Kind::Integers(scheme) if scheme.group == 0);
        for window in [[row, 19, 0, 1536], [row, 40, if spans_rows { 0 } else { 768 }, 768]] {
            let shard = Sample::sharded(backend, &sample.view(window));
            assert_eq!([shard.weight.row_offset, shard.weight.stored_cols], [0, window[3] as i64], "{kind:?}");
            check_decoding(backend, &shard.weight, Float::F32, Placement::TIGHT, &shard.values);
        }
    }
}

fn stack(backend: &Backend, weights: &[mxp_weight]) -> (mxp_status, mxp_weight, Buffer) {
    let (count, size, mut stacked) = (weights.len() as i64, size_of::<mxp_weight>(), weights[0]);
    let bytes = made(|bytes, _| unsafe { mxp_weight_stack_size(weights.as_ptr(), count, size, bytes) });
    let memory = Buffer::poisoned(backend, bytes, 0);
    let status =
        unsafe { mxp_weight_stack(weights.as_ptr(), count, memory.ptr(), bytes, &mut stacked, size, backend.stream) };
    (status, stacked, memory)
}

fn every_format_is_stacked(backend: &Backend) {
    for kind in Kind::all() {
        let samples = [(1, 0), (2, 1), (1, 2)].map(|(experts, shift)| sample(&Backend::CPU, kind, experts, shift));
        let views = samples.each_ref().map(|sample| sample.view(windows(kind)[1]));
        let (status, stacked, memory) = stack(backend, &views.each_ref().map(|view| view.weight));
        ok(status);
        assert_eq!(stacked.experts, 4);
        check_decoding(backend, &stacked, Float::F32, Placement::TIGHT, &views.map(|view| view.values).concat());
        memory.check_guards();

        let first = samples[0].weight;
        let (unlike, size) = ([first, mxp_weight { rows: 8, ..first }], size_of::<mxp_weight>());
        fails(
            unsafe { mxp_weight_stack_size(unlike.as_ptr(), 2, size, &mut 0) },
            MXP_INVALID_ARGUMENT,
            &["weights[1]"],
        );
        if first.nested_blocksize != 0 {
            let table = [0.5; 256];
            let (status, _, memory) = stack(backend, &[first, mxp_weight { nested_code: table.as_ptr(), ..first }]);
            fails(status, MXP_UNSUPPORTED, &["weights[1]: weight.nested_code differs"]);
            assert!(memory.is_untouched());
        }
    }
}

fn every_format_has_its_rows_gathered(backend: &Backend) {
    let chosen = [8, 0, -1, 8, 9, i32::MAX, 3, i32::MIN];
    let indices = Buffer::of(backend, &chosen);
    for (kind, float) in Kind::all().zip(Float::ALL.into_iter().cycle()) {
        let sample = sample(backend, kind, 2, 0);
        for (window, count) in [(windows(kind)[1], 8), (windows(kind)[1], 1), (windows(kind)[3], 8), ([0, 0, 0, 32], 2)]
        {
            let (view, [_, rows, _, cols]) = (sample.view(window), window);
            let row = |expert: usize, index: i32| match usize::try_from(index).ok().filter(|&row| row < rows) {
                Some(row) => view.values[(expert * rows + row) * cols..][..cols].to_vec(),
                None => vec![0.0; cols],
            };
            let expected: Vec<f32> = (0..2 * count).flat_map(|i| row(i / count, chosen[i % count])).collect();
            for solver in backend.solvers(c"dequantize") {
                let out = Grid::new(backend, float, [2 * count, cols], None, cols.next_multiple_of(8) - cols, 0);
                let args = mxp_dequantize_args {
                    solver,
                    indices: indices.ptr(),
                    index_count: count as i64,
                    out_expert_stride: count as i64 * out.stride,
                    ..dequantize_args(&view.weight, float, &out)
                };
                if ran(c"dequantize", unsafe { mxp_dequantize(&args, backend.stream) }, solver) {
                    assert_same(float, &out.read(), &expected, &format!("{kind:?} {window:?}"));
                }
            }
        }
    }
}

fn every_format_multiplies(backend: &Backend) {
    for (kind, shift) in Kind::all().flat_map(|kind| [(kind, 0), (kind, 1)]) {
        let single = sample(backend, kind, 1, shift);
        for window in windows(kind) {
            for (m, float) in [(1, Float::BF16), (3, Float::F32), (20, Float::F16)] {
                Setup::new(m, float).check(backend, &[single.view(window)]);
            }
        }
        let experts = Sample::new(backend, kind, [2, 48, 256], shift);
        for (m, float) in [(2, Float::F16), (40, Float::BF16)] {
            Setup { row_ends: Some(vec![m / 2, m]), ..Setup::new(m as usize, float) }
                .check(backend, &[experts.whole()]);
        }
    }
}

fn a_format_without_an_encoder_is_unsupported(backend: &Backend) {
    for kind in Kind::all() {
        let name = text(mxp_format_name(kind.format()));
        if !HEADER.contains(&format!(" mxp_quantize_f32_{name}(")) {
            let sample = sample(backend, kind, 1, 0);
            let input = Grid::new(backend, Float::F32, [ROWS, cols_of(kind)], Some(&sample.values), 0, 0);
            let status = unsafe { mxp_quantize(&quantize_args(&sample.weight, Float::F32, &input), backend.stream) };
            fails(status, MXP_UNSUPPORTED, &[&name, "no encoder"]);
            check_decoding(backend, &sample.weight, Float::F32, Placement::TIGHT, &sample.values);
        }
    }
}

fn the_reference_decodes_q8_0_as_ggml_does(_: &Backend) {
    let (tensors, q8_0) = (data::tensors("ggml"), ggml::TYPES[0]);
    for source in ["model", "random"] {
        let blocks = tensors[&format!("q8_0.{source}.blocks")].chunks(q8_0.bytes);
        let values: Vec<f32> = blocks.flat_map(|block| (0..q8_0.values).map(|j| q8_0.value(block, j))).collect();
        assert_same(Float::F32, &values, &Float::F32.values(&tensors[&format!("q8_0.{source}.values")]), source);
    }
}

/// Scales that are subnormal, infinite or NaN too.
fn gguf_blocks_of_any_bits_decode(backend: &Backend) {
    let mut rng = SmallRng::seed_from_u64(1);
    for kind in ggml::TYPES {
        let bytes: Vec<u8> = (0..64 * 2048 / kind.values * kind.bytes).map(|_| rng.random()).collect();
        let values =
            bytes.chunks(kind.bytes).flat_map(|block| (0..kind.values).map(|j| kind.value(block, j))).collect();
        let blocks = Buffer::new(backend, &bytes, 0);
        let blank = made(|weight, size| unsafe { mxp_weight_init(weight, size) });
        let weight = mxp_weight { format: format_named(kind.name), rows: 64, cols: 2048, data: blocks.ptr(), ..blank };
        let stored = Operand { weight, values };
        let repacked = Sample::repacked(backend, &stored);
        for (weight, float) in [weight, repacked.weight].into_iter().flat_map(|w| Float::ALL.map(|float| (w, float))) {
            check_decoding(backend, &weight, float, Placement::TIGHT, &stored.values);
        }
    }
}

fn typed_forms_take_each_formats_own_buffers(backend: &Backend) {
    let stream = backend.stream;
    for kind in Kind::integers() {
        let sample = sample(backend, kind, 1, 0);
        let mxp_weight { format, rows: n, cols: k, data, scales, blocksize, scale_dtype, .. } = sample.weight;
        let bits = sample.weight.bits.into();
        let zeros = if sample.weight.zero_dtype == 0 { null_mut() } else { sample.weight.zeros };
        let index = if sample.weight.indexed_groups == 0 { std::ptr::null() } else { sample.weight.group_index };
        let has_byte_zeros = matches!(kind, Kind::Integers(scheme) if scheme.zeros == Zeros::Bytes);
        let out = Grid::new(backend, Float::F32, [ROWS, cols_of(kind)], None, 0, 0);
        let to = out.buffer.ptr();
        ok(unsafe {
            match format {
                MXP_FORMAT_Q4_K => mxp_dequantize_f32_q4_k(data, to, n, k, stream),
                MXP_FORMAT_GPTQ => {
                    mxp_dequantize_f32_gptq(data.cast(), scales, zeros.cast(), index, to, n, k, bits, blocksize, stream)
                }
                MXP_FORMAT_AWQ => {
                    mxp_dequantize_f32_awq(data.cast(), scales, zeros.cast(), to, n, k, blocksize, stream)
                }
                MXP_FORMAT_CT_PACKED if index.is_null() && !has_byte_zeros => mxp_dequantize_f32_ct_packed(
                    data.cast(),
                    scales,
                    zeros.cast(),
                    to,
                    n,
                    k,
                    bits,
                    blocksize,
                    scale_dtype,
                    stream,
                ),
                MXP_FORMAT_CT_INT8 => mxp_dequantize_f32_ct_int8(
                    data.cast(),
                    scales,
                    zeros.cast(),
                    to,
                    n,
                    k,
                    blocksize,
                    scale_dtype,
                    stream,
                ),
                MXP_FORMAT_LLM_INT8 => mxp_dequantize_f32_llm_int8(data.cast(), scales.cast(), to, n, k, stream),
                _ => continue,
            }
        });
        assert_same(Float::F32, &out.read(), &sample.values, &format!("{kind:?}"));
    }

    // A one-hot x picks a column.
    let sample = Sample::new(backend, Kind::Ggml(ggml::TYPES[0]), [1, 17, 160], 0);
    let x = Buffer::floats(backend, &std::array::from_fn::<_, 160, _>(|col| f32::from(col == 37)));
    let y = Grid::new(backend, Float::F32, [1, 17], None, 0, 0);
    let multiply = |k| unsafe {
        mxp_matmul_f32_q8_0(x.ptr(), sample.weight.data, y.buffer.ptr(), 1, 17, k, null_mut(), 0, stream)
    };
    fails(multiply(150), MXP_INVALID_ARGUMENT, &["multiple of 32"]);
    ok(multiply(160));
    assert_eq!(y.read(), sample.view([0, 17, 37, 1]).values);
}

fn a_descriptor_that_cannot_be_is_refused(_: &Backend) {
    const RELEASED_SIZE: usize = 184;
    let blank = made(|weight, size| unsafe { mxp_weight_init(weight, size) });
    let gptq = mxp_weight { format: MXP_FORMAT_GPTQ, rows: 64, cols: 256, bits: 4, blocksize: 128, ..blank };
    let huge = 1 << 56;
    for (weight, status, words) in [
        (mxp_weight { bits: 5, ..gptq }, MXP_INVALID_ARGUMENT, "weight.bits is 5"),
        (mxp_weight { block_rows: 2, ..gptq }, MXP_INVALID_ARGUMENT, "block_rows is 2"),
        (mxp_weight { stored_rows: 63, ..gptq }, MXP_INVALID_ARGUMENT, "weight.stored_rows is 63"),
        (mxp_weight { stored_rows: huge, ..gptq }, MXP_INVALID_ARGUMENT, "stored rows x cols"),
        (mxp_weight { indexed_groups: huge, ..gptq }, MXP_INVALID_ARGUMENT, "stored rows x cols"),
        (mxp_weight { zero_dtype: MXP_DTYPE_I8, ..gptq }, MXP_UNSUPPORTED, "weight.zero_dtype"),
        (mxp_weight { format: MXP_FORMAT_AWQ, indexed_groups: 2, ..gptq }, MXP_INVALID_ARGUMENT, "no group index"),
        (mxp_weight { format: MXP_FORMAT_NF4, ..gptq }, MXP_INVALID_ARGUMENT, "weight.bits is 4"),
        (mxp_weight { format: MXP_FORMAT_REPACKED, ..gptq }, MXP_INVALID_ARGUMENT, "repacked_from"),
        (
            mxp_weight { format: MXP_FORMAT_REPACKED, repacked_from: MXP_FORMAT_Q6_K, ..gptq },
            MXP_INVALID_ARGUMENT,
            "not as mxp_weight_repack left them",
        ),
    ] {
        fails(unsafe { mxp_weight_size(&weight, &mut 0) }, status, &[words]);
    }
    let mut view = blank;
    fails(unsafe { mxp_weight_view(&gptq, 0, 1, 0, 1, &mut view, RELEASED_SIZE) }, MXP_UNSUPPORTED, &["newer header"]);
    assert_eq!(view.format, 0);
    let inside_a_word = mxp_weight { row_offset: 4, ..gptq };
    fails(
        unsafe { mxp_weight_shard_size(&inside_a_word, &mut 0) },
        MXP_INVALID_ARGUMENT,
        &["multiple of the block's 8"],
    );
}
