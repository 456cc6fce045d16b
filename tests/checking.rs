//! The checking mode, the log and the self-test. The switches are the process's, so most cases have their own.

use crate::random::{Call, ENTRIES, Fault, Manner, Slots};
use crate::reference::Float;
use crate::support::driver::Graph;
use crate::support::{Alone, Backend, Buffer, fails, last_error, made, ok, text};
use mixprec::*;
use std::ffi::c_void;
use std::ptr::{null, null_mut};

cases! {
    every_buffer_of_every_call_is_checked: heavy,
    typed_calls_name_their_own_arguments,
    what_the_host_reads_is_checked_too,
    an_output_may_overlap_only_what_the_header_allows,
    the_cpu_refuses_gpu_memory_and_both_take_pinned_and_managed: gpu,
    captures_survive_the_checking_mode: gpu,
    a_fault_is_reported_by_its_call: gpu heavy,
    the_self_test_passes_and_reports,
    the_switches_know_two_levels: cpu,
}

fn every_buffer_of_every_call_is_checked(backend: &Alone) {
    ok(mxp_set_checking(1));
    let mut slots = Slots::new(backend);
    for entry in ENTRIES {
        for seed in Call::valid_seeds(entry, &mut slots, if backend.is_gpu() { 8 } else { 30 }) {
            let mut call = entry.call(&mut slots, seed, Manner::default());
            ok(call.add_workspace());
            let buffers = call.draw.placed;
            for (index, placed) in buffers.iter().enumerate().filter(|(_, placed)| placed.bytes > 0) {
                // A GPU stream copies from anywhere, and what follows a slot of its own may be the next one.
                let foreign = !(backend.is_gpu() && entry.name == c"weight_copy");
                let faults =
                    [(Fault::Foreign, foreign, "; it must be"), (Fault::Short, placed.elements > 1, "too short")];
                for (fault, _, words) in faults.into_iter().filter(|(_, applies, _)| *applies) {
                    let mut call =
                        entry.call(&mut slots, seed, Manner { victim: Some((index, fault)), ..Manner::default() });
                    // A forced solver may refuse the moved buffer's alignment, but the call checks the memory first.
                    let status = call.add_workspace();
                    assert!([MXP_OK, MXP_UNSUPPORTED].contains(&status), "{}", last_error());
                    let (status, message) = (call.run(), last_error());
                    let named = format!(": {} is {:p}", placed.name, call.draw.placed[index].at);
                    let caught = status == MXP_INVALID_ARGUMENT && message.contains(&named) && message.contains(words);
                    assert!(
                        caught,
                        "{fault:?} {}: status {status}, last error: {message}\n{}",
                        placed.name, call.draw.notes
                    );
                }
            }
        }
    }
}

fn typed_calls_name_their_own_arguments(backend: &Alone) {
    ok(mxp_set_checking(1));
    let (mut slots, stream) = (Slots::new(backend), backend.stream);
    let (bad, memory) = (slots.foreign(), Buffer::poisoned(backend, 1 << 16, 0));
    let good = memory.ptr::<u8>();
    let refused = |status, words| fails(status, MXP_INVALID_ARGUMENT, &[&format!("{words} is {bad:p}")]);
    unsafe {
        refused(dequantize_blockwise_f32_nf4(null(), bad, good.cast(), good.cast(), 64, 64, stream), "nf4: packed");
        refused(mxp_quantize_f32_mxfp4(good.cast(), good, bad, 1, 64, stream), "mxp_quantize_f32_mxfp4: scales");
        refused(
            mxp_matmul_f32_nf4(good.cast(), good, bad.cast(), good.cast(), 1, 1, 64, 64, null_mut(), 0, stream),
            "absmax",
        );
        refused(mxp_gemm_f32(good.cast(), good.cast(), good.cast(), 1, 1, 1, bad.cast(), 16, stream), "f32: workspace");
        refused(mxp_rms_norm_f32(good.cast(), bad.cast(), good.cast(), 1, 8, 0.0, stream), "mxp_rms_norm_f32: weight");
        refused(mxp_free(bad.cast(), stream), "mxp_free: memory");
        let copy = mxp_memcpy(slots.start(0).cast(), slots.start(1).add(16).cast(), 2 << 20, stream);
        fails(copy, MXP_INVALID_ARGUMENT, &["mxp_memcpy: from is", "spans 2097152 bytes", "too short"]);
    }
    assert!(memory.is_untouched());
}

fn gemm_in_f32() -> mxp_gemm_args {
    let blank = made(|args, size| unsafe { mxp_gemm_args_init(args, size) });
    mxp_gemm_args { a_dtype: MXP_DTYPE_F32, b_dtype: MXP_DTYPE_F32, d_dtype: MXP_DTYPE_F32, ..blank }
}

