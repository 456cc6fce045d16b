//! GGUF's tensors. Each holds its own scales, so it is a whole weight, whatever stands beside it.

use super::descriptor;
use super::parts::Described;
use crate::base::Result;
use crate::checkpoint::shape::Shape;
use crate::checkpoint::tensor::Tensor;
use crate::format::Layout;

pub fn read(tensor: Tensor) -> Result<Described> {
    let element = tensor.usable()?.element;
    let foreign = || tensor.blame(error!(Unsupported, "its type, {element}, is not one that this library reads"));
    let layout = descriptor::layout(element.format.ok_or_else(foreign)?, tensor.shape, 0);
    let layout = descriptor::checked(&tensor, layout.map(|layout| Layout { dtype: element.dtype, ..layout }))?;
    let weight = descriptor::stacked(layout, |_| (tensor.bytes.as_ptr(), false))?;
    Ok(Described { weight, shape: Shape::of(tensor.shape) })
}
