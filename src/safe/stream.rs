//! Where a call runs, and memory there.

use super::error::{Result, check};
use crate::call::Loan;
use crate::ffi::{MXP_STREAM_HOST, mxp_free, mxp_malloc, mxp_stream, mxp_stream_synchronize};
#[cfg(feature = "cuda")]
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DriverError};
use std::ptr::null_mut;
#[cfg(feature = "cuda")]
use std::sync::Arc;

/// Where buffers lie and calls run. The operands of one call must have the same.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stream {
    /// The CPU. A call returns when it is done.
    Host,
    /// A GPU. A call only enqueues.
    #[cfg(feature = "cuda")]
    Cuda(Arc<CudaStream>),
}

#[cfg(feature = "cuda")]
impl From<DriverError> for super::error::Error {
    fn from(error: DriverError) -> Self {
        use super::tags::Status;
        let is_full = error.0 == cudarc::driver::sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY;
        Self::new(if is_full { Status::OutOfMemory } else { Status::CudaError }, error.to_string())
    }
}

impl Stream {
    /// For the C functions. A default stream names no GPU, so this makes its context current.
    pub fn raw(&self) -> Result<mxp_stream> {
        match self {
            Self::Host => Ok(MXP_STREAM_HOST),
            #[cfg(feature = "cuda")]
            Self::Cuda(stream) => Ok(stream.context().bind_to_thread().map(|()| stream.cu_stream().cast())?),
        }
    }

    /// Waits for the stream's work.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        check(unsafe { mxp_stream_synchronize(self.raw()?) })
    }
}

/// Bytes that only one stream uses. On a GPU they are allocated and freed in its order.
pub(super) struct Memory {
    address: usize,
    bytes: usize,
    #[cfg(feature = "cuda")]
    on_gpu: Option<CudaSlice<u8>>,
}

impl Memory {
    /// Its contents are not set.
    pub fn new(stream: &Stream, bytes: usize) -> Result<Self> {
        #[cfg(feature = "cuda")]
        if let (Stream::Cuda(stream), 1..) = (stream, bytes) {
            // SAFETY: Rust never reads the bytes.
            let slice = unsafe { stream.alloc::<u8>(bytes) }?;
            let address = slice.device_ptr(stream).0 as usize;
            return Ok(Self { address, bytes, on_gpu: Some(slice) });
        }
        debug_assert!(*stream == Stream::Host || bytes == 0);
        let mut pointer = null_mut();
        // SAFETY: the result goes to a local.
        check(unsafe { mxp_malloc(&mut pointer, bytes, MXP_STREAM_HOST) })?;
        Ok(Self {
            address: pointer.expose_provenance(),
            bytes,
            #[cfg(feature = "cuda")]
            on_gpu: None,
        })
    }

    pub fn pointer(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    pub fn len(&self) -> usize {
        self.bytes
    }

    pub fn loan(&self) -> Loan {
        Loan { address: self.address, bytes: self.bytes, is_writable: true }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        #[cfg(feature = "cuda")]
        if self.on_gpu.is_some() {
            return;
        }
        // SAFETY: `mxp_malloc` gave it, and every call on the CPU is over.
        unsafe { mxp_free(self.pointer().cast(), MXP_STREAM_HOST) };
    }
}
