//! Checked sizes, strides and addresses.

use super::Result;

/// No buffer spans more elements than this, so its size in bytes, and any sum of a few such sizes, fits an `i64`.
pub const MAX_ELEMENTS: i64 = 1 << 56;

/// Checks a count or a stride.
#[inline]
pub fn count(name: &str, value: i64) -> Result<i64> {
    ensure!((0..=MAX_ELEMENTS).contains(&value), InvalidArgument, "{name} is {value}; it must be from 0 to 2^56");
    Ok(value)
}

/// Checks a count that kernels keep in 32 bits, with room to step past its end.
pub fn count_32(name: &str, value: i64) -> Result<i64> {
    ensure!(count(name, value)? <= (1 << 31) - 1024, Unsupported, "{name} is {value}; it may be at most 2^31 - 1024");
    Ok(value)
}

/// Checks several counts, each with its name.
pub fn check_counts(counts: &[(&str, i64)]) -> Result<()> {
    counts.iter().try_for_each(|&(name, value)| count(name, value).map(drop))
}

/// Checks the product of two counts.
#[inline]
pub fn product(what: &str, a: i64, b: i64) -> Result<i64> {
    let product = a.checked_mul(b).filter(|&product| product <= MAX_ELEMENTS);
    product.ok_or_else(|| error!(InvalidArgument, "{what} is {a} x {b}; it must be at most 2^56"))
}

/// `a / b` rounded up, for counts.
pub const fn ceil_div(a: i64, b: i64) -> i64 {
    (a + b - 1) / b
}

/// One axis of a strided buffer.
#[derive(Clone, Copy)]
pub struct Axis {
    pub stride_name: &'static str,
    pub stride: i64,
    pub length: i64,
}

impl Axis {
    pub const fn new(stride_name: &'static str, stride: i64, length: i64) -> Self {
        Self { stride_name, stride, length }
    }

    /// For an axis that has been checked, and so appears in no message.
    pub const fn unnamed(stride: i64, length: i64) -> Self {
        Self::new("", stride, length)
    }
}

/// Checks that the axes of an input stay addressable. Strides may overlap and broadcast.
#[inline]
pub fn check_input(axes: &[Axis]) -> Result<()> {
    for axis in axes.iter().filter(|axis| axis.stride != 0) {
        product(axis.stride_name, count(axis.stride_name, axis.stride)?, (axis.length - 1).max(0))?;
    }
    Ok(())
}

/// Checks the axes of an output whose innermost `run` elements are adjacent: no two elements may share an address.
pub fn check_output(run: i64, axes: &mut [Axis]) -> Result<()> {
    check_input(axes)?;
    if run == 0 || axes.iter().any(|axis| axis.length == 0) {
        return Ok(());
    }
    axes.sort_unstable_by_key(|axis| axis.stride);
    let mut span = run;
    for &Axis { stride_name, stride, length } in axes.iter().filter(|axis| axis.length > 1) {
        ensure!(stride >= span, InvalidArgument, "{stride_name} is {stride}; below {span} the output overlaps itself");
        span += stride * (length - 1);
    }
    Ok(())
}

/// The largest power of two, up to 16, that divides an address and the byte step of each axis that is stepped along.
pub fn alignment(address: usize, element_size: i64, axes: &[Axis]) -> i64 {
    let steps = axes.iter().filter(|axis| axis.length > 1).map(|axis| axis.stride.wrapping_mul(element_size));
    1 << steps.fold(address as i64 | 16, |bits, step| bits | step).trailing_zeros()
}

/// Checks a pointer that is about to be used for elements of `size` bytes.
pub fn check_pointer<T>(name: &str, pointer: *const T, size: i64) -> Result<()> {
    ensure!(!pointer.is_null(), InvalidArgument, "{name} is NULL; it is required when there is work to do");
    let aligned = pointer.addr() & (size as usize - 1) == 0;
    ensure!(aligned, InvalidArgument, "{name} is {pointer:p}; it must be aligned to its {size}-byte elements");
    Ok(())
}
