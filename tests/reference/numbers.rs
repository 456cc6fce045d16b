//! The number formats.

use half::{bf16, f16};

pub const NF4: [f64; 16] = [
    -1.0,
    -0.6961928009986877,
    -0.5250730514526367,
    -0.39491748809814453,
    -0.28444138169288635,
    -0.18477343022823334,
    -0.09105003625154495,
    0.0,
    0.07958029955625534,
    0.16093020141124725,
    0.24611230194568634,
    0.33791524171829224,
    0.44070982933044434,
    0.5626170039176941,
    0.7229568362236023,
    1.0,
];

/// Each threshold on FP4's magnitudes, and the code above it.
pub const FP4_STEPS: [(f32, u8); 7] =
    [(0.00260417, 1), (0.0859375, 6), (0.20833333, 7), (0.29166667, 4), (0.4166667, 5), (0.583333, 2), (0.8333333, 3)];

fn signed(magnitude: f32, negative: bool) -> f32 {
    if negative { -magnitude } else { magnitude }
}

pub fn fp4(code: u8) -> f32 {
    signed([0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0][usize::from(code & 7)] / 12.0, code & 8 != 0)
}

pub fn e2m1(code: u8) -> f32 {
    signed([0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][usize::from(code & 7)], code & 8 != 0)
}

pub fn e4m3(code: u8) -> f32 {
    let magnitude = match (code >> 3 & 15, code & 7) {
        (15, 7) => f32::NAN,
        (0, fraction) => f32::from(fraction) / 512.0,
        (exponent, fraction) => f32::from(8 + fraction) * (1 << exponent) as f32 / 1024.0,
    };
    signed(magnitude, code & 0x80 != 0)
}

pub fn e8m0(code: u8) -> f32 {
    if code == 255 { f32::NAN } else { 2f64.powi(i32::from(code) - 127) as f32 }
}

/// The code among `0..count` whose rising value is nearest, the even one on a tie.
pub fn nearest(value: f32, count: usize, meaning: impl Fn(u8) -> f32) -> u8 {
    static CODES: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| (0..=255).collect());
    let above = CODES[..count - 1].partition_point(|&code| meaning(code) < value || value.is_nan()) as u8;
    let below = above.saturating_sub(1);
    let (down, up) = (value - meaning(below), meaning(above) - value);
    if down < up || (down == up && below.is_multiple_of(2)) { below } else { above }
}

pub fn to_e4m3(value: f32) -> u8 {
    static VALUES: std::sync::LazyLock<[f32; 0x7F]> =
        std::sync::LazyLock::new(|| std::array::from_fn(|code| e4m3(code as u8)));
    if value.is_nan() {
        0x7F
    } else {
        nearest(value.abs().min(448.0), 0x7F, |code| VALUES[usize::from(code)])
            | u8::from(value.is_sign_negative()) << 7
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Float {
    F32,
    F16,
    BF16,
    E4M3,
    F64,
}

impl Float {
    /// The types that every operation takes.
    pub const ALL: [Self; 3] = [Self::F32, Self::F16, Self::BF16];

    pub fn size(self) -> usize {
        [4, 2, 2, 1, 8][self as usize]
    }

    pub fn round(self, value: f32) -> f32 {
        match self {
            Self::F32 | Self::F64 => value,
            Self::F16 => f16::from_f32(value).to_f32(),
            Self::BF16 => bf16::from_f32(value).to_f32(),
            Self::E4M3 => e4m3(to_e4m3(value)),
        }
    }

    /// Half the distance from 1 to the next value.
    pub fn roundoff(self) -> f64 {
        2f64.powi([-24, -11, -8, -4, -53][self as usize])
    }

    pub fn ulp(self, value: f64) -> f64 {
        let smallest_normal = 2f64.powi([-126, -14, -126, -6, -1022][self as usize]);
        2.0 * self.roundoff() * value.abs().max(smallest_normal).log2().floor().exp2()
    }

    pub fn bytes(self, values: &[f32]) -> Vec<u8> {
        match self {
            Self::F32 => values.iter().flat_map(|value| value.to_le_bytes()).collect(),
            Self::F16 => values.iter().flat_map(|&value| f16::from_f32(value).to_le_bytes()).collect(),
            Self::BF16 => values.iter().flat_map(|&value| bf16::from_f32(value).to_le_bytes()).collect(),
            Self::F64 => values.iter().flat_map(|&value| f64::from(value).to_le_bytes()).collect(),
            Self::E4M3 => values.iter().map(|&value| to_e4m3(value)).collect(),
        }
    }

    pub fn values(self, bytes: &[u8]) -> Vec<f32> {
        match self {
            Self::F32 => bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
            Self::F16 => bytes.as_chunks().0.iter().map(|&bytes| f16::from_le_bytes(bytes).to_f32()).collect(),
            Self::BF16 => bytes.as_chunks().0.iter().map(|&bytes| bf16::from_le_bytes(bytes).to_f32()).collect(),
            Self::E4M3 => bytes.iter().map(|&code| e4m3(code)).collect(),
            Self::F64 => self.wide_values(bytes).iter().map(|&value| value as f32).collect(),
        }
    }

    /// These three are the same for f64 values.
    pub fn wide_round(self, value: f64) -> f64 {
        if self == Self::F64 { value } else { self.round(value as f32).into() }
    }

    pub fn wide_bytes(self, values: &[f64]) -> Vec<u8> {
        match self {
            Self::F64 => values.iter().flat_map(|value| value.to_le_bytes()).collect(),
            _ => self.bytes(&values.iter().map(|&value| value as f32).collect::<Vec<_>>()),
        }
    }

    pub fn wide_values(self, bytes: &[u8]) -> Vec<f64> {
        match self {
            Self::F64 => bytes.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes)).collect(),
            _ => self.values(bytes).into_iter().map(f64::from).collect(),
        }
    }
}
