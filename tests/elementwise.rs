//! Row copies, fills and casts, and what every row operation refuses.

use crate::reference::attention::Type;
use crate::reference::{Float, e4m3};
use crate::support::rows::{random, shapes};
use crate::support::{Backend, Buffer, fails, made, ok, tag, text};
use mixprec::*;
use std::ptr::{null, null_mut};

cases! {
    gathered_rows_are_exact,
    scattered_rows_are_exact,
    fills_of_every_type,
    every_cast,
    the_far_end_of_more_than_2_31_values: heavy,
    every_other_combination_of_types_is_refused,
    zero_work_and_bad_arguments,
}

const NUMBERS: [Float; 4] = [Float::F32, Float::F16, Float::BF16, Float::F64];

fn gathered_rows_are_exact(backend: &Backend) {
    for (([rows, cols], place), float) in
        shapes().flat_map(|shape| [Float::E4M3, Float::BF16, Float::F32, Float::F64].map(|float| (shape, float)))
    {
        let (table, indices): (_, Vec<i32>) =
            (random(float, [3, cols], 1), (0..rows).map(|i| [2, -1, 0, 3, 2, i32::MIN, 1][i % 7]).collect());
        let (from, at, out) = (
            place.input(backend, float, &table),
            Buffer::of(backend, &indices),
            place.output(backend, float, [rows, cols]),
        );
        let args = args!(
            mxp_gather_args,
            mxp_gather_args_init {
                dtype: tag(float),
                rows: rows as i64,
                cols: cols as i64,
                table: from.ptr(),
                table_stride: place.stride(cols),
                table_rows: 3,
                indices: at.ptr(),
                out: out.ptr(),
                out_stride: place.stride(cols)
            }
        );
        ok(unsafe { mxp_gather(&args, backend.stream) });
        let expected: Vec<f64> =
            indices.iter().flat_map(|&i| table.get(i as usize).cloned().unwrap_or(vec![0.0; cols])).collect();
        assert!(out.read() == expected, "{float:?} {rows} {cols} {place:?}");
    }
}

fn scattered_rows_are_exact(backend: &Backend) {
    for ((shape @ [rows, cols], place), float) in
        shapes().flat_map(|shape| [Float::E4M3, Float::BF16, Float::F32, Float::F64].map(|float| (shape, float)))
    {
        let (x, mut expected) = (random(float, shape, 1), random(float, [rows + 1, cols], 2));
        let indices: Vec<i32> =
            (0..rows).map(|i| [(rows - i) as i32, -1, rows as i32 + 1, (rows - i) as i32][i % 4]).collect();
        let ([from, table], at) =
            ([&x, &expected].map(|rows| place.input(backend, float, rows)), Buffer::of(backend, &indices));
        let args = args!(
            mxp_scatter_args,
            mxp_scatter_args_init {
                dtype: tag(float),
                rows: rows as i64,
                cols: cols as i64,
                x: from.ptr(),
                x_stride: place.stride(cols),
                indices: at.ptr(),
                table: table.ptr(),
                table_stride: place.stride(cols),
                table_rows: rows as i64 + 1
            }
        );
        ok(unsafe { mxp_scatter(&args, backend.stream) });
        for (row, index) in x.into_iter().zip(indices) {
            if let Some(to) = expected.get_mut(index as usize) {
                *to = row;
            }
        }
        assert!(table.read() == expected.concat(), "{float:?} {shape:?} {place:?}");
    }
}

