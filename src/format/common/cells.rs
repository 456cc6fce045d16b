//! Builds the GPU's encoding tables from the codebooks, at compile time.

use super::codebook::Codebook;
use crate::format::params::Cells;

impl Cells {
    /// For an encoder that needs none.
    pub const UNUSED: Self = Self { slope: 0.0, intercept: 0.0, thresholds: [0.0; 32], codes: [0; 32] };
}

/// Adding this to a small number leaves it, rounded, in the low bits.
const ROUNDER: f32 = 12582912.0;

/// The cell of a value, in the kernel's own arithmetic. It never falls as the value rises, so a threshold in another
/// cell needs no comparison. The product is exact in f64, which makes this a fused multiply-add.
const fn cell(cells: &Cells, value: f32) -> usize {
    ((value as f64 * cells.slope as f64 + cells.intercept as f64) as f32).to_bits() as usize & 31
}

/// `value * slope + shift` must spread the format's range over cells 0 to 30.
pub const fn build(codebook: &Codebook, slope: f32, shift: f32) -> Cells {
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

/// Checks that the cells rank every value near a boundary, from `low` to `high`, as the thresholds do.
#[cfg(test)]
pub fn assert_agree(cells: &Cells, codebook: &Codebook, low: f32, high: f32) {
    let grid = (0..=600).map(|i| low + (high - low) * i as f32 / 600.0);
    for centre in grid.chain(codebook.thresholds.iter().copied()) {
        for value in [centre.next_down(), centre, centre.next_up()].map(|value| value.clamp(low, high)) {
            let index = cell(cells, value);
            let code = cells.codes[index] >> (4 * u8::from(value > cells.thresholds[index])) & 15;
            assert_eq!(code, codebook.codes[codebook.thresholds.iter().filter(|&&t| t < value).count()]);
        }
    }
}
