//! Builds the GPU's encoding tables from the codebooks, at compile time.

use super::params::Cells;
use crate::base::Format;
use crate::base::codebook::{self, Codebook};

/// Adding this to a small number leaves it, rounded, in the low bits.
const ROUNDER: f32 = 12582912.0;

/// The cell of a value, in the kernel's own arithmetic. It never falls as the value rises, so a threshold in another
/// cell needs no comparison. The product is exact in f64, which makes this a fused multiply-add.
const fn cell(cells: &Cells, value: f32) -> usize {
    ((value as f64 * cells.slope as f64 + cells.intercept as f64) as f32).to_bits() as usize & 31
}

const fn build(codebook: &Codebook, slope: f32, shift: f32) -> Cells {
    let mut cells =
        Cells { slope, intercept: ROUNDER + shift, thresholds: [f32::INFINITY; 32], codes: [codebook.zero(); 32] };
    let (mut index, mut rank) = (0, 0);
    while index < 31 {
        cells.codes[index] = codebook.codes[rank];
        if rank < codebook.thresholds.len() && cell(&cells, codebook.thresholds[rank]) == index {
            cells.thresholds[index] = codebook.thresholds[rank];
            rank += 1;
        }
        cells.codes[index] |= codebook.codes[rank] << 4;
        index += 1;
    }
    assert!(rank == codebook.thresholds.len(), "two thresholds share a cell");
    cells
}

/// Each slope spreads the format's range over cells 0 to 30. Formats without 4-bit codes ignore the result.
pub const fn of(format: Format) -> Cells {
    match format {
        Format::Nf4 => const { build(&codebook::NF4, 15.0, 15.0) },
        Format::Fp4 => const { build(&codebook::FP4, 30.0, 0.0) },
        _ => const { build(&codebook::MXFP4, 4.0, 0.0) },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cells_rank_every_value_near_a_boundary_as_the_thresholds_do() {
        for (format, low, high) in [(Format::Nf4, -1.0, 1.0), (Format::Fp4, 0.0, 1.0), (Format::Mxfp4, 0.0, 6.0f32)] {
            let (cells, codebook) = (of(format), Codebook::of(format).unwrap());
            let grid = (0..=600).map(|i| low + (high - low) * i as f32 / 600.0);
            for centre in grid.chain(codebook.thresholds.iter().copied()) {
                for value in [centre.next_down(), centre, centre.next_up()].map(|value| value.clamp(low, high)) {
                    let index = cell(&cells, value);
                    let code = cells.codes[index] >> (4 * u8::from(value > cells.thresholds[index])) & 15;
                    assert_eq!(code, codebook.codes[codebook.thresholds.iter().filter(|&&t| t < value).count()]);
                }
            }
        }
    }
}
