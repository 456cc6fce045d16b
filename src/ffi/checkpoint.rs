//! Checkpoints.
//!
//! A checkpoint is mapped, not read: each weight is described over the file's own bytes. docs/checkpoints.md lists the
//! quantization schemes that are recognized.

use super::boundary::guard;
use super::marshal::{answer, required, text};
use super::status::mxp_status;
use super::weight::{mxp_weight, write_weight};
use crate::base::Result;
use crate::checkpoint::Checkpoint;
use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// An open checkpoint. Any number of threads may read one at once.
pub struct mxp_checkpoint(Checkpoint);

/// # Safety
/// `checkpoint` is NULL, or came from `mxp_checkpoint_open` and stays open while the result lives.
unsafe fn opened<'a>(checkpoint: *const mxp_checkpoint) -> Result<&'a Checkpoint> {
    required("checkpoint", checkpoint).map(|()| &(*checkpoint).0)
}

/// Maps a safetensors file, a shard index, or a model folder. The files must not change while they are open. A failure
/// gives NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_checkpoint_open(path: *const c_char, checkpoint: *mut *mut mxp_checkpoint) -> mxp_status {
    guard("mxp_checkpoint_open", || {
        answer("checkpoint", checkpoint, || Ok(std::ptr::null_mut()))?;
        let path = Path::new(OsStr::from_bytes(text("path", path)?.to_bytes()));
        answer("checkpoint", checkpoint, || Ok(Box::into_raw(Box::new(mxp_checkpoint(Checkpoint::open(path)?)))))
    })
}

/// Unmaps a checkpoint, which ends the life of its names, shapes and weights. NULL does nothing.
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
    guard("mxp_checkpoint_count", || answer("count", count, || Ok(opened(checkpoint)?.len() as i64)))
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
/// whose keys disagree gives `MXP_IO_ERROR`, and one in a scheme that the library lacks gives `MXP_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_checkpoint_get(
    checkpoint: *const mxp_checkpoint,
    name: *const c_char,
    weight: *mut mxp_weight,
    size: usize,
) -> mxp_status {
    let find = || Ok(opened(checkpoint)?.get(text("name", name)?)?.weight);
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
        let sizes = &opened(checkpoint)?.get(text("name", name)?)?.shape;
        answer("rank", rank, || Ok(sizes.len() as i64))?;
        answer("shape", shape, || Ok(sizes.as_ptr()))
    })
}
