//! The GPUs of this machine: what each is, and its primary context.

use super::driver::{self, text};
use super::toolkit::{ARCHITECTURES, PTX_ARCHITECTURE, TOOLKIT};
use crate::base::Result;
use crate::base::text::Written;
use crate::runtime::Description;
use cudarc::driver::sys::CUdevice_attribute::{self, *};
use cudarc::driver::sys::{CUcontext, CUctx_st, CUdevice};
use std::fmt::Display;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

pub struct Gpu {
    pub ordinal: usize,
    pub handle: CUdevice,
    primary: AtomicPtr<CUctx_st>,
}

pub fn all() -> Result<&'static [Gpu]> {
    static GPUS: OnceLock<Result<Vec<Gpu>>> = OnceLock::new();
    let list = || (0..driver::start()?.devices).map(Gpu::open).collect();
    GPUS.get_or_init(list).as_deref().map_err(Clone::clone)
}

pub fn by_ordinal(ordinal: i32) -> Result<&'static Gpu> {
    let gpus = all()?;
    let gpu = usize::try_from(ordinal).ok().and_then(|index| gpus.get(index));
    gpu.ok_or_else(|| error!(InvalidArgument, "device is {ordinal}; it must be from 0 to {}", gpus.len() - 1))
}

/// The GPU of the current context, which must exist.
pub fn current() -> Result<&'static Gpu> {
    let gpus = all()?;
    let mut handle = gpus[0].handle;
    if gpus.len() > 1 {
        // SAFETY: the driver has started, and the result goes to a local.
        unsafe { cu!(cuCtxGetDevice(&mut handle))? };
    }
    gpus.iter().find(|gpu| gpu.handle == handle).ok_or_else(|| error!(Internal, "device {handle} is not listed"))
}

pub fn device_count() -> Result<i32> {
    Ok(driver::start()?.devices)
}

/// The GPU code that the library carries, in words.
pub fn targets() -> impl Display {
    let hopper = if ARCHITECTURES.contains(&90) { "sm_90a, " } else { "" };
    Written(move |formatter| {
        ARCHITECTURES.iter().try_for_each(|number| write!(formatter, "sm_{number}, "))?;
        write!(formatter, "{hopper}PTX for compute_{PTX_ARCHITECTURE}, by CUDA {}", driver::version_text(TOOLKIT))
    })
}

pub fn describe(ordinal: i32) -> Result<Description> {
    let gpu = by_ordinal(ordinal)?;
    let (mut name, mut memory_bytes) = ([0; 256], 0);
    // SAFETY: results go to locals, and the name's last byte stays 0.
    let name = unsafe {
        cu!(cuDeviceGetName(name.as_mut_ptr(), name.len() as i32 - 1, gpu.handle))?;
        cu!(cuDeviceTotalMem_v2(&mut memory_bytes, gpu.handle))?;
        text(name.as_ptr()).unwrap_or_default()
    };
    Ok(Description {
        name,
        architecture: gpu.architecture()?,
        multiprocessors: gpu.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        memory_bytes,
        driver_version: driver::start()?.version,
    })
}

impl Gpu {
    fn open(ordinal: i32) -> Result<Self> {
        let mut handle = 0;
        // SAFETY: the driver has started, and the result goes to a local.
        unsafe { cu!(cuDeviceGet(&mut handle, ordinal))? };
        Ok(Self { ordinal: ordinal as usize, handle, primary: AtomicPtr::default() })
    }

    pub fn attribute(&self, attribute: CUdevice_attribute) -> Result<i32> {
        let mut value = 0;
        // SAFETY: the result goes to a local.
        unsafe { cu!(cuDeviceGetAttribute(&mut value, attribute, self.handle))? };
        Ok(value)
    }

    pub fn architecture(&self) -> Result<u32> {
        let major = self.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        Ok((10 * major + self.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?) as u32)
    }

    /// The primary context, retained for the life of the process, and again after a `cudaDeviceReset`.
    pub fn primary_context(&self) -> Result<CUcontext> {
        let (mut context, mut flags, mut active) = (self.primary.load(Ordering::Acquire), 0, 0);
        // SAFETY: results go to locals.
        unsafe {
            cu!(cuDevicePrimaryCtxGetState(self.handle, &mut flags, &mut active))?;
            if context.is_null() || active == 0 {
                cu!(cuDevicePrimaryCtxRetain(&mut context, self.handle))?;
                self.primary.store(context, Ordering::Release);
            }
        }
        Ok(context)
    }
}
