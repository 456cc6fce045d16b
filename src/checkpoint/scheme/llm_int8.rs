//! bitsandbytes' LLM.int8: signed bytes, with each row's absmax under the key `SCB`.

use super::descriptor;
use super::parts::{Described, Parts, Scheme};
use crate::base::{DType, Result};
use crate::checkpoint::shape::Shape;
use crate::format::{self, Layout, Plane};

pub const SCHEMES: &[Scheme] = &[Scheme {
    mark: ".SCB",
    name: ".weight",
    parts: &[".weight", ".weight_format"],
    applies: |parts| parts.has_any_part(),
    read,
}];

fn read(parts: &mut Parts) -> Result<Described> {
    let absmax = parts.marked;
    let codes = parts.take(".weight")?;
    if let Some(order) = parts.take_optional(".weight_format", false)? {
        order.holding(DType::U8, 1)?;
        if let [number @ 1..=u8::MAX] = order.bytes {
            return Err(order.blame(error!(Unsupported, "it is {number}; this library reads LLM.int8's 0, row-major")));
        }
    }
    let [rows, cols] = codes.sides(&[DType::I8], "LLM.int8's I8 [N, K]")?;
    absmax.holding(DType::F32, rows)?;
    let layout = descriptor::checked(&codes, Ok(Layout::matrix(&format::LLM_INT8, rows, cols, 0)))?;
    descriptor::over(layout, Shape::of(codes.shape), |plane| if plane == Plane::Data { codes } else { absmax })
}
