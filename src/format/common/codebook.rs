//! 4-bit codes: what each means, and how values are rounded to them.

use crate::format::traits::MAX_BATCH;

/// A 4-bit code: what each value means, and where encoding moves from one to the next.
pub struct Codebook {
    pub values: [f32; 16],
    /// Rising. A number's rank is how many of these lie strictly below it.
    pub thresholds: &'static [f32],
    /// The code of each rank.
    pub codes: &'static [u8],
    /// Whether magnitudes are ranked, with bit 3 as the sign.
    pub signed: bool,
    /// Whether the even value of a byte is its high nibble.
    pub high_first: bool,
}

impl Codebook {
    pub const fn zero(&self) -> u8 {
        if self.signed { 0 } else { 7 }
    }

    /// Writes two codes to a byte. NaN, and the spare nibble of an odd count, get the code for zero.
    ///
    /// # Safety
    /// There are at most [`MAX_BATCH`] values, and `out` has room for them.
    #[inline(always)]
    pub unsafe fn pack(&self, values: &[f32], out: *mut u8) {
        let mut codes = [self.zero(); MAX_BATCH];
        for (code, &value) in codes.iter_mut().zip(values) {
            let ranked = if self.signed { value.abs() } else { value };
            let mut picked = u32::from(self.codes[0]);
            for (&threshold, &above) in self.thresholds.iter().zip(&self.codes[1..]) {
                picked = if ranked > threshold { above.into() } else { picked };
            }
            let sign = if self.signed && value < 0.0 { 8 } else { 0 };
            *code = if value.is_nan() { self.zero() } else { (picked | sign) as u8 };
        }
        for (i, pair) in codes.chunks_exact(2).take(values.len().div_ceil(2)).enumerate() {
            *out.add(i) = if self.high_first { pair[0] << 4 | pair[1] } else { pair[1] << 4 | pair[0] };
        }
    }
}

pub const fn from_bits<const N: usize>(bits: [u32; N]) -> [f32; N] {
    let mut values = [0.0; N];
    let mut i = 0;
    while i < N {
        values[i] = f32::from_bits(bits[i]);
        i += 1;
    }
    values
}

/// The values of a signed code. Code 8 is one of the zeros.
pub const fn with_signs(magnitudes: [f32; 8], code_8: f32) -> [f32; 16] {
    let mut values = [code_8; 16];
    let mut i = 0;
    while i < 8 {
        values[i] = magnitudes[i];
        values[i + 8] = if i == 0 { code_8 } else { -magnitudes[i] };
        i += 1;
    }
    values
}
