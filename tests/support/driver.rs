//! The few driver calls that the tests make themselves.

use mixprec::mxp_stream;
use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

/// Calls a driver function whose arguments are all integers or pointers, and checks its result.
#[track_caller]
pub fn call(name: &CStr, arguments: &[usize]) {
    type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> i32;
    let at = |index| arguments.get(index).copied().unwrap_or(0);
    let code = unsafe {
        let function = libc::dlsym(libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW), name.as_ptr());
        std::mem::transmute::<*mut c_void, Option<Function>>(function).unwrap()(at(0), at(1), at(2), at(3))
    };
    assert_eq!(code, 0, "{name:?}");
}

/// The handle that a driver function writes through its first argument.
#[track_caller]
pub fn get(name: &CStr, rest: &[usize]) -> usize {
    let mut handle = 0usize;
    call(name, &[&[&raw mut handle as usize], rest].concat());
    handle
}

pub struct Graph {
    executable: usize,
    pub nodes: usize,
}

impl Graph {
    /// Captures in the strictest mode, in which an allocation or a synchronization is an error.
    pub fn capture(stream: mxp_stream, work: impl FnOnce()) -> Self {
        let (mut graph, mut nodes) = (0usize, 0usize);
        call(c"cuStreamBeginCapture_v2", &[stream as usize, 0]);
        work();
        call(c"cuStreamEndCapture", &[stream as usize, &raw mut graph as usize]);
        call(c"cuGraphGetNodes", &[graph, null_mut::<u8>() as usize, &raw mut nodes as usize]);
        Self { executable: get(c"cuGraphInstantiateWithFlags", &[graph, 0]), nodes }
    }

    pub fn replay(&self, stream: mxp_stream) {
        call(c"cuGraphLaunch", &[self.executable, stream as usize]);
    }
}

/// Makes GPU 0's primary context current, as the CUDA runtime does.
pub fn use_primary_context() {
    call(c"cuCtxSetCurrent", &[get(c"cuDevicePrimaryCtxRetain", &[0])]);
}
