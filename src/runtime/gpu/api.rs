//! The driver's functions that the library calls. cudarc gives their types, but is not asked to load them: it would prefer a
//! stub `libcuda.so` to the driver, panic on a missing symbol, and take a new error code for one of its own.

#![allow(non_upper_case_globals)]

use cudarc::driver::sys::*;
use std::ffi::{CStr, c_char, c_void};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering};

pub struct Symbol {
    pub name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Symbol {
    /// Returns whether the library has it.
    ///
    /// # Safety
    /// `library` is an open handle that is never closed.
    pub unsafe fn resolve(&self, library: *mut c_void) -> bool {
        let address = libc::dlsym(library, self.name.as_ptr());
        self.address.store(address, Ordering::Release);
        !address.is_null()
    }
}

/// A symbol whose type is the function pointer `Signature`.
pub struct Function<Signature> {
    pub symbol: Symbol,
    signature: PhantomData<Signature>,
}

impl<Signature: Copy> Function<Signature> {
    /// `name` ends in a NUL.
    const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("the name has no NUL") };
        Self { symbol: Symbol { name, address: AtomicPtr::new(std::ptr::null_mut()) }, signature: PhantomData }
    }

    /// None until it is resolved, and if the driver lacks it.
    #[inline]
    pub fn get(&self) -> Option<Signature> {
        let address = self.symbol.address.load(Ordering::Acquire);
        // SAFETY: `functions!` makes every `Signature` the type of the driver's function of that name.
        (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
    }
}

macro_rules! functions {
    ($LIST:ident: $($name:ident($($parameter:ty),+);)+) => {
        $(pub static $name: Function<unsafe extern "C" fn($($parameter),+) -> u32> =
            Function::new(concat!(stringify!($name), "\0"));)+
        pub static $LIST: &[&Symbol] = &[$(&$name.symbol),+];
    };
}

// Every driver has these, and they tell what is wrong with one that lacks the others.
functions! {
    BASIC:
    cuGetErrorName(u32, *mut *const c_char);
    cuGetErrorString(u32, *mut *const c_char);
    cuInit(u32);
    cuDriverGetVersion(*mut i32);
}

functions! {
    REQUIRED:
    cuDeviceGetCount(*mut i32);
    cuDeviceGet(*mut CUdevice, i32);
    cuDeviceGetAttribute(*mut i32, CUdevice_attribute, CUdevice);
    cuDeviceGetName(*mut c_char, i32, CUdevice);
    cuDeviceTotalMem_v2(*mut usize, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuDevicePrimaryCtxGetState(CUdevice, *mut u32, *mut i32);
    cuCtxGetCurrent(*mut CUcontext);
    cuCtxGetDevice(*mut CUdevice);
    cuCtxPushCurrent_v2(CUcontext);
    cuCtxPopCurrent_v2(*mut CUcontext);
    cuStreamCreate(*mut CUstream, u32);
    cuStreamDestroy_v2(CUstream);
    cuStreamSynchronize(CUstream);
    cuStreamGetCtx(CUstream, *mut CUcontext);
    cuStreamIsCapturing(CUstream, *mut CUstreamCaptureStatus);
    cuThreadExchangeStreamCaptureMode(*mut CUstreamCaptureMode);
    cuPointerGetAttributes(u32, *mut CUpointer_attribute, *mut *mut c_void, CUdeviceptr);
    cuMemAlloc_v2(*mut CUdeviceptr, usize);
    cuMemFree_v2(CUdeviceptr);
    cuMemcpyAsync(CUdeviceptr, CUdeviceptr, usize, CUstream);
    cuMemcpy2DAsync_v2(*const CUDA_MEMCPY2D, CUstream);
    cuLibraryLoadData(
        *mut CUlibrary, *const c_void, *mut CUjit_option, *mut *mut c_void, u32, *mut CUlibraryOption, *mut *mut c_void, u32
    );
    cuLibraryUnload(CUlibrary);
    cuLibraryGetKernel(*mut CUkernel, CUlibrary, *const c_char);
    cuKernelGetFunction(*mut CUfunction, CUkernel);
    cuKernelSetAttribute(CUfunction_attribute, i32, CUkernel, CUdevice);
    cuFuncGetAttribute(*mut i32, CUfunction_attribute, CUfunction);
    cuLaunchKernelEx(*const CUlaunchConfig, CUfunction, *mut *mut c_void, *mut *mut c_void);
    cuOccupancyMaxActiveClusters(*mut i32, CUfunction, *const CUlaunchConfig);
    cuTensorMapEncodeTiled(
        *mut CUtensorMap, CUtensorMapDataType, u32, *mut c_void, *const u64, *const u64, *const u32, *const u32,
        CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill
    );
}

// A driver without these has no green contexts.
functions! {
    OPTIONAL:
    cuCtxGetId(CUcontext, *mut u64);
    cuCtxGetDevResource(CUcontext, *mut SmResource, u32);
}

/// A `CUdevResource` of multiprocessors, with room for what later drivers add. cudarc has it only from CUDA 12.4 on.
#[repr(C, align(8))]
pub struct SmResource {
    header: [u32; 24],
    pub sm_count: u32,
    rest: [u32; 39],
}

impl SmResource {
    /// `CU_DEV_RESOURCE_TYPE_SM`.
    pub const TYPE: u32 = 1;
    pub const EMPTY: Self = Self { header: [0; 24], sm_count: 0, rest: [0; 39] };
}
