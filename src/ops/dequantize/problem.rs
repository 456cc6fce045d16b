//! A checked request to dequantize.

use super::params::Shape;
use crate::base::{DType, Result, extent};
use crate::call::Values;
use crate::format::{Layout, Plane, Weight};

pub struct Problem {
    pub layout: Layout,
    pub shape: Shape,
    pub gathers: bool,
    pub dtype: DType,
    pub data_alignment: i64,
    /// That of all the planes.
    pub weight_alignment: i64,
    pub out_alignment: i64,
}

impl Problem {
    /// `gathered` counts the rows that indices choose.
    pub fn new(weight: &Weight, out: &Values, gathered: Option<i64>) -> Result<Self> {
        let layout = weight.layout;
        let dtype = out.dtype.among(DType::FLOATS, "dequantize", "out_dtype")?;
        if layout.format.is_dense() {
            layout.element_type(Plane::Data).among(DType::FLOATS, "dequantize", "a dense weight.dtype")?;
        }
        let rows = gathered.map_or(Ok(layout.rows), |count| extent::count("index_count", count))?;
        let mut shape = Shape { experts: layout.matrices(), rows, cols: layout.cols };
        let gathers = gathered.is_some();
        if !gathers && !layout.is_tiled() && layout.has_whole_rows() && out.row_stride == layout.cols {
            shape = Shape { rows: 1, cols: layout.rows * layout.cols, ..shape };
        }
        let out_alignment = out.alignment(shape.rows, &layout);
        let data_alignment = weight.alignment(Plane::Data);
        let weight_alignment = layout.planes().map(|plane| weight.alignment(plane)).fold(data_alignment, i64::min);
        Ok(Self { layout, shape, gathers, dtype, data_alignment, weight_alignment, out_alignment })
    }
}
