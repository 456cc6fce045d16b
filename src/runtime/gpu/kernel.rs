//! Embedded images, the kernels in them, and launch configurations. Handles belong to no context.

use super::device::Gpu;
use crate::base::{DType, Result};
use crate::runtime::{Block, Device};
use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use cudarc::driver::sys::{CUfunction, CUkern_st, CUkernel, CUlaunchConfig, CUlib_st, CUlibrary, CUstream};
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

pub struct Kernel {
    image: &'static Image,
    pub(super) name: &'static CStr,
    /// Stack and spills, on the worst target.
    #[cfg_attr(not(test), expect(dead_code))]
    local_bytes: u32,
    handle: AtomicPtr<CUkern_st>,
    /// One bit per GPU on which the shared memory limit has been raised.
    raised: AtomicU64,
}

impl Kernel {
    pub const fn new(image: &'static Image, name: &'static CStr, local_bytes: u32) -> Self {
        Self { image, name, local_bytes, handle: AtomicPtr::new(null_mut()), raised: AtomicU64::new(0) }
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
            unsafe { cu!(cuLibraryGetKernel(&mut handle, self.image.library()?, self.name.as_ptr()))? };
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
    pub(super) fn allow_shared_bytes(&self, gpu: &Gpu, limit: i64) -> Result<()> {
        let bit = 1u64.checked_shl(gpu.ordinal as u32).unwrap_or(0);
        if self.raised.load(Ordering::Acquire) & bit == 0 {
            let attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: both handles are live.
            unsafe { cu!(cuKernelSetAttribute(attribute, limit as i32, self.handle()?, gpu.handle))? };
            self.raised.fetch_or(bit, Ordering::AcqRel);
        }
        Ok(())
    }
}

/// The variants of one kernel.
pub struct ByDType(pub &'static [(DType, &'static Kernel)]);

impl ByDType {
    pub fn of(&self, dtype: DType) -> Result<&'static Kernel> {
        let variant = self.0.iter().find(|(candidate, _)| *candidate == dtype);
        variant.map(|(_, kernel)| *kernel).ok_or_else(|| error!(Internal, "the planned kernel has no {dtype} variant"))
    }
}

/// `CUlaunchAttribute`, whose field types cudarc names differently from one CUDA version to the next.
#[repr(C, align(8))]
#[derive(Clone, Copy)]
struct Attribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

const _: () = assert!(size_of::<Attribute>() == size_of::<cudarc::driver::sys::CUlaunchAttribute>());
const CLUSTER_DIMENSION: u32 = 4;
const PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;

pub(super) struct LaunchConfig {
    grid: [u32; 3],
    block: Block,
    attributes: [Attribute; 2],
    count: usize,
}

impl LaunchConfig {
    pub fn new(grid: [u32; 3], block: Block) -> Self {
        Self { grid, block, attributes: [Attribute { id: 0, padding: 0, value: [0; 16] }; 2], count: 0 }
    }

    pub fn with_cluster(self) -> Self {
        let blocks = self.block.cluster;
        self.with(CLUSTER_DIMENSION, &[blocks, 1, 1])
    }

    /// Lets the kernel start before the stream's previous one has finished; see `cuda/ptx/grid.cuh`.
    pub fn with_early_start(self) -> Self {
        self.with(PROGRAMMATIC_STREAM_SERIALIZATION, &[1])
    }

    fn with(mut self, id: u32, value: &[u32]) -> Self {
        self.attributes[self.count].id = id;
        self.attributes[self.count].value[..value.len()].copy_from_slice(value);
        self.count += 1;
        self
    }

    pub fn apply(mut self, stream: CUstream, call: impl FnOnce(&CUlaunchConfig) -> Result<()>) -> Result<()> {
        let ([x, y, z], Block { threads, shared_bytes, .. }) = (self.grid, self.block);
        call(&CUlaunchConfig {
            gridDimX: x,
            gridDimY: y,
            gridDimZ: z,
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: shared_bytes,
            hStream: stream,
            attrs: self.attributes.as_mut_ptr().cast(),
            numAttrs: self.count as u32,
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::runtime::gpu::kernels::ALL;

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
