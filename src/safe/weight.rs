//! A weight's descriptor, with the memory that it describes.

use super::error::{Error, Result, check, defaults};
use super::stream::{Memory, Stream};
use super::tags::Format;
use super::tensor::Tensor;
use crate::call::Loan;
use crate::ffi::*;
use std::ffi::c_void;
use std::ops::Range;

const SIZE: usize = size_of::<mxp_weight>();

/// A call that writes a weight into memory, such as `mxp_weight_copy`.
type Rewrite =
    unsafe extern "C" fn(*const mxp_weight, *mut c_void, usize, *mut mxp_weight, usize, mxp_stream) -> mxp_status;

enum Backing<'a> {
    Owned(Memory),
    Tensor(Tensor<'a>),
    /// A checkpoint's, or another weight's.
    Borrowed(Vec<Loan>),
}

/// A `[rows, cols]` matrix in any format, or a stack of them. It owns its buffers, or borrows them for `'a`.
pub struct Weight<'a> {
    raw: mxp_weight,
    stream: Stream,
    backing: Backing<'a>,
}

// SAFETY: the descriptor's pointers are into what the weight owns or borrows, which only `&mut self` lets a call write.
unsafe impl Send for Weight<'_> {}
// SAFETY: as above.
unsafe impl Sync for Weight<'_> {}

impl<'a> Weight<'a> {
    /// A contiguous `[rows, cols]` or `[experts, rows, cols]` tensor as an unquantized weight.
    pub fn dense(values: Tensor<'a>) -> Result<Self> {
        let view = values.view();
        let mut raw = shaped_like(&values)?;
        let (size, rank) = (raw.rows.saturating_mul(raw.cols), view.shape.len());
        if view.strides != [size, raw.cols, 1][3 - rank..] {
            return Err(Error::invalid(format!("the strides are {:?}; a dense weight is contiguous", view.strides)));
        }
        (raw.format, raw.data, raw.data_expert_stride) = (MXP_FORMAT_DENSE, view.pointer().cast(), size);
        Ok(Self { raw, stream: view.stream.clone(), backing: Backing::Tensor(values) })
    }

    /// A weight over buffers that something else holds.
    ///
    /// # Safety
    /// `raw` is initialized. The buffers that it describes are in the stream's memory, and nothing frees or writes them
    /// during `'a` or the work that is enqueued then.
    pub unsafe fn from_raw(raw: mxp_weight, stream: Stream) -> Self {
        let anywhere = Loan { address: 0, bytes: usize::MAX, is_writable: false };
        Self { raw, stream, backing: Backing::Borrowed(vec![anywhere]) }
    }

    /// The descriptor, for the C functions.
    pub fn raw(&self) -> &mxp_weight {
        &self.raw
    }

    /// Where it lies.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// How it is stored.
    pub fn format(&self) -> Format {
        Format::from_raw(self.raw.format).expect("the library describes only its own formats")
    }

    /// How many matrices are stacked, or 0 for a plain one.
    pub fn experts(&self) -> usize {
        self.raw.experts as usize
    }

    /// N, the outputs.
    pub fn rows(&self) -> usize {
        self.raw.rows as usize
    }

    /// K, the inputs.
    pub fn cols(&self) -> usize {
        self.raw.cols as usize
    }

