//! 8-bit products: GEMM on int8, and the matmul's `quantize_x`. GEMM's own family has E4M3's row scales.

use crate::reference::{self, Float};
use crate::support::matmul::{matmul_args, product_of};
use crate::support::{Backend, Buffer, Grid, assert_same, data, fails, made, ok, ran, text};
use mixprec::*;
use std::ptr::null_mut;

cases! {
    int8_sums_are_exact,
    int8_past_its_limits_is_refused,
    quantize_x_multiplies_the_codes,
    quantize_x_needs_its_workspace_and_spares_other_weights,
}

/// Every value of a byte but E4M3's NaNs, in no order.
fn bytes(count: usize, seed: u64) -> Vec<u8> {
    let of = |value: f32| (value.to_bits() >> 3) as u8;
    data::values(Float::F32, count, seed)
        .into_iter()
        .map(of)
        .map(|byte| if byte & 0x7F == 0x7F { byte - 1 } else { byte })
        .collect()
}

fn scales(count: usize, seed: u64) -> Vec<f32> {
    data::values(Float::BF16, count, seed).into_iter().map(|value| Float::BF16.round(value.exp2() / 64.0)).collect()
}

fn int8_args([m, n, k]: [usize; 3]) -> mxp_gemm_args {
    mxp_gemm_args {
        m: m as i64,
        n: n as i64,
        k: k as i64,
        a_dtype: MXP_DTYPE_I8,
        b_dtype: MXP_DTYPE_I8,
        d_dtype: MXP_DTYPE_F32,
        b_layout: MXP_LAYOUT_COLUMN_MAJOR,
        a_stride: k as i64,
        b_stride: k as i64,
        d_stride: n as i64,
        ..made(|args, size| unsafe { mxp_gemm_args_init(args, size) })
    }
}

fn int8_sums_are_exact(backend: &Backend) {
    // The last two sum far past 2^24, and the very last to nearly 2^31.
    let shapes = [[1, 1, 1], [70, 130, 208], [300, 5, 77], [1100, 2100, 32], [9, 40, 20000], [2, 3, (1 << 17) - 1]];
    for (i, shape @ [m, n, k]) in shapes.into_iter().enumerate() {
        let operand = |rows, seed| -> Vec<u8> {
            let keep = [255, 255, 255, 255, 0x7F, 0x81][i];
            bytes(rows * k, seed).into_iter().map(|byte| byte & keep | u8::from(i == 5) << 7).collect()
        };
        let (a, b, a_scales, b_scales) = (operand(m, 1), operand(n, 2), scales(m, 3), scales(n, 4));
        let sum = |at: usize| -> i32 {
            a[at / n * k..][..k]
                .iter()
                .zip(&b[at % n * k..])
                .map(|(&a, &b)| i32::from(a as i8) * i32::from(b as i8))
                .sum()
        };
        let sums: Vec<_> = (0..m * n).map(sum).collect();
        let operands = [&a, &b].map(|codes| Buffer::new(backend, codes, 0));
        let on_device = [&a_scales, &b_scales].map(|scales| Buffer::floats(backend, scales));
        // A stride of 0 makes one scale serve all.
        for (scaling, stride) in [(MXP_SCALING_ROW, 1), (MXP_SCALING_ROW, 0), (MXP_SCALING_TENSOR, 0)] {
            let scaled = |(at, &sum): (usize, &i32)| a_scales[at / n * stride] * b_scales[at % n * stride] * sum as f32;
            let expected: Vec<_> = sums.iter().enumerate().map(scaled).collect();
            for solver in backend.solvers(c"gemm") {
                let d = Grid::new(backend, Float::F32, [m, n], None, 0, 0);
                let args = mxp_gemm_args {
                    a: operands[0].ptr(),
                    b: operands[1].ptr(),
                    d: d.buffer.ptr(),
                    scaling,
                    a_scales: on_device[0].ptr(),
                    a_scales_row_stride: stride as i64,
                    b_scales: on_device[1].ptr(),
                    b_scales_col_stride: stride as i64,
                    solver,
                    ..int8_args(shape)
                };
                if ran(c"gemm", unsafe { mxp_gemm(&args, backend.stream) }, solver) {
                    assert_same(Float::F32, &d.read(), &expected, &format!("{shape:?}"));
                }
            }
        }
    }
}