fn fills_of_every_type(backend: &Backend) {
    let cases: [(mxp_dtype, f64, &[u8]); 9] = [
        (MXP_DTYPE_F64, 0.1, &0.1f64.to_le_bytes()),
        (MXP_DTYPE_F32, -0.0, &[0, 0, 0, 0x80]),
        (MXP_DTYPE_BF16, f64::NEG_INFINITY, &[0x80, 0xFF]),
        (MXP_DTYPE_F16, 1.0005, &[0x01, 0x3C]),
        (MXP_DTYPE_E4M3, 1000.0, &[0x7E]),
        (MXP_DTYPE_BOOL, 1.0, &[1]),
        (MXP_DTYPE_I16, -2.0, &[0xFE, 0xFF]),
        (MXP_DTYPE_U32, 4e9, &4_000_000_000u32.to_le_bytes()),
        (MXP_DTYPE_I64, i64::MIN as f64, &i64::MIN.to_le_bytes()),
    ];
    let blank = crate::support::rows::initialized(mxp_fill_args_init);
    for (([rows, cols], place), (dtype, value, bytes)) in shapes().flat_map(|shape| cases.map(|case| (shape, case))) {
        let expected = [bytes.repeat(cols), vec![0xFF; place.padding * bytes.len()]].concat().repeat(rows);
        let out = Buffer::poisoned(backend, expected.len(), place.shift * bytes.len());
        let args = mxp_fill_args {
            dtype,
            rows: rows as i64,
            cols: cols as i64,
            out: out.ptr(),
            out_stride: place.stride(cols),
            value,
            ..blank
        };
        ok(unsafe { mxp_fill(&args, backend.stream) });
        assert!(out.read() == expected, "{value} in {rows} x {cols}, {place:?}");
    }
    let fill = |dtype, value| unsafe { mxp_fill(&mxp_fill_args { dtype, value, ..blank }, backend.stream) };
    for (dtype, value) in
        [(MXP_DTYPE_I32, 0.5), (MXP_DTYPE_I8, 128.0), (MXP_DTYPE_U64, -1.0), (MXP_DTYPE_I64, f64::NAN)]
    {
        fails(fill(dtype, value), MXP_INVALID_ARGUMENT, &["it must be a whole number"]);
    }
    fails(fill(MXP_DTYPE_E8M0, 1.0), MXP_UNSUPPORTED, &["fill is not implemented for 'e8m0'"]);
}

const CASTS: [mxp_dtype; 8] = [
    MXP_DTYPE_F32,
    MXP_DTYPE_F16,
    MXP_DTYPE_BF16,
    MXP_DTYPE_F64,
    MXP_DTYPE_E4M3,
    MXP_DTYPE_E5M2,
    MXP_DTYPE_E4M3_FNUZ,
    MXP_DTYPE_U8,
];

fn meaning(dtype: mxp_dtype, bytes: &[u8]) -> f64 {
    let code = bytes[0];
    match dtype {
        MXP_DTYPE_E4M3 => Type::E4M3.value(code.into()),
        MXP_DTYPE_E5M2 => Type::E5M2.value(code.into()),
        MXP_DTYPE_E4M3_FNUZ => Type::Fnuz.value(code.into()),
        MXP_DTYPE_U8 => code.into(),
        _ => NUMBERS[dtype as usize - 1].wide_values(bytes)[0],
    }
}

/// The nearest value of a type, the even one on a tie. The 8-bit types saturate.
fn rounded(dtype: mxp_dtype, value: f64) -> f64 {
    let (digits, least_exponent, most) = match dtype {
        MXP_DTYPE_F64 => return value,
        MXP_DTYPE_F32 => return (value as f32).into(),
        MXP_DTYPE_U8 => return if value > 0.0 { value.round_ties_even().min(255.0) } else { 0.0 },
        MXP_DTYPE_F16 => (11, -14, 65504.0),
        MXP_DTYPE_BF16 => (8, -126, 255.0 * 2f64.powi(120)),
        MXP_DTYPE_E4M3 => (4, -6, 448.0),
        MXP_DTYPE_E5M2 => (3, -14, 57344.0),
        _ => (4, -7, 240.0),
    };
    let step = 2f64.powi(libm::ilogb(value).clamp(least_exponent, 200) + 1 - digits);
    let near = (value / step).round_ties_even() * step;
    match near.abs() > most {
        true => (if digits < 8 { most } else { f64::INFINITY }).copysign(value),
        false => near + if dtype == MXP_DTYPE_E4M3_FNUZ { 0.0 } else { -0.0 },
    }
}

