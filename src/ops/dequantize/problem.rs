//! A checked request to dequantize.

use super::params::Shape;
use crate::base::extent;
use crate::base::{DType, Format, Result};
use crate::ops::values::Values;
use crate::ops::weight::{Layout, Plane, Weight};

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
        if let (Format::Dense, Some(stored)) = (layout.format, layout.dtype) {
            stored.among(DType::FLOATS, "dequantize", "a dense weight.dtype")?;
        }
        let [rows, experts] = out.axes(&layout, "out_row_stride", "out_expert_stride");
        extent::check_output(layout.cols, [rows, experts])?;
        let mut shape = Shape { experts: layout.matrices(), rows: layout.rows, cols: layout.cols };
        if !layout.is_tiled() && layout.has_whole_rows() && out.row_stride == layout.cols {
            shape = Shape { rows: 1, cols: layout.rows * layout.cols, ..shape };
        }
        let stepped = [extent::Axis { length: shape.rows, ..rows }, experts];
        let out_alignment = extent::alignment(out.pointer.addr(), dtype.size(), &stepped);
        Ok(Self { layout, shape, dtype, data_alignment: weight.alignment(Plane::Data), out_alignment })
    }
}
