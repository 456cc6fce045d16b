//! The CPU instruction sets that kernels are compiled for, and the macros that dispatch to them.
//!
//! `with_isa!` compiles a body once for each width of vector. The sets that only add a dot product share that code, and
//! `with_bytes!` and `with_pairs!` compile the few kernels that gain from one.

use crate::base::Verdict;
use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Every variant exists on every target, so that solver names do not vary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    /// With VNNI too.
    Avx512Bf16,
    Avx512Vnni,
    /// F, BW, DQ and VL.
    Avx512,
    /// With FMA and F16C.
    Avx2,
    /// With the dot product of bytes too.
    NeonBf16,
    NeonDot,
    Neon,
    /// What every CPU of the target has.
    Portable,
}

/// Whether this CPU is of an architecture, and has all of some features.
macro_rules! has {
    ($arch:literal, $detected:ident: $($feature:tt),+) => {{
        #[cfg(target_arch = $arch)]
        let found = $(std::arch::$detected!($feature))&&+;
        #[cfg(not(target_arch = $arch))]
        let found = false;
        found
    }};
}

impl Isa {
    /// Best first.
    pub const ALL: [Self; 8] = [
        Self::Avx512Bf16,
        Self::Avx512Vnni,
        Self::Avx512,
        Self::Avx2,
        Self::NeonBf16,
        Self::NeonDot,
        Self::Neon,
        Self::Portable,
    ];

    /// The first that this CPU supports, from the one that `MIXPREC_CPU` names on. The variable is read once.
    pub fn best() -> Self {
        static INDEX: AtomicUsize = AtomicUsize::new(usize::MAX);
        Self::ALL.get(INDEX.load(Relaxed)).copied().unwrap_or_else(|| {
            let first = Self::ALL.iter().position(|isa| isa.is_named_by_environment()).unwrap_or(0);
            let best = Self::ALL[first..].iter().copied().find(|isa| isa.check_supported().is_ok());
            let best = best.unwrap_or(Self::Portable);
            INDEX.store(best as usize, Relaxed);
            best
        })
    }

    fn is_named_by_environment(self) -> bool {
        // SAFETY: the name is a C string, and the answer is NULL or one. `std::env` would take a lock, which a forked
        // child may find held.
        unsafe {
            let value = libc::getenv(c"MIXPREC_CPU".as_ptr());
            !value.is_null() && CStr::from_ptr(value) == &self.solver_name()["cpu_".len()..]
        }
    }

    pub fn check_supported(self) -> Verdict<()> {
        let (base, found, lack) = match self {
            Self::Avx512Bf16 => (
                Self::Avx512Vnni,
                has!("x86_64", is_x86_feature_detected: "avx512bf16"),
                "this CPU lacks AVX-512 with VNNI and BF16",
            ),
            Self::Avx512Vnni => (
                Self::Avx512,
                has!("x86_64", is_x86_feature_detected: "avx512vnni"),
                "this CPU lacks AVX-512 with VNNI",
            ),
            Self::Avx512 => (
                Self::Avx2,
                has!("x86_64", is_x86_feature_detected: "avx512f", "avx512bw", "avx512dq", "avx512vl"),
                "this CPU lacks AVX-512 F, BW, DQ or VL",
            ),
            Self::Avx2 => (
                Self::Portable,
                has!("x86_64", is_x86_feature_detected: "avx2", "fma", "f16c"),
                "this CPU lacks AVX2, FMA or F16C",
            ),
            Self::NeonBf16 => (
                Self::NeonDot,
                has!("aarch64", is_aarch64_feature_detected: "bf16"),
                "this CPU lacks NEON with dot products and BF16",
            ),
            Self::NeonDot => (
                Self::Neon,
                has!("aarch64", is_aarch64_feature_detected: "dotprod"),
                "this CPU lacks NEON with dot products",
            ),
            Self::Neon => (Self::Portable, cfg!(target_arch = "aarch64"), "this CPU lacks NEON"),
            Self::Portable => return Ok(()),
        };
        if found && base.check_supported().is_ok() { Ok(()) } else { Err(lack) }
    }

    /// Whether `with_pairs!` can run.
    pub const fn has_pairs(self) -> bool {
        matches!(self, Self::Avx512Bf16 | Self::NeonBf16)
    }

