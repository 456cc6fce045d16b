//! Green contexts, and programmatic dependent launch.

use crate::reference::Float;
use crate::support::driver::Graph;
use crate::support::gemm::Gemm;
use crate::support::{Alone, Backend, Buffer, made, ok};
use mixprec::*;
use std::mem::ManuallyDrop;
use std::ptr::null;

cases! {
    each_context_is_planned_for_its_own_multiprocessors: gpu,
    the_switch_turns_programmatic_launches_off: gpu,
}

/// A stream in a green context of 16 multiprocessors.
fn green_stream(backend: &Alone) -> ManuallyDrop<Backend> {
    const RESOURCE_TYPE_SM: usize = 1;
    const DEFAULT_STREAM: usize = 1;
    const NON_BLOCKING: usize = 1;
    // Each has room for a `CUdevResource`.
    let [mut whole, mut part] = [[0u64; 32]; 2];
    let (whole, part, mut parts) = (whole.as_mut_ptr() as usize, part.as_mut_ptr() as usize, 1u32);
    backend.call_driver(c"cuDeviceGetDevResource", &[0, whole, RESOURCE_TYPE_SM]);
    backend.call_driver(c"cuDevSmResourceSplitByCount", &[part, &raw mut parts as usize, whole, 0, 0, 16]);
    let description = backend.driver_handle(c"cuDevResourceGenerateDesc", &[part, 1]);
    let context = backend.driver_handle(c"cuGreenCtxCreate", &[description, 0, DEFAULT_STREAM]);
    ManuallyDrop::new(Backend {
        stream: backend.driver_handle(c"cuGreenCtxStreamCreate", &[context, NON_BLOCKING, 0]) as _,
    })
}

/// The blocks of a GEMM with more tiles than any GPU has multiprocessors.
fn blocks_of_a_large_gemm(backend: &Alone, stream: mxp_stream) -> u32 {
    const SIDE: i64 = 4096;
    let [a, d] = [(); 2].map(|()| Buffer::poisoned(backend, (2 * SIDE * SIDE) as usize, 0));
    let gemm =
        || unsafe { mxp_gemm_bf16(a.ptr(), a.ptr(), d.ptr(), SIDE, SIDE, SIDE, std::ptr::null_mut(), 0, stream) };
    Graph::capture_on(backend, stream, || ok(gemm())).first_grid().iter().product()
}

fn each_context_is_planned_for_its_own_multiprocessors(backend: &Alone) {
    backend.use_primary_context();
    let green = green_stream(backend);
    let on_a_part = blocks_of_a_large_gemm(backend, green.stream);
    let on_the_whole = blocks_of_a_large_gemm(backend, backend.stream);
    let info: mxp_device_info = made(|info, size| unsafe { mxp_device_describe(0, info, size) });
    assert!(on_a_part <= 2 * 16, "{on_a_part}");
    assert!(on_the_whole >= info.multiprocessors as u32 * 9 / 10, "{on_the_whole}");
    for shape in [[512, 768, 256], [8, 256, 4096]] {
        let gemm = Gemm::new(Float::BF16, shape);
        let inputs = gemm.inputs();
        let call = gemm.prepare(backend, &inputs, null());
        ok(unsafe { mxp_stream_synchronize(backend.stream) });
        ok(call.run(green.stream));
        ok(unsafe { mxp_stream_synchronize(green.stream) });
        gemm.compare(&inputs, &[(call.solver(green.stream), call.d.read())]);
    }
}

fn the_switch_turns_programmatic_launches_off(backend: &Alone) {
    backend.use_primary_context();
    let info: mxp_device_info = made(|info, size| unsafe { mxp_device_describe(0, info, size) });
    for level in [0, 1] {
        ok(mxp_set_pdl(level));
        let [x, y, z] = [1.0, 0.0, 0.0].map(|value| Buffer::floats(backend, &[value; 4]));
        let graph = Graph::capture(backend, || unsafe {
            ok(mxp_cast_f32_f32(x.ptr(), y.ptr(), 4, backend.stream));
            ok(mxp_cast_f32_f32(y.ptr(), z.ptr(), 4, backend.stream));
        });
        assert_eq!(
            graph.first_edge_is_programmatic(),
            level == 1 && info.compute_capability_major >= 9 && mxp_get_portable() == 0
        );
        graph.replay(backend.stream);
        assert_eq!(Float::F32.values(&z.read()), [1.0; 4]);
    }
}
