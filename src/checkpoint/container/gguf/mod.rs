//! GGUF: a magic word and a version, typed metadata, a list of tensors, and then their bytes, each tensor aligned.
//!
//! Nothing gives the header's length, so it is walked once to find the data. Every count is checked against the bytes
//! that remain before anything is allocated for it.

mod cursor;
pub mod metadata;
mod types;
pub mod value;

use super::table::{Contents, Listing, Table};
use crate::base::Result;
use crate::checkpoint::file;
use crate::checkpoint::message::in_key;
use crate::checkpoint::shape::Shape;
use crate::checkpoint::tensor::Element;
use cursor::Cursor;
use metadata::Metadata;
use std::ops::Range;

pub const MAGIC: &[u8] = b"GGUF";

const ALIGNMENT_KEY: &str = "general.alignment";
const DEFAULT_ALIGNMENT: i128 = 32;
const MAX_DIMENSIONS: u32 = 4;
/// Of tensors, and of keys. Real files have a few thousand.
const MAX_COUNT: u64 = 1 << 20;
/// A name's length, a rank, a type and an offset.
const LEAST_RECORD_BYTES: usize = 24;

/// What the header says of a tensor.
struct Record<'a> {
    key: &'a str,
    element: &'static Element,
    shape: Shape,
    /// Where the number of its type is, in the file.
    type_offset: usize,
    /// From the data's start.
    offset: u64,
}

pub fn parse(file: &[u8]) -> Result<(Contents, Metadata)> {
    let mut cursor = Cursor::new(file);
    check_version(&mut cursor)?;
    let tensor_count = cursor.u64()?;
    let key_count = cursor.u64()?;
    for (count, what) in [(tensor_count, "tensors"), (key_count, "metadata keys")] {
        ensure!(count <= MAX_COUNT, Io, "it claims {count} {what}; the limit is {MAX_COUNT}");
    }
    let metadata = Metadata::read(&mut cursor, key_count)?;
    let alignment = alignment(&metadata, file)?;
    cursor.check_room(tensor_count, LEAST_RECORD_BYTES, "tensors")?;
    let records = cursor;
    (0..tensor_count).try_for_each(|_| Record::read(&mut cursor).map(drop))?;
    let data_start = cursor.offset.next_multiple_of(alignment);
    let table = Table::new(|store| {
        let mut cursor = records;
        (0..tensor_count).try_for_each(|_| {
            let record = Record::read(&mut cursor)?;
            let Record { key, element, shape, .. } = record;
            let bytes = record.bytes(data_start, alignment, file.len()).map_err(|error| in_key(key, error))?;
            store(Listing { key, element, shape, bytes })
        })
    })?;
    check_distinct(&table)?;
    Ok((Contents { table, data_start: 0, swizzled_by: None }, metadata))
}

fn check_version(cursor: &mut Cursor) -> Result<()> {
    if let Some(what) = file::identify(cursor.rest()).filter(|_| !cursor.rest().starts_with(MAGIC)) {
        return Err(error!(Io, "it is not a GGUF file but {what}"));
    }
    ensure!(cursor.bytes(4)? == MAGIC, Io, "it is not a GGUF file: it does not start with 'GGUF'");
    let version = cursor.u32()?;
    ensure!(version == 0 || version & 0xFFFF != 0, Unsupported, "it is big-endian; this library reads little-endian");
    ensure!(matches!(version, 2 | 3), Unsupported, "its GGUF version is {version}; this library reads 2 and 3");
    Ok(())
}

fn alignment(metadata: &Metadata, file: &[u8]) -> Result<usize> {
    let given = metadata.integer(file, ALIGNMENT_KEY)?.unwrap_or(DEFAULT_ALIGNMENT);
    let alignment = u32::try_from(given).ok().filter(|alignment| alignment.is_power_of_two());
    let refusal = || in_key(ALIGNMENT_KEY, error!(Io, "it is {given}; it must be a power of two below 2^32"));
    alignment.map(|alignment| alignment as usize).ok_or_else(refusal)
}

impl<'a> Record<'a> {
    fn read(cursor: &mut Cursor<'a>) -> Result<Self> {
        let key = cursor.name()?;
        let mut rest = || {
            let shape = read_shape(cursor)?;
            let type_offset = cursor.offset;
            let element = types::element(cursor.u32()?);
            Ok(Self { key, element, shape, type_offset, offset: cursor.u64()? })
        };
        rest().map_err(|error| in_key(key, error))
    }

    /// Where it is in the file.
    fn bytes(&self, data_start: usize, alignment: usize, file_bytes: usize) -> Result<Range<usize>> {
        let Self { element, offset, .. } = *self;
        if element.is_unknown() {
            return Ok(self.type_offset..self.type_offset + size_of::<u32>());
        }
        let (cols, outer) = self.shape.split_last().unwrap_or((&1, &[]));
        let block = element.values as i64;
        ensure!(cols % block == 0, Io, "its rows have {cols} values; {element} needs a multiple of {block}");
        ensure!(offset % alignment as u64 == 0, Io, "its offset, {offset}, is not a multiple of {alignment}");
        let row_bytes = (cols / block) as u128 * (element.bits / 8) as u128;
        let size = outer.iter().fold(row_bytes, |size, &side| size.saturating_mul(side as u128));
        ensure!(size <= i64::MAX as u128, Io, "the size of its shape, {:?}, overflows", &*self.shape);
        let start = data_start as u128 + u128::from(offset);
        let end = start + size;
        ensure!(
            end <= file_bytes as u128,
            Io,
            "the file is truncated: the tensor ends at byte {end}, and the file has {file_bytes}"
        );
        Ok(start as usize..end as usize)
    }
}

/// GGUF lists the innermost dimension first.
fn read_shape(cursor: &mut Cursor) -> Result<Shape> {
    let rank = cursor.u32()?;
    ensure!(rank <= MAX_DIMENSIONS, Io, "it has {rank} dimensions; GGUF allows {MAX_DIMENSIONS}");
    let sizes = &mut [0; MAX_DIMENSIONS as usize][..rank as usize];
    for size in sizes.iter_mut().rev() {
        let stored = cursor.u64()?;
        *size = i64::try_from(stored).map_err(|_| error!(Io, "its dimension {stored} overflows"))?;
    }
    Ok(Shape::of(sizes))
}

/// No two tensors may share a name or a byte.
fn check_distinct(table: &Table) -> Result<()> {
    if let Some(key) = table.repeated_key() {
        return Err(in_key(key, error!(Io, "two tensors have this name")));
    }
    let mut covered = 0;
    for index in table.in_file_order()? {
        let bytes = &table.entries()[index as usize].bytes;
        if bytes.start < covered && !bytes.is_empty() {
            let error = error!(Io, "it starts at byte {}, but the tensor before it ends at {covered}", bytes.start);
            return Err(in_key(table.key(index as usize), error));
        }
        covered = covered.max(bytes.end);
    }
    Ok(())
}
