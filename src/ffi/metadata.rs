//! Checkpoint metadata.
//!
//! A GGUF file describes its model and its tokenizer with typed values under keys such as `llama.block_count`. They are
//! read in place, so no call here allocates. A safetensors checkpoint has no keys.

use super::boundary::guard;
use super::checkpoint::{mxp_checkpoint, opened};
use super::dtype::{DTYPES, MXP_DTYPE_BOOL, mxp_dtype};
use super::marshal::{Growing, answer, read, required, text, write};
use super::status::mxp_status;
use crate::base::{DType, Result};
use crate::checkpoint::{Array, Value, ValueType};
use std::ffi::{c_char, c_void};

/// What a value of the metadata is: one of the `MXP_VALUE_` constants.
pub type mxp_value_kind = i32;
/// A signed or unsigned integer of any width.
pub const MXP_VALUE_INTEGER: mxp_value_kind = 1;
/// An f32 or an f64.
pub const MXP_VALUE_REAL: mxp_value_kind = 2;
/// True or false.
pub const MXP_VALUE_BOOL: mxp_value_kind = 3;
/// A run of bytes, which is meant to be UTF-8 but is not checked.
pub const MXP_VALUE_STRING: mxp_value_kind = 4;
/// Items of one kind, which may be arrays too.
pub const MXP_VALUE_ARRAY: mxp_value_kind = 5;

/// A value of the metadata, or an item of an array. The checkpoint owns what it points to. The fields that its kind
/// lacks are 0.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_value {
    pub struct_size: usize,
    pub kind: mxp_value_kind,
    /// The kind of an array's items.
    pub item_kind: mxp_value_kind,
    /// The stored type of a number or a bool, or of an array's items if they are those.
    pub dtype: mxp_dtype,
    /// Always 0.
    pub reserved: i32,
    /// An integer, or a bool as 0 or 1. If `dtype` is u64, cast it to `uint64_t`.
    pub integer: i64,
    /// A real, or the nearest to an integer.
    pub real: f64,
    /// A string's bytes, with no NUL after them. For an array with a `dtype`, its items: little-endian, and at any
    /// alignment. For other arrays it is opaque.
    pub data: *const c_void,
    /// The size of `data`.
    pub bytes: usize,
    /// How many items an array has.
    pub count: i64,
}
growing!(mxp_value, oldest_size = 64);

fn describe(value: Value) -> mxp_value {
    let blank = mxp_value::zeroed();
    let tag = |dtype| DTYPES.tag(Some(dtype));
    let over = |kind, bytes: &[u8]| mxp_value { kind, data: bytes.as_ptr().cast(), bytes: bytes.len(), ..blank };
    match value {
        Value::Integer(dtype, value) => {
            mxp_value { kind: MXP_VALUE_INTEGER, dtype: tag(dtype), integer: value as i64, real: value as f64, ..blank }
        }
        Value::Real(dtype, real) => mxp_value { kind: MXP_VALUE_REAL, dtype: tag(dtype), real, ..blank },
        Value::Bool(value) => mxp_value { kind: MXP_VALUE_BOOL, dtype: MXP_DTYPE_BOOL, integer: value.into(), ..blank },
        Value::String(bytes) => over(MXP_VALUE_STRING, bytes),
        Value::Array(Array { item_type, count, bytes }) => {
            let (item_kind, dtype) = match item_type {
                ValueType::Scalar(dtype @ (DType::F32 | DType::F64)) => (MXP_VALUE_REAL, tag(dtype)),
                ValueType::Scalar(DType::Bool) => (MXP_VALUE_BOOL, MXP_DTYPE_BOOL),
                ValueType::Scalar(dtype) => (MXP_VALUE_INTEGER, tag(dtype)),
                ValueType::String => (MXP_VALUE_STRING, 0),
                ValueType::Array => (MXP_VALUE_ARRAY, 0),
            };
            mxp_value { item_kind, dtype, count: count as i64, ..over(MXP_VALUE_ARRAY, bytes) }
        }
    }
}

/// # Safety
/// If it is an array, its `data` is NULL or has its `bytes`, and outlives the result.
unsafe fn parse_array<'a>(array: &mxp_value) -> Result<Array<'a>> {
    let mxp_value { kind, count, .. } = *array;
    ensure!(kind == MXP_VALUE_ARRAY, InvalidArgument, "array.kind is {kind}; it must be MXP_VALUE_ARRAY");
    ensure!(count > 0, InvalidArgument, "array.count is {count}; it has no more items");
    required("array.data", array.data)?;
    ensure!(array.bytes <= isize::MAX as usize, InvalidArgument, "array is not as the library left it");
    let item_type = match array.item_kind {
        MXP_VALUE_STRING => ValueType::String,
        MXP_VALUE_ARRAY => ValueType::Array,
        _ => ValueType::Scalar(DTYPES.parse("array.dtype", array.dtype)?),
    };
    Ok(Array { item_type, count: count as u64, bytes: std::slice::from_raw_parts(array.data.cast(), array.bytes) })
}

fn check_room(name: &str, size: usize) -> Result<()> {
    let needed = mxp_value::OLDEST_SIZE;
    ensure!(size >= needed, Unsupported, "the size of {name} is given as {size}; the answer takes {needed} bytes");
    Ok(())
}

/// Sets an `mxp_value`'s `struct_size` to `size`, which is `sizeof *value`, and its other fields to 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_value_init(value: *mut mxp_value, size: usize) -> mxp_status {
    guard("mxp_value_init", || write("value", value, size, || Ok(Growing::zeroed())))
}

/// Gives the number of keys in the metadata. A split model's is that of its first file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_checkpoint_metadata_count(
    checkpoint: *const mxp_checkpoint,
    count: *mut i64,
) -> mxp_status {
    guard("mxp_checkpoint_metadata_count", || answer("count", count, || Ok(opened(checkpoint)?.value_count() as i64)))
}

/// Gives the metadata's key number `index`. Keys are sorted by their bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_checkpoint_metadata_key(
    checkpoint: *const mxp_checkpoint,
    index: i64,
    key: *mut *const c_char,
) -> mxp_status {
    guard("mxp_checkpoint_metadata_key", || answer("key", key, || Ok(opened(checkpoint)?.value_key(index)?.as_ptr())))
}

/// Describes the value under `key`. `size` is `sizeof *value`, which needs no initializing. A key that is not there gives
/// `MXP_NOT_FOUND`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_checkpoint_metadata_get(
    checkpoint: *const mxp_checkpoint,
    key: *const c_char,
    value: *mut mxp_value,
    size: usize,
) -> mxp_status {
    let find = || {
        check_room("value", size)?;
        opened(checkpoint)?.value(text("key", key)?).map(describe)
    };
    guard("mxp_checkpoint_metadata_get", || write("value", value, size, find))
}

/// Takes the first item off an array: describes it in `item`, whose size is `size`, and leaves `array` describing the
/// rest. Call it while `array->count` is above 0. The time does not depend on the array's length, and a copy of `array`
/// keeps its place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_value_next(array: *mut mxp_value, item: *mut mxp_value, size: usize) -> mxp_status {
    guard("mxp_value_next", || {
        let whole = read("array", array)?;
        required("item", item)?;
        ensure!(item != array, InvalidArgument, "item is array; it must be another struct");
        check_room("item", size)?;
        let (first, rest) = parse_array(&whole)?.split_first()?;
        write("item", item, size, || Ok(describe(first)))?;
        write("array", array, whole.struct_size, || Ok(describe(Value::Array(rest))))
    })
}