    /// Some rows and columns, over the same buffers.
    pub fn view(&self, rows: Range<usize>, cols: Range<usize>) -> Result<Weight<'_>> {
        let [(row, rows), (col, cols)] = [rows, cols].map(|range| (range.start as i64, range.len() as i64));
        let mut raw = self.raw;
        // SAFETY: both descriptors are whole.
        check(unsafe { mxp_weight_view(&self.raw, row, rows, col, cols, &mut raw, SIZE) })?;
        let lent = self.loans().map(|loan| Loan { is_writable: false, ..loan }).collect();
        Ok(Weight { raw, stream: self.stream.clone(), backing: Backing::Borrowed(lent) })
    }

    /// A copy on `stream`, to or from the CPU. It returns when the copy is done.
    pub fn copy_to(&self, stream: &Stream) -> Result<Weight<'static>> {
        let on = if *stream == Stream::Host { &self.stream } else { stream };
        self.stream.synchronize()?;
        // SAFETY: a GPU stream copies between any two memories, and the source lasts until it has.
        let copy = unsafe { rewritten(&self.raw, stored_size(&self.raw)?, mxp_weight_copy, stream, on) };
        on.synchronize().and(copy)
    }

    /// The same values in the layout that multiplies fastest on its stream.
    pub fn repack(&self) -> Result<Weight<'static>> {
        let mut bytes = 0;
        // SAFETY: the weight is in its stream's memory.
        unsafe {
            check(mxp_weight_repack_size(&self.raw, self.stream.raw()?, &mut bytes))?;
            self.rewrite(bytes, mxp_weight_repack)
        }
    }

    /// A view's values as a weight of their own. The view must start on a block.
    pub fn shard(&self) -> Result<Weight<'static>> {
        let mut bytes = 0;
        // SAFETY: the weight is in its stream's memory.
        unsafe {
            check(mxp_weight_shard_size(&self.raw, &mut bytes))?;
            self.rewrite(bytes, mxp_weight_shard)
        }
    }

    /// Weights of one shape, format and stream as the experts of one stack.
    pub fn stack(weights: &[Self]) -> Result<Weight<'static>> {
        let stream = weights.first().map(Self::stream).filter(|first| weights.iter().all(|it| it.stream == **first));
        let stream = stream.ok_or_else(|| Error::invalid("a stack needs one or more weights on one stream"))?.clone();
        let all: Vec<_> = weights.iter().map(|weight| weight.raw).collect();
        let (count, mut bytes, mut raw) = (all.len() as i64, 0, all[0]);
        // SAFETY: the weights and the memory are the stream's, and last until it has done its work.
        unsafe {
            check(mxp_weight_stack_size(all.as_ptr(), count, SIZE, &mut bytes))?;
            let memory = Memory::new(&stream, bytes)?;
            check(mxp_weight_stack(
                all.as_ptr(),
                count,
                memory.pointer().cast(),
                bytes,
                &mut raw,
                SIZE,
                stream.raw()?,
            ))?;
            Ok(Weight { raw, stream, backing: Backing::Owned(memory) })
        }
    }

    /// # Safety
    /// `bytes` is what `call` needs.
    unsafe fn rewrite(&self, bytes: usize, call: Rewrite) -> Result<Weight<'static>> {
        rewritten(&self.raw, bytes, call, &self.stream, &self.stream)
    }

    pub(super) fn loans(&self) -> impl Iterator<Item = Loan> {
        match &self.backing {
            Backing::Owned(memory) => vec![memory.loan()],
            Backing::Tensor(tensor) => vec![tensor.view().loan],
            Backing::Borrowed(lent) => lent.clone(),
        }
        .into_iter()
    }
}

/// A descriptor with a tensor's shape and dtype, and nothing else.
pub(super) fn shaped_like(values: &Tensor) -> Result<mxp_weight> {
    let view = values.view();
    let (experts, rows, cols) = match view.shape[..] {
        [rows, cols] => (0, rows, cols),
        [experts, rows, cols] if experts > 0 => (experts, rows, cols),
        _ => return Err(Error::invalid(format!("the shape is {:?}; a weight is [experts?, rows, cols]", view.shape))),
    };
    Ok(mxp_weight { experts, rows, cols, dtype: view.dtype as i32, ..defaults(mxp_weight_init) })
}

/// A weight that is laid out for a call to encode into.
pub(super) fn placed(raw: &mxp_weight, stream: &Stream) -> Result<Weight<'static>> {
    // SAFETY: placing reads no buffer of `raw`.
    unsafe { rewritten(raw, stored_size(raw)?, mxp_weight_place, stream, stream) }
}

fn stored_size(raw: &mxp_weight) -> Result<usize> {
    let mut bytes = 0;
    // SAFETY: the descriptor is whole, and its buffers are not read.
    check(unsafe { mxp_weight_size(raw, &mut bytes) }).map(|()| bytes)
}

/// What `call`, run `on` a stream, writes into `bytes` of `stream`'s memory.
///
/// # Safety
/// `call` may read the weight's buffers there.
unsafe fn rewritten(
    from: &mxp_weight,
    bytes: usize,
    call: Rewrite,
    stream: &Stream,
    on: &Stream,
) -> Result<Weight<'static>> {
    let (memory, mut raw) = (Memory::new(stream, bytes)?, *from);
    check(call(from, memory.pointer().cast(), bytes, &mut raw, SIZE, on.raw()?))?;
    Ok(Weight { raw, stream: stream.clone(), backing: Backing::Owned(memory) })
}
