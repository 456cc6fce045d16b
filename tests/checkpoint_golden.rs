//! GGUF's and the integer writers' files decode to the bits that their own packages give, stored and repacked.

use crate::reference::Float;
use crate::support::convert::{Placement, check_decoding};
use crate::support::files::{Opened, written};
use crate::support::matmul::{Operand, Setup};
use crate::support::sample::Sample;
use crate::support::{Backend, tag};
use mixprec::*;
use std::fs;

cases! {
    every_weight_decodes_to_its_writers_bits,
    every_weight_multiplies,
}

/// A checkpoint, a weight of it, its shape, and the type and CRC-32 of its values as the writer decodes them.
type Digest = (String, String, Vec<i64>, String, u32);

fn crc32(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0xEDB8_8320);
    !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}

/// Visits each weight as it is stored and as it is repacked, with values that have been checked against its digest.
fn for_each_weight(backend: &Backend, visit: impl Fn(&str, &Operand)) {
    let digests: Vec<Digest> = serde_json::from_slice(&fs::read(written("digests.json")).unwrap()).unwrap();
    assert_eq!(digests.len(), 93);
    for (path, name, shape, dtype, crc) in digests {
        let checkpoint = Opened::new(&written(&path)).unwrap();
        let (weight, _memory) = checkpoint.copy_to(backend, &name);
        let float = Float::ALL.into_iter().find(|float| format!("{float:?}") == dtype).unwrap();
        let stored = Operand { weight, values: checkpoint.decode(&name) };
        let rounded: Vec<f32> = stored.values.iter().map(|&value| float.round(value)).collect();
        assert_eq!(checkpoint.shape(&name), shape, "{path}: {name}");
        assert_eq!(crc32(&float.bytes(&rounded)), crc, "{path}: {name}");
        visit(&path, &stored);
        visit(&path, &Sample::repacked(backend, &stored).whole());
    }
}

fn every_weight_decodes_to_its_writers_bits(backend: &Backend) {
    for_each_weight(backend, |_, operand| {
        for float in Float::ALL {
            check_decoding(backend, &operand.weight, float, Placement::TIGHT, &operand.values);
        }
    });
}

/// The weight, or else each row whose products stay finite: random exponents reach the end of f32's range.
fn finite_parts(operand: &Operand) -> Vec<Operand> {
    let [rows, cols] = [operand.weight.rows, operand.weight.cols].map(|side| side as usize);
    let stays_finite = |values: &[f32]| values.iter().all(|value| value.abs() < 1e35);
    if stays_finite(&operand.values) {
        return vec![Operand { weight: operand.weight, values: operand.values.clone() }];
    }
    let each_row = (0..rows).map(|row| operand.view([row, 1, 0, cols]));
    let parts: Vec<_> = each_row.filter(|row| stays_finite(&row.values)).collect();
    assert!(!parts.is_empty());
    parts
}

fn every_weight_multiplies(backend: &Backend) {
    for_each_weight(backend, |path, operand| {
        let parts = finite_parts(operand);
        // Random bits make weights far beyond f16's range.
        let narrow = if path == "gguf-random-bits.gguf" { Float::BF16 } else { Float::F16 };
        // A dense weight takes activations of its own type only.
        let is_dense = operand.weight.format == MXP_FORMAT_DENSE;
        let cases = [(1, Float::BF16), (2, Float::F32), (5, narrow), (36, Float::BF16)];
        for (m, float) in cases.into_iter().filter(|&(_, float)| !is_dense || tag(float) == operand.weight.dtype) {
            let experts = operand.weight.experts as i32;
            let row_ends = (experts > 1).then(|| (1..=experts).map(|expert| expert * m as i32 / experts).collect());
            let setup = Setup { row_ends, ..Setup::new(m, float) };
            for part in &parts {
                setup.check(backend, std::slice::from_ref(part));
            }
        }
    });
}