fn int8_past_its_limits_is_refused(backend: &Backend) {
    let refuses = |args: mxp_gemm_args, why| fails(unsafe { mxp_gemm(&args, backend.stream) }, MXP_UNSUPPORTED, &[why]);
    refuses(int8_args([1, 1, 1 << 17]), "k is 131072");
    refuses(mxp_gemm_args { scaling: MXP_SCALING_BLOCK, ..int8_args([1, 1, 128]) }, "block scales");
}

/// A stack of 8-bit weights with bf16 scales, as a view of its last rows.
struct Weight {
    descriptor: mxp_weight,
    /// `[experts, stored rows, cols]`.
    values: Vec<f32>,
    _memory: [Buffer; 2],
}

impl Weight {
    fn new(
        backend: &Backend,
        format: mxp_format,
        [experts, rows, cols]: [usize; 3],
        tile: [usize; 2],
        first_row: usize,
    ) -> Self {
        let across = cols.div_ceil(tile[1]);
        let tiles = rows.div_ceil(tile[0]) * across;
        let (codes, scales) = (bytes(experts * rows * cols, rows as u64), scales(experts * tiles, 6));
        let value = |(i, &code): (usize, &u8)| {
            let tile = i / (rows * cols) * tiles + i / cols % rows / tile[0] * across + i % cols / tile[1];
            scales[tile] * if format == MXP_FORMAT_FP8_BLOCK { reference::e4m3(code) } else { (code as i8).into() }
        };
        let values = codes.iter().enumerate().map(value).collect();
        let memory = [Buffer::new(backend, &codes, 0), Buffer::new(backend, &Float::BF16.bytes(&scales), 0)];
        let descriptor = mxp_weight {
            format,
            experts: experts as i64,
            rows: (rows - first_row) as i64,
            cols: cols as i64,
            row_offset: first_row as i64,
            stored_rows: rows as i64,
            stored_cols: cols as i64,
            block_rows: tile[0] as i64,
            blocksize: tile[1] as i64,
            scale_dtype: MXP_DTYPE_BF16,
            data: memory[0].ptr(),
            data_expert_stride: (rows * cols) as i64,
            scales: memory[1].ptr(),
            scales_expert_stride: tiles as i64,
            ..made(|weight, size| unsafe { mxp_weight_init(weight, size) })
        };
        Self { descriptor, values, _memory: memory }
    }

    /// What a token's codes mean, by the definitions in docs/matmul.md.
    fn rounded(&self, token: &[f32]) -> Vec<f32> {
        let round = |block: &[f32]| -> Vec<f32> {
            let absmax = block.iter().fold(0.0f32, |most, value| most.max(value.abs()));
            if self.descriptor.format != MXP_FORMAT_FP8_BLOCK {
                let code = |value: f32| if absmax == 0.0 { 0.0 } else { (value * (127.0 / absmax)).round_ties_even() };
                return block.iter().map(|&value| code(value) * (absmax / 127.0)).collect();
            }
            let scale = (absmax / 448.0).max(1.0 / (448.0 * 512.0));
            block.iter().map(|value| reference::e4m3(reference::to_e4m3(value / scale)) * scale).collect()
        };
        token.chunks(self.descriptor.blocksize as usize).flat_map(round).collect()
    }
}

