//! What a planner knows about the machine. Plain data, so that any GPU's plans can be tested without it.

/// The most blocks in a cluster that every Hopper part accepts.
pub const MAX_CLUSTER: usize = 8;

#[derive(Clone, Copy, Debug)]
pub enum Target {
    /// `avx2` includes FMA and F16C.
    Cpu {
        avx2: bool,
    },
    Gpu(Device),
}

#[derive(Clone, Copy, Debug)]
pub struct Device {
    /// The compute capability, as in 90.
    pub architecture: u32,
    pub multiprocessors: i64,
    /// The most shared memory that a block can be given.
    pub shared_bytes: i64,
    /// Whether the sm_90a images load.
    pub hopper: bool,
    /// With `hopper`, how many clusters of `i + 1` blocks run at once when a block fills a multiprocessor.
    pub clusters: [i64; MAX_CLUSTER],
}

/// What a user is told about a GPU.
pub struct Description {
    pub name: String,
    pub architecture: u32,
    pub multiprocessors: i32,
    pub memory_bytes: usize,
    pub driver_version: i32,
}

/// What each block of a launch is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub threads: u32,
    pub shared_bytes: u32,
    /// Blocks per cluster, along x.
    pub cluster: u32,
}

/// A block for each tile of a problem, however many there are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cover {
    pub tiles: [i64; 3],
    pub block: Block,
}

impl Cover {
    /// For blocks with no dynamic shared memory and no cluster.
    pub fn new(tiles: [i64; 3], threads: i32) -> Self {
        Self { tiles, block: Block { threads: threads as u32, shared_bytes: 0, cluster: 1 } }
    }

    /// The launches that cover the tiles within the hardware's limits: each one's first tile, and its grid.
    pub fn grids(&self) -> impl Iterator<Item = ([i64; 3], [u32; 3])> {
        let (tiles, cluster) = (self.tiles, i64::from(self.block.cluster));
        let limits = [i64::from(i32::MAX) / cluster * cluster, 65535, 65535];
        let starts = move |axis: usize| (0..tiles[axis]).step_by(limits[axis] as usize);
        let firsts = starts(2).flat_map(move |z| starts(1).flat_map(move |y| starts(0).map(move |x| [x, y, z])));
        firsts.map(move |first| (first, std::array::from_fn(|axis| limits[axis].min(tiles[axis] - first[axis]) as u32)))
    }
}

impl Target {
    /// The device, or the reason why a GPU solver refuses.
    pub fn gpu(&self) -> Result<&Device, &'static str> {
        match self {
            Self::Gpu(device) => Ok(device),
            Self::Cpu { .. } => Err("it runs on a GPU, and the stream is MXP_STREAM_HOST"),
        }
    }

    /// The same, for a solver that multiplies on tensor cores.
    pub fn tensor_cores(&self) -> Result<&Device, &'static str> {
        Some(self.gpu()?).filter(|device| device.architecture >= 80).ok_or("it needs compute capability 8.0")
    }

    /// The same, for a solver with Hopper's own instructions.
    pub fn hopper(&self) -> Result<&Device, &'static str> {
        Some(self.gpu()?).filter(|device| device.hopper).ok_or("it needs a Hopper GPU, and the library's sm_90a code")
    }

    /// The reason, if any, why a CPU solver refuses.
    pub fn cpu(&self, needs_avx2: bool) -> Result<(), &'static str> {
        match self {
            Self::Gpu(_) => Err("it runs on the CPU, and the stream is not MXP_STREAM_HOST"),
            Self::Cpu { avx2: false } if needs_avx2 => Err("this CPU lacks AVX2, FMA or F16C"),
            Self::Cpu { .. } => Ok(()),
        }
    }
}

#[cfg(test)]
impl Device {
    const fn portable(architecture: u32, multiprocessors: i64, shared_kib: i64) -> Self {
        Self { architecture, multiprocessors, shared_bytes: shared_kib << 10, hopper: false, clusters: [0; 8] }
    }

    pub const T4: Self = Self::portable(75, 40, 64);
    pub const A100: Self = Self::portable(80, 108, 163);
    pub const RTX_4090: Self = Self::portable(89, 128, 99);
    pub const B200: Self = Self::portable(100, 148, 227);
    pub const H100: Self =
        Self { hopper: true, clusters: [132, 66, 39, 30, 22, 17, 15, 15], ..Self::portable(90, 132, 227) };
    pub const ALL: [Self; 5] = [Self::T4, Self::A100, Self::RTX_4090, Self::H100, Self::B200];
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_beyond_a_grid_go_to_further_launches() {
        let grids = |tiles| Cover::new(tiles, 32).grids().collect::<Vec<_>>();
        assert_eq!(grids([5, 6, 7]), [([0; 3], [5, 6, 7])]);
        assert_eq!(grids([1, 65537, 1]), [([0; 3], [1, 65535, 1]), ([0, 65535, 0], [1, 2, 1])]);
        assert_eq!(grids([1 << 31, 1, 1]), [([0; 3], [i32::MAX as u32, 1, 1]), ([i32::MAX.into(), 0, 0], [1; 3])]);
    }
}
