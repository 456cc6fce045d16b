//! Software prefetching.

const LINE: usize = 64;

/// Asks for a line to be brought to the L2 cache. Any address will do.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults, and every CPU of the target has it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// Fetches a run of memory a few lines at a time, from within a kernel's loop. Loads in a burst would wait for each
/// other, and then leave memory idle while the kernel computes.
#[derive(Clone, Copy)]
pub struct Prefetcher {
    next: *const u8,
    end: *const u8,
    step: usize,
}

impl Prefetcher {
    pub const IDLE: Self = Self::new(std::ptr::null(), 0);

    /// `step` is in bytes.
    pub const fn new(start: *const u8, step: usize) -> Self {
        Self { next: start, end: start, step }
    }

    /// One that starts so much later.
    pub const fn after(self, bytes: usize) -> Self {
        Self::new(self.end.wrapping_add(bytes), self.step)
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        self.end = self.end.wrapping_add(self.step);
        while self.next < self.end {
            prefetch(self.next);
            self.next = self.next.wrapping_add(LINE);
        }
    }
}
