//! Bad arguments: each gets a status and a message that names it, and nothing is written.

use crate::reference::{Float, Format, Spec};
use crate::support::convert::{Placement, dequantize_args, output_for, quantize_args};
use crate::support::matmul::{matmul_args, product_of};
use crate::support::{Backend, Buffer, Grid, Uploaded, data, describe, fails, last_error, made, ok, text};
use mixprec::*;
use std::ptr::{null, null_mut};

cases! {
    bad_block_sizes,
    zero_work_needs_no_pointers,
    bad_weights,
    bad_dequantize_arguments,
    bad_quantize_arguments,
    bad_matmul_arguments,
    structs_may_grow,
    a_solver_can_be_asked_for_without_pointers,
    an_impossible_allocation,
    the_last_error_belongs_to_its_thread: cpu,
    names_and_versions: cpu,
}

/// A change that spoils valid arguments, the status for it, and words of its message.
pub type Spoiler<T> = (fn(&mut T), mxp_status, &'static str);

pub fn check_spoilers<T: Copy>(call_name: &str, valid: T, spoilers: &[Spoiler<T>], call: impl Fn(&T) -> mxp_status) {
    for (spoil, status, words) in spoilers {
        let mut spoiled = valid;
        spoil(&mut spoiled);
        fails(call(&spoiled), *status, &[call_name, words]);
    }
}

fn bad_block_sizes(backend: &Backend) {
    let (input, out, stream) = (Buffer::poisoned(backend, 1024, 0), Buffer::poisoned(backend, 1024, 0), backend.stream);
    for size in [0, -64, 48, 16, 8192] {
        let refused = |status, call| {
            fails(status, MXP_INVALID_ARGUMENT, &[call, &format!("blocksize is {size}"), "power of two"])
        };
        unsafe {
            refused(
                dequantize_blockwise_f32_nf4(null(), input.ptr(), input.ptr(), out.ptr(), size as i32, 64, stream),
                "dequantize_blockwise_f32_nf4",
            );
            refused(
                mxp_quantize_blockwise_f32_fp4(null(), input.ptr(), out.ptr(), out.ptr(), size, 64, stream),
                "mxp_quantize_blockwise_f32_fp4",
            );
            refused(
                mxp_matmul_f16_nf4(
                    input.ptr(),
                    input.ptr(),
                    input.ptr(),
                    out.ptr(),
                    1,
                    1,
                    64,
                    size,
                    null_mut(),
                    0,
                    stream,
                ),
                "mxp_matmul_f16_nf4",
            );
        }
    }
    unsafe {
        fails(
            mxp_dequantize_blockwise_f32_nf4(null(), input.ptr(), input.ptr(), out.ptr(), 64, -1, stream),
            MXP_INVALID_ARGUMENT,
            &["n is -1"],
        );
        fails(
            mxp_dequantize_blockwise_f32_int8(null(), input.ptr(), input.ptr(), out.ptr(), 64, 8, stream),
            MXP_INVALID_ARGUMENT,
            &[": code is NULL"],
        );
        fails(
            mxp_dequantize_f32_mxfp4(input.ptr(), input.ptr(), out.ptr(), 2, 48, stream),
            MXP_INVALID_ARGUMENT,
            &["48", "multiple of 32"],
        );
    }
    assert!(out.is_untouched());
}

fn zero_work_needs_no_pointers(backend: &Backend) {
    let stream = backend.stream;
    unsafe {
        ok(dequantize_blockwise_bf16_int8(null(), null(), null(), null_mut(), 64, 0, stream));
        ok(mxp_quantize_blockwise_f16_nf4(null(), null(), null_mut(), null_mut(), 64, 0, stream));
        ok(mxp_quantize_f32_nvfp4(null(), null_mut(), null_mut(), null_mut(), 0, 64, stream));
        ok(mxp_dequantize_f32_fp8_block(null(), null(), null_mut(), 5, 0, 128, 128, stream));
        ok(mxp_matmul_bf16_nf4(null(), null(), null(), null_mut(), 0, 64, 64, 64, null_mut(), 0, stream));
        ok(mxp_matmul_bf16_nf4(null(), null(), null(), null_mut(), 4, 0, 64, 64, null_mut(), 0, stream));
        ok(mxp_memcpy(null_mut(), null(), 0, stream));
        ok(mxp_free(made(|memory, _| mxp_malloc(memory, 0, stream)), stream));
        for spec in Spec::every_kind(0, 256) {
            made(|copy, size| mxp_weight_copy(&describe(&spec), null_mut(), 0, copy, size, stream));
            made(|shard, size| mxp_weight_shard(&describe(&spec), null_mut(), 0, shard, size, stream));
        }
        ok(mxp_stream_synchronize(stream));
    }
}

fn nested_weight(backend: &Backend) -> (Uploaded, Grid) {
    let uploaded =
        Uploaded::new(backend, &data::weight(Spec { experts: 2, nested: true, ..Spec::new(Format::Nf4, 4, 64) }, 1), 0);
    let grid = output_for(backend, &uploaded.weight, Float::F32, Placement::TIGHT);
    (uploaded, grid)
}

fn bad_weights(backend: &Backend) {
    let (uploaded, out) = nested_weight(backend);
    let spoilers: &[Spoiler<mxp_weight>] = &[
        (|w| w.struct_size = 0, MXP_INVALID_ARGUMENT, "weight.struct_size is 0"),
        (|w| w.format = 0, MXP_INVALID_ARGUMENT, "weight.format is 0"),
        (|w| w.rows = -1, MXP_INVALID_ARGUMENT, "weight.rows is -1"),
        (|w| (w.rows, w.cols) = (1 << 40, 1 << 40), MXP_INVALID_ARGUMENT, "rows x cols"),
        (|w| w.col_offset = 8, MXP_INVALID_ARGUMENT, "weight.stored_cols is 64"),
        (|w| w.block_rows = 2, MXP_INVALID_ARGUMENT, "block_rows is 2"),
        (|w| w.nested_blocksize = 100, MXP_INVALID_ARGUMENT, "nested_blocksize is 100"),
        (|w| w.format = MXP_FORMAT_MXFP4, MXP_INVALID_ARGUMENT, "mxfp4 has no nested form"),
        (|w| w.scale_dtype = MXP_DTYPE_F16, MXP_UNSUPPORTED, "weight.scale_dtype may be u8"),
        (|w| w.nested_offset = null_mut(), MXP_INVALID_ARGUMENT, "weight.nested_offset is NULL"),
        (|w| w.scales_expert_stride = i64::MAX, MXP_INVALID_ARGUMENT, "weight.scales_expert_stride"),
    ];
    let call = |weight: &mxp_weight| unsafe {
        mxp_dequantize(
            &mxp_dequantize_args { weight, ..dequantize_args(&uploaded.weight, Float::F32, &out) },
            backend.stream,
        )
    };
    check_spoilers("mxp_dequantize", uploaded.weight, spoilers, call);
    let view = |row, rows| unsafe {
        mxp_weight_view(&uploaded.weight, row, rows, 0, 64, &mut { uploaded.weight }, size_of::<mxp_weight>())
    };
    fails(view(3, 2), MXP_INVALID_ARGUMENT, &["row is 3 and rows is 2", "has 4"]);
    assert!(out.buffer.is_untouched());
}

fn bad_dequantize_arguments(backend: &Backend) {
    let (uploaded, out) = nested_weight(backend);
    let spoilers: &[Spoiler<mxp_dequantize_args>] = &[
        (|a| a.weight = null(), MXP_INVALID_ARGUMENT, "weight is NULL"),
        (|a| a.out = null_mut(), MXP_INVALID_ARGUMENT, "out is NULL"),
        (|a| a.out = a.out.wrapping_byte_add(2), MXP_INVALID_ARGUMENT, "4-byte elements"),
        (|a| a.out_dtype = 0, MXP_INVALID_ARGUMENT, "out_dtype is 0"),
        (
            |a| a.out_dtype = MXP_DTYPE_E4M3,
            MXP_UNSUPPORTED,
            "dequantize is not implemented for 'e4m3'; out_dtype may be f32, f16, bf16",
        ),
        (|a| a.out_row_stride = 63, MXP_INVALID_ARGUMENT, "out_row_stride is 63"),
        (|a| a.out_expert_stride = 0, MXP_INVALID_ARGUMENT, "out_expert_stride is 0"),
        (|a| a.reserved = 1, MXP_UNSUPPORTED, "reserved is 1"),
        (|a| a.solver = c"fastest".as_ptr(), MXP_INVALID_ARGUMENT, "\"fastest\""),
    ];
    let valid = dequantize_args(&uploaded.weight, Float::F32, &out);
    check_spoilers("mxp_dequantize", valid, spoilers, |args| unsafe { mxp_dequantize(args, backend.stream) });
    let solver = if backend.is_gpu() { c"cpu_portable" } else { c"vector" }.as_ptr();
    fails(
        unsafe { mxp_dequantize(&mxp_dequantize_args { solver, ..valid }, backend.stream) },
        MXP_UNSUPPORTED,
        &["MXP_STREAM_HOST"],
    );
    fails(unsafe { mxp_dequantize(null(), backend.stream) }, MXP_INVALID_ARGUMENT, &["args is NULL"]);
    assert!(out.buffer.is_untouched());
}

fn bad_quantize_arguments(backend: &Backend) {
    let (stored, (_, input)) =
        (data::weight(Spec { experts: 2, nested: true, ..Spec::new(Format::Nf4, 4, 64) }, 1), nested_weight(backend));
    let (out, workspace) = (Uploaded::poisoned(backend, &stored, 0), Buffer::poisoned(backend, 256, 0));
    let valid = mxp_quantize_args {
        workspace: workspace.ptr(),
        workspace_bytes: 256,
        ..quantize_args(&out.weight, Float::F32, &input)
    };
    let spoilers: &[Spoiler<mxp_quantize_args>] = &[
        (|a| a.workspace = null_mut(), MXP_INVALID_ARGUMENT, "workspace is NULL"),
        (|a| a.workspace_bytes = 8, MXP_INVALID_ARGUMENT, "workspace_bytes is 8"),
        (|a| a.input_row_stride = -64, MXP_INVALID_ARGUMENT, "input_row_stride is -64"),
        (|a| a.round_scales_up = 1, MXP_INVALID_ARGUMENT, "round_scales_up"),
        (|a| a.keep_tensor_scale = 1, MXP_INVALID_ARGUMENT, "keep_tensor_scale"),
        (|a| a.input_dtype = MXP_DTYPE_F64, MXP_UNSUPPORTED, "'f64'"),
    ];
    check_spoilers("mxp_quantize", valid, spoilers, |args| unsafe { mxp_quantize(args, backend.stream) });
    let spoilers: &[Spoiler<mxp_weight>] = &[
        (|w| (w.cols, w.stored_cols) = (32, 64), MXP_INVALID_ARGUMENT, "is a view"),
        (|w| w.nested_offset_expert_stride = 0, MXP_INVALID_ARGUMENT, "weight.nested_offset_expert_stride is 0"),
    ];
    check_spoilers("mxp_quantize", out.weight, spoilers, |weight| unsafe {
        mxp_quantize(&mxp_quantize_args { weight, ..valid }, backend.stream)
    });
    assert!(out.buffers.iter().all(Buffer::is_untouched) && workspace.is_untouched());
}

fn bad_matmul_arguments(backend: &Backend) {
    let ((uploaded, x), y) = (nested_weight(backend), Grid::new(backend, Float::F32, [8, 4], None, 0, 0));
    let (products, ends) = ([product_of(&uploaded.weight, &y); 2], Buffer::new(backend, &[0; 8], 0));
    let valid = mxp_matmul_args { row_ends: ends.ptr(), ..matmul_args(&x, Float::F32, 8, &products) };
    let spoilers: &[Spoiler<mxp_matmul_args>] = &[
        (|a| a.m = -8, MXP_INVALID_ARGUMENT, "m is -8"),
        (|a| a.x = null(), MXP_INVALID_ARGUMENT, "x is NULL"),
        (|a| a.row_ends = null(), MXP_INVALID_ARGUMENT, "row_ends is NULL"),
        (|a| a.x_row_stride = 1 << 55, MXP_INVALID_ARGUMENT, "x_row_stride"),
        (|a| a.y_dtype = 0, MXP_INVALID_ARGUMENT, "y_dtype is 0"),
        (|a| a.x_dtype = MXP_DTYPE_I8, MXP_UNSUPPORTED, "matmul is not implemented for 'i8'"),
        (|a| a.activation = 9, MXP_INVALID_ARGUMENT, "activation is 9"),
        (|a| a.product_count = 0, MXP_INVALID_ARGUMENT, "product_count is 0"),
        (|a| a.product_size = 0, MXP_INVALID_ARGUMENT, "product_size is 0"),
        (|a| a.solver = c"mma".as_ptr(), MXP_UNSUPPORTED, "does not apply"),
    ];
    check_spoilers("mxp_matmul", valid, spoilers, |args| unsafe { mxp_matmul(args, backend.stream) });
    // The fault is in the second product, and the first is not written either.
    let spoilers: &[Spoiler<(mxp_matmul_product, mxp_weight)>] = &[
        (|(p, _)| p.y_row_stride = 3, MXP_INVALID_ARGUMENT, "y_row_stride is 3"),
        (|(p, _)| p.bias = p.y, MXP_INVALID_ARGUMENT, "bias_dtype is 0"),
        (|(_, w)| w.cols = 32, MXP_INVALID_ARGUMENT, "weight.cols is 32"),
        (|(_, w)| w.experts = 1, MXP_INVALID_ARGUMENT, "weight.experts is 1"),
        (|(_, w)| w.blocksize = 1, MXP_INVALID_ARGUMENT, "products[1]: blocksize is 1"),
    ];
    check_spoilers("mxp_matmul", (products[1], uploaded.weight), spoilers, |(product, weight)| {
        let products = [products[0], mxp_matmul_product { weight, ..*product }];
        unsafe { mxp_matmul(&mxp_matmul_args { products: products.as_ptr(), ..valid }, backend.stream) }
    });
    assert!(y.buffer.is_untouched());
}

fn structs_may_grow(backend: &Backend) {
    #[repr(C)]
    struct Later(mxp_dequantize_args, [u64; 2]);
    let (uploaded, out) = nested_weight(backend);
    let mut later = Later(dequantize_args(&uploaded.weight, Float::F32, &out), [0, 1]);
    later.0.struct_size = size_of::<Later>();
    let unknown = format!("byte {}", size_of::<mxp_dequantize_args>() + 8);
    fails(unsafe { mxp_dequantize((&raw const later).cast(), backend.stream) }, MXP_UNSUPPORTED, &[&unknown]);
    later.1 = [0; 2];
    ok(unsafe { mxp_dequantize((&raw const later).cast(), backend.stream) });
    assert!(out.read().iter().all(|value| value.is_finite()));

    let mut words = [u64::MAX; 12];
    ok(unsafe { mxp_dequantize_args_init(words.as_mut_ptr().cast(), 16) });
    assert_eq!(words[..3], [16, 0, u64::MAX]);
    ok(unsafe { mxp_dequantize_args_init(words.as_mut_ptr().cast(), 88) });
    assert_eq!((words[0], &words[1..11], words[11]), (88, &[0; 10][..], u64::MAX));
}

fn a_solver_can_be_asked_for_without_pointers(backend: &Backend) {
    let (weight, grid) =
        (describe(&Spec::new(Format::Nf4, 4096, 4096)), Grid::new(backend, Float::BF16, [0, 4096], None, 0, 0));
    let decode = mxp_dequantize_args { out: null_mut(), ..dequantize_args(&weight, Float::BF16, &grid) };
    let encode = mxp_quantize_args { input: null(), ..quantize_args(&weight, Float::BF16, &grid) };
    let products = [mxp_matmul_product { y: null_mut(), ..product_of(&weight, &grid) }];
    let multiply = mxp_matmul_args { x: null(), ..matmul_args(&grid, Float::BF16, 1, &products) };
    let stream = backend.stream;
    unsafe {
        for name in [
            made(|name, _| mxp_dequantize_solver(&decode, stream, name)),
            made(|name, _| mxp_quantize_solver(&encode, stream, name)),
        ] {
            assert!(text(name).starts_with(if backend.is_gpu() { "vector" } else { "cpu_" }));
        }
        assert_eq!(made(|bytes, _| mxp_dequantize_workspace(&decode, stream, bytes)), 0);
        assert_eq!(made(|bytes, _| mxp_quantize_workspace(&encode, stream, bytes)), 0);
        assert_eq!(made(|bytes, _| mxp_matmul_workspace(&multiply, stream, bytes)), 0);
    }
}

fn an_impossible_allocation(backend: &Backend) {
    let mut memory = 8 as *mut _;
    fails(unsafe { mxp_malloc(&mut memory, 1 << 50, backend.stream) }, MXP_OUT_OF_MEMORY, &["1125899906842624 bytes"]);
    assert!(memory.is_null());
}

fn the_last_error_belongs_to_its_thread(_: &Backend) {
    fails(mxp_set_num_threads(-1), MXP_INVALID_ARGUMENT, &["mxp_set_num_threads: count is -1"]);
    assert_eq!(std::thread::spawn(last_error).join().unwrap(), "");
}

fn names_and_versions(_: &Backend) {
    assert_eq!(text(mxp_version_string()), format!("{MXP_VERSION_MAJOR}.{MXP_VERSION_MINOR}.{MXP_VERSION_PATCH}"));
    assert_eq!(mxp_version(), MXP_VERSION_MAJOR * 10000 + MXP_VERSION_MINOR * 100 + MXP_VERSION_PATCH);
    let names = [
        mxp_status_string(8),
        mxp_status_string(-1),
        mxp_dtype_name(MXP_DTYPE_BF16),
        mxp_format_name(MXP_FORMAT_NF4),
        mxp_format_name(0),
    ];
    assert_eq!(names.map(text), ["MXP_NOT_FOUND", "unknown status", "bf16", "nf4", "unknown"]);
    assert_eq!((mxp_dtype_size(MXP_DTYPE_F64), mxp_dtype_size(99)), (8, 0));
}