fn what_the_host_reads_is_checked_too(backend: &Alone) {
    ok(mxp_set_checking(1));
    let mut slots = Slots::new(backend);
    let (good, stream) = (slots.start(0).cast::<c_void>(), backend.stream);
    let unreadable = if backend.is_gpu() { good } else { slots.foreign().cast() };
    let refused = |status, name| fails(status, MXP_INVALID_ARGUMENT, &[name, "the CPU cannot read"]);
    unsafe {
        refused(mxp_gemm(&mxp_gemm_args { beta: unreadable.cast(), ..gemm_in_f32() }, stream), "mxp_gemm: beta is");
        let adam = made(|args, size| mxp_adam_args_init(args, size));
        refused(mxp_adam(&mxp_adam_args { tensors: unreadable.cast(), tensor_count: 1, ..adam }, stream), "tensors[0]");
    }
}

fn an_output_may_overlap_only_what_the_header_allows(backend: &Alone) {
    ok(mxp_set_checking(1));
    let (memory, stream) = (Buffer::floats(backend, &[1.0; 256]), backend.stream);
    let at = |index| memory.ptr::<f32>().wrapping_add(index);
    let refused = |status, output, other| fails(status, MXP_INVALID_ARGUMENT, &[output, &format!("overlaps {other}")]);
    let gate = |out, out_stride| {
        let args = args!(
            mxp_gate_args,
            mxp_gate_args_init {
                dtype: MXP_DTYPE_F32,
                rows: 4,
                cols: 8,
                gate: at(0).cast(),
                gate_stride: 24,
                up: at(8).cast(),
                up_stride: 24,
                out: at(out).cast(),
                out_stride
            }
        );
        unsafe { mxp_gate(&args, stream) }
    };
    unsafe {
        refused(mxp_gemm_f32(at(0), at(64), at(0), 4, 4, 4, null_mut(), 0, stream), "d is", "a");
        refused(mxp_gemm_f32(at(0), at(64), at(49), 4, 4, 4, null_mut(), 0, stream), "d is", "b");
        refused(
            mxp_matmul_f32_nf4(at(0), at(64).cast(), at(96), at(0), 1, 1, 64, 64, null_mut(), 0, stream),
            "y is",
            "x",
        );
        refused(mxp_cast_f32_f32(at(0), at(1), 8, stream), "y is", "x");
        refused(mxp_cast_f32_f16(at(0), at(0).cast(), 8, stream), "y is", "x");
        refused(mxp_rms_norm_f32(at(0), at(8), at(8), 1, 8, 0.0, stream), "y is", "weight");
        refused(gate(0, 8), "out is", "");
        refused(gate(12, 24), "out is", "up");
        assert_eq!(Float::F32.values(&memory.read()), [1.0; 256]);

        ok(mxp_gemm_f32(at(0), at(0), at(16), 4, 4, 4, null_mut(), 0, stream));
        ok(mxp_cast_f32_f32(at(0), at(0), 8, stream));
        ok(mxp_rms_norm_f32(at(0), at(8), at(0), 1, 8, 0.0, stream));
        [0, 8, 16].into_iter().for_each(|out| ok(gate(out, 24)));
    }
}

/// `y[0..4] = x[0..4]`.
fn copy_by_kernel(x: usize, y: usize, stream: mxp_stream) -> mxp_status {
    unsafe { mxp_cast_f32_f32(x as _, y as _, 4, stream) }
}

const VALUES: [f32; 4] = [1.0, 2.0, 3.0, 4.0];

fn the_cpu_refuses_gpu_memory_and_both_take_pinned_and_managed(backend: &Alone) {
    const ATTACH_GLOBAL: usize = 1;
    ok(mxp_set_checking(1));
    backend.use_primary_context();
    let (device, mut host) = (Buffer::floats(backend, &VALUES), [0f32; 4]);
    let status = copy_by_kernel(device.ptr::<u8>().addr(), host.as_mut_ptr() as usize, MXP_STREAM_HOST);
    fails(status, MXP_INVALID_ARGUMENT, &["x is", "GPU memory"]);
    let pooled = backend.driver_handle(c"cuMemAllocAsync", &[16, backend.stream as usize]);
    ok(copy_by_kernel(device.ptr::<u8>().addr(), pooled, backend.stream));
    for shared in [
        backend.driver_handle(c"cuMemAllocHost_v2", &[16]),
        backend.driver_handle(c"cuMemAllocManaged", &[16, ATTACH_GLOBAL]),
    ] {
        host = [0.0; 4];
        ok(copy_by_kernel(pooled, shared, backend.stream));
        ok(copy_by_kernel(shared, host.as_mut_ptr() as usize, MXP_STREAM_HOST));
        assert_eq!(host, VALUES);
    }
}