fn every_cast(backend: &Backend) {
    // Every 16-bit code, whose values take in the ties of the 8-bit types; and values at and beside the ties of the 16-bit ones.
    let near_ties = |nudge: f64| {
        (0..=u16::MAX).step_by(3).flat_map(move |code| {
            [(Float::F16, 2f64.powi(-11)), (Float::BF16, 2f64.powi(-8))].map(|(float, half)| {
                let value = float.wide_values(&code.to_le_bytes())[0];
                value
                    + 2f64.powi(libm::ilogb(value).clamp(-200, 200))
                        * half
                        * f64::from(code % 2)
                        * (1.0 + nudge * f64::from(code % 5 - code % 5 / 3 * 2) - nudge)
            })
        })
    };
    for (from, to) in CASTS.into_iter().flat_map(|from| CASTS.map(|to| (from, to))) {
        let bytes: Vec<u8> = match mxp_dtype_size(from) {
            1 => (0..=255).chain(0..=3).collect(),
            2 => (0..=u16::MAX).flat_map(u16::to_le_bytes).collect(),
            4 => Float::F32.wide_bytes(&near_ties(2f64.powi(-12)).collect::<Vec<_>>()),
            _ => Float::F64.wide_bytes(&near_ties(2f64.powi(-35)).collect::<Vec<_>>()),
        };
        let ([x_size, y_size], scale) =
            ([from, to].map(|dtype| mxp_dtype_size(dtype)), Buffer::floats(backend, &[0.3]));
        let (count, wide) = (bytes.len() / x_size, x_size.max(y_size) == 8);
        for (scaled, shift) in [(false, 0), (true, 1)] {
            let (x, y) = (
                Buffer::new(backend, &bytes, shift * x_size),
                Buffer::poisoned(backend, count * y_size, shift * y_size),
            );
            let half = count as i64 / 2;
            let args = args!(
                mxp_cast_args,
                mxp_cast_args_init {
                    x_dtype: from,
                    y_dtype: to,
                    rows: 2,
                    cols: half,
                    x: x.ptr(),
                    x_stride: half,
                    y: y.ptr(),
                    y_stride: half,
                    scale: if scaled { scale.ptr() } else { null() },
                    scalars_in_stream_memory: 1
                }
            );
            ok(unsafe { mxp_cast(&args, backend.stream) });
            let actual = y.read();
            if from == to && !scaled {
                assert!(actual == bytes, "{from}");
                continue;
            }
            for (x, y) in bytes.chunks(x_size).zip(actual.chunks(y_size)) {
                let product = meaning(from, x) * if scaled { 0.3f32.into() } else { 1.0 };
                let (actual, expected) =
                    (meaning(to, y), rounded(to, if wide { product } else { (product as f32).into() }));
                assert!(
                    actual.to_bits() == expected.to_bits() || (actual.is_nan() && expected.is_nan()),
                    "{from} to {to}: {product:e} gave {actual:e}, not {expected:e}"
                );
            }
        }
    }
}

fn the_far_end_of_more_than_2_31_values(backend: &Backend) {
    const FAR: usize = 1 << 31;
    let far = Buffer::raw(backend, FAR + 3);
    far.write(FAR, &[1, 2, 3]);
    ok(unsafe { mxp_cast_u8_e4m3(far.ptr(), far.ptr(), FAR as i64 + 3, backend.stream) });
    assert_eq!(far.read_part(FAR, 3).into_iter().map(e4m3).collect::<Vec<_>>(), [1.0, 2.0, 3.0]);
}

