//! Finds the driver, and translates its errors.

use super::toolkit::{ARCHITECTURES, TOOLKIT_MAJOR};
use crate::base::{Error, Result, Status};
use cudarc::driver::sys::CUresult;
use std::ffi::{CStr, CString, c_void};
use std::ptr;
use std::sync::OnceLock;

/// cudarc panics on a missing symbol, so code calls the driver only through `api`, all of which is probed.
macro_rules! entry_points {
    ($($name:ident)+) => {
        pub mod api {
            pub use cudarc::driver::sys::{$($name),+};
        }
        const ENTRY_POINTS: &[&str] = &[$(stringify!($name)),+];
    };
}

entry_points! {
    cuGetErrorName cuGetErrorString cuDriverGetVersion cuInit
    cuDeviceGetCount cuDeviceGet cuDeviceGetAttribute cuDeviceGetName cuDeviceTotalMem_v2
    cuDevicePrimaryCtxRetain cuDevicePrimaryCtxGetState
    cuCtxGetCurrent cuCtxGetDevice cuCtxPushCurrent_v2 cuCtxPopCurrent_v2
    cuStreamCreate cuStreamDestroy_v2 cuStreamSynchronize cuStreamGetCtx
    cuStreamIsCapturing cuThreadExchangeStreamCaptureMode
    cuPointerGetAttributes cuMemAlloc_v2 cuMemFree_v2 cuMemcpyAsync cuMemcpy2DAsync_v2
    cuLibraryLoadData cuLibraryUnload cuLibraryGetKernel cuKernelGetFunction cuKernelSetAttribute
    cuLaunchKernelEx cuOccupancyMaxActiveClusters cuTensorMapEncodeTiled
}

/// Calls the driver, after [`start`] has succeeded, and turns a failure into an [`Error`].
macro_rules! cu {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::runtime::gpu::driver::check(
            $crate::runtime::gpu::driver::api::$name($($argument),*) as u32,
            stringify!($name),
        )
    };
}

pub struct Driver {
    /// As in 13000.
    pub version: i32,
    pub devices: i32,
}

/// Loads and initializes the driver on first use. A failure is remembered.
pub fn start() -> Result<&'static Driver> {
    static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
    let as_no_device = |error: Error| Error { status: Status::NoDevice, ..error };
    DRIVER.get_or_init(|| load().map_err(as_no_device)).as_ref().map_err(Error::clone)
}

fn load() -> Result<Driver> {
    let library = open()?;
    // SAFETY: the handle is open, and the name is a C string.
    let has =
        |name: &str| CString::new(name).is_ok_and(|name| unsafe { !libc::dlsym(library, name.as_ptr()).is_null() });
    let require = |names: &[&str]| match names.iter().find(|name| !has(name)) {
        Some(name) => Err(error!(NoDevice, "the NVIDIA driver is too old: it lacks {name}")),
        None => Ok(()),
    };
    let mut driver = Driver { version: 0, devices: 0 };
    require(&ENTRY_POINTS[..4])?;
    // SAFETY: each symbol is probed before its call, and results go to locals.
    unsafe {
        cu!(cuInit(0))?;
        cu!(cuDriverGetVersion(&mut driver.version))?;
        let (major, minor) = (driver.version / 1000, driver.version % 1000 / 10);
        ensure!(
            major >= TOOLKIT_MAJOR,
            NoDevice,
            "the NVIDIA driver is too old: it supports CUDA {major}.{minor}, and this library was built with CUDA \
             {TOOLKIT_MAJOR}; update the driver, or build with an older nvcc"
        );
        require(ENTRY_POINTS)?;
        cu!(cuDeviceGetCount(&mut driver.devices))?;
    }
    ensure!(driver.devices > 0, NoDevice, "the NVIDIA driver sees no GPU");
    Ok(driver)
}

/// Opens the library that cudarc will open, by trying the names in its order. The handle is never closed.
fn open() -> Result<*mut c_void> {
    // SAFETY: the names are C strings, and `dlerror` gives NULL or a C string that is copied at once.
    unsafe {
        for name in [c"libcuda.so", c"libcuda.so.1"] {
            let library = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL);
            if !library.is_null() {
                return Ok(library);
            }
        }
        Err(error!(NoDevice, "no NVIDIA driver was found: {}", text(libc::dlerror()).unwrap_or_default()))
    }
}

/// # Safety
/// `pointer` is NULL or a C string.
pub unsafe fn text(pointer: *const libc::c_char) -> Option<String> {
    (!pointer.is_null()).then(|| CStr::from_ptr(pointer).to_string_lossy().into_owned())
}

/// Takes the code as a number, since a newer driver has codes that cudarc's enum lacks.
#[inline]
pub fn check(code: u32, call: &str) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(translate(code, call)) }
}

#[cold]
fn translate(code: u32, call: &str) -> Error {
    type Lookup = unsafe fn(CUresult, *mut *const libc::c_char) -> CUresult;
    let look_up = |function: Lookup| {
        let mut answer = ptr::null();
        // SAFETY: `CUresult` is a `u32` to the calling convention, and cudarc only passes it on. The driver leaves
        // the answer NULL or points it at a static string.
        unsafe {
            std::mem::transmute::<Lookup, unsafe fn(u32, *mut *const libc::c_char) -> u32>(function)(code, &mut answer);
            text(answer)
        }
    };
    let is = |known: CUresult| code == known as u32;
    let (status, advice) = if is(CUresult::CUDA_ERROR_OUT_OF_MEMORY) {
        (Status::OutOfMemory, String::new())
    } else if is(CUresult::CUDA_ERROR_STUB_LIBRARY) {
        (Status::NoDevice, "; libcuda is the toolkit's stub: take its folder off the library path".into())
    } else if is(CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU) || is(CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
        let built = format!("it was built with MIXPREC_CUDA_ARCHS = {ARCHITECTURES:?}");
        (Status::Unsupported, format!("; the library has no code that this GPU and driver can run: {built}"))
    } else {
        (Status::Cuda, String::new())
    };
    let name = look_up(api::cuGetErrorName).unwrap_or_else(|| "an unnamed error".into());
    let meaning = look_up(api::cuGetErrorString).map(|meaning| format!(": {meaning}")).unwrap_or_default();
    Error { status, message: format!("{call} returned {name} ({code}){meaning}{advice}") }
}
