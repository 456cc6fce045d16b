//! The part of a layout that only integer and repacked formats have: their width, zero points and group index.

use super::layout::Layout;
use super::params::{SUPER_BLOCK, Scaling};
use super::plane::Plane;
use super::traits::{Blocks, Packing, Repacking};
use super::{FusedDecoder, REPACKED};
use crate::base::extent::{self, ceil_div};
use crate::base::{DType, Result};

impl Layout {
    /// Checks those fields, and gives them their defaults. A format that lacks them needs them unset.
    pub(super) fn check_integers(&mut self) -> Result<()> {
        let Self { format, bits, indexed_groups, zero_dtype, .. } = *self;
        let may_have = |plane| format.other_planes.contains(&plane);
        ensure!(
            extent::count("weight.indexed_groups", indexed_groups)? == 0 || may_have(Plane::GroupIndex),
            InvalidArgument,
            "weight.indexed_groups is {indexed_groups}; {format} has no group index"
        );
        ensure!(
            zero_dtype.is_none() || may_have(Plane::Zeros),
            InvalidArgument,
            "weight.zero_dtype is set; {format} has no zero points"
        );
        ensure!(
            self.source.is_some() == (format.packing == Packing::Repacked),
            InvalidArgument,
            "weight.repacked_from does not go with {format}; only mxp_weight_repack sets it"
        );
        let zero_dtypes: &[DType] = match format.packing {
            Packing::Repacked => return self.check_repacked(),
            Packing::Fields { widths, .. } => {
                if let (0, &[only]) = (bits, widths) {
                    self.bits = only;
                }
                let offered = widths.contains(&self.bits);
                ensure!(offered, InvalidArgument, "weight.bits is {bits}; for {format} it must be one of {widths:?}");
                if format.packing.is_transposed() { &[DType::I32] } else { &[DType::I32, DType::I8] }
            }
            _ => {
                ensure!(bits == 0, InvalidArgument, "weight.bits is {bits}; for {format} it must be 0");
                &[DType::I8]
            }
        };
        zero_dtype.map(|dtype| dtype.among(zero_dtypes, "this weight format", "weight.zero_dtype")).transpose()?;
        self.even_groups &= indexed_groups == ceil_div(self.stored_cols, self.blocksize) && indexed_groups > 0;
        self.check_stored_rows()
    }

    fn check_stored_rows(&mut self) -> Result<()> {
        let end = self.row_offset + self.rows;
        let stored = extent::count("weight.stored_rows", self.stored_rows)?;
        if self.format.packing.is_transposed() {
            ensure!(
                stored == 0 || stored >= end,
                InvalidArgument,
                "weight.stored_rows is {stored}; it must cover row_offset and rows, {end}"
            );
            self.stored_rows = stored.max(end);
            self.zero_dtype = Some(DType::I32);
        } else {
            self.stored_rows = 0;
        }
        let widest = self.stored_cols.max(self.indexed_groups).max(1);
        let values = extent::product("the weight's stored rows x cols", self.stored_rows.max(end).max(1), widest)?;
        extent::product("the weight's experts x values", self.matrices(), values).map(drop)
    }

    /// Kernels trust these fields, so they must be what repacking gives.
    fn check_repacked(&self) -> Result<()> {
        let expected = self.source.and_then(|format| Self { format, ..*self }.repacked_fields(self.stored_cols));
        let fields = |layout: &Self| {
            let types = [layout.scale_dtype, layout.zero_dtype];
            (layout.bits, layout.blocksize, layout.indexed_groups, layout.stored_rows, types)
        };
        ensure!(
            expected.is_some_and(|expected| fields(&expected) == fields(self)),
            InvalidArgument,
            "the weight is repacked, but its fields are not as mxp_weight_repack left them"
        );
        Ok(())
    }

    /// The repacked layout of this format, with rows of `cols` values.
    fn repacked_fields(&self, cols: i64) -> Option<Self> {
        let Repacking { bits, blocksize, scaling, scale_dtype, .. } = self.format.repacking?;
        let or_own = |fixed: i64, own: i64| if fixed > 0 { fixed } else { own };
        let zero_dtype = match scaling {
            Scaling::Plain if self.zero_dtype.is_some() && blocksize == 0 => {
                Some(if or_own(bits, self.bits) == 8 { DType::I8 } else { DType::I16 })
            }
            Scaling::Minimum => Some(DType::F16),
            Scaling::Plain | Scaling::Super | Scaling::SuperMinimum | Scaling::SuperNibbles => None,
        };
        let has_order = self.indexed_groups > 0 && blocksize == 0;
        let layout = Self {
            format: &REPACKED,
            source: Some(self.format),
            bits: or_own(bits, self.bits),
            block_rows: 1,
            blocksize: or_own(blocksize, self.blocksize),
            scale_dtype: scale_dtype.or(self.scale_dtype.filter(|dtype| DType::FLOATS.contains(dtype))),
            zero_dtype,
            stored_cols: cols,
            stored_rows: 0,
            indexed_groups: if has_order { ceil_div(cols, self.blocksize) } else { 0 },
            even_groups: false,
            ..*self
        };
        let unit = if layout.has_super_blocks() { SUPER_BLOCK.into() } else { 32 };
        let has_width = bits > 0 || matches!(layout.bits, 2 | 3 | 4 | 8);
        let divides_by_a_shift = layout.block_shift().is_some();
        (has_width && divides_by_a_shift && layout.scale_dtype.is_some() && cols % unit == 0).then_some(layout)
    }

    /// The whole weight that this view becomes when it is repacked, if it can be.
    pub fn repacked(&self) -> Option<Self> {
        let starts_a_block = self.col_offset % self.blocksize == 0 || self.blocksize >= self.stored_cols;
        let can_be_sorted = self.indexed_groups == 0 || (self.even_groups && self.has_whole_rows());
        let layout = self.repacked_fields(self.cols).filter(|_| starts_a_block && can_be_sorted)?;
        Self { row_offset: 0, col_offset: 0, ..layout }.checked().ok()
    }

    /// How a repacked weight was made.
    pub fn repacking(&self) -> Option<&'static Repacking> {
        self.source?.repacking.as_ref()
    }

    pub fn has_super_blocks(&self) -> bool {
        self.repacking().is_some_and(|repacking| !matches!(repacking.scaling, Scaling::Plain | Scaling::Minimum))
    }

    /// Whether its codes lie in super-blocks, or in repacked records of as many values.
    pub fn has_records(&self) -> bool {
        self.source.is_some() || self.format.blocks == Blocks::Fixed(SUPER_BLOCK.into())
    }

    /// Whether it is repacked with its columns sorted by group.
    pub fn is_reordered(&self) -> bool {
        self.source.is_some() && self.indexed_groups > 0
    }

    /// Those that may be able to read it, best first.
    pub fn fused_decoders(&self) -> &'static [FusedDecoder] {
        self.repacking().map_or(self.format.fused, |repacking| repacking.fused)
    }
}