fn every_other_combination_of_types_is_refused(backend: &Backend) {
    let [f32, f16, bf16, f64, e4m3, e5m2, ..] = CASTS;
    let stream = backend.stream;
    for (a, b) in (1..=MXP_DTYPE_BOOL).flat_map(|a| (1..=MXP_DTYPE_BOOL).map(move |b| (a, b))) {
        let (float, number) = ([f32, f16, bf16].contains(&a), [f32, f16, bf16, f64].contains(&a));
        let (or_f32, from_f32) = (float && (b == a || b == f32), a == f32 && [f16, bf16].contains(&b));
        let cache = args!(mxp_kv_cache, mxp_kv_cache_init { dtype: b, page_size: 1 });
        let adam = |grad_dtype, param_dtype, moment_dtype, copy_dtype| {
            let copy = std::ptr::without_provenance_mut(copy_dtype as usize);
            let tensor = args!(
                mxp_adam_tensor,
                mxp_adam_tensor_init { grad_dtype, param_dtype, moment_dtype, copy_dtype, copy }
            );
            let args = args!(
                mxp_adam_args,
                mxp_adam_args_init { tensors: &tensor, tensor_count: 1, tensor_size: size_of_val(&tensor) }
            );
            unsafe { mxp_adam(&args, stream) }
        };
        let check = |name: &str, offered: bool, status| match offered {
            true => ok(status),
            false => fails(status, MXP_UNSUPPORTED, &[&format!("{name} is not implemented for '"), " may be "]),
        };
        unsafe {
            check(
                "rms_norm",
                number,
                mxp_rms_norm(&args!(mxp_rms_norm_args, mxp_rms_norm_args_init { dtype: a }), stream),
            );
            let layer = args!(mxp_layer_norm_args, mxp_layer_norm_args_init { x_dtype: a, y_dtype: b });
            check("layer_norm", number && a == b || from_f32, mxp_layer_norm(&layer, stream));
            let backward = args!(mxp_layer_norm_backward_args, mxp_layer_norm_backward_args_init { forward: &layer });
            check("layer_norm", number && a == b || from_f32, mxp_layer_norm_backward(&backward, stream));
            check("gate", number, mxp_gate(&args!(mxp_gate_args, mxp_gate_args_init { dtype: a }), stream));
            let copied = CASTS.contains(&a) || a == MXP_DTYPE_I32 || a == MXP_DTYPE_I64;
            check("gather", copied, mxp_gather(&args!(mxp_gather_args, mxp_gather_args_init { dtype: a }), stream));
            check(
                "cast",
                CASTS.contains(&a) && CASTS.contains(&b),
                mxp_cast(&args!(mxp_cast_args, mxp_cast_args_init { x_dtype: a, y_dtype: b }), stream),
            );
            check(
                "rope",
                or_f32,
                mxp_rope(&args!(mxp_rope_args, mxp_rope_args_init { dtype: a, table_dtype: b }), stream),
            );
            let write = args!(mxp_cache_write_args, mxp_cache_write_args_init { dtype: a, cache: &cache });
            check("cache_write", float && [f32, f16, bf16, e4m3, e5m2].contains(&b), mxp_cache_write(&write, stream));
            check("argmax", float, mxp_argmax(&args!(mxp_argmax_args, mxp_argmax_args_init { dtype: a }), stream));
            check("route", float, mxp_route(&args!(mxp_route_args, mxp_route_args_init { dtype: a }), stream));
            check("combine", float, mxp_combine(&args!(mxp_combine_args, mxp_combine_args_init { dtype: a }), stream));
            let tensor = args!(mxp_adam_tensor, mxp_adam_tensor_init { grad_dtype: a });
            let norm = args!(
                mxp_grad_norm_args,
                mxp_grad_norm_args_init { tensors: &tensor, tensor_count: 1, tensor_size: size_of_val(&tensor) }
            );
            check("grad_norm", float, mxp_grad_norm(&norm, stream));
        }
        check("adam", or_f32 || from_f32, adam(a, b, f32, 0));
        check("adam", or_f32 || (float && b == MXP_DTYPE_U8), adam(f32, a, b, 0));
        check("adam", from_f32, adam(f32, a, f32, b));
    }
}

