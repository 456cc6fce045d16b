//! Writing GGUF files, sound or not.

use super::files::{Folder, Opened};
use mixprec::mxp_status;

/// The numbers of metadata's types.
pub const U8: u32 = 0;
pub const U16: u32 = 2;
pub const U32: u32 = 4;
pub const STRING: u32 = 8;
pub const ARRAY: u32 = 9;

/// The numbers of tensors' types.
pub const F32: u32 = 0;
pub const Q8_0: u32 = 8;

const ALIGNMENT: usize = 32;

pub fn string(text: impl AsRef<[u8]>) -> Vec<u8> {
    [&(text.as_ref().len() as u64).to_le_bytes(), text.as_ref()].concat()
}

pub fn array(item_type: u32, count: u64, items: &[u8]) -> Vec<u8> {
    [&item_type.to_le_bytes()[..], &count.to_le_bytes(), items].concat()
}

#[derive(Clone, Debug)]
pub struct Record {
    pub name: String,
    /// Innermost first.
    pub dimensions: Vec<u64>,
    pub number: u32,
    pub offset: u64,
}

#[derive(Clone, Default)]
pub struct Gguf {
    /// Each key, with its type and its value's bytes.
    pub metadata: Vec<(String, u32, Vec<u8>)>,
    pub records: Vec<Record>,
    pub data: Vec<u8>,
}

impl Gguf {
    pub fn with_value(mut self, key: &str, value_type: u32, value: impl AsRef<[u8]>) -> Self {
        self.metadata.push((key.into(), value_type, value.as_ref().into()));
        self
    }

    pub fn with_tensor(mut self, name: &str, number: u32, dimensions: &[u64], bytes: &[u8]) -> Self {
        self.data.resize(self.data.len().next_multiple_of(ALIGNMENT), 0);
        self.records.push(Record {
            name: name.into(),
            dimensions: dimensions.into(),
            number,
            offset: self.data.len() as u64,
        });
        self.data.extend(bytes);
        self
    }

    /// Makes it file `number`, from 0, of `count` that hold `tensors` in all.
    pub fn into_part(self, number: u16, count: u16, tensors: u32) -> Self {
        self.with_value("split.no", U16, number.to_le_bytes())
            .with_value("split.count", U16, count.to_le_bytes())
            .with_value("split.tensors.count", U32, tensors.to_le_bytes())
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = [*b"GGUF", 3u32.to_le_bytes()].concat();
        bytes.extend(
            [self.records.len(), self.metadata.len()].into_iter().flat_map(|count| (count as u64).to_le_bytes()),
        );
        for (key, value_type, value) in &self.metadata {
            bytes.extend([&string(key)[..], &value_type.to_le_bytes(), value].concat());
        }
        for Record { name, dimensions, number, offset } in &self.records {
            bytes.extend(string(name));
            bytes.extend((dimensions.len() as u32).to_le_bytes());
            bytes.extend(dimensions.iter().flat_map(|size| size.to_le_bytes()));
            bytes.extend(number.to_le_bytes());
            bytes.extend(offset.to_le_bytes());
        }
        bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
        bytes.extend(&self.data);
        bytes
    }

    pub fn open(&self) -> Result<Opened, mxp_status> {
        Folder::new().with("model.gguf", self.bytes()).open()
    }
}
