//! The floating-point environment that CPU kernels run in.

/// While it lives, this thread rounds to nearest, keeps subnormals and traps on nothing, whatever the caller set:
/// a program linked with `-ffast-math` flushes subnormals on every thread.
pub struct IeeeMode(control::Word);

impl IeeeMode {
    pub fn enter() -> Self {
        Self(control::replace(control::DEFAULT))
    }
}

impl Drop for IeeeMode {
    fn drop(&mut self) {
        control::replace(self.0);
    }
}

#[cfg(target_arch = "x86_64")]
mod control {
    pub type Word = u32;
    pub const DEFAULT: Word = 0x1F80;

    pub fn replace(word: Word) -> Word {
        let mut old: Word = 0;
        // SAFETY: both operands are live locals, and `word` is the default or came from this register.
        unsafe { std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut old, in(reg) &word, options(nostack)) };
        old
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    pub type Word = u64;
    pub const DEFAULT: Word = 0;

    pub fn replace(word: Word) -> Word {
        let old: Word;
        // SAFETY: `word` is the default or came from this register.
        unsafe { std::arch::asm!("mrs {}, fpcr", "msr fpcr, {}", out(reg) old, in(reg) word, options(nostack)) };
        old
    }
}
