//! A weight's shape and format, without its pointers.

use super::params::SUPER_BLOCK;
use super::plane::Plane;
use super::traits::FieldOrder::RowMajor;
use super::traits::{Blocks, Format, Packing};
use crate::base::extent::{self, ceil_div};
use crate::base::{DType, Result};

/// The fields mean what `mxp_weight`'s do. [`Layout::checked`] replaces those left unset with their defaults.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layout {
    pub format: &'static Format,
    pub dtype: Option<DType>,
    pub scale_dtype: Option<DType>,
    pub experts: i64,
    pub rows: i64,
    pub cols: i64,
    pub row_offset: i64,
    pub col_offset: i64,
    pub stored_cols: i64,
    pub block_rows: i64,
    pub blocksize: i64,
    pub nested_blocksize: i64,
    pub bits: i64,
    pub zero_dtype: Option<DType>,
    pub stored_rows: i64,
    pub indexed_groups: i64,
    pub even_groups: bool,
    /// The format that a repacked weight was made from.
    pub source: Option<&'static Format>,
}

fn check_flat_blocksize(name: &str, size: i64) -> Result<()> {
    let valid = (32..=4096).contains(&size) && size.count_ones() == 1;
    ensure!(valid, InvalidArgument, "{name} is {size}; it must be a power of two from 32 to 4096");
    Ok(())
}

/// A shift that divides every index below `extent` by `block`, if there is one.
fn shift(block: i64, extent: i64) -> Option<i32> {
    if block.count_ones() == 1 { Some(block.trailing_zeros() as i32) } else { (block >= extent).then_some(62) }
}

impl Layout {
    /// A whole matrix, with everything else unset.
    pub const fn matrix(format: &'static Format, rows: i64, cols: i64, blocksize: i64) -> Self {
        Self {
            format,
            dtype: None,
            scale_dtype: None,
            experts: 0,
            rows,
            cols,
            row_offset: 0,
            col_offset: 0,
            stored_cols: 0,
            block_rows: 0,
            blocksize,
            nested_blocksize: 0,
            bits: 0,
            zero_dtype: None,
            stored_rows: 0,
            indexed_groups: 0,
            even_groups: false,
            source: None,
        }
    }

    pub fn checked(mut self) -> Result<Self> {
        self.check_shape()?;
        self.check_blocks()?;
        self.check_types()?;
        self.check_integers()?;
        Ok(self)
    }

    fn check_shape(&mut self) -> Result<()> {
        let Self { experts, rows, cols, row_offset, col_offset, .. } = *self;
        extent::count("weight.experts", experts)?;
        extent::count("weight.rows", rows)?;
        extent::count("weight.cols", cols)?;
        extent::count("weight.row_offset", row_offset)?;
        extent::count("weight.col_offset", col_offset)?;
        if extent::count("weight.stored_cols", self.stored_cols)? == 0 {
            self.stored_cols = cols;
        }
        let stored = self.stored_cols;
        ensure!(
            col_offset + cols <= stored,
            InvalidArgument,
            "weight.stored_cols is {stored}; it must cover col_offset {col_offset} and cols {cols}"
        );
        // A side of 0 counts as 1, so that the other sizes of an empty weight can be multiplied too.
        let values = extent::product("the weight's rows x cols", (row_offset + rows).max(1), stored.max(1))?;
        extent::product("the weight's experts x values", self.matrices(), values).map(drop)
    }

    fn check_blocks(&mut self) -> Result<()> {
        let Self { format, block_rows, blocksize, nested_blocksize, stored_cols, .. } = *self;
        if nested_blocksize != 0 {
            ensure!(
                format.nests,
                InvalidArgument,
                "nested_blocksize is {nested_blocksize}; {format} has no nested form"
            );
            check_flat_blocksize("nested_blocksize", nested_blocksize)?;
        }
        match format.blocks {
            Blocks::Tiles => {
                for (name, side) in [("block_rows", block_rows), ("blocksize", blocksize)] {
                    let given = extent::count(name, side)? > 0;
                    ensure!(given, InvalidArgument, "{name} is 0; {format} needs both sides of its tile");
                }
                return Ok(());
            }
            Blocks::Groups => {
                if extent::count("blocksize", blocksize)? == 0 {
                    self.blocksize = stored_cols.max(1);
                }
                if format.packing == Packing::Bytes || matches!(format.packing, Packing::Fields { order: RowMajor, .. })
                {
                    self.block_rows = extent::count("block_rows", block_rows)?.max(1);
                    return Ok(());
                }
            }
            Blocks::Flat => check_flat_blocksize("blocksize", blocksize)?,
            Blocks::Fixed(fixed) => {
                let agrees = blocksize == 0 || blocksize == fixed;
                ensure!(agrees, InvalidArgument, "blocksize is {blocksize}; for {format} it is {fixed}");
                ensure!(
                    stored_cols % fixed == 0,
                    InvalidArgument,
                    "a row has {stored_cols} values; {format} needs a multiple of {fixed}"
                );
                self.blocksize = fixed;
            }
        }
        ensure!(
            matches!(block_rows, 0 | 1),
            InvalidArgument,
            "block_rows is {block_rows}; for {format} it must be 0 or 1"
        );
        self.block_rows = 1;
        Ok(())
    }

