//! Group-wise integer weights, made at random and packed as each writer would.

use super::Float;
use rand::Rng;
use rand::seq::SliceRandom;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zeros {
    None,
    Packed,
    Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Plain,
    /// As activation ordering leaves the groups.
    Shuffled,
    /// Each column in any group.
    Uneven,
}

#[derive(Clone, Copy, Debug)]
pub struct Scheme {
    /// The library's name for its format.
    pub name: &'static str,
    pub bits: usize,
    /// 0 for the whole row.
    pub group: usize,
    pub zeros: Zeros,
    pub order: Order,
    pub scale: Float,
}

/// The planes are the codes, the scales, the zero points and the group index.
pub struct Packed {
    pub planes: [Vec<u8>; 4],
    pub values: Vec<f32>,
}

fn words(fields: impl Iterator<Item = u32>, bits: usize) -> Vec<u32> {
    let all: Vec<u32> = fields.flat_map(|field| (0..bits).map(move |bit| field >> bit & 1)).collect();
    all.chunks(32).map(|word| word.iter().rev().fold(0, |word, bit| word << 1 | bit)).collect()
}

fn bytes(lines: &[Vec<u32>], transposed: bool) -> Vec<u8> {
    let (count, length) = (lines.len(), lines[0].len());
    let at = |i: usize| if transposed { lines[i % count][i / count] } else { lines[i / length][i % length] };
    (0..count * length).flat_map(|i| at(i).to_le_bytes()).collect()
}

impl Scheme {
    /// Its values are of about `size`.
    pub fn random(&self, rng: &mut impl Rng, [rows, cols]: [usize; 2], size: f32) -> Packed {
        let Self { name, bits, zeros, order, .. } = *self;
        let width = if self.group == 0 { cols } else { self.group };
        let (groups, middle) = (cols.div_ceil(width), 1u32 << (bits - 1));
        let mut index: Vec<usize> = (0..cols).map(|col| col / width).collect();
        match order {
            Order::Plain => {}
            Order::Shuffled => index.shuffle(rng),
            Order::Uneven => index.fill_with(|| rng.random_range(0..groups)),
        }
        let factor = if name == "llm_int8" { f32::from_bits(0x3C01_0204) } else { 1.0 };
        let step = size / middle as f32 / factor;
        let q: Vec<u32> = (0..rows * cols).map(|_| rng.random_range(0..2 * middle)).collect();
        let s: Vec<f32> = (0..rows * groups).map(|_| self.scale.round(rng.random_range(0.1..0.5) * step)).collect();
        let zero = |_| if zeros == Zeros::None { middle } else { rng.random_range(0..2 * middle) };
        let z: Vec<u32> = (0..rows * groups).map(zero).collect();
        let value = |i: usize| {
            let at = i / cols * groups + index[i % cols];
            (q[i] as i32 - z[at] as i32) as f32 * s[at] * factor
        };

        let awq_row = |row: usize| row / 8 * 8 + [0, 2, 4, 6, 1, 3, 5, 7][row % 8];
        let down = |matrix: &[u32], cols: usize, row_of: &dyn Fn(usize) -> usize| -> Vec<_> {
            (0..cols).map(|col| words((0..rows).map(|row| matrix[row_of(row) * cols + col]), bits)).collect()
        };
        let across: Vec<_> = q.chunks(cols).map(|row| words(row.iter().copied(), bits)).collect();
        let signed = |fields: &[u32]| fields.iter().map(|field| field.wrapping_sub(middle) as u8).collect();
        let mut zero_words = down(&z, groups, &|row| row);
        if name == "gptq" && bits == 3 {
            zero_words = down(&z.iter().map(|z| (z + 7) % 8).collect::<Vec<_>>(), groups, &|row| row);
        } else if name == "gptq" {
            let ones = words(std::iter::repeat_n(1, 32 / bits), bits)[0];
            zero_words.iter_mut().flatten().for_each(|word| *word = word.wrapping_sub(ones));
        }
        let (codes, zero_points) = match name {
            "gptq" | "gptq_v2" => (bytes(&across, true), bytes(&zero_words, false)),
            "awq" => (bytes(&down(&q, cols, &awq_row), false), bytes(&down(&z, groups, &awq_row), false)),
            "ct_packed" if zeros == Zeros::Packed => (bytes(&across, false), bytes(&zero_words, true)),
            "ct_packed" => (bytes(&across, false), signed(&z)),
            _ => (signed(&q), signed(&z)),
        };
        let transposed = matches!(name, "gptq" | "gptq_v2" | "awq");
        let scales: Vec<f32> =
            (0..s.len()).map(|i| s[if transposed { i % rows * groups + i / rows } else { i }]).collect();
        let group_index = index.iter().flat_map(|&group| (group as i32).to_le_bytes()).collect();
        Packed {
            planes: [codes, self.scale.bytes(&scales), zero_points, group_index],
            values: (0..q.len()).map(value).collect(),
        }
    }
}
