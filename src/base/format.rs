//! The ways in which a weight can be stored. docs/formats.md defines each.

use std::ffi::CStr;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Dense,
    Int8,
    Fp4,
    Nf4,
    Fp8Block,
    Mxfp4,
    Nvfp4,
}

impl Format {
    pub const fn name(self) -> &'static CStr {
        match self {
            Self::Dense => c"dense",
            Self::Int8 => c"int8",
            Self::Fp4 => c"fp4",
            Self::Nf4 => c"nf4",
            Self::Fp8Block => c"fp8_block",
            Self::Mxfp4 => c"mxfp4",
            Self::Nvfp4 => c"nvfp4",
        }
    }

    /// Whether it is one of bitsandbytes' formats, whose scales are an absmax that may be nested.
    pub const fn has_absmax(self) -> bool {
        matches!(self, Self::Int8 | Self::Fp4 | Self::Nf4)
    }

    /// Whether a byte holds two values.
    pub const fn is_4bit(self) -> bool {
        matches!(self, Self::Fp4 | Self::Nf4 | Self::Mxfp4 | Self::Nvfp4)
    }

    /// The block size, where the format fixes it.
    pub const fn fixed_blocksize(self) -> Option<i64> {
        match self {
            Self::Mxfp4 => Some(32),
            Self::Nvfp4 => Some(16),
            _ => None,
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name().to_string_lossy())
    }
}
