//! Checkpoints.
//!
//! A checkpoint is mapped, not read: each weight is described over the file's own bytes. docs/checkpoints.md lists the
//! quantization schemes that are recognized. The `raw` calls give the tensors as they are stored, for a caller that
//! serves a scheme itself.

use super::boundary::guard;
use super::dtype::{DTYPES, mxp_dtype};
use super::marshal::{Growing, answer, required, text, write};
use super::status::mxp_status;
use super::weight::{mxp_weight, write_weight};
use crate::base::Result;
use crate::checkpoint::Checkpoint;
use std::ffi::{OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// An open checkpoint. Any number of threads may read one at once.
pub struct mxp_checkpoint(Checkpoint);

/// # Safety
/// `checkpoint` is NULL, or came from `mxp_checkpoint_open` and stays open while the result lives.
pub(super) unsafe fn opened<'a>(checkpoint: *const mxp_checkpoint) -> Result<&'a Checkpoint> {
    required("checkpoint", checkpoint).map(|()| &(*checkpoint).0)
}

/// Maps a safetensors file, a shard index, a GGUF file with the others of its split set, or a model folder. The files
/// must not change while they are open. A failure gives NULL. A model whose quantization the library lacks still opens:
/// its weights are refused one by one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_checkpoint_open(path: *const c_char, checkpoint: *mut *mut mxp_checkpoint) -> mxp_status {
    guard("mxp_checkpoint_open", || {
        answer("checkpoint", checkpoint, || Ok(std::ptr::null_mut()))?;
        let path = Path::new(OsStr::from_bytes(text("path", path)?.to_bytes()));
        answer("checkpoint", checkpoint, || Ok(Box::into_raw(Box::new(mxp_checkpoint(Checkpoint::open(path)?)))))
    })
}

/// Unmaps a checkpoint, which ends the life of its names, shapes, weights and tensors. NULL does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_checkpoint_close(checkpoint: *mut mxp_checkpoint) -> mxp_status {
    guard("mxp_checkpoint_close", || {
        if !checkpoint.is_null() {
            drop(Box::from_raw(checkpoint));
        }
        Ok(())
    })
}

/// Gives the number of weights. A quantized weight and its scales count as one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_checkpoint_count(checkpoint: *const mxp_checkpoint, count: *mut i64) -> mxp_status {
    guard("mxp_checkpoint_count", || answer("count", count, || Ok(opened(checkpoint)?.weight_count() as i64)))
}

/// Gives the name of weight number `index`. Names are sorted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_checkpoint_name(
    checkpoint: *const mxp_checkpoint,
    index: i64,
    name: *mut *const c_char,
) -> mxp_status {
    guard("mxp_checkpoint_name", || answer("name", name, || Ok(opened(checkpoint)?.name(index)?.as_ptr())))
}

/// Describes a weight over the mapped, read-only bytes, which may be at any alignment: use it on `MXP_STREAM_HOST`, or
/// move it with `mxp_weight_copy`. A vector is one row, and the axes before the last two are the experts. A weight
/// whose keys disagree gives `MXP_IO_ERROR`, and one that a key or a setting changes in a way that the library lacks
/// gives `MXP_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_checkpoint_get(
    checkpoint: *const mxp_checkpoint,
    name: *const c_char,
    weight: *mut mxp_weight,
    size: usize,
) -> mxp_status {
    let find = || opened(checkpoint)?.weight(text("name", name)?);
    guard("mxp_checkpoint_get", || write_weight("weight", weight, size, find))
}

/// Gives a weight's shape before it was quantized, as `rank` sizes that the checkpoint owns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_checkpoint_shape(
    checkpoint: *const mxp_checkpoint,
    name: *const c_char,
    shape: *mut *const i64,
    rank: *mut i64,
) -> mxp_status {
    guard("mxp_checkpoint_shape", || {
        required("shape", shape)?;
        let sizes = opened(checkpoint)?.shape(text("name", name)?)?;
        answer("rank", rank, || Ok(sizes.len() as i64))?;
        answer("shape", shape, || Ok(sizes.as_ptr()))
    })
}

/// One tensor as its file stores it, with no scale applied and no meaning given. The checkpoint owns all that it points
/// to.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_raw_tensor {
    pub struct_size: usize,
    /// The mapped, read-only bytes, in host memory, at any alignment: little-endian and row-major, with no padding.
    pub data: *const c_void,
    pub bytes: usize,
    /// `rank` sizes, outermost first. They count the stored type's values, so with U8 a pair of 4-bit codes is one.
    /// GGUF's count decoded values, not blocks.
    pub shape: *const i64,
    pub rank: i64,
    /// The stored type as the kind of file spells it, such as "BF16", "F8_E4M3" or "Q4_K". It is always set.
    pub type_name: *const c_char,
    /// The path of the file that holds it.
    pub file: *const c_char,
    /// Where `data` starts in that file, for a caller that reads it by other means.
    pub file_offset: i64,
    /// The same type as one of the library's, or 0 if it has none for it.
    pub dtype: mxp_dtype,
    /// Always 0.
    pub reserved: i32,
}
growing!(mxp_raw_tensor, oldest_size = 72);

/// Sets an `mxp_raw_tensor`'s `struct_size` to `size`, which is `sizeof *tensor`, and its other fields to 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_raw_tensor_init(tensor: *mut mxp_raw_tensor, size: usize) -> mxp_status {
    guard("mxp_raw_tensor_init", || write("tensor", tensor, size, || Ok(Growing::zeroed())))
}

/// Gives the number of stored tensors. A quantized weight's codes and each of its scales count apart.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_checkpoint_raw_count(checkpoint: *const mxp_checkpoint, count: *mut i64) -> mxp_status {
    guard("mxp_checkpoint_raw_count", || answer("count", count, || Ok(opened(checkpoint)?.tensor_count() as i64)))
}

/// Gives the key of stored tensor number `index`. Keys are sorted by their bytes, so a layer's are adjacent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_checkpoint_raw_key(
    checkpoint: *const mxp_checkpoint,
    index: i64,
    key: *mut *const c_char,
) -> mxp_status {
    guard("mxp_checkpoint_raw_key", || answer("key", key, || Ok(opened(checkpoint)?.key(index)?.as_ptr())))
}

/// Describes the tensor stored under `key`, even where `mxp_checkpoint_get` refuses its weight or the whole model.
/// `size` is `sizeof *tensor`, which needs no initializing. A key that is not there gives `MXP_NOT_FOUND`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_checkpoint_raw_get(
    checkpoint: *const mxp_checkpoint,
    key: *const c_char,
    tensor: *mut mxp_raw_tensor,
    size: usize,
) -> mxp_status {
    let describe = || {
        let needed = mxp_raw_tensor::OLDEST_SIZE;
        ensure!(size >= needed, Unsupported, "the size of tensor is given as {size}; the answer takes {needed} bytes");
        let stored = opened(checkpoint)?.tensor(text("key", key)?)?;
        Ok(mxp_raw_tensor {
            struct_size: size,
            data: stored.bytes.as_ptr().cast(),
            bytes: stored.bytes.len(),
            shape: stored.shape.as_ptr(),
            rank: stored.rank as i64,
            type_name: stored.element.name.as_ptr(),
            file: stored.origin.path.as_ptr().cast(),
            file_offset: stored.file_offset as i64,
            dtype: DTYPES.tag(stored.element.dtype),
            reserved: 0,
        })
    };
    guard("mxp_checkpoint_raw_get", || write("tensor", tensor, size, describe))
}
