//! Finds the driver, and translates its errors.

use super::api::{self, Symbol};
use super::toolkit::{ARCHITECTURES, TOOLKIT};
use crate::base::text::Written;
use crate::base::{Error, Result, Status};
use cudarc::driver::sys::CUresult;
use std::ffi::{CStr, c_void};
use std::fmt::Display;
use std::ptr;
use std::sync::OnceLock;

/// The driver's own name comes first. The other is a link for linking against, or the toolkit's stub.
const LIBRARY_NAMES: [&CStr; 2] = [c"libcuda.so.1", c"libcuda.so"];

/// Calls the driver, after [`start`] has succeeded, and turns a failure into an [`Error`].
macro_rules! cu {
    ($name:ident($($argument:expr),* $(,)?)) => {
        match $crate::runtime::gpu::api::$name.get() {
            Some(function) => $crate::runtime::gpu::driver::check(function($($argument),*), stringify!($name)),
            None => Err(error!(Unsupported, "the NVIDIA driver lacks {}", stringify!($name))),
        }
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

/// As in "12.8", from 12080.
pub fn version_text(version: i32) -> impl Display {
    Written(move |to| write!(to, "{}.{}", version / 1000, version % 1000 / 10))
}

fn load() -> Result<Driver> {
    let library = open()?;
    // SAFETY: the handle is never closed.
    let resolve = |symbol: &Symbol| unsafe { symbol.resolve(library) };
    let require = |symbols: &[&Symbol]| match symbols.iter().find(|symbol| !resolve(symbol)) {
        Some(symbol) => {
            Err(error!(NoDevice, "the NVIDIA driver is too old: it lacks {}", symbol.name.to_string_lossy()))
        }
        None => Ok(()),
    };
    let mut driver = Driver { version: 0, devices: 0 };
    require(api::BASIC)?;
    // SAFETY: results go to locals.
    unsafe {
        cu!(cuInit(0))?;
        cu!(cuDriverGetVersion(&mut driver.version))?;
        ensure!(
            driver.version / 1000 >= TOOLKIT / 1000,
            NoDevice,
            "the NVIDIA driver is too old: it supports CUDA {}, and this library was built with CUDA {}; update the \
             driver, or build with an older nvcc",
            version_text(driver.version),
            version_text(TOOLKIT)
        );
        require(api::REQUIRED)?;
        cu!(cuDeviceGetCount(&mut driver.devices))?;
    }
    for symbol in api::OPTIONAL {
        resolve(symbol);
    }
    ensure!(driver.devices > 0, NoDevice, "the NVIDIA driver sees no GPU");
    Ok(driver)
}

/// The handle is never closed.
fn open() -> Result<*mut c_void> {
    let mut first_failure = None;
    for name in LIBRARY_NAMES {
        // SAFETY: the name is a C string, and `dlerror` gives NULL or a C string that is copied at once.
        unsafe {
            let library = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL);
            if !library.is_null() {
                return Ok(library);
            }
            first_failure = first_failure.or(text(libc::dlerror()));
        }
    }
    Err(error!(NoDevice, "no NVIDIA driver was found: {}", first_failure.unwrap_or_default()))
}

/// # Safety
/// `pointer` is NULL or a C string.
pub unsafe fn text(pointer: *const libc::c_char) -> Option<String> {
    (!pointer.is_null()).then(|| CStr::from_ptr(pointer).to_string_lossy().into_owned())
}

#[inline]
pub fn check(code: u32, call: &str) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(translate(code, call)) }
}

fn ptx_too_new() -> String {
    let mut supported = 0;
    if let Some(get_version) = api::cuDriverGetVersion.get() {
        // SAFETY: the result goes to a local.
        unsafe { get_version(&mut supported) };
    }
    format!(
        "; this GPU needs the library's PTX, which is from CUDA {} and so newer than the driver's CUDA {}: update the driver, \
         or add the GPU to MIXPREC_CUDA_ARCHS, which was {ARCHITECTURES:?}",
        version_text(TOOLKIT),
        version_text(supported)
    )
}

#[cold]
fn translate(code: u32, call: &str) -> Error {
    let look_up = |function: Option<unsafe extern "C" fn(u32, *mut *const libc::c_char) -> u32>| {
        let mut answer = ptr::null();
        // SAFETY: the driver leaves the answer NULL or points it at a static string.
        unsafe {
            function?(code, &mut answer);
            text(answer)
        }
    };
    let is = |known: CUresult| code == known as u32;
    let (status, advice) = if is(CUresult::CUDA_ERROR_OUT_OF_MEMORY) {
        (Status::OutOfMemory, String::new())
    } else if is(CUresult::CUDA_ERROR_STUB_LIBRARY) {
        (Status::NoDevice, "; libcuda is the toolkit's stub: take its folder off the library path".into())
    } else if is(CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
        (Status::Unsupported, ptx_too_new())
    } else if is(CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU) {
        let built = format!("it was built with MIXPREC_CUDA_ARCHS = {ARCHITECTURES:?}");
        (Status::Unsupported, format!("; the library has no code that this GPU and driver can run: {built}"))
    } else {
        (Status::Cuda, String::new())
    };
    let name = look_up(api::cuGetErrorName.get()).unwrap_or_else(|| "an unnamed error".into());
    let meaning = look_up(api::cuGetErrorString.get()).map(|meaning| format!(": {meaning}")).unwrap_or_default();
    Error { status, message: format!("{call} returned {name} ({code}){meaning}{advice}") }
}
