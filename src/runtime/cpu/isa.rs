//! The CPU instruction sets that kernels are compiled for, and `with_isa!`, the one dispatcher.
//!
//! Plain loops are compiled once for each set. Where a kernel is written with intrinsics, it is a trait that each set's
//! marker type implements, so a new set does not compile until every such kernel has a form for it.

use crate::base::Verdict;
use std::ffi::CStr;

/// Every variant exists on every target, so that solver names do not vary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    /// With FMA and F16C.
    Avx2,
    /// What every CPU of the target has.
    Portable,
}

impl Isa {
    /// Best first.
    pub const ALL: [Self; 2] = [Self::Avx2, Self::Portable];

    pub fn best() -> Self {
        Self::ALL.into_iter().find(|isa| isa.check_supported().is_ok()).unwrap_or(Self::Portable)
    }

    pub fn check_supported(self) -> Verdict<()> {
        match self {
            Self::Avx2 if !has_avx2() => Err("this CPU lacks AVX2, FMA or F16C"),
            Self::Avx2 | Self::Portable => Ok(()),
        }
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Avx2 => "AVX2",
            Self::Portable => "portable",
        }
    }

    pub const fn solver_name(self) -> &'static CStr {
        match self {
            Self::Avx2 => c"cpu_avx2",
            Self::Portable => c"cpu_portable",
        }
    }
}

fn has_avx2() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

pub struct Portable;

#[cfg(target_arch = "x86_64")]
pub struct Avx2;

#[cfg(target_arch = "x86_64")]
impl Avx2 {
    #[target_feature(enable = "avx2,fma,f16c")]
    pub fn enable<R>(kernel: impl FnOnce() -> R) -> R {
        kernel()
    }
}

/// Evaluates `$body` compiled for an instruction set, with `$I`, if it is given, as that set's marker type. Only what is
/// inlined into the body gains the set's features, so mark its hot callees `#[inline(always)]`.
///
/// # Safety
/// This CPU supports the set.
macro_rules! with_isa {
    ($isa:expr, $($I:ident)? => $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::runtime::cpu::Isa::Avx2 => {
                $(type $I = $crate::runtime::cpu::isa::Avx2;)?
                $crate::runtime::cpu::isa::Avx2::enable(
                    #[inline(always)]
                    || $body,
                )
            }
            #[cfg(not(target_arch = "x86_64"))]
            $crate::runtime::cpu::Isa::Avx2 => unreachable!("only x86-64 supports AVX2"),
            $crate::runtime::cpu::Isa::Portable => {
                $(type $I = $crate::runtime::cpu::isa::Portable;)?
                $body
            }
        }
    };
    ($isa:expr, $body:expr) => {
        with_isa!($isa, => $body)
    };
}
