//! Quantizing to Q4_0, Q8_0 and compressed-tensors' integers, by round-to-nearest.

use super::Float;
use super::integers::{Packed, Scheme, Zeros, bytes, words};
use half::f16;

const NAN: f32 = f32::from_bits(0x7FFF_FFFF);

/// The bytes of a block of 32 values, in the format of this name.
pub fn ggml_block(name: &str, values: &[f32]) -> Vec<u8> {
    let extreme = values.iter().fold(0f32, |most, &value| if value.abs() > most.abs() { value } else { most });
    let scale = match name {
        _ if !values.iter().all(|value| value.is_finite()) => NAN,
        "q4_0" => extreme / -8.0,
        _ => extreme.abs() / 127.0,
    };
    let scaled = |j: usize| if (1.0 / scale).is_finite() { values[j] * (1.0 / scale) } else { 0.0 };
    let nibble = |j: usize| ((scaled(j) + 8.5) as u8).min(15);
    let codes: Vec<u8> = match name {
        "q4_0" => (0..16).map(|j| nibble(j) | nibble(j + 16) << 4).collect(),
        _ => (0..32).map(|j| scaled(j).round() as i8 as u8).collect(),
    };
    [&f16::from_f32(scale).to_le_bytes()[..], &codes].concat()
}

impl Scheme {
    fn middle(&self) -> i32 {
        1 << (self.bits - 1)
    }

    /// The nearest signed code, or 0 for NaN.
    fn nearest(&self, value: f32) -> i32 {
        (value.round_ties_even() as i32).clamp(-self.middle(), self.middle() - 1)
    }

    /// A group's scale and signed zero point.
    fn parameters(&self, values: &[f32]) -> (f32, i32) {
        if !values.iter().all(|value| value.is_finite()) {
            return (NAN, 0);
        }
        let low = values.iter().copied().fold(0.0, f32::min);
        let high = values.iter().copied().fold(0.0, f32::max);
        let range = match self.zeros {
            Zeros::None => 2.0 * f64::from(high.max(-low)),
            _ => 2.0 * f64::from(high / 2.0 - low / 2.0),
        };
        let exact = (range / f64::from(2 * self.middle() - 1)) as f32;
        let largest = if self.scale == Float::F16 { 65504.0 } else { f32::MAX };
        let scale = self.scale.round(exact.clamp(f32::EPSILON, largest));
        let zero = if self.zeros == Zeros::None { 0 } else { self.nearest(-self.middle() as f32 - low / scale) };
        (scale, zero)
    }

    /// For `ct_packed` and `ct_int8`, with no group index.
    pub fn encode(&self, values: &[f32], cols: usize) -> Packed {
        let width = if self.group == 0 { cols } else { self.group };
        let groups = cols.div_ceil(width);
        let (scales, zeros): (Vec<f32>, Vec<i32>) =
            values.chunks(cols).flat_map(|row| row.chunks(width)).map(|group| self.parameters(group)).unzip();
        let group_of = |i: usize| i / cols * groups + i % cols / width;
        let code = |i: usize| self.nearest(values[i] / scales[group_of(i)] + zeros[group_of(i)] as f32);
        let codes: Vec<i32> = (0..values.len()).map(code).collect();

        let signed = |fields: &[i32]| fields.iter().map(|&field| field as u8).collect();
        let pack = |fields: &[i32], step: usize| {
            words(fields.iter().step_by(step).map(|field| (field + self.middle()) as u32), self.bits)
        };
        let data = match self.name {
            "ct_packed" => bytes(&codes.chunks(cols).map(|row| pack(row, 1)).collect::<Vec<_>>(), false),
            _ => signed(&codes),
        };
        let zero_points = match self.zeros {
            Zeros::None => Vec::new(),
            Zeros::Packed => bytes(&(0..groups).map(|group| pack(&zeros[group..], groups)).collect::<Vec<_>>(), true),
            Zeros::Bytes => signed(&zeros),
        };
        Packed {
            planes: [data, self.scale.bytes(&scales), zero_points, Vec::new()],
            values: (0..codes.len()).map(|i| (codes[i] - zeros[group_of(i)]) as f32 * scales[group_of(i)]).collect(),
        }
    }
}
