//! The built-in tables. NF4, FP4 and the dynamic table are bitsandbytes' (Dettmers et al.); E2M1 is OCP's.

use super::Format;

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
    pub const fn of(format: Format) -> Option<&'static Self> {
        match format {
            Format::Nf4 => Some(&NF4),
            Format::Fp4 => Some(&FP4),
            Format::Mxfp4 => Some(&MXFP4),
            Format::Nvfp4 => Some(&NVFP4),
            Format::Dense | Format::Int8 | Format::Fp8Block => None,
        }
    }

    pub const fn zero(&self) -> u8 {
        if self.signed { 0 } else { 7 }
    }
}

const fn floats<const N: usize>(bits: [u32; N]) -> [f32; N] {
    let mut values = [0.0; N];
    let mut i = 0;
    while i < N {
        values[i] = f32::from_bits(bits[i]);
        i += 1;
    }
    values
}

const fn with_signs(magnitudes: [f32; 8], code_8: f32) -> [f32; 16] {
    let mut values = [code_8; 16];
    let mut i = 0;
    while i < 8 {
        values[i] = magnitudes[i];
        values[i + 8] = if i == 0 { code_8 } else { -magnitudes[i] };
        i += 1;
    }
    values
}

pub const NF4: Codebook = Codebook {
    values: floats([
        0xBF800000, 0xBF3239B1, 0xBF066B30, 0xBECA32A0, 0xBE91A24D, 0xBE3D353F, 0xBDBA7871, 0x00000000, 0x3DA2FAFF,
        0x3E24CAE3, 0x3E7C04DD, 0x3EAD033A, 0x3EE1A4B8, 0x3F1007AB, 0x3F3913B3, 0x3F800000,
    ]),
    thresholds: &floats([
        0xBF591CD8, 0xBF1C5270, 0xBEEB8480, 0xBEADEA76, 0xBE703CEC, 0xBE0D38BC, 0xBD3A7871, 0x3D22FAFF, 0x3DF64862,
        0x3E5067E0, 0x3E9582D4, 0x3EC753F9, 0x3F006D04, 0x3F248DAF, 0x3F5C89DA,
    ]),
    codes: &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15],
    signed: false,
    high_first: true,
};

/// Its thresholds are bitsandbytes' decimal literals, five of which miss the midpoint by a few units in the last place.
pub const FP4: Codebook = Codebook {
    values: with_signs(
        floats([0x00000000, 0x3BAAAAAB, 0x3F2AAAAB, 0x3F800000, 0x3EAAAAAB, 0x3F000000, 0x3E2AAAAB, 0x3E800000]),
        -0.0,
    ),
    thresholds: &floats([0x3B2AAAB9, 0x3DB00000, 0x3E555555, 0x3E955555, 0x3ED55556, 0x3F155550, 0x3F555555]),
    codes: &[0, 1, 6, 7, 4, 5, 2, 3],
    signed: true,
    high_first: true,
};

pub const E2M1_MAX: f32 = 6.0;
const E2M1_MAGNITUDES: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, E2M1_MAX];

/// A threshold that leads to an even code sits just under the midpoint, so that ties go to even.
pub const MXFP4: Codebook = Codebook {
    values: with_signs(E2M1_MAGNITUDES, -0.0),
    thresholds: &[0.25, 0.75_f32.next_down(), 1.25, 1.75_f32.next_down(), 2.5, 3.5_f32.next_down(), 5.0],
    codes: &[0, 1, 2, 3, 4, 5, 6, 7],
    signed: true,
    high_first: false,
};

/// Model Optimizer decodes code 8 as +0.
pub const NVFP4: Codebook = Codebook { values: with_signs(E2M1_MAGNITUDES, 0.0), ..MXFP4 };

/// The default 8-bit table, sorted: 0, 1, and for i in 0..7 the midpoints of 2^i equal parts of [0.1, 1], times
/// ±10^(i-6).
pub static DYNAMIC: [f32; 256] = {
    let decades = [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0];
    let mut table = [0.0; 256];
    let mut rank: usize = 1;
    while rank < 128 {
        let parts = 1 << rank.ilog2();
        let midpoint = 0.1 + 0.9 * ((rank - parts) as f64 + 0.5) / parts as f64;
        table[127 + rank] = (midpoint * decades[rank.ilog2() as usize]) as f32;
        table[127 - rank] = -table[127 + rank];
        rank += 1;
    }
    table[255] = 1.0;
    table
};
