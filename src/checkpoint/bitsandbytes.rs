//! bitsandbytes' 4-bit weights, under the keys that transformers saves.

use super::file::{Tensor, io_error};
use super::keys::{self, Entry, Keys};
use crate::base::{DType, Result};
use crate::format::{self, Format, Layout, Plane};
use safetensors::Dtype;
use serde::Deserialize;

const STATE: &str = ".quant_state.bitsandbytes__";
const PARTS: [&str; 5] = ["", ".absmax", ".quant_map", ".nested_absmax", ".nested_quant_map"];
/// A real one takes under 200 bytes.
const MAX_STATE_BYTES: usize = 1 << 16;

#[derive(Deserialize)]
struct State {
    quant_type: String,
    blocksize: i64,
    dtype: Option<String>,
    shape: Vec<i64>,
    nested_blocksize: Option<i64>,
    nested_offset: Option<f64>,
}

/// Claims the weight whose quantization state is `key`.
pub fn claim(keys: &mut Keys, key: &str) -> Option<(String, Result<Entry>)> {
    let (name, kind) = key.rsplit_once(STATE)?;
    let state = keys.take(key)?;
    let parts = PARTS.map(|part| keys.take_for(&state, &format!("{name}{part}")));
    Some((name.to_owned(), read(&state, kind, parts)))
}

/// Claims a weight that has lost its state, whose packed bytes would otherwise pass for dense values.
pub fn claim_orphan(keys: &mut Keys, key: &str) -> Option<(String, Result<Entry>)> {
    let name = key.strip_suffix(".absmax").filter(|name| keys.has(name))?;
    let [packed, ..] = PARTS.map(|part| keys.take(&format!("{name}{part}")));
    Some((name.to_owned(), Err(packed?.blame(error!(Io, "it has an absmax, but no key '{name}{STATE}nf4' or 'fp4'")))))
}

fn parse(tensor: &Tensor, kind: &str) -> Result<(State, &'static Format)> {
    ensure!(tensor.bytes().len() <= MAX_STATE_BYTES, Io, "it is longer than {MAX_STATE_BYTES} bytes");
    let state: State = serde_json::from_slice(tensor.bytes()).map_err(io_error)?;
    ensure!(state.quant_type == kind, Io, "its quant_type is '{}'", state.quant_type);
    let nested = state.nested_blocksize.is_some_and(|size| size != 0);
    ensure!(nested == state.nested_offset.is_some(), Io, "it has only one of nested_blocksize and nested_offset");
    match kind {
        "nf4" => Ok((state, &format::NF4)),
        "fp4" => Ok((state, &format::FP4)),
        _ => Err(error!(Unsupported, "its quant_type is '{kind}'; this library reads nf4 and fp4")),
    }
}

/// The kernels have the table built in, so a checkpoint made with another would decode wrongly.
fn check_table(table: &Tensor, format: &Format) -> Result<()> {
    table.holding(Dtype::F32, 16)?;
    let stored = table.bytes().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
    if stored.zip(format.table).all(|(stored, ours)| (stored - ours).abs() < 1e-6) {
        return Ok(());
    }
    Err(table.blame(error!(Unsupported, "it is not the standard table of its quant_type")))
}

fn read(tensor: &Tensor, kind: &str, parts: [Result<Tensor>; 5]) -> Result<Entry> {
    let [packed, absmax, table, nested_absmax, nested_table] = parts;
    let (state, format) = parse(tensor, kind).map_err(|error| tensor.blame(error))?;
    let dtype = match state.dtype.as_deref() {
        Some("float32") => Some(DType::F32),
        Some("float16") => Some(DType::F16),
        Some("bfloat16") => Some(DType::BF16),
        _ => None,
    };
    let nested_blocksize = state.nested_blocksize.unwrap_or(0);
    let layout =
        keys::layout(format, &state.shape, state.blocksize).map(|layout| Layout { dtype, nested_blocksize, ..layout });
    let mut layout = keys::checked(tensor, layout)?;
    // Blocks run over the whole tensor. Unless each expert starts a new one, the stack is one tall matrix.
    let flat = keys::checked(tensor, Ok(Layout { experts: 0, rows: layout.matrices() * layout.rows, ..layout }))?;
    if layout.rows * layout.cols % (layout.blocksize * nested_blocksize.max(1)) != 0 {
        layout = flat;
    }

    let (packed, bytes) = (packed?, flat.elements(Plane::Data));
    packed.expect(packed.bytes.len() as i64 == bytes, format_args!("{bytes} bytes for its shape {:?}", state.shape))?;
    check_table(&table?, format)?;
    let offset: Option<Box<[f32]>> = state.nested_offset.map(|offset| [offset as f32].into());
    let mut pointers = [std::ptr::null(); Plane::ALL.len()];
    pointers[Plane::Data as usize] = packed.bytes.cast();
    let scale_type = if flat.is_nested() { Dtype::U8 } else { Dtype::F32 };
    pointers[Plane::Scales as usize] = absmax?.holding(scale_type, flat.elements(Plane::Scales))?;
    if let Some(offset) = &offset {
        pointers[Plane::NestedScales as usize] =
            nested_absmax?.holding(Dtype::F32, flat.elements(Plane::NestedScales))?;
        pointers[Plane::NestedCode as usize] = nested_table?.holding(Dtype::F32, 256)?;
        pointers[Plane::NestedOffset as usize] = offset.as_ptr().cast();
    }
    let weight = keys::stacked(layout, |plane| (pointers[plane as usize], plane == Plane::NestedOffset))?;
    Ok(Entry { weight, shape: state.shape, _offset: offset })
}
