//! The values of GGUF's metadata, read in place.

use super::cursor::Cursor;
use crate::base::{DType, Result};

/// ggml allows one level. This bounds the recursion, and how often a byte is walked over.
const MAX_DEPTH: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum ValueType {
    /// An integer, a float or a bool.
    Scalar(DType),
    String,
    Array,
}

/// In the order of their numbers.
const TYPES: [ValueType; 13] = {
    use ValueType::{Array, Scalar, String};
    [
        Scalar(DType::U8),
        Scalar(DType::I8),
        Scalar(DType::U16),
        Scalar(DType::I16),
        Scalar(DType::U32),
        Scalar(DType::I32),
        Scalar(DType::F32),
        Scalar(DType::Bool),
        String,
        Array,
        Scalar(DType::U64),
        Scalar(DType::I64),
        Scalar(DType::F64),
    ]
};

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Integer(DType, i128),
    Real(DType, f64),
    Bool(bool),
    String(&'a [u8]),
    Array(Array<'a>),
}

#[derive(Clone, Copy)]
pub struct Array<'a> {
    pub item_type: ValueType,
    pub count: u64,
    /// The items, as they are stored.
    pub bytes: &'a [u8],
}

impl ValueType {
    fn read(cursor: &mut Cursor) -> Result<Self> {
        let number = cursor.u32()?;
        TYPES.get(number as usize).copied().ok_or_else(|| error!(Io, "its type is {number}; GGUF's go up to 12"))
    }

    fn least_bytes(self) -> usize {
        match self {
            Self::Scalar(dtype) => dtype.size() as usize,
            Self::String => 8,
            Self::Array => 12,
        }
    }
}

impl<'a> Value<'a> {
    /// A type, and a value of it.
    pub(super) fn read(cursor: &mut Cursor<'a>) -> Result<Self> {
        Self::read_as(ValueType::read(cursor)?, cursor, 0)
    }

    fn read_as(value_type: ValueType, cursor: &mut Cursor<'a>, depth: usize) -> Result<Self> {
        match value_type {
            ValueType::Scalar(dtype) => cursor.unsigned(dtype.size() as usize).map(|bits| Self::scalar(dtype, bits)),
            ValueType::String => cursor.string().map(Self::String),
            ValueType::Array => Array::read(cursor, depth + 1).map(Self::Array),
        }
    }

    fn scalar(dtype: DType, bits: u64) -> Self {
        let unused = 64 - 8 * dtype.size();
        match dtype {
            DType::F32 => Self::Real(dtype, f32::from_bits(bits as u32).into()),
            DType::F64 => Self::Real(dtype, f64::from_bits(bits)),
            DType::Bool => Self::Bool(bits != 0),
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => {
                Self::Integer(dtype, ((bits << unused) as i64 >> unused).into())
            }
            _ => Self::Integer(dtype, bits.into()),
        }
    }
}

impl<'a> Array<'a> {
    fn read(cursor: &mut Cursor<'a>, depth: usize) -> Result<Self> {
        ensure!(depth <= MAX_DEPTH, Io, "its arrays nest more than {MAX_DEPTH} deep");
        let item_type = ValueType::read(cursor)?;
        let count = cursor.u64()?;
        cursor.check_room(count, item_type.least_bytes(), "items")?;
        let start = cursor.offset;
        match item_type {
            ValueType::Scalar(dtype) => cursor.bytes(count * dtype.size() as u64).map(drop)?,
            _ => (0..count).try_for_each(|_| Value::read_as(item_type, cursor, depth).map(drop))?,
        }
        Ok(Self { item_type, count, bytes: cursor.since(start) })
    }

    /// The first item, and the array of the others. It must not be empty.
    pub fn split_first(self) -> Result<(Value<'a>, Self)> {
        let mut cursor = Cursor::new(self.bytes);
        let first = Value::read_as(self.item_type, &mut cursor, 1)
            .map_err(|_| error!(InvalidArgument, "array is not as the library left it"))?;
        Ok((first, Self { count: self.count - 1, bytes: cursor.rest(), ..self }))
    }
}