fn captures_survive_the_checking_mode(backend: &Alone) {
    ok(mxp_set_checking(1));
    backend.use_primary_context();
    let (other, stream) = (Backend::gpu(), backend.stream);
    let buffers = [VALUES, [0.0; 4], [0.0; 4]].map(|values| Buffer::floats(backend, &values));
    let [x, y, beside] = buffers.each_ref().map(|buffer| buffer.ptr::<u8>().addr());
    let graph = Graph::capture(backend, || {
        let graphs_own = backend.driver_handle(c"cuMemAllocAsync", &[16, stream as usize]);
        ok(copy_by_kernel(x, graphs_own, stream));
        ok(copy_by_kernel(x, beside, other.stream));
        fails(copy_by_kernel(VALUES.as_ptr() as usize, y, stream), MXP_INVALID_ARGUMENT, &["x is", "host memory"]);
        fails(unsafe { mxp_self_test(null_mut(), 0, stream) }, MXP_INVALID_ARGUMENT, &["capturing"]);
        ok(copy_by_kernel(graphs_own, y, stream));
        backend.call_driver(c"cuMemFreeAsync", &[graphs_own, stream as usize]);
    });
    graph.replay(stream);
    assert_eq!(buffers.each_ref().map(|buffer| Float::F32.values(&buffer.read())), [VALUES; 3]);
}

/// A stride in a list is trusted, and this one leads the second row of A out of all memory.
fn a_fault_is_reported_by_its_call(backend: &Alone) {
    ok(mxp_set_checking(1));
    let [a, b, d] = [(); 3].map(|()| Buffer::floats(backend, &VALUES));
    let pointers = [&a, &b, &d].map(|buffer| Buffer::of(backend, &[buffer.ptr::<u8>()]));
    let (sizes, strides) = (Buffer::of(backend, &[2i64; 3]), Buffer::of(backend, &[-1i64 << 40, 2, 2, 2]));
    let gemm = mxp_gemm_args { m: 2, n: 2, k: 2, solver: c"simt".as_ptr(), ..gemm_in_f32() };
    let args = mxp_grouped_gemm_args {
        gemm: &gemm,
        grouping: MXP_GROUPING_LIST,
        sizes: sizes.ptr(),
        strides: strides.ptr(),
        a: pointers[0].ptr(),
        b: pointers[1].ptr(),
        d: pointers[2].ptr(),
        ..made(|args, size| unsafe { mxp_grouped_gemm_args_init(args, size) })
    };
    let status = unsafe { mxp_grouped_gemm(&args, backend.stream) };
    fails(status, MXP_CUDA_ERROR, &["mxp_grouped_gemm: its kernel \"simt", "CUDA_ERROR_"]);
}

fn the_self_test_passes_and_reports(backend: &Backend) {
    let mut report = [1; 1024];
    ok(unsafe { mxp_self_test(report.as_mut_ptr(), report.len(), backend.stream) });
    let whole = text(report.as_ptr());
    let mut words = vec![text(mxp_version_string()), "targets: ".into(), "result: passed".into()];
    if backend.is_gpu() {
        let info = made(|info, size| unsafe { mxp_device_describe(0, info, size) });
        words.extend([text(info.name.as_ptr()), format!("driver: CUDA {}.", info.driver_version / 1000), "sm_".into()]);
    } else {
        words.push("device: CPU".into());
    }
    words.iter().for_each(|word| assert!(whole.contains(word), "'{word}' is not in: {whole}"));
    report = [1; 1024];
    ok(unsafe { mxp_self_test(report.as_mut_ptr(), 8, backend.stream) });
    assert_eq!((&text(report.as_ptr())[..], report[8]), (&whole[..7], 1));
    ok(unsafe { mxp_self_test(null_mut(), 1024, backend.stream) });
}

fn the_switches_know_two_levels(_: &Alone) {
    type Switch = (extern "C" fn(i32) -> mxp_status, extern "C" fn() -> i32);
    let switches: [Switch; 4] = [
        (mxp_set_checking, mxp_get_checking),
        (mxp_set_logging, mxp_get_logging),
        (mxp_set_pdl, mxp_get_pdl),
        (mxp_set_portable, mxp_get_portable),
    ];
    for (set, get) in switches {
        for level in [1, 0] {
            ok(set(level));
            fails(set(2), MXP_UNSUPPORTED, &["level is 2"]);
            fails(set(-1), MXP_INVALID_ARGUMENT, &["level is -1"]);
            assert_eq!(get(), level);
        }
    }
}
