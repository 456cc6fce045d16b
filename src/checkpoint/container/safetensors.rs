//! Safetensors: an 8-byte length, a JSON header of that length, and the tensors' bytes.
//!
//! The `safetensors` crate builds many times the header's size, aborts if it cannot, and does not say which key failed.

use super::table::{Contents, Listing, Table};
use crate::base::{DType, Error, Result};
use crate::checkpoint::file;
use crate::checkpoint::json::{Json, MAX_JSON_BYTES};
use crate::checkpoint::message::{Clipped, in_key};
use crate::checkpoint::shape::Shape;
use crate::checkpoint::tensor::Element;
use std::ops::Range;

/// ComfyUI lists its quantized layers under this key of the metadata.
const COMFY_METADATA: &str = "_quantization_metadata";

static ELEMENTS: [Element; 22] = [
    Element::of(c"BF16", DType::BF16),
    Element::of(c"F32", DType::F32),
    Element::of(c"U8", DType::U8),
    Element::of(c"F8_E4M3", DType::E4M3),
    Element::of(c"F16", DType::F16),
    Element::of(c"F64", DType::F64),
    Element::of(c"F8_E5M2", DType::E5M2),
    Element::of(c"F8_E4M3FNUZ", DType::E4M3Fnuz),
    Element::of(c"F8_E8M0", DType::E8M0),
    Element::of(c"I8", DType::I8),
    Element::of(c"U16", DType::U16),
    Element::of(c"I16", DType::I16),
    Element::of(c"U32", DType::U32),
    Element::of(c"I32", DType::I32),
    Element::of(c"U64", DType::U64),
    Element::of(c"I64", DType::I64),
    Element::of(c"BOOL", DType::Bool),
    Element::foreign(c"F4", 4),
    Element::foreign(c"F6_E2M3", 6),
    Element::foreign(c"F6_E3M2", 6),
    Element::foreign(c"F8_E5M2FNUZ", 8),
    Element::foreign(c"C64", 64),
];

pub fn parse(bytes: &[u8]) -> Result<Contents> {
    let (header, data) = split(bytes).map_err(|error| match file::identify(bytes) {
        Some(what) if bytes.get(8) != Some(&b'{') => error!(Io, "it is not a safetensors file but {what}"),
        _ => error,
    })?;
    let header = Json::object(header).map_err(|error| error.within("its header"))?;
    let mut metadata = None;
    let table = Table::new(|store| {
        header.members(|key, value| {
            let key = key.text()?;
            if key == "__metadata__" {
                metadata = Some(value);
                return Ok(());
            }
            listing(&key, value).and_then(&mut *store).map_err(|error| in_key(&key, error))
        })
    })?;
    check_tiling(&table, data.len())?;
    let [comfy] = metadata.map_or(Ok([None]), |metadata| metadata.fields([COMFY_METADATA]))?;
    Ok(Contents { table, data_start: bytes.len() - data.len(), swizzled_by: comfy.map(|_| COMFY_METADATA) })
}

/// The header and the data.
fn split(bytes: &[u8]) -> Result<(&[u8], &[u8])> {
    let (length, rest) =
        bytes.split_first_chunk().ok_or_else(|| error!(Io, "it is truncated: {} bytes hold no header", bytes.len()))?;
    let length = u64::from_le_bytes(*length);
    ensure!(length <= MAX_JSON_BYTES, Io, "its header claims {length} bytes; safetensors allows {MAX_JSON_BYTES}");
    let parts = rest.split_at_checked(length as usize);
    parts.ok_or_else(|| error!(Io, "it is truncated: its header takes {length} bytes, and {} are there", rest.len()))
}

fn listing<'a>(key: &'a str, info: Json) -> Result<Listing<'a>> {
    let [Some(dtype), Some(sizes), Some(offsets)] = info.fields(["dtype", "shape", "data_offsets"])? else {
        return Err(error!(Io, "it must be an object with a dtype, a shape and data_offsets"));
    };
    let name = dtype.text()?;
    let element = ELEMENTS.iter().find(|element| element.name.to_bytes() == name.as_bytes());
    let element = element.ok_or_else(|| error!(Io, "unknown variant `{}` of dtype", Clipped(&name)))?;
    let not_counts =
        |what: &str, value: Json| -> Error { error!(Io, "its {what} is {value}; it must be a list of counts") };
    let [start, end]: [usize; 2] = offsets.pair().ok_or_else(|| not_counts("data_offsets", offsets))?;
    if !sizes.is_array() {
        return Err(not_counts("shape", sizes));
    }
    let mut shape = Shape::default();
    let mut bits = Some(element.bits);
    sizes.items(|size| {
        let size: usize = size.number().ok_or_else(|| not_counts("shape", sizes))?;
        bits = bits.and_then(|bits| bits.checked_mul(size));
        shape.push(i64::try_from(size).unwrap_or(i64::MAX));
        Ok(())
    })?;
    let fits = bits.is_some() && end.checked_sub(start).and_then(|bytes| bytes.checked_mul(8)) == bits;
    ensure!(fits, Io, "{element} {sizes} does not match its data offsets [{start}, {end}]");
    Ok(Listing { key, element, shape, bytes: start..end })
}

/// The tensors must cover the data, with no gap and no overlap.
fn check_tiling(table: &Table, data_bytes: usize) -> Result<()> {
    let range = |index: u32| table.entries()[index as usize].bytes.clone();
    let mut covered = 0;
    for index in table.in_file_order()? {
        let checked = check_follows(range(index), covered, data_bytes);
        checked.map_err(|error| in_key(table.key(index as usize), error))?;
        covered = range(index).end;
    }
    ensure!(covered == data_bytes, Io, "{} bytes follow its last tensor", data_bytes - covered);
    Ok(())
}

fn check_follows(Range { start, end }: Range<usize>, covered: usize, data_bytes: usize) -> Result<()> {
    ensure!(start == covered, Io, "it starts at byte {start}, but the tensor before it ends at {covered}");
    ensure!(
        end <= data_bytes,
        Io,
        "the file is truncated: the tensor ends at byte {end} of the data, which has {data_bytes}"
    );
    Ok(())
}
