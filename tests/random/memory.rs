//! Where random calls keep their buffers, and what is in them.

use crate::support::{Backend, made, ok};
use mixprec::*;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::ptr::null_mut;
use std::sync::LazyLock;

pub const SLOT_BYTES: usize = 2 << 20;
/// At least a page.
const GUARD_BYTES: usize = 64 << 10;

/// A place for each buffer of a call: on a GPU an allocation, and on the CPU pages between two that cannot be touched.
pub struct Slots<'a> {
    pub backend: &'a Backend,
    starts: Vec<*mut u8>,
}

impl<'a> Slots<'a> {
    pub fn new(backend: &'a Backend) -> Self {
        Self { backend, starts: Vec::new() }
    }

    pub fn start(&mut self, index: usize) -> *mut u8 {
        while self.starts.len() <= index {
            self.starts.push(unsafe { self.allocate() });
        }
        self.starts[index]
    }

    unsafe fn allocate(&self) -> *mut u8 {
        if self.backend.is_gpu() {
            return made(|memory, _| mxp_malloc(memory, SLOT_BYTES, self.backend.stream)).cast();
        }
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let start = libc::mmap(null_mut(), SLOT_BYTES + 2 * GUARD_BYTES, libc::PROT_NONE, flags, -1, 0);
        assert_eq!(libc::mprotect(start.wrapping_add(GUARD_BYTES), SLOT_BYTES, libc::PROT_READ | libc::PROT_WRITE), 0);
        start.add(GUARD_BYTES).cast()
    }

    /// An address of the other side: the host's for a GPU, and for the CPU one that it cannot read, as a GPU's are.
    pub fn foreign(&mut self) -> *mut u8 {
        let on_host = contents(0).as_ptr().cast_mut().map_addr(|address| address.next_multiple_of(256));
        if self.backend.is_gpu() { on_host } else { self.start(0).wrapping_add(SLOT_BYTES) }
    }

    pub fn copy(&self, to: *mut u8, from: *const u8, bytes: usize) {
        ok(unsafe { mxp_memcpy(to.cast(), from.cast(), bytes, self.backend.stream) });
    }
}

impl Drop for Slots<'_> {
    fn drop(&mut self) {
        for start in &self.starts {
            match self.backend.is_gpu() {
                true => unsafe { mxp_free(start.cast(), self.backend.stream) },
                false => unsafe { libc::munmap(start.sub(GUARD_BYTES).cast(), SLOT_BYTES + 2 * GUARD_BYTES) },
            };
        }
    }
}

/// Two slots' worth of finite values that are not negative, or for type 0 of any bits.
pub fn contents(dtype: mxp_dtype) -> &'static [u8] {
    fn pool<const N: usize>(value: fn(&mut SmallRng) -> [u8; N]) -> Vec<u8> {
        let mut rng = SmallRng::seed_from_u64(N as u64);
        (0..2 * SLOT_BYTES / N).flat_map(|_| value(&mut rng)).collect()
    }
    static POOLS: LazyLock<[Vec<u8>; 7]> = LazyLock::new(|| {
        [
            pool::<8>(|rng| rng.random()),
            pool(|rng| rng.random::<f32>().to_le_bytes()),
            pool(|rng| half::f16::from_f32(rng.random()).to_le_bytes()),
            pool(|rng| half::bf16::from_f32(rng.random()).to_le_bytes()),
            pool(|rng| rng.random::<f64>().to_le_bytes()),
            pool(|rng| [rng.random_range(120..128)]),
            pool(|rng| [rng.random_range(0..0x3C)]),
        ]
    });
    &POOLS[match dtype {
        0..=MXP_DTYPE_F64 => dtype as usize,
        MXP_DTYPE_E8M0 => 5,
        _ => 6,
    }]
}