    pub const fn name(self) -> &'static str {
        self.names().0
    }

    pub const fn solver_name(self) -> &'static CStr {
        self.names().1
    }

    const fn names(self) -> (&'static str, &'static CStr) {
        match self {
            Self::Avx512Bf16 => ("AVX-512 BF16", c"cpu_avx512_bf16"),
            Self::Avx512Vnni => ("AVX-512 VNNI", c"cpu_avx512_vnni"),
            Self::Avx512 => ("AVX-512", c"cpu_avx512"),
            Self::Avx2 => ("AVX2", c"cpu_avx2"),
            Self::NeonBf16 => ("NEON BF16", c"cpu_neon_bf16"),
            Self::NeonDot => ("NEON dot-product", c"cpu_neon_dot"),
            Self::Neon => ("NEON", c"cpu_neon"),
            Self::Portable => ("portable", c"cpu_portable"),
        }
    }
}

/// Declares marker types, each with a function that runs a kernel with its features enabled.
macro_rules! markers {
    ($($Marker:ident, $arch:literal: $features:literal;)+) => {$(
        #[cfg(target_arch = $arch)]
        pub struct $Marker;

        #[cfg(target_arch = $arch)]
        impl $Marker {
            #[inline]
            #[target_feature(enable = $features)]
            pub fn enable<R>(kernel: impl FnOnce() -> R) -> R {
                kernel()
            }
        }
    )+};
}

markers! {
    Avx512Bf16, "x86_64": "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512bf16";
    Avx512Vnni, "x86_64": "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni";
    Avx512, "x86_64": "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl";
    Avx2, "x86_64": "avx2,fma,f16c";
    NeonBf16, "aarch64": "bf16";
    NeonDot, "aarch64": "dotprod";
    Neon, "aarch64": "neon";
}

pub struct Portable;

/// Evaluates `$body` with the features of `$Features`, and with `$I` as `$Marker`.
macro_rules! enabled {
    ($Features:ident, $I:ident = $Marker:ident => $body:expr) => {{
        type $I = $crate::runtime::cpu::isa::$Marker;
        $crate::runtime::cpu::isa::$Features::enable(
            #[inline(always)]
            || $body,
        )
    }};
}

/// Matches an instruction set to the first marker type that lists it.
macro_rules! dispatch {
    ($isa:expr, $I:ident => $body:expr; $($arch:literal: $($Variant:ident)|+ => $Marker:ident),+) => {
        match $isa {
            $(
                #[cfg(target_arch = $arch)]
                $($crate::runtime::cpu::Isa::$Variant)|+ => enabled!($Marker, $I = $Marker => $body),
            )+
            _ => {
                type $I = $crate::runtime::cpu::isa::Portable;
                $body
            }
        }
    };
}

/// Evaluates `$body` compiled for an instruction set, with `$I`, if it is given, as the marker type that is its `Simd`.
/// Only what is inlined into the body gains the set's features, so mark its hot callees `#[inline(always)]`.
///
/// # Safety
/// This CPU supports the set.
macro_rules! with_isa {
    ($isa:expr, $I:ident => $body:expr) => {
        dispatch!($isa, $I => $body;
            "x86_64": Avx512Bf16 | Avx512Vnni | Avx512 => Avx512,
            "x86_64": Avx2 => Avx2,
            "aarch64": NeonBf16 | NeonDot | Neon => Neon)
    };
    ($isa:expr, $body:expr) => {
        with_isa!($isa, _Unused => $body)
    };
}

/// The same, with `$B` as the set's best `Bytes`.
macro_rules! with_bytes {
    ($isa:expr, $B:ident => $body:expr) => {
        dispatch!($isa, $B => $body;
            "x86_64": Avx512Bf16 | Avx512Vnni => Avx512Vnni,
            "x86_64": Avx512 => Avx512,
            "x86_64": Avx2 => Avx2,
            "aarch64": NeonBf16 | NeonDot => NeonDot,
            "aarch64": Neon => Neon)
    };
}

/// The same, with `$S` as the target's `Pairs`.
///
/// # Safety
/// This CPU supports a set that [has them](Isa::has_pairs).
macro_rules! with_pairs {
    ($S:ident => $body:expr) => {{
        #[cfg(target_arch = "x86_64")]
        let result = enabled!(Avx512Bf16, $S = Avx512 => $body);
        #[cfg(target_arch = "aarch64")]
        let result = enabled!(NeonBf16, $S = Neon => $body);
        result
    }};
}
