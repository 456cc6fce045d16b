//! Reading and writing the caller's host memory: growing structs, numbers and strings.

use crate::base::Result;
use crate::runtime::checking::check_host_value;
use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::{ptr, slice};

/// No struct will grow this far, so a larger `struct_size` is uninitialized memory.
const MAX_STRUCT_SIZE: usize = 4096;

/// A public struct that starts with `struct_size`.
///
/// # Safety
/// It has no padding, and any bytes are a valid value.
pub(super) unsafe trait Growing: Copy {
    /// Its size in the first release that had it. Fields added since read as zero.
    const OLDEST_SIZE: usize;

    fn zeroed() -> Self {
        // SAFETY: the trait's contract.
        unsafe { MaybeUninit::zeroed().assume_init() }
    }
}

/// Stands after each public struct, with its size in the first release that had it. That number never changes.
macro_rules! growing {
    ($name:ident, oldest_size = $size:literal) => {
        // SAFETY: the fields are numbers and pointers, and `tests/abi` compiles the header with -Wpadded.
        unsafe impl $crate::ffi::marshal::Growing for $name {
            const OLDEST_SIZE: usize = $size;
        }
        const _: () = assert!(size_of::<$name>() >= $size);
    };
}

pub(super) fn required<T>(name: &str, pointer: *const T) -> Result<()> {
    ensure!(!pointer.is_null(), InvalidArgument, "{name} is NULL; it is required");
    Ok(())
}

pub(super) fn reserved(value: i32) -> Result<()> {
    ensure!(value == 0, Unsupported, "args.reserved is {value}; this version of the library knows only 0");
    Ok(())
}

/// Copies in a struct of the caller's size, older or newer than the library's.
///
/// # Safety
/// `pointer` is NULL, or readable for as many bytes as its `struct_size` says, at any alignment.
pub(super) unsafe fn read<T: Growing>(name: &str, pointer: *const T) -> Result<T> {
    required(name, pointer)?;
    check_host_value(name, pointer.cast::<usize>())?;
    let size = pointer.cast::<usize>().read_unaligned();
    let oldest = T::OLDEST_SIZE;
    let plausible = (oldest..=MAX_STRUCT_SIZE).contains(&size);
    ensure!(
        plausible,
        InvalidArgument,
        "{name}.struct_size is {size}; it must be the struct's size, at least {oldest}"
    );
    let (known, unknown) = slice::from_raw_parts(pointer.cast::<u8>(), size).split_at(size.min(size_of::<T>()));
    if let Some(index) = unknown.iter().position(|&byte| byte != 0) {
        let offset = known.len() + index;
        return Err(error!(
            Unsupported,
            "{name} sets a field at byte {offset}, which this version of the library lacks"
        ));
    }
    let mut value = T::zeroed();
    ptr::copy_nonoverlapping(known.as_ptr(), (&raw mut value).cast(), known.len());
    Ok(value)
}

/// Copies in an element of an array of structs, whose `size` is given in a field named after it.
///
/// # Safety
/// `array` has more than `index` elements of `size` bytes, each as [`read`] needs it.
pub(super) unsafe fn read_element<T: Growing>(name: &str, array: *const T, index: usize, size: usize) -> Result<T> {
    let pointer = array.wrapping_byte_add(index * size);
    let value = read(name, pointer)?;
    let own = pointer.cast::<usize>().read_unaligned();
    ensure!(own == size, InvalidArgument, "{name}_size is {size}; it must be each {name}'s struct_size, {own}");
    Ok(value)
}

/// Computes a struct and writes exactly `size` bytes of it, with `size` as its `struct_size`. `compute` runs only if
/// there is somewhere to write.
///
/// # Safety
/// `out` is NULL, or writable for `size` bytes, at any alignment.
pub(super) unsafe fn write<T: Growing>(
    name: &str,
    out: *mut T,
    size: usize,
    compute: impl FnOnce() -> Result<T>,
) -> Result<()> {
    required(name, out)?;
    let plausible = (size_of::<usize>()..=MAX_STRUCT_SIZE).contains(&size);
    ensure!(plausible, InvalidArgument, "the size of {name} is given as {size}; it must be sizeof the struct");
    let value = compute()?;
    out.cast::<u8>().write_bytes(0, size);
    ptr::copy_nonoverlapping((&raw const value).cast::<u8>(), out.cast(), size.min(size_of::<T>()));
    out.cast::<usize>().write_unaligned(size);
    Ok(())
}

/// Computes a value and stores it. `compute` runs only if there is somewhere to store it.
///
/// # Safety
/// `out` is NULL, or writable, at any alignment.
pub(super) unsafe fn answer<T>(name: &str, out: *mut T, compute: impl FnOnce() -> Result<T>) -> Result<()> {
    required(name, out)?;
    out.write_unaligned(compute()?);
    Ok(())
}

/// A number in host memory, unless the pointer is NULL.
///
/// # Safety
/// `pointer` is NULL, or readable, at any alignment.
pub(super) unsafe fn optional_value<T>(name: &str, pointer: *const T) -> Result<Option<T>> {
    (!pointer.is_null()).then(|| check_host_value(name, pointer).map(|()| pointer.read_unaligned())).transpose()
}

/// # Safety
/// `pointer` is NULL, or a string that ends in a NUL and outlives the result.
pub(super) unsafe fn optional_text<'a>(pointer: *const c_char) -> Option<&'a CStr> {
    (!pointer.is_null()).then(|| CStr::from_ptr(pointer))
}

/// # Safety
/// `pointer` is NULL, which is refused, or a string that ends in a NUL and outlives the result.
pub(super) unsafe fn text<'a>(name: &str, pointer: *const c_char) -> Result<&'a CStr> {
    required(name, pointer).map(|()| CStr::from_ptr(pointer))
}
