//! Where a call runs.

use super::{Target, cpu, gpu};
use crate::base::Result;
use std::ffi::c_void;

/// The caller's stream, not yet looked at.
#[derive(Clone, Copy)]
pub enum Stream {
    Host,
    /// A `CUstream`.
    Gpu(*mut c_void),
}

/// A stream that is ready for work. Dropping it restores the caller's current context.
pub enum Backend {
    Cpu,
    Gpu(gpu::Queue),
}

impl Stream {
    pub fn is_host(self) -> bool {
        matches!(self, Self::Host)
    }

    /// Makes the stream's context current. On the special streams, the first of `buffers` that a GPU owns picks it.
    ///
    /// # Safety
    /// A GPU stream is special or alive.
    pub unsafe fn enter(self, buffers: &[*const u8]) -> Result<Backend> {
        match self {
            Self::Host => Ok(Backend::Cpu),
            Self::Gpu(stream) => Ok(Backend::Gpu(gpu::Queue::enter(stream, buffers)?)),
        }
    }
}

impl Backend {
    pub fn target(&self) -> Target {
        match self {
            Self::Cpu => Target::Cpu { avx2: cpu::has_avx2() },
            Self::Gpu(queue) => Target::Gpu(queue.device()),
        }
    }
}
