//! How calls live in their process: contexts, graphs, threads and memory.

use crate::reference::{Float, Format, Options, Spec, Stored};
use crate::support::convert::{Placement, dequantize_args, output_for, quantize_args, round_trip};
use crate::support::driver::{self, Graph};
use crate::support::matmul::{matmul_args, product_of};
use crate::support::{Alone, Backend, Buffer, Grid, Uploaded, assert_same, data, ok, ran};
use mixprec::*;
use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicUsize, Ordering};

cases! {
    a_new_thread_keeps_having_no_context: gpu,
    another_current_context_is_left_as_found: gpu,
    the_first_kernels_can_be_captured_and_follow_their_inputs: gpu,
    replays_follow_row_ends_and_scalars: gpu,
    each_call_sees_what_the_one_before_wrote,
    preloading_succeeds,
    no_call_allocates_in_proportion_to_its_input: heavy,
    results_do_not_depend_on_the_thread_count: cpu,
    flush_to_zero_in_the_caller_changes_nothing: cpu,
}

/// Decodes on `stream` from this thread, and checks the result.
fn decode_on(backend: &Backend, stream: mxp_stream, around: impl FnOnce(&(dyn Fn() + Sync))) {
    let stored = data::weight(Spec::new(Format::Nf4, 1, 5000), 1);
    let (uploaded, out) = (Uploaded::new(backend, &stored, 0), Buffer::poisoned(backend, 20000, 0));
    let [packed, absmax, to, stream] =
        [uploaded.weight.data as usize, uploaded.weight.scales as usize, out.ptr::<u8>() as usize, stream as usize];
    around(&|| unsafe {
        ok(mxp_dequantize_blockwise_f32_nf4(null(), packed as _, absmax as _, to as _, 64, 5000, stream as _));
        ok(mxp_stream_synchronize(stream as _));
    });
    assert_same(Float::F32, &Float::F32.values(&out.read()), &stored.values(stored.whole()), "decoding");
}

fn a_new_thread_keeps_having_no_context(backend: &Alone) {
    for stream in [backend.stream, null_mut(), 1 as _, 2 as _] {
        decode_on(backend, stream, |call| {
            let on_new_thread = || {
                call();
                assert_eq!(driver::current_context(), 0);
            };
            std::thread::scope(|scope| drop(scope.spawn(on_new_thread)));
        });
    }
}

fn another_current_context_is_left_as_found(backend: &Alone) {
    let other = backend.driver_handle(c"cuCtxCreate_v2", &[0, 0]);
    decode_on(backend, backend.stream, |call| call());
    assert_eq!(driver::current_context(), other);
    // Stream 0 is now that context's, and the same kernel handles serve it.
    decode_on(&std::mem::ManuallyDrop::new(Backend { stream: null_mut() }), null_mut(), |call| call());
    assert_eq!(driver::current_context(), other);
}

/// The driver makes the memory here, so that the capture holds the library's first use of the GPU.
fn the_first_kernels_can_be_captured_and_follow_their_inputs(backend: &Alone) {
    const N: usize = 64 * 256;
    backend.use_primary_context();
    let [input, packed, absmax, out, y] =
        [2 * N, N / 2, N / 16, 2 * N, 2 * 64 * 64].map(|bytes| backend.driver_handle(c"cuMemAlloc_v2", &[bytes]));
    let stream = backend.stream;
    let graph = Graph::capture(backend, || unsafe {
        ok(mxp_quantize_blockwise_bf16_nf4(null(), input as _, packed as _, absmax as _, 64, N as i64, stream));
        ok(mxp_dequantize_blockwise_bf16_nf4(null(), packed as _, absmax as _, out as _, 64, N as i64, stream));
        ok(mxp_matmul_bf16_nf4(out as _, packed as _, absmax as _, y as _, 64, 64, 256, 64, null_mut(), 0, stream));
    });
    assert_eq!(graph.nodes, 3);
    for seed in [1, 2] {
        let values = data::values(Float::BF16, N, seed);
        let stored = Stored::encode(Spec::new(Format::Nf4, 64, 256), &values, &[], Options::default());
        let (mut decoded, mut product) = (Float::BF16.bytes(&values), vec![0u8; 2]);
        unsafe {
            ok(mxp_memcpy(input as _, decoded.as_ptr().cast(), 2 * N, stream));
            graph.replay(stream);
            ok(mxp_memcpy(decoded.as_mut_ptr().cast(), out as _, 2 * N, stream));
            ok(mxp_memcpy(product.as_mut_ptr().cast(), y as _, 2, stream));
            ok(mxp_stream_synchronize(stream));
        }
        let expected = stored.values(stored.whole());
        assert_same(Float::BF16, &Float::BF16.values(&decoded), &expected, "a replay");
        let square: f32 = expected[..256].iter().map(|value| value * value).sum();
        assert!((Float::BF16.values(&product)[0] - square).abs() < 8e-3 * square);
    }
}

