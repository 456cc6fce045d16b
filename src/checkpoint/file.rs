//! One safetensors file: an 8-byte length, a JSON header of that length, and the tensors' bytes.

use crate::base::{DType, Error, Result};
use memmap2::Mmap;
use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use serde_json::value::RawValue;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

/// The format's own limit on a header, applied to every piece of JSON that is read.
pub const MAX_JSON_BYTES: u64 = 100_000_000;

pub struct File {
    _map: Mmap,
}

/// A key's bytes, which live as long as its [`File`].
#[derive(Clone)]
pub struct Tensor {
    pub file: Arc<Path>,
    pub key: String,
    pub dtype: Dtype,
    pub shape: Vec<i64>,
    pub bytes: *const [u8],
}

/// Opens a regular file. Anything else is refused unopened, since opening a pipe would block.
pub fn open_regular(path: &Path) -> Result<fs::File> {
    ensure!(fs::metadata(path).map_err(io_error)?.is_file(), Io, "it is not a regular file");
    fs::File::open(path).map_err(io_error)
}

pub fn io_error(error: impl std::fmt::Display) -> Error {
    error!(Io, "{error}")
}

pub fn open(path: &Path) -> Result<(File, Vec<Tensor>)> {
    let read = || {
        // SAFETY: the caller of `mxp_checkpoint_open` promises that the file does not change while it is open.
        let map = unsafe { Mmap::map(&open_regular(path)?) }.map_err(io_error)?;
        let tensors = tensors(&path.into(), &map)?;
        Ok((File { _map: map }, tensors))
    };
    read().map_err(|error: Error| error.within(path.display()))
}

/// The header and the data.
fn split(bytes: &[u8]) -> Result<(&[u8], &[u8])> {
    for (start, what) in [
        (&b"version https://git-lfs"[..], "a Git LFS pointer; fetch the real file"),
        (b"GGUF", "a GGUF file"),
        (b"PK\x03\x04", "a zip or PyTorch archive"),
    ] {
        ensure!(
            !bytes.starts_with(start) || bytes.get(8) == Some(&b'{'),
            Io,
            "it is not a safetensors file but {what}"
        );
    }
    let (length, rest) =
        bytes.split_first_chunk().ok_or_else(|| error!(Io, "it is truncated: {} bytes hold no header", bytes.len()))?;
    let length = u64::from_le_bytes(*length);
    ensure!(length <= MAX_JSON_BYTES, Io, "its header claims {length} bytes; safetensors allows {MAX_JSON_BYTES}");
    let parts = rest.split_at_checked(length as usize);
    parts.ok_or_else(|| error!(Io, "it is truncated: its header takes {length} bytes, and {} are there", rest.len()))
}

/// The `safetensors` crate makes the same checks, but its errors do not say which key failed.
fn tensors(file: &Arc<Path>, bytes: &[u8]) -> Result<Vec<Tensor>> {
    let (header, data) = split(bytes)?;
    let header: BTreeMap<String, &RawValue> =
        serde_json::from_slice(header).map_err(|error| error!(Io, "its header is not a JSON object: {error}"))?;
    let mut infos = Vec::new();
    for (key, text) in header.into_iter().filter(|(key, _)| key != "__metadata__") {
        let info: TensorInfo = serde_json::from_str(text.get()).map_err(|error| error!(Io, "key '{key}': {error}"))?;
        infos.push((info, key));
    }
    infos.sort_by_key(|(info, _)| info.data_offsets);
    let (mut tensors, mut end) = (Vec::new(), 0);
    for (info, key) in infos {
        let bytes = locate(&info, end, data).map_err(|error| error.within(format_args!("key '{key}'")))?;
        end = info.data_offsets.1;
        let shape = info.shape.iter().map(|&size| i64::try_from(size).unwrap_or(i64::MAX)).collect();
        tensors.push(Tensor { file: file.clone(), key, dtype: info.dtype, shape, bytes });
    }
    ensure!(end == data.len(), Io, "{} bytes follow its last tensor", data.len() - end);
    Ok(tensors)
}

fn locate<'a>(info: &TensorInfo, previous_end: usize, data: &'a [u8]) -> Result<&'a [u8]> {
    let TensorInfo { dtype, shape, data_offsets: (start, end) } = info;
    let bits = shape.iter().try_fold(dtype.bitsize(), |bits, &size| bits.checked_mul(size));
    let fits = bits.is_some() && end.checked_sub(*start).and_then(|bytes| bytes.checked_mul(8)) == bits;
    ensure!(fits, Io, "{dtype} {shape:?} does not match its data offsets [{start}, {end}]");
    ensure!(*start == previous_end, Io, "it starts at byte {start}, but the tensor before it ends at {previous_end}");
    let bytes = data.get(*start..*end);
    bytes.ok_or_else(|| {
        error!(Io, "the file is truncated: the tensor ends at byte {end} of the data, which has {}", data.len())
    })
}

impl Tensor {
    /// Names the file and the key in an error.
    pub fn blame(&self, error: Error) -> Error {
        error.within(format_args!("{}: key '{}'", self.file.display(), self.key))
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: tensors are only used while their checkpoint is being opened, and its files are mapped.
        unsafe { &*self.bytes }
    }

    /// Checks the type, and the number of elements.
    pub fn holding(&self, dtype: Dtype, count: i64) -> Result<*const u8> {
        let fits = self.dtype == dtype && self.bytes.len() == count as usize * dtype.bitsize() / 8;
        self.expect(fits, format_args!("{count} values of {dtype}")).map(|()| self.bytes.cast())
    }

    pub fn expect(&self, fits: bool, wanted: std::fmt::Arguments) -> Result<()> {
        if fits {
            Ok(())
        } else {
            Err(self.blame(error!(Io, "it is {} {:?}; the weight needs {wanted}", self.dtype, self.shape)))
        }
    }

    pub fn element_type(&self) -> Result<DType> {
        Ok(match self.dtype {
            Dtype::F32 => DType::F32,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            Dtype::F64 => DType::F64,
            Dtype::F8_E4M3 => DType::E4M3,
            Dtype::F8_E5M2 => DType::E5M2,
            Dtype::F8_E4M3FNUZ => DType::E4M3Fnuz,
            Dtype::F8_E8M0 => DType::E8M0,
            Dtype::U8 => DType::U8,
            Dtype::I8 => DType::I8,
            Dtype::U16 => DType::U16,
            Dtype::I16 => DType::I16,
            Dtype::U32 => DType::U32,
            Dtype::I32 => DType::I32,
            Dtype::U64 => DType::U64,
            Dtype::I64 => DType::I64,
            Dtype::BOOL => DType::Bool,
            other => return Err(self.blame(error!(Unsupported, "its type, {other}, is not one that this library has"))),
        })
    }
}
