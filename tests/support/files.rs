//! Writing checkpoints, and opening them through the C interface.

use super::convert::{Placement, check_decoding, dequantize_args, output_for};
use super::{Backend, Buffer, data, made, ok, text};
use crate::reference::Float;
use mixprec::*;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs;
use std::path::{Path, PathBuf};

/// The path of a file or folder that one of the writers made.
pub fn written(name: &str) -> PathBuf {
    Path::new("tests/data/writers").join(name)
}

pub fn refusal(opened: Result<Opened, mxp_status>) -> mxp_status {
    opened.err().unwrap_or(MXP_OK)
}

/// A safetensors file's bytes. The header is padded to 8 bytes.
pub fn join(header: &Value, data: &[u8]) -> Vec<u8> {
    let header = header.to_string();
    let header = format!("{header:0$}", header.len().next_multiple_of(8));
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

/// Each key's dtype, shape and bytes, written in the keys' order with no regard for alignment.
#[derive(Default)]
pub struct File(pub BTreeMap<String, (String, Vec<usize>, Vec<u8>)>);

impl File {
    pub fn golden() -> Self {
        Self::read(data::CHECKPOINT.as_ref())
    }

    pub fn read(path: &Path) -> Self {
        let bytes = fs::read(path).unwrap();
        let tensors = safetensors::SafeTensors::deserialize(&bytes).unwrap();
        tensors
            .iter()
            .fold(Self::default(), |file, (key, t)| file.with(key, &t.dtype().to_string(), t.shape(), t.data()))
    }

    pub fn with(mut self, key: &str, dtype: &str, shape: &[usize], bytes: &[u8]) -> Self {
        self.0.insert(key.into(), (dtype.into(), shape.into(), bytes.into()));
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.bytes_after(json!({}))
    }

    pub fn bytes_with_metadata(&self, metadata: Value) -> Vec<u8> {
        self.bytes_after(json!({"__metadata__": metadata}))
    }

    fn bytes_after(&self, mut header: Value) -> Vec<u8> {
        let mut data = Vec::new();
        for (key, (dtype, shape, bytes)) in &self.0 {
            header[key] =
                json!({"dtype": dtype, "shape": shape, "data_offsets": [data.len(), data.len() + bytes.len()]});
            data.extend(bytes);
        }
        join(&header, &data)
    }

    pub fn open(&self) -> Result<Opened, mxp_status> {
        Folder::new().with("model.safetensors", self.bytes()).open()
    }
}

pub struct Folder(pub tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.0.path().join(name), contents).unwrap();
        self
    }

    pub fn open(&self) -> Result<Opened, mxp_status> {
        Opened::new(self.0.path())
    }
}

pub struct Opened(pub *mut mxp_checkpoint);

impl Opened {
    pub fn new(path: &Path) -> Result<Self, mxp_status> {
        let mut checkpoint = std::ptr::null_mut();
        match unsafe { mxp_checkpoint_open(CString::new(path.to_str().unwrap()).unwrap().as_ptr(), &mut checkpoint) } {
            MXP_OK => Ok(Self(checkpoint)),
            status => Err(status),
        }
    }

    pub fn names(&self) -> Vec<String> {
        let count = made(|count, _| unsafe { mxp_checkpoint_count(self.0, count) });
        (0..count).map(|index| text(made(|name, _| unsafe { mxp_checkpoint_name(self.0, index, name) }))).collect()
    }

    pub fn keys(&self) -> Vec<String> {
        let count = made(|count, _| unsafe { mxp_checkpoint_raw_count(self.0, count) });
        (0..count).map(|index| text(made(|key, _| unsafe { mxp_checkpoint_raw_key(self.0, index, key) }))).collect()
    }

    pub fn raw(&self, key: &str) -> mxp_raw_tensor {
        let key = CString::new(key).unwrap();
        made(|tensor, size| unsafe { mxp_checkpoint_raw_get(self.0, key.as_ptr(), tensor, size) })
    }

    pub fn metadata_keys(&self) -> Vec<String> {
        let count = made(|count, _| unsafe { mxp_checkpoint_metadata_count(self.0, count) });
        (0..count)
            .map(|index| text(made(|key, _| unsafe { mxp_checkpoint_metadata_key(self.0, index, key) })))
            .collect()
    }

    pub fn value(&self, key: &str) -> mxp_value {
        let key = CString::new(key).unwrap();
        made(|value, size| unsafe { mxp_checkpoint_metadata_get(self.0, key.as_ptr(), value, size) })
    }

    pub fn get(&self, name: &str) -> Result<mxp_weight, mxp_status> {
        let mut weight = made(|weight, size| unsafe { mxp_weight_init(weight, size) });
        match unsafe {
            mxp_checkpoint_get(self.0, CString::new(name).unwrap().as_ptr(), &mut weight, size_of::<mxp_weight>())
        } {
            MXP_OK => Ok(weight),
            status => Err(status),
        }
    }

    pub fn shape(&self, name: &str) -> Vec<i64> {
        let mut rank = 0;
        let sizes = made(|sizes, _| unsafe {
            mxp_checkpoint_shape(self.0, CString::new(name).unwrap().as_ptr(), sizes, &mut rank)
        });
        unsafe { std::slice::from_raw_parts(sizes, rank as usize) }.to_vec()
    }

    pub fn copy_to(&self, backend: &Backend, name: &str) -> (mxp_weight, Buffer) {
        let mapped = self.get(name).unwrap_or_else(|_| panic!("{}", super::last_error()));
        let bytes = made(|bytes, _| unsafe { mxp_weight_size(&mapped, bytes) });
        let memory = Buffer::poisoned(backend, bytes, 0);
        (
            made(|copy, size| unsafe { mxp_weight_copy(&mapped, memory.ptr(), bytes, copy, size, backend.stream) }),
            memory,
        )
    }

    /// From the mapped bytes, on the CPU.
    pub fn decode(&self, name: &str) -> Vec<f32> {
        let weight = self.get(name).unwrap();
        let out = output_for(&Backend::CPU, &weight, Float::F32, Placement::TIGHT);
        ok(unsafe { mxp_dequantize(&dequantize_args(&weight, Float::F32, &out), MXP_STREAM_HOST) });
        out.read()
    }

    pub fn check(&self, backend: &Backend, name: &str, float: Float, expected: &[f32]) {
        let (weight, _memory) = self.copy_to(backend, name);
        check_decoding(backend, &weight, float, Placement::TIGHT, expected);
        check_decoding(&Backend::CPU, &self.get(name).unwrap(), float, Placement::TIGHT, expected);
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        ok(unsafe { mxp_checkpoint_close(self.0) });
    }
}
