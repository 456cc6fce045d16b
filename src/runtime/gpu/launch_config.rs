//! A launch's grid, block and attributes, as the driver takes them.

use crate::base::Result;
use crate::runtime::Block;
use cudarc::driver::sys::{CUlaunchConfig, CUstream};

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

    /// Programmatic dependent launch: the kernel may start before the stream's previous one has finished, and waits for it
    /// with `griddepcontrol.wait`.
    pub fn with_pdl(self) -> Self {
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