fn quantize_x_multiplies_the_codes(backend: &Backend) {
    for (float, m, k, ends) in
        [(Float::BF16, 70, 2400, &[70][..]), (Float::F16, 3, 200, &[3]), (Float::F32, 40, 384, &[9, 9, 33])]
    {
        // The second of each kind finds x quantized already.
        let weights = [
            (MXP_FORMAT_CT_INT8, 90, [1, k], 0),
            (MXP_FORMAT_CT_INT8, 50, [50, k], 7),
            (MXP_FORMAT_FP8_BLOCK, 140, [1, k], 3),
            (MXP_FORMAT_FP8_BLOCK, 300, [128, 128], 128),
            (MXP_FORMAT_FP8_BLOCK, 20, [128, 128], 0),
        ]
        .map(|(format, rows, tile, first_row)| Weight::new(backend, format, [ends.len(), rows, k], tile, first_row));
        let mut x = data::values(float, m * k, 1);
        x[k..2 * k].fill(0.0);
        x[2 * k + 5] = 300.0;
        let on_device = Grid::new(backend, float, [m, k], Some(&x), 1, 0);
        let row_ends = Buffer::of::<i32>(backend, ends);
        for solver in backend.solvers(c"matmul") {
            let ys = weights
                .each_ref()
                .map(|weight| Grid::new(backend, Float::F32, [m, weight.descriptor.rows as usize], None, 0, 0));
            let products: Vec<_> =
                weights.iter().zip(&ys).map(|(weight, y)| product_of(&weight.descriptor, y)).collect();
            let mut args = mxp_matmul_args {
                y_dtype: MXP_DTYPE_F32,
                row_ends: if ends.len() > 1 { row_ends.ptr() } else { null_mut() },
                quantize_x: 1,
                ..matmul_args(&on_device, float, m, &products)
            };
            args.workspace_bytes = made(|bytes, _| unsafe { mxp_matmul_workspace(&args, backend.stream, bytes) });
            let workspace = Buffer::poisoned(backend, args.workspace_bytes, 1);
            (args.workspace, args.solver) = (workspace.ptr(), solver);
            if !ran(c"matmul", unsafe { mxp_matmul(&args, backend.stream) }, solver) {
                continue;
            }
            workspace.check_guards();
            let name = text(made(|name, _| unsafe { mxp_matmul_solver(&args, backend.stream, name) }));
            for (weight, y) in weights.iter().zip(&ys) {
                let mxp_weight { format, rows, row_offset, stored_rows, .. } = weight.descriptor;
                // FP8 tensor cores keep 14 bits of each term, counted from the largest.
                let bound =
                    if format == MXP_FORMAT_FP8_BLOCK && backend.is_gpu() { 2f64.powi(-10) } else { 2f64.powi(-19) };
                for (token, actual) in y.read().chunks(rows as usize).enumerate() {
                    let Some(expert) = ends.iter().position(|&end| token < end as usize) else {
                        assert!(actual.iter().all(|&value| value == 0.0));
                        continue;
                    };
                    let rounded = weight.rounded(&x[token * k..][..k]);
                    let rows = weight.values[(expert * stored_rows as usize + row_offset as usize) * k..].chunks(k);
                    for (&actual, row) in actual.iter().zip(rows) {
                        let dot = reference::dot(&rounded, row);
                        let error = (f64::from(actual) - dot.sum).abs();
                        assert!(
                            error <= bound * dot.magnitudes,
                            "{name}: {actual} for {} in token {token}; {:?}",
                            dot.sum,
                            weight.descriptor
                        );
                    }
                }
            }
        }
    }
}

fn quantize_x_needs_its_workspace_and_spares_other_weights(backend: &Backend) {
    let x = Grid::new(backend, Float::BF16, [4, 128], Some(&data::values(Float::BF16, 512, 1)), 0, 0);
    let multiply = |blocksize, quantize_x| {
        let weight = Weight::new(backend, MXP_FORMAT_FP8_BLOCK, [1, 16, 128], [1, blocksize], 0);
        let y = Grid::new(backend, Float::BF16, [4, 16], None, 0, 0);
        let products = [product_of(&weight.descriptor, &y)];
        (
            unsafe {
                mxp_matmul(
                    &mxp_matmul_args { quantize_x, ..matmul_args(&x, Float::BF16, 4, &products) },
                    backend.stream,
                )
            },
            y.read(),
        )
    };
    fails(multiply(128, 1).0, MXP_INVALID_ARGUMENT, &["quantize_x needs"]);
    // GEMM has no scales for groups of 32.
    let (status, asked) = multiply(32, 1);
    ok(status);
    assert_same(Float::BF16, &asked, &multiply(32, 0).1, "groups of 32");
}
