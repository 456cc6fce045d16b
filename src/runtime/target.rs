//! What a planner knows about the machine. Plain data, so that any GPU's plans can be tested without it.

use crate::base::Verdict;

/// The most blocks in a cluster that every Hopper part accepts.
pub const MAX_CLUSTER: usize = 8;

/// The least shared memory that a GPU from Ampere on can give a block.
const PORTABLE_SHARED_BYTES: i64 = 99 << 10;

#[derive(Clone, Copy, Debug)]
pub enum Target {
    Cpu,
    Gpu(Device),
}

#[derive(Clone, Copy, Debug)]
pub struct Device {
    /// The compute capability, as in 90.
    pub architecture: u32,
    pub multiprocessors: i64,
    /// The most shared memory that a block can be given.
    pub shared_bytes: i64,
    /// Whether the kernels that it loads have the `griddepcontrol.wait` that makes PDL safe.
    pub pdl: bool,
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
pub struct Grid {
    pub tiles: [i64; 3],
    pub block: Block,
}

impl Grid {
    /// For blocks with no dynamic shared memory and no cluster.
    pub fn new(tiles: [i64; 3], threads: i32) -> Self {
        Self { tiles, block: Block { threads: threads as u32, shared_bytes: 0, cluster: 1 } }
    }

    /// The launches that cover the tiles within the hardware's limits: each one's first tile, and its grid.
    pub fn launches(&self) -> impl Iterator<Item = ([i64; 3], [u32; 3])> {
        let (tiles, cluster) = (self.tiles, i64::from(self.block.cluster));
        let limits = [i64::from(i32::MAX) / cluster * cluster, 65535, 65535];
        let starts = move |axis: usize| (0..tiles[axis]).step_by(limits[axis] as usize);
        let firsts = starts(2).flat_map(move |z| starts(1).flat_map(move |y| starts(0).map(move |x| [x, y, z])));
        firsts.map(move |first| (first, std::array::from_fn(|axis| limits[axis].min(tiles[axis] - first[axis]) as u32)))
    }
}

impl Target {
    pub fn gpu(&self) -> Option<&Device> {
        match self {
            Self::Gpu(device) => Some(device),
            Self::Cpu => None,
        }
    }
}

impl Device {
    /// The same GPU with only what a GeForce card from Ampere on has.
    pub fn as_portable(self) -> Self {
        let shared_bytes = self.shared_bytes.min(PORTABLE_SHARED_BYTES);
        Self { shared_bytes, pdl: false, hopper: false, clusters: [0; MAX_CLUSTER], ..self }
    }

    /// At least `shared_bytes`, and too much for more than `blocks` to share a multiprocessor. Under PDL blocks start
    /// wherever earlier kernels first make room, so they would crowd on one while another stood idle.
    pub fn shared_bytes_limiting_to(&self, blocks: i64, shared_bytes: i64) -> u32 {
        // The driver keeps 1 KB for each block.
        shared_bytes.max((self.shared_bytes + 1024) / (blocks + 1)) as u32
    }

    pub fn check_tensor_cores(&self) -> Verdict<()> {
        if self.architecture >= 80 { Ok(()) } else { Err("it needs compute capability 8.0") }
    }

    pub fn check_hopper(&self) -> Verdict<()> {
        if self.hopper { Ok(()) } else { Err("it needs a Hopper GPU, and the library's sm_90a code") }
    }
}

#[cfg(test)]
impl Device {
    const fn portable(architecture: u32, multiprocessors: i64, shared_kib: i64) -> Self {
        Self {
            architecture,
            multiprocessors,
            shared_bytes: shared_kib << 10,
            pdl: false,
            hopper: false,
            clusters: [0; 8],
        }
    }

    pub const T4: Self = Self::portable(75, 40, 64);
    pub const A100: Self = Self::portable(80, 108, 163);
    pub const RTX_4090: Self = Self::portable(89, 128, 99);
    pub const B200: Self = Self::portable(100, 148, 227);
    pub const H100: Self =
        Self { pdl: true, hopper: true, clusters: [132, 66, 39, 30, 22, 17, 15, 15], ..Self::portable(90, 132, 227) };
    pub const ALL: [Self; 5] = [Self::T4, Self::A100, Self::RTX_4090, Self::H100, Self::B200];
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_beyond_a_grid_go_to_further_launches() {
        let launches = |tiles| Grid::new(tiles, 32).launches().collect::<Vec<_>>();
        assert_eq!(launches([5, 6, 7]), [([0; 3], [5, 6, 7])]);
        assert_eq!(launches([1, 65537, 1]), [([0; 3], [1, 65535, 1]), ([0, 65535, 0], [1, 2, 1])]);
        assert_eq!(launches([1 << 31, 1, 1]), [([0; 3], [i32::MAX as u32, 1, 1]), ([i32::MAX.into(), 0, 0], [1; 3])]);
    }
}
