//! GGUF's block types, one value at a time.

use half::f16;
use rand::Rng;

const NON_LINEAR: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
const DOUBLED_E2M1: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

#[derive(Clone, Copy)]
pub struct Type {
    pub name: &'static str,
    pub values: usize,
    pub bytes: usize,
    /// Where a block has an f16, and about how much larger than it the block's values are.
    halves: &'static [(usize, f32)],
}

const fn of(name: &'static str, values: usize, bytes: usize, halves: &'static [(usize, f32)]) -> Type {
    Type { name, values, bytes, halves }
}

pub const TYPES: [Type; 13] = [
    of("q8_0", 32, 34, &[(0, 128.0)]),
    of("q4_0", 32, 18, &[(0, 8.0)]),
    of("q4_1", 32, 20, &[(0, 8.0), (2, 1.0)]),
    of("q5_0", 32, 22, &[(0, 16.0)]),
    of("q5_1", 32, 24, &[(0, 16.0), (2, 1.0)]),
    of("iq4_nl", 32, 18, &[(0, 128.0)]),
    of("gguf_mxfp4", 32, 17, &[]),
    of("q2_k", 256, 84, &[(80, 24.0), (82, 16.0)]),
    of("q3_k", 256, 110, &[(108, 128.0)]),
    of("q4_k", 256, 144, &[(0, 512.0), (2, 64.0)]),
    of("q5_k", 256, 176, &[(0, 1024.0), (2, 64.0)]),
    of("q6_k", 256, 210, &[(208, 4096.0)]),
    of("iq4_xs", 256, 136, &[(0, 4096.0)]),
];

impl Type {
    /// Any codes, under scales of either sign that give values of about `size`.
    pub fn random_block(&self, rng: &mut impl Rng, size: f32) -> Vec<u8> {
        let mut block: Vec<u8> = (0..self.bytes).map(|_| rng.random()).collect();
        for &(at, gain) in self.halves {
            let sign = if rng.random() { 1.0 } else { -1.0 };
            let scale = f16::from_f32(sign * rng.random_range(0.3..1.0) * size / gain);
            block[at..at + 2].copy_from_slice(&scale.to_le_bytes());
        }
        if self.halves.is_empty() {
            block[0] = (size.log2() as i32 + rng.random_range(122..125)) as u8;
        }
        block
    }

    pub fn value(&self, block: &[u8], j: usize) -> f32 {
        let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f32();
        let field_of = |at: usize, bits: usize, run: usize, j: usize| {
            let byte = block[at + run * (j / (run * 8 / bits)) + j % run];
            f32::from(byte >> (bits * (j / run % (8 / bits))) & ((1 << bits) - 1))
        };
        let field = |at, bits, run| field_of(at, bits, run, j);
        let six_bit = |q: f32| {
            let i = j / 32;
            let scale = if i < 4 { block[4 + i] & 63 } else { (block[8 + i] & 15) + 16 * (block[i] >> 6) };
            let minimum = if i < 4 { block[8 + i] & 63 } else { (block[8 + i] >> 4) + 16 * (block[4 + i] >> 6) };
            half(0) * f32::from(scale) * q - half(2) * f32::from(minimum)
        };
        match self.name {
            "q8_0" => half(0) * f32::from(block[2 + j] as i8),
            "q4_0" => half(0) * (field(2, 4, 16) - 8.0),
            "q4_1" => half(0) * field(4, 4, 16) + half(2),
            "q5_0" => half(0) * (field(6, 4, 16) + 16.0 * field(2, 1, 1) - 16.0),
            "q5_1" => half(0) * (field(8, 4, 16) + 16.0 * field(4, 1, 1)) + half(2),
            "iq4_nl" => half(0) * f32::from(NON_LINEAR[field(2, 4, 16) as usize]),
            "gguf_mxfp4" => {
                (2f64.powi(i32::from(block[0]) - 128) * f64::from(DOUBLED_E2M1[field(1, 4, 16) as usize])) as f32
            }
            "q2_k" => {
                half(80) * f32::from(block[j / 16] & 15) * field(16, 2, 32) - half(82) * f32::from(block[j / 16] >> 4)
            }
            "q3_k" => {
                let scale = field_of(96, 4, 8, j / 16) + 16.0 * field_of(104, 2, 4, j / 16) - 32.0;
                half(108) * scale * (field(32, 2, 32) + 4.0 * field(0, 1, 32) - 4.0)
            }
            "q4_k" => six_bit(field(16, 4, 32)),
            "q5_k" => six_bit(field(48, 4, 32) + 16.0 * field(16, 1, 32)),
            "q6_k" => {
                half(208) * f32::from(block[192 + j / 16] as i8) * (field(0, 4, 64) + 16.0 * field(128, 2, 32) - 32.0)
            }
            "iq4_xs" => {
                let scale = field_of(4, 4, 1, j / 32) + 16.0 * field_of(2, 2, 1, j / 32) - 32.0;
                half(0) * scale * f32::from(NON_LINEAR[field(8, 4, 16) as usize])
            }
            other => panic!("{other} is no type of GGUF's"),
        }
    }
}