fn zero_work_and_bad_arguments(backend: &Backend) {
    let (stream, buffer) = (backend.stream, Buffer::poisoned(backend, 256, 0));
    for (rows, cols) in [(0, 8), (8, 0)] {
        unsafe {
            ok(mxp_rms_norm_bf16(null(), null(), null_mut(), rows, cols, 0.0, stream));
            ok(mxp_layer_norm_f16_f16(
                null(),
                null(),
                null(),
                null_mut(),
                null_mut(),
                null_mut(),
                rows,
                cols,
                0.0,
                stream,
            ));
            ok(mxp_silu_gate_f64(null(), null(), null_mut(), rows, cols, stream));
            ok(mxp_gather_u8(null(), null(), null_mut(), 5, rows, cols, stream));
            ok(mxp_rope_f32(null_mut(), null(), null(), rows, cols, 8, 0, stream));
            ok(mxp_combine_f16(null(), null(), null(), null_mut(), rows, 2, cols, stream));
            ok(mxp_cache_write_f16_e4m3(null(), null(), null(), null_mut(), null_mut(), 0, 2, 8, 4, 4, stream));
        }
    }
    let valid = args!(
        mxp_rms_norm_args,
        mxp_rms_norm_args_init {
            dtype: MXP_DTYPE_F32,
            rows: 2,
            cols: 8,
            x: buffer.ptr(),
            y: buffer.ptr(),
            y_stride: 8
        }
    );
    let spoilers: &[crate::refusals::Spoiler<mxp_rms_norm_args>] = &[
        (
            |a| a.dtype = MXP_DTYPE_E4M3,
            MXP_UNSUPPORTED,
            "rms_norm is not implemented for 'e4m3'; x may be f32, f16, bf16, f64",
        ),
        (|a| a.rows = -1, MXP_INVALID_ARGUMENT, "rows is -1"),
        (|a| (a.rows, a.cols) = (1 << 40, 1 << 40), MXP_INVALID_ARGUMENT, "at most 2^56"),
        (|a| a.x = null(), MXP_INVALID_ARGUMENT, "x is NULL"),
        (|a| a.weight = a.x.wrapping_byte_add(2), MXP_INVALID_ARGUMENT, "aligned to its 4-byte"),
        (|a| a.x_stride = -8, MXP_INVALID_ARGUMENT, "x_stride is -8"),
        (|a| a.y_stride = 7, MXP_INVALID_ARGUMENT, "y_stride is 7"),
        (|a| a.eps = -1.0, MXP_INVALID_ARGUMENT, "eps is -1"),
        (|a| a.solver = c"magic".as_ptr(), MXP_INVALID_ARGUMENT, "cpu_rows"),
    ];
    crate::refusals::check_spoilers("mxp_rms_norm", valid, spoilers, |args| unsafe { mxp_rms_norm(args, stream) });
    let name = text(made(|name, _| unsafe { mxp_rms_norm_solver(&valid, stream, name) }));
    assert_eq!(name, text(backend.solvers(c"rms_norm")[1]));
    fails(
        unsafe { mxp_argmax_f32(buffer.ptr(), buffer.ptr(), null_mut(), 1, 0, stream) },
        MXP_INVALID_ARGUMENT,
        &["cols is 0"],
    );
    fails(
        unsafe { mxp_route_f16(buffer.ptr(), buffer.ptr(), null_mut(), 1, 2, 3, 0, stream) },
        MXP_INVALID_ARGUMENT,
        &["experts is 2"],
    );
    let step = |beta1, step| unsafe {
        mxp_adamw_f32_f32(
            buffer.ptr(),
            buffer.ptr(),
            null_mut(),
            buffer.ptr(),
            1,
            0.1,
            beta1,
            0.9,
            0.0,
            0.0,
            step,
            stream,
        )
    };
    fails(step(1.0, 1), MXP_INVALID_ARGUMENT, &["beta1 is 1"]);
    fails(step(0.9, 0), MXP_INVALID_ARGUMENT, &["step is 0"]);
    fails(step(0.9, 1), MXP_INVALID_ARGUMENT, &["tensors[0]: m is NULL"]);
    assert!(buffer.is_untouched());
}
