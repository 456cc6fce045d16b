//! A checked request to dequantize.

use super::params::Shape;
use crate::base::{DType, Result};
use crate::call::Values;
use crate::format::{Layout, Plane, Weight};

pub struct Problem {
    pub layout: Layout,
    pub shape: Shape,
    pub dtype: DType,
    pub data_alignment: i64,
    pub out_alignment: i64,
}

impl Problem {
    pub fn new(weight: &Weight, out: &Values) -> Result<Self> {
        let layout = weight.layout;
        let dtype = out.dtype.among(DType::FLOATS, "dequantize", "out_dtype")?;
        if layout.format.is_dense() {
            layout.element_type(Plane::Data).among(DType::FLOATS, "dequantize", "a dense weight.dtype")?;
        }
        let mut shape = Shape { experts: layout.matrices(), rows: layout.rows, cols: layout.cols };
        if !layout.is_tiled() && layout.has_whole_rows() && out.row_stride == layout.cols {
            shape = Shape { rows: 1, cols: layout.rows * layout.cols, ..shape };
        }
        let out_alignment = out.alignment(shape.rows, &layout);
        Ok(Self { layout, shape, dtype, data_alignment: weight.alignment(Plane::Data), out_alignment })
    }
}