fn replays_follow_row_ends_and_scalars(backend: &Alone) {
    let nested = |rows| {
        Uploaded::new(
            backend,
            &data::weight(Spec { experts: 2, nested: true, ..Spec::new(Format::Nf4, rows, 128) }, 2),
            0,
        )
    };
    let (weights, x) = (
        [nested(40), nested(24), nested(24)],
        Grid::new(backend, Float::F16, [2, 128], Some(&data::values(Float::F16, 256, 3)), 0, 0),
    );
    let (ends, alpha) = (Buffer::new(backend, &[0; 8], 0), Buffer::floats(backend, &[0.0]));
    let out = output_for(backend, &weights[0].weight, Float::F16, Placement::TIGHT);
    backend.use_primary_context();
    let decode = dequantize_args(&weights[0].weight, Float::F16, &out);
    assert_eq!(Graph::capture(backend, || ok(unsafe { mxp_dequantize(&decode, backend.stream) })).nodes, 1);
    for solver in backend.solvers(c"matmul") {
        let ys = weights.each_ref().map(|w| Grid::new(backend, Float::F16, [2, w.weight.rows as usize], None, 0, 0));
        let products = [0, 1, 2].map(|i| product_of(&weights[i].weight, &ys[i]));
        let args = mxp_matmul_args {
            solver,
            row_ends: ends.ptr(),
            alpha: alpha.ptr(),
            scalars_in_stream_memory: 1,
            ..matmul_args(&x, Float::F16, 2, &products)
        };
        let call = || unsafe { mxp_matmul(&args, backend.stream) };
        if !ran(c"matmul", call(), solver) {
            continue;
        }
        let graph = Graph::capture(backend, || ok(call()));
        assert_eq!(graph.nodes, 1);
        for (first_end, factor) in [(2u8, 1f32), (1, -3.0)] {
            ends.write(0, &[first_end, 0, 0, 0, 2, 0, 0, 0]);
            alpha.write(0, &factor.to_le_bytes());
            graph.replay(backend.stream);
            let replayed = ys.each_ref().map(Grid::read);
            ok(call());
            assert_eq!(replayed, ys.each_ref().map(Grid::read));
            assert!(replayed[2].iter().any(|&y| y != 0.0));
        }
    }
}

/// With PDL a kernel starts before the one before it ends, so each step here overwrites the weight and x that the one before it has just used.
fn each_call_sees_what_the_one_before_wrote(backend: &Backend) {
    let (n, stream) = (if backend.is_gpu() && !crate::support::under_sanitizer() { 2048 } else { 256 }, backend.stream);
    let sources = [1, 2].map(|seed| {
        Buffer::new(
            backend,
            &Float::BF16.bytes(
                &data::values(Float::BF16, n * n, seed).iter().map(|v| v / (n as f32).sqrt()).collect::<Vec<_>>(),
            ),
            0,
        )
    });
    let [packed, absmax] = [n * n / 2, n * n / 16].map(|bytes| Buffer::poisoned(backend, bytes, 0));
    for m in [1, 40] {
        let results = [true, false].map(|wait| {
            let xs =
                [(); 2].map(|()| Buffer::new(backend, &Float::BF16.bytes(&data::values(Float::BF16, m * n, 3)), 0));
            let pause = |status| {
                [status, if wait { unsafe { mxp_stream_synchronize(stream) } } else { MXP_OK }].into_iter().for_each(ok)
            };
            let size = n as i64;
            for step in 0..24 {
                if step % 3 == 0 {
                    pause(unsafe {
                        mxp_quantize_blockwise_bf16_nf4(
                            null(),
                            sources[step % 2].ptr(),
                            packed.ptr(),
                            absmax.ptr(),
                            64,
                            size * size,
                            stream,
                        )
                    });
                }
                let (x, y) = (xs[step % 2].ptr(), xs[1 - step % 2].ptr());
                pause(unsafe {
                    mxp_matmul_bf16_nf4(
                        x,
                        packed.ptr(),
                        absmax.ptr(),
                        y,
                        m as i64,
                        size,
                        size,
                        64,
                        null_mut(),
                        0,
                        stream,
                    )
                });
            }
            Float::BF16.values(&xs[0].read())
        });
        assert_eq!(results[0], results[1]);
    }
}

