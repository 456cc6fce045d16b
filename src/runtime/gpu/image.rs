//! Embedded fatbins and their entry points. Handles belong to no context.

use crate::base::Result;
use crate::runtime::Device;
use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use cudarc::driver::sys::{CUdevice, CUfunction, CUkern_st, CUkernel, CUlib_st, CUlibrary};
use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

/// The driver reads a fatbin's header as 8-byte words.
#[repr(C, align(16))]
pub struct Aligned<Bytes: ?Sized>(pub Bytes);

pub struct Image {
    bytes: &'static [u8],
    oldest_architecture: u32,
    library: AtomicPtr<CUlib_st>,
}

impl Image {
    pub const fn new(bytes: &'static [u8], oldest_architecture: u32) -> Self {
        Self { bytes, oldest_architecture, library: AtomicPtr::new(null_mut()) }
    }

    fn library(&self) -> Result<CUlibrary> {
        let mut library = self.library.load(Ordering::Acquire);
        if !library.is_null() {
            return Ok(library);
        }
        let (code, none) = (self.bytes.as_ptr().cast(), null_mut());
        // SAFETY: the image is a static fatbin; a library that lost the race was seen by no other thread.
        unsafe {
            cu!(cuLibraryLoadData(&mut library, code, null_mut(), none, 0, null_mut(), none, 0))?;
            match self.library.compare_exchange(null_mut(), library, Ordering::AcqRel, Ordering::Acquire) {
                Ok(_) => Ok(library),
                Err(winner) => cu!(cuLibraryUnload(library)).map(|()| winner),
            }
        }
    }
}

/// A kernel, without the type of its parameters.
pub struct EntryPoint {
    image: &'static Image,
    pub(super) name: &'static str,
    symbol: &'static CStr,
    /// Stack and spills, on the worst target.
    #[cfg_attr(not(test), expect(dead_code))]
    local_bytes: u32,
    handle: AtomicPtr<CUkern_st>,
    /// One bit per GPU on which the shared memory limit has been raised.
    raised: AtomicU64,
}

impl EntryPoint {
    pub const fn new(image: &'static Image, name: &'static str, symbol: &'static CStr, local_bytes: u32) -> Self {
        Self { image, name, symbol, local_bytes, handle: AtomicPtr::new(null_mut()), raised: AtomicU64::new(0) }
    }

    pub(super) fn runs_on(&self, device: &Device) -> bool {
        match self.image.oldest_architecture {
            90 => device.hopper,
            oldest => device.architecture >= oldest,
        }
    }

    pub(super) fn handle(&self) -> Result<CUkernel> {
        let mut handle = self.handle.load(Ordering::Acquire);
        if handle.is_null() {
            // SAFETY: the library is loaded, and the result goes to a local.
            unsafe { cu!(cuLibraryGetKernel(&mut handle, self.image.library()?, self.symbol.as_ptr()))? };
            self.handle.store(handle, Ordering::Release);
        }
        Ok(handle)
    }

    /// Loads the kernel into the current context.
    pub(super) fn function(&self) -> Result<CUfunction> {
        let mut function = null_mut();
        // SAFETY: the handle is live, and the result goes to a local.
        unsafe { cu!(cuKernelGetFunction(&mut function, self.handle()?))? };
        Ok(function)
    }

    /// Lifts the 48 KB limit on dynamic shared memory to the GPU's own. Such a kernel has no static shared memory.
    pub(super) fn allow_shared_bytes(&self, ordinal: usize, device: CUdevice, limit: i64) -> Result<()> {
        let bit = 1u64.checked_shl(ordinal as u32).unwrap_or(0);
        if self.raised.load(Ordering::Acquire) & bit == 0 {
            let attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: both handles are live.
            unsafe { cu!(cuKernelSetAttribute(attribute, limit as i32, self.handle()?, device))? };
            self.raised.fetch_or(bit, Ordering::AcqRel);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::runtime::gpu::images::ALL;

    #[test]
    fn no_image_asks_the_driver_to_print_while_it_compiles() {
        let mut images = ALL.iter().map(|kernels| kernels[0].image.bytes);
        assert!(images.all(|bytes| !bytes.windows(5).any(|window| window == b"-v  \0")));
    }

    #[test]
    fn no_kernel_spills_or_uses_a_stack() {
        let kernels = ALL.iter().copied().flatten();
        let offenders: Vec<_> = kernels.filter(|k| k.local_bytes > 0).map(|k| (k.name, k.local_bytes)).collect();
        assert_eq!(offenders, []);
    }
}
