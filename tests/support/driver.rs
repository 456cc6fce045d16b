//! The few driver calls that the tests make themselves. Most act on a whole context or process, and so need [`Alone`].

use super::{Alone, WholeGpu};
use mixprec::mxp_stream;
use std::ffi::{CStr, c_void};

const CAPTURE_MODE_GLOBAL: usize = 0;

#[track_caller]
fn call(name: &CStr, arguments: &[usize]) {
    type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> i32;
    let at = |index| arguments.get(index).copied().unwrap_or(0);
    let code = unsafe {
        let function = libc::dlsym(libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW), name.as_ptr());
        std::mem::transmute::<*mut c_void, Option<Function>>(function).unwrap()(
            at(0),
            at(1),
            at(2),
            at(3),
            at(4),
            at(5),
        )
    };
    assert_eq!(code, 0, "{name:?}");
}

#[track_caller]
fn get(name: &CStr, rest: &[usize]) -> usize {
    let mut handle = 0usize;
    call(name, &[&[&raw mut handle as usize], rest].concat());
    handle
}

/// This thread's, or 0.
pub fn current_context() -> usize {
    get(c"cuCtxGetCurrent", &[])
}

impl Alone {
    /// Calls a driver function whose arguments are all integers or pointers, and checks its result.
    #[track_caller]
    pub fn call_driver(&self, name: &CStr, arguments: &[usize]) {
        call(name, arguments);
    }

    /// The handle that a driver function writes through its first argument.
    #[track_caller]
    pub fn driver_handle(&self, name: &CStr, rest: &[usize]) -> usize {
        get(name, rest)
    }

    /// Makes GPU 0's primary context current, as the CUDA runtime does.
    pub fn use_primary_context(&self) {
        call(c"cuCtxSetCurrent", &[get(c"cuDevicePrimaryCtxRetain", &[0])]);
    }
}

impl WholeGpu {
    /// By all processes.
    pub fn device_bytes_in_use(&self) -> usize {
        let (mut free, mut total) = (0usize, 0usize);
        self.use_primary_context();
        call(c"cuMemGetInfo_v2", &[&raw mut free as usize, &raw mut total as usize]);
        total - free
    }
}

pub struct Graph {
    graph: usize,
    executable: usize,
    pub nodes: usize,
}

impl Graph {
    /// Captures the back end's stream in the global mode, in which an allocation or a synchronization on any thread of
    /// the process is an error.
    pub fn capture(backend: &Alone, work: impl FnOnce()) -> Self {
        Self::capture_on(backend, backend.stream, work)
    }

    pub fn capture_on(_: &Alone, stream: mxp_stream, work: impl FnOnce()) -> Self {
        let (mut graph, mut nodes) = (0usize, 0usize);
        call(c"cuStreamBeginCapture_v2", &[stream as usize, CAPTURE_MODE_GLOBAL]);
        work();
        call(c"cuStreamEndCapture", &[stream as usize, &raw mut graph as usize]);
        call(c"cuGraphGetNodes", &[graph, 0, &raw mut nodes as usize]);
        Self { graph, executable: get(c"cuGraphInstantiateWithFlags", &[graph, 0]), nodes }
    }

    /// The grid of its first node, a kernel.
    pub fn first_grid(&self) -> [u32; 3] {
        let (mut node, mut count) = (0usize, 1usize);
        // A `CUDA_KERNEL_NODE_PARAMS` starts with a function's handle, and then the grid.
        let mut params = [0u64; 16];
        call(c"cuGraphGetNodes", &[self.graph, &raw mut node as usize, &raw mut count as usize]);
        call(c"cuGraphKernelNodeGetParams_v2", &[node, params.as_mut_ptr() as usize]);
        [params[1] as u32, (params[1] >> 32) as u32, params[2] as u32]
    }

    pub fn first_edge_is_programmatic(&self) -> bool {
        let (mut from, mut to, mut count) = (0usize, 0usize, 1usize);
        // A `CUgraphEdgeData` has the two ports, and then the type.
        let mut data = [0u8; 8];
        let outputs =
            [&raw mut from as usize, &raw mut to as usize, data.as_mut_ptr() as usize, &raw mut count as usize];
        call(c"cuGraphGetEdges_v2", &[&[self.graph], &outputs[..]].concat());
        data[2] == 1
    }

    pub fn replay(&self, stream: mxp_stream) {
        call(c"cuGraphLaunch", &[self.executable, stream as usize]);
    }
}
