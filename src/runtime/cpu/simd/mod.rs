//! The vector operations that kernels are written in, and a file for each instruction set's forms of them.

/// Makes each function `unsafe` and always inlined, so that it gains the features of the kernel that calls it.
macro_rules! inlined {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)+) => {
        $(#[inline(always)] unsafe fn $name($($argument: $type),*) $(-> $result)? $body)+
    };
}

/// A loop that is always unrolled, so that arrays indexed by its counter stay in registers and shifts are constants.
macro_rules! unrolled {
    ($counter:ident in [$($value:literal)+] $body:block) => {
        $({
            let $counter: usize = $value;
            $body
        })+
    };
}

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod operations;
mod portable;
#[cfg(test)]
mod tests;
mod vector;

pub use operations::{Bytes, MAX_LANES, Pairs, Simd};
pub use vector::Vector;
