//! FP8 and MXFP8 weights from their tensors. No file records the tile that shares a scale, so it is worked out here.

use super::descriptor;
use super::parts::Described;
use crate::base::extent::ceil_div;
use crate::base::{DType, Result};
use crate::checkpoint::settings::Settings;
use crate::checkpoint::shape::Shape;
use crate::checkpoint::tensor::Tensor;
use crate::format::{self, Layout, Plane};

/// A height and a width.
type Sides = [i64; 2];

const MX_TILE: Sides = [1, 32];

/// How many scales there are down and across one matrix.
#[derive(Clone, Copy)]
struct Grid {
    matrix: Sides,
    scales: Sides,
}

impl Grid {
    fn of(codes: &Tensor, scales: &Tensor, matrix: Sides) -> Option<Self> {
        let stack = &codes.shape[..codes.shape.len().saturating_sub(2)];
        let scales = match scales.shape.strip_prefix(stack) {
            // Model Optimizer keeps an axis for each side of the tile.
            Some(&[down, across] | &[down, 1, across, 1]) => [down, across],
            Some(&[down]) if down == matrix[0] => [down, 1],
            Some([]) => [1, 1],
            _ => scales.shape.iter().all(|&size| size == 1).then_some([1, 1])?,
        };
        Some(Self { matrix, scales })
    }

    fn is_made_by(self, tile: Sides) -> bool {
        (0..2).all(|axis| {
            (1..=1 << 40).contains(&tile[axis]) && ceil_div(self.matrix[axis], tile[axis]) == self.scales[axis]
        })
    }

    /// Two tiles are the same to this matrix if they differ only beyond its edges.
    fn clamp(self, tile: Sides) -> Sides {
        [0, 1].map(|axis| tile[axis].min(self.matrix[axis]))
    }

    /// Whether only one tile can make it: each side is 1, or spans the matrix.
    fn is_unambiguous(self) -> bool {
        (0..2).all(|axis| self.scales[axis] == 1 || self.scales[axis] == self.matrix[axis])
    }

    /// Ragged tiles that are not 128 wide cannot be told from the shapes.
    fn infer_side(self, axis: usize) -> Option<i64> {
        let (extent, tiles) = (self.matrix[axis], self.scales[axis]);
        let whole = extent.max(1);
        let even = (tiles > 0 && whole % tiles == 0 && (whole / tiles).count_ones() == 1).then(|| whole / tiles);
        let mut candidates = [(tiles == extent).then_some(1), Some(128), even, Some(whole)].into_iter().flatten();
        candidates.find(|&side| ceil_div(extent, side) == tiles)
    }

    fn tile(self, scales: &Tensor, settings: &Settings) -> Result<Option<Sides>> {
        let mx_tile = Some(MX_TILE).filter(|&tile| self.is_made_by(tile));
        if scales.is(DType::U8) {
            let foreign =
                || error!(Unsupported, "this library reads U8 scales of FP8 only as MXFP8's, one for each 32 values");
            return mx_tile.map(Some).ok_or_else(|| scales.blame(foreign()));
        }
        let mut configured = settings.tiles.iter().copied().filter(|&tile| self.is_made_by(tile));
        if let Some(tile) = configured.next() {
            return match configured.find(|&other| self.clamp(other) != self.clamp(tile)) {
                Some(other) => Err(scales.blame(error!(
                    Unsupported,
                    "block_structure or weight_block_size gives both {tile:?} and {other:?}, and either fits"
                ))),
                None => Ok(Some(tile)),
            };
        }
        let may_infer = match settings.tiles_are_required {
            true => self.scales == [1, 1],
            false => self.is_unambiguous() || !settings.tiles_are_complete,
        };
        let inferred = self.infer_side(0).zip(self.infer_side(1)).filter(|_| may_infer);
        Ok(inferred.map(Sides::from).or(mx_tile.filter(|_| scales.is(DType::E8M0))))
    }
}

pub fn read(codes: Tensor, scales: Tensor, settings: &Settings) -> Result<Described> {
    let matrix =
        descriptor::layout(&format::FP8_BLOCK, codes.shape, 1).map(|layout| Layout { block_rows: 1, ..layout });
    let Layout { experts, rows, cols, .. } = descriptor::checked(&codes, matrix)?;
    let tile = Grid::of(&codes, &scales, [rows, cols]).map_or(Ok(None), |grid| grid.tile(&scales, settings))?;
    let (fits, shape) = (tile.is_some(), codes.shape);
    match settings.tiles.first().filter(|_| settings.tiles_are_complete) {
        Some(sides) => scales.expect(fits, format_args!("a scale for each {sides:?} tile of {shape:?}"))?,
        None => scales.expect(
            fits,
            format_args!("a scale for a tile whose size the shapes or a config.json give of {shape:?}"),
        )?,
    }
    let [block_rows, blocksize] = tile.unwrap_or_default();
    let scale_dtype = Some(if scales.is(DType::U8) { DType::E8M0 } else { scales.dtype()? });
    let layout =
        Layout { experts, block_rows, scale_dtype, ..Layout::matrix(&format::FP8_BLOCK, rows, cols, blocksize) };
    let layout = descriptor::checked(&scales, Ok(layout))?;
    descriptor::over(layout, Shape::of(shape), |plane| if plane == Plane::Data { codes } else { scales })
}