fn preloading_succeeds(backend: &Backend) {
    ok(unsafe { mxp_preload(backend.stream) });
    decode_on(backend, backend.stream, |call| call());
}

struct Counting;

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);

unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size(), Ordering::Relaxed);
        System.alloc(layout)
    }
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        System.dealloc(pointer, layout);
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Quantizes, multiplies and decodes a nested weight. Returns what the calls allocated, and their results.
fn whole_cycle(backend: &Backend, rows: usize) -> (usize, Vec<Vec<u8>>) {
    let stored = data::weight(Spec { nested: true, ..Spec::new(Format::Nf4, rows, 1024) }, 4);
    let (uploaded, workspace) = (Uploaded::poisoned(backend, &stored, 0), Buffer::poisoned(backend, rows * 80, 0));
    let grid = Grid::new(backend, Float::BF16, [rows, 1024], Some(&data::values(Float::BF16, rows * 1024, 5)), 0, 0);
    let y = Grid::new(backend, Float::BF16, [30, rows], None, 0, 0);
    let encode = mxp_quantize_args {
        workspace: workspace.ptr(),
        workspace_bytes: rows * 80,
        ..quantize_args(&uploaded.weight, Float::BF16, &grid)
    };
    let before = ALLOCATED.load(Ordering::Relaxed);
    unsafe {
        ok(mxp_quantize(&encode, backend.stream));
        ok(mxp_matmul(&matmul_args(&grid, Float::BF16, 30, &[product_of(&uploaded.weight, &y)]), backend.stream));
        ok(mxp_dequantize(&dequantize_args(&uploaded.weight, Float::BF16, &grid), backend.stream));
    }
    let allocated = ALLOCATED.load(Ordering::Relaxed) - before;
    (allocated, uploaded.buffers.iter().chain([&y.buffer, &grid.buffer]).map(Buffer::read).collect())
}

fn no_call_allocates_in_proportion_to_its_input(backend: &Alone) {
    ok(mxp_set_num_threads(2));
    whole_cycle(backend, 256);
    let (allocated, _) = whole_cycle(backend, 16384);
    assert!(allocated < 16384, "{allocated} bytes for 16 million values");
}

fn results_do_not_depend_on_the_thread_count(backend: &Alone) {
    let results = [1, 2, 7].map(|threads| {
        ok(mxp_set_num_threads(threads));
        assert_eq!(mxp_get_num_threads(), threads);
        whole_cycle(backend, 700).1
    });
    assert!(results[0] == results[1] && results[0] == results[2]);
    ok(mxp_set_num_threads(0));
    assert_eq!(mxp_get_num_threads() as usize, std::thread::available_parallelism().unwrap().get());
}

fn flush_to_zero_in_the_caller_changes_nothing(backend: &Backend) {
    let values = [1e-40f32; 64];
    let (stored, decoded) = round_trip(backend, Spec::new(Format::Nf4, 1, 64), &values, Options::default());
    let (matrix, mut out) = (&stored.matrices[0], [0f32; 64]);
    let mut call = || unsafe {
        mxp_dequantize_blockwise_f32_nf4(
            null(),
            matrix.data.as_ptr(),
            matrix.scales.as_ptr().cast(),
            out.as_mut_ptr(),
            64,
            64,
            backend.stream,
        )
    };
    #[cfg(target_arch = "x86_64")]
    let mut call = || unsafe {
        let (flushing, default, mut after) = (0x9FC0u32, 0x1F80u32, 0u32);
        std::arch::asm!("ldmxcsr [{}]", in(reg) &flushing);
        let status = call();
        std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut after, in(reg) &default);
        assert_eq!(after, flushing);
        status
    };
    ok(call());
    assert_eq!((out, &decoded[..]), (values, &values[..]));
}
