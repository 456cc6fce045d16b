//! Sizes past 32 bits, and past a grid's limits.

use crate::reference::{Float, Format, Options, Spec, Stored, Window};
use crate::support::convert::{Placement, check_decoding, check_encoding, dequantize_args, quantize_args};
use crate::support::matmul::{Operand, Setup, matmul_args, product_of};
use crate::support::{Backend, Buffer, Grid, Uploaded, assert_same, data, describe, ok, ran};
use mixprec::*;

cases! {
    the_far_end_of_more_than_2_31_values: heavy,
    two_rows_2_31_elements_apart: heavy,
    a_view_past_the_first_2_32_values: heavy,
    more_experts_and_tokens_than_a_grid_has_blocks: heavy,
}

const FAR: usize = 1 << 31;

/// Only the far end is given values; the rest is whatever the allocation held.
fn the_far_end_of_more_than_2_31_values(backend: &Backend) {
    let (tail, n) = (data::weight(Spec::new(Format::Nf4, 1, 4099), 1), FAR + 4099);
    let [packed, absmax, out] = [n.div_ceil(2), 4 * n.div_ceil(64), 2 * n].map(|bytes| Buffer::raw(backend, bytes));
    packed.write(FAR / 2, &tail.matrices[0].data);
    absmax.write(FAR / 16, &tail.matrices[0].scales);
    ok(unsafe {
        mxp_dequantize_blockwise_bf16_nf4(
            std::ptr::null(),
            packed.ptr(),
            absmax.ptr(),
            out.ptr(),
            64,
            n as i64,
            backend.stream,
        )
    });
    let decoded = Float::BF16.values(&out.read_part(2 * FAR, 2 * 4099));
    assert_same(Float::BF16, &decoded, &tail.values(tail.whole()), "decoding");

    ok(unsafe {
        mxp_quantize_blockwise_bf16_fp4(
            std::ptr::null(),
            out.ptr(),
            packed.ptr(),
            absmax.ptr(),
            64,
            n as i64,
            backend.stream,
        )
    });
    let expected = &Stored::encode(Spec::new(Format::Fp4, 1, 4099), &decoded, &[], Options::default()).matrices[0];
    assert_eq!(packed.read_part(FAR / 2, 2050), expected.data);
    assert_eq!(absmax.read_part(FAR / 16, 4 * 65), expected.scales);
}

fn two_rows_2_31_elements_apart(backend: &Backend) {
    let (float, stride, far) = (Float::BF16, FAR as i64, Buffer::raw(backend, 2 * (FAR + 1024)));
    let rows_at = |col: usize, cols: usize| {
        float.values(&[far.read_part(2 * col, 2 * cols), far.read_part(2 * (FAR + col), 2 * cols)].concat())
    };
    for spec in Spec::every_kind(2, 256).into_iter().filter(|spec| !spec.nested) {
        let stored = data::weight(spec, 2);
        let (uploaded, near) = (Uploaded::new(backend, &stored, 0), Grid::new(backend, float, [2, 2], None, 0, 0));
        for solver in backend.solvers(c"dequantize") {
            far.write(2 * FAR, &[0xFF; 512]);
            let args = mxp_dequantize_args {
                out: far.ptr(),
                out_row_stride: stride,
                solver,
                ..dequantize_args(&uploaded.weight, float, &near)
            };
            ok(unsafe { mxp_dequantize(&args, backend.stream) });
            assert_same(float, &rows_at(0, 256), &stored.values(stored.whole()), "decoding");
        }
        let x = rows_at(0, 256);
        let expected = Stored::encode(spec, &x, &stored.table, Options::default());
        let encoded = Uploaded::poisoned(backend, &expected, 0);
        ok(unsafe {
            mxp_quantize(
                &mxp_quantize_args {
                    input: far.ptr(),
                    input_row_stride: stride,
                    ..quantize_args(&encoded.weight, float, &near)
                },
                backend.stream,
            )
        });
        encoded.assert_holds(&expected, "encoding");

        let x = Grid::new(backend, float, [2, 256], Some(&x), 0, 0);
        let close = [product_of(&uploaded.weight, &near)];
        let apart =
            [mxp_matmul_product { y: far.ptr::<u16>().wrapping_add(512).cast(), y_row_stride: stride, ..close[0] }];
        for solver in backend.solvers(c"matmul") {
            if ran(
                c"matmul",
                unsafe { mxp_matmul(&mxp_matmul_args { solver, ..matmul_args(&x, float, 2, &close) }, backend.stream) },
                solver,
            ) {
                far.write(2 * (FAR + 512), &[0xFF; 4]);
                ok(unsafe {
                    mxp_matmul(
                        &mxp_matmul_args {
                            solver,
                            x: far.ptr(),
                            x_row_stride: stride,
                            ..matmul_args(&x, float, 2, &apart)
                        },
                        backend.stream,
                    )
                });
                assert_eq!(rows_at(512, 2), near.read());
            }
        }
    }
}

fn a_view_past_the_first_2_32_values(backend: &Backend) {
    const SKIPPED_ROWS: usize = 2 * FAR / 256;
    for spec in Spec::every_kind(150, 256) {
        let (stored, skipped) = (data::weight(spec, 3), Spec { rows: SKIPPED_ROWS, ..spec });
        let (near, matrix) = (Uploaded::new(backend, &stored, 0), &stored.matrices[0]);
        let after = |skip: usize, bytes: &[u8]| {
            let buffer = Buffer::raw(backend, skip + bytes.len());
            buffer.write(skip, bytes);
            buffer
        };
        let data = after(skipped.count() >> usize::from(spec.is_4bit()), &matrix.data);
        let scales = after(skipped.blocks() * if spec.has_byte_scales() { 1 } else { 4 }, &matrix.scales);
        let nested_scales = after(skipped.blocks() / 64, &Float::F32.bytes(&matrix.nested_scales));
        let window = Window { row: 3, rows: 147, col: 64, cols: 128 };
        let view = near.view(window);
        let weight = mxp_weight {
            row_offset: SKIPPED_ROWS as i64 + 3,
            data: data.ptr(),
            scales: scales.ptr(),
            nested_scales: nested_scales.ptr(),
            ..view
        };
        check_decoding(backend, &weight, Float::F32, Placement::TIGHT, &stored.values(window));
        Setup::new(3, Float::BF16).check(backend, &[Operand { weight, values: stored.values(window) }]);
    }
}

fn more_experts_and_tokens_than_a_grid_has_blocks(backend: &Backend) {
    for spec in [
        Spec::new(Format::Nvfp4, 1, 16),
        Spec::new(Format::Fp8, 1, 16),
        Spec { nested: true, ..Spec::new(Format::Nf4, 1, 16) },
    ] {
        let spec = Spec { experts: 66_000, ..spec };
        let stored = check_encoding(
            backend,
            spec,
            Float::F16,
            Placement::TIGHT,
            &data::values(Float::F16, 66_000 * 16, 4),
            Options::default(),
        );
        check_decoding(
            backend,
            &Uploaded::new(backend, &stored, 0).weight,
            Float::F16,
            Placement::TIGHT,
            &stored.values(stored.whole()),
        );
    }
    let stored = data::weight(Spec::new(Format::Nf4, 1, 32), 5);
    let uploaded = Uploaded::new(backend, &stored, 0);
    let weight = mxp_weight { data: uploaded.weight.data, scales: uploaded.weight.scales, ..describe(&stored.spec) };
    Setup::new(16 * 66_000, Float::BF16).check(backend, &[Operand { weight, values: stored.values(stored.whole()) }]);
}
