//! MXFP4 and NVFP4 weights from their tensors, whatever a scheme calls those. `shape` counts values, not bytes.

use super::descriptor;
use super::parts::Described;
use crate::base::{DType, Result};
use crate::checkpoint::shape::Shape;
use crate::checkpoint::tensor::Tensor;
use crate::format::{self, Format, Plane};

fn has_a_scale_for_each(values: i64, scales: &Tensor, shape: &Shape) -> bool {
    !shape.is_empty() && *Shape::of(scales.shape).widened(values) == **shape
}

pub fn mxfp4(shape: Shape, codes: Tensor, scales: Tensor) -> Result<Described> {
    let fits = has_a_scale_for_each(32, &scales, &shape) && scales.is_among(&[DType::U8, DType::E8M0]);
    scales.expect(fits, format_args!("a U8 scale for each 32 values of {:?}", &*shape))?;
    let layout = descriptor::checked(&codes, descriptor::layout(&format::MXFP4, &shape, 0))?;
    descriptor::over(layout, shape, |plane| if plane == Plane::Data { codes } else { scales })
}

pub fn nvfp4(
    format: &'static Format,
    shape: Shape,
    codes: Tensor,
    scales: Tensor,
    tensor_scale: Tensor,
) -> Result<Described> {
    let layout = descriptor::checked(&codes, descriptor::layout(format, &shape, 0))?;
    let fits = has_a_scale_for_each(16, &scales, &shape);
    if !fits && has_a_scale_for_each(32, &scales, &shape) {
        return Err(scales.blame(error!(Unsupported, "its group_size is 32; this library reads NVFP4 with 16")));
    }
    scales.expect(fits, format_args!("a scale for each 16 values of {:?}", &*shape))?;
    tensor_scale.holding(DType::F32, layout.matrices()).or_else(|_| tensor_scale.holding(DType::F32, 1))?;
    descriptor::over(layout, shape, |plane| match plane {
        Plane::Data => codes,
        Plane::TensorScale => tensor_scale,
        _ => scales,
    })
}
