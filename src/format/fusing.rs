//! Which fused decoder can read a weight.

use super::fused::FusedDecoder::{self, *};
use super::layout::Layout;
use super::params::{Blocking, SUPER_BLOCK};
use super::plane::Plane;
use super::weight::Weight;
use crate::base::{DType, Verdict};

/// The fused kernels index a block's part of a weight with 32 bits.
const MAX_FUSED_COLS: i64 = 1 << 21;

fn require(holds: bool, reason: &'static str) -> Verdict<()> {
    if holds { Ok(()) } else { Err(reason) }
}

impl FusedDecoder {
    pub fn blocking(self) -> Blocking {
        match self {
            Absmax | Nested | Per32 | Mx | Nv | Table8 => Blocking::Flat,
            Table4 | Group4 | Block4 | Block5 | Super2 | Super3 | Super6 => Blocking::Rows,
            Tiled | Signed8 => Blocking::Tiles,
        }
    }

    /// Whether it looks codes up in shared memory.
    pub fn has_tables(self) -> bool {
        matches!(self, Absmax | Nested | Per32 | Mx | Nv | Table8 | Table4)
    }
}

impl Layout {
    fn rows_in(&self, values: i64) -> bool {
        [self.cols, self.col_offset, self.stored_cols].iter().all(|count| count % values == 0)
    }

    /// `scales_aligned` says whether the plane of scales is aligned to so many bytes.
    fn suits(&self, decoder: FusedDecoder, scales_aligned: &impl Fn(i64) -> bool) -> Verdict<()> {
        let in_groups_of = |values| {
            let blocks_fit = self.blocksize % values == 0 || self.blocksize >= self.stored_cols;
            self.rows_in(values) && blocks_fit && self.blocks_divide_by_shifts()
        };
        require(self.bits == 0 || self.bits == decoder.bits(), "it has no decoder for codes of this width")?;
        require(
            decoder.bits() % 4 == 0 || self.col_offset % i64::from(SUPER_BLOCK) == 0,
            "weight.col_offset is not a multiple of 256",
        )?;
        match decoder {
            Absmax | Nested => require(
                self.rows_in(64) && self.blocksize >= 64 && self.is_nested() == (decoder == Nested),
                "the rows or the blocks are not made of groups of 64 values",
            ),
            Per32 | Table8 => Ok(()),
            Mx => require(
                self.rows_in(64) && scales_aligned(2),
                "the rows are not made of groups of 64 values whose scales are aligned to 2 bytes",
            ),
            Nv => require(
                self.rows_in(64) && scales_aligned(4),
                "the rows are not made of groups of 64 values whose scales are aligned to 4 bytes",
            ),
            Tiled | Signed8 => require(
                in_groups_of(32),
                "the tile is under 32 wide, or a side is neither a power of two nor the whole matrix's",
            ),
            Super2 | Super3 | Super6 if self.has_super_blocks() => {
                require(self.rows_in(SUPER_BLOCK.into()), "k is not a multiple of 256")
            }
            Group4 | Super2 | Super3 | Super6 => {
                require(in_groups_of(64), "a group is under 64 wide, or neither a power of two nor the whole row")
            }
            Table4 | Block4 | Block5 => require(
                self.rows_in(64) && self.blocksize == 32 && self.element_size(Plane::Scales) == 2,
                "the rows are not made of pairs of blocks of 32 values, with scales of 16 bits",
            ),
        }
    }

    fn best_decoder(&self, scales_aligned: impl Fn(i64) -> bool) -> Verdict<FusedDecoder> {
        let verdicts =
            self.fused_decoders().iter().map(|&decoder| self.suits(decoder, &scales_aligned).map(|()| decoder));
        let unfused = match self.format.repacking {
            Some(_) => "it has no decoder for the weight's stored layout; see mxp_weight_repack",
            None => "it has no decoder for the weight's format",
        };
        let best = verdicts.reduce(Verdict::or).ok_or(unfused)?;
        require(
            (1..=MAX_FUSED_COLS).contains(&self.stored_cols) && self.cols > 0,
            "k is 0, or a stored row has over 2^21 values",
        )?;
        require(self.rows_in(32), "k, weight.col_offset or weight.stored_cols is not a multiple of 32")?;
        require(!self.is_reordered() || self.has_whole_rows(), "the view has only some of the sorted columns")?;
        best
    }

    /// The type of its codes, if each value is just a signed byte or an E4M3 code times its tile's scale.
    pub fn scaled_bytes(&self) -> Option<DType> {
        match self.fused_decoders() {
            _ if self.has(Plane::Zeros) || self.has(Plane::GroupIndex) || !matches!(self.bits, 0 | 8) => None,
            decoders if decoders.contains(&Tiled) => Some(DType::E4M3),
            decoders => decoders.contains(&Signed8).then_some(DType::I8),
        }
    }

    /// The best decoder, if the planes are aligned.
    pub fn fused_decoder(&self) -> Verdict<FusedDecoder> {
        self.best_decoder(|_| true)
    }
}

impl Weight {
    /// The best decoder. `any_address` is for a kernel that needs no alignment.
    pub fn fused_decoder(&self, any_address: bool) -> Verdict<FusedDecoder> {
        let aligned = |plane, bytes| any_address || self.alignment(plane) >= bytes;
        let best = self.layout.best_decoder(|bytes| aligned(Plane::Scales, bytes))?;
        require(aligned(Plane::Data, 16), "weight.data is not aligned to 16 bytes").map(|()| best)
    }
}