    fn check_types(&mut self) -> Result<()> {
        let typed = self.dtype.is_some() || !self.format.is_dense();
        ensure!(typed, InvalidArgument, "weight.dtype is unset; a dense weight needs it");
        let offered = if self.is_nested() { &[DType::U8] } else { self.format.scale_dtypes };
        let check =
            |&default| self.scale_dtype.unwrap_or(default).among(offered, "this weight format", "weight.scale_dtype");
        self.scale_dtype = offered.first().map(check).transpose()?;
        Ok(())
    }

    /// How many matrices there are; an unstacked weight is one.
    pub fn matrices(&self) -> i64 {
        self.experts.max(1)
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0 || self.cols == 0
    }

    pub fn is_nested(&self) -> bool {
        self.nested_blocksize != 0
    }

    /// Whether blocks are tiles, rather than runs of the flattened matrix.
    pub fn is_tiled(&self) -> bool {
        matches!(self.format.blocks, Blocks::Tiles | Blocks::Groups)
    }

    pub fn has_whole_rows(&self) -> bool {
        self.cols == self.stored_cols
    }

    /// The first value's index in the flattened stored matrix.
    pub fn origin(&self) -> i64 {
        self.row_offset * self.stored_cols + self.col_offset
    }

    /// Whether every row, and every block, starts on a multiple of `values` in the stored matrix.
    pub fn runs_start_on(&self, values: i64) -> bool {
        let blocks_fit = self.blocksize % values == 0 || (self.is_tiled() && self.blocksize >= self.stored_cols);
        blocks_fit && self.col_offset % values == 0 && self.stored_cols % values == 0
    }

    /// Whether, as well, each run of so many values has one scale.
    pub fn rows_start_on(&self, values: i64) -> bool {
        self.runs_start_on(values) && self.indexed_groups == 0
    }

    /// The scales that a stored row has.
    pub fn scale_cols(&self) -> i64 {
        if self.indexed_groups > 0 { self.indexed_groups } else { ceil_div(self.stored_cols, self.blocksize) }
    }

    pub fn scales_per_nested_scale(&self) -> i64 {
        if self.has_super_blocks() { i64::from(SUPER_BLOCK) / self.blocksize } else { self.nested_blocksize.max(1) }
    }

    pub fn row_shift(&self) -> Option<i32> {
        shift(self.block_rows, self.row_offset + self.rows)
    }

    pub fn block_shift(&self) -> Option<i32> {
        shift(self.blocksize, self.stored_cols)
    }

    pub fn blocks_divide_by_shifts(&self) -> bool {
        self.row_shift().is_some() && self.block_shift().is_some()
    }

    pub fn has(&self, plane: Plane) -> bool {
        match plane {
            Plane::Data => true,
            Plane::Scales => !self.format.scale_dtypes.is_empty(),
            Plane::NestedScales => self.is_nested() || self.has_super_blocks(),
            Plane::NestedOffset | Plane::NestedCode => self.is_nested(),
            Plane::Zeros => self.zero_dtype.is_some(),
            Plane::GroupIndex => self.indexed_groups > 0,
            Plane::TensorScale | Plane::Code => self.format.other_planes.contains(&plane),
        }
    }

    pub fn planes(&self) -> impl Iterator<Item = Plane> {
        Plane::ALL.into_iter().filter(|&plane| self.has(plane))
    }

    pub fn element_type(&self, plane: Plane) -> DType {
        match plane {
            Plane::Data if self.bits > 0 => DType::I32,
            Plane::Data => self.dtype.filter(|_| self.format.is_dense()).unwrap_or(DType::U8),
            Plane::Scales => self.scale_dtype.unwrap_or(DType::U8),
            Plane::Zeros => self.zero_dtype.unwrap_or(DType::U8),
            Plane::GroupIndex => DType::I32,
            Plane::NestedScales | Plane::NestedOffset | Plane::TensorScale | Plane::Code | Plane::NestedCode => {
                DType::F32
            }
        }
    }

    pub fn element_size(&self, plane: Plane) -> i64 {
        self.element_type(plane).size()
    }

    /// The alignment that quantized data needs for a kernel to move it in chunks of `values` values.
    pub fn chunk_alignment(&self, values: i64) -> i64 {
        if self.bits > 0 {
            return DType::I32.size();
        }
        1 << self.format.packing.elements(values, self.blocksize).trailing_zeros().min(4)
    }
}
