//! bitsandbytes' 4-bit weights, under the keys that transformers saves.

use super::descriptor;
use super::parts::{Described, Parts, Scheme};
use crate::base::{DType, Result};
use crate::checkpoint::json::Json;
use crate::checkpoint::shape::{MAX_RANK, Shape};
use crate::checkpoint::tensor::Tensor;
use crate::format::{self, Format, Layout, Plane};

const STATE: &str = ".quant_state.bitsandbytes__";
const PARTS: &[&str] = &["", ".absmax", ".quant_map", ".nested_absmax", ".nested_quant_map"];
/// A real one takes under 200 bytes.
const MAX_STATE_BYTES: usize = 1 << 16;

pub const SCHEMES: &[Scheme] = &[
    Scheme {
        mark: ".quant_state.bitsandbytes__nf4",
        name: "",
        parts: PARTS,
        applies: |_| true,
        read: |parts| read(parts, &format::NF4, "nf4"),
    },
    Scheme {
        mark: ".quant_state.bitsandbytes__fp4",
        name: "",
        parts: PARTS,
        applies: |_| true,
        read: |parts| read(parts, &format::FP4, "fp4"),
    },
    Scheme {
        mark: ".absmax",
        name: "",
        parts: PARTS,
        applies: |parts| parts.peek("").is_some(),
        read: refuse_stateless,
    },
];

struct State {
    blocksize: i64,
    dtype: Option<DType>,
    shape: Shape,
    nested_blocksize: i64,
    nested_offset: Option<f64>,
}

/// For a weight with neither state, whose packed bytes would otherwise pass for dense values.
fn refuse_stateless(parts: &mut Parts) -> Result<Described> {
    let tensors = &parts.model.tensors;
    Err(match tensors.under([parts.stem, STATE]).next() {
        Some((index, _)) => {
            tensors.at(index).blame(error!(Unsupported, "this library reads the quant_types nf4 and fp4"))
        }
        None => parts.missing(".quant_state.bitsandbytes__nf4").within("an absmax has no key for its state"),
    })
}

fn number<T: std::str::FromStr>(name: &str, value: Json) -> Result<T> {
    value.number().ok_or_else(|| error!(Io, "its {name} has {value}, which is not a number that it can hold"))
}

fn parse(tensor: &Tensor, kind: &str) -> Result<State> {
    ensure!(tensor.bytes.len() <= MAX_STATE_BYTES, Io, "it is longer than {MAX_STATE_BYTES} bytes");
    let names = ["quant_type", "blocksize", "shape", "dtype", "nested_blocksize", "nested_offset"];
    let [Some(quant_type), Some(blocksize), Some(sizes), dtype, nested_blocksize, nested_offset] =
        Json::object(tensor.bytes)?.fields(names)?
    else {
        return Err(error!(Io, "it must have a quant_type, a blocksize and a shape"));
    };
    ensure!(quant_type.is(kind), Io, "its quant_type is {quant_type}");
    ensure!(sizes.is_array(), Io, "its shape is {sizes}; it must be a list");
    let mut shape = Shape::default();
    sizes.items(|size| number("shape", size).map(|size| shape.push(size)))?;
    ensure!(
        shape.rank() <= MAX_RANK,
        Unsupported,
        "its shape has {} axes; this library reads up to {MAX_RANK}",
        shape.rank()
    );
    let dtypes = [("float32", DType::F32), ("float16", DType::F16), ("bfloat16", DType::BF16)];
    let state = State {
        blocksize: number("blocksize", blocksize)?,
        dtype: dtype.and_then(|dtype| dtypes.into_iter().find(|(name, _)| dtype.is(name))).map(|(_, dtype)| dtype),
        shape,
        nested_blocksize: nested_blocksize.map_or(Ok(0), |size| number("nested_blocksize", size))?,
        nested_offset: nested_offset.map(|offset| number("nested_offset", offset)).transpose()?,
    };
    let agree = (state.nested_blocksize != 0) == state.nested_offset.is_some();
    ensure!(agree, Io, "it has only one of nested_blocksize and nested_offset");
    Ok(state)
}

/// The kernels have the table built in, so a checkpoint made with another would decode wrongly.
fn check_table(table: &Tensor, format: &Format) -> Result<()> {
    table.holding(DType::F32, 16)?;
    let stored = table.bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
    if stored.zip(format.table).all(|(stored, ours)| (stored - ours).abs() < 1e-6) {
        return Ok(());
    }
    Err(table.blame(error!(Unsupported, "it is not the standard table of its quant_type")))
}

fn read(parts: &mut Parts, format: &'static Format, kind: &str) -> Result<Described> {
    let marked = parts.marked;
    let State { blocksize, dtype, shape, nested_blocksize, nested_offset } =
        parse(&marked, kind).map_err(|error| marked.blame(error))?;
    let layout =
        descriptor::layout(format, &shape, blocksize).map(|layout| Layout { dtype, nested_blocksize, ..layout });
    let mut layout = descriptor::checked(&marked, layout)?;
    // Blocks run over the whole tensor. Unless each expert starts a new one, the stack is one tall matrix.
    let flat =
        descriptor::checked(&marked, Ok(Layout { experts: 0, rows: layout.matrices() * layout.rows, ..layout }))?;
    if layout.rows * layout.cols % (layout.blocksize * nested_blocksize.max(1)) != 0 {
        layout = flat;
    }

    let packed = parts.take("")?;
    let bytes = flat.elements(Plane::Data);
    packed.expect(packed.bytes.len() as i64 == bytes, format_args!("{bytes} bytes for its shape {:?}", &*shape))?;
    check_table(&parts.take(".quant_map")?, format)?;
    let mut pointers = [std::ptr::null(); Plane::ALL.len()];
    pointers[Plane::Data as usize] = packed.bytes.as_ptr();
    let scale_type = if flat.is_nested() { DType::U8 } else { DType::F32 };
    pointers[Plane::Scales as usize] = parts.take(".absmax")?.holding(scale_type, flat.elements(Plane::Scales))?;
    if let Some(offset) = nested_offset {
        pointers[Plane::NestedScales as usize] =
            parts.take(".nested_absmax")?.holding(DType::F32, flat.elements(Plane::NestedScales))?;
        pointers[Plane::NestedCode as usize] = parts.take(".nested_quant_map")?.holding(DType::F32, 256)?;
        pointers[Plane::NestedOffset as usize] = parts.scalar.keep(offset as f32);
    }
    let weight = descriptor::stacked(layout, |plane| (pointers[plane as usize], plane == Plane::NestedOffset))?;
    Ok(Described { weight, shape })
}
