//! Checkpoints with seeded damage end in a status, and each weight that is accepted can be read to its end.

use crate::reference::Float;
use crate::support::convert::{Placement, dequantize_args, output_for};
use crate::support::files::{File, Folder, Opened};
use crate::support::fuzzing::{Witness, seeds};
use crate::support::{Alone, Backend, fails, last_error, made, ok};
use mixprec::*;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

cases! {
    damaged_checkpoints_end_in_a_status: cpu heavy,
    an_empty_weight_with_vast_sides_is_refused: cpu,
}

const DTYPES: [(&str, usize); 9] =
    [("U8", 1), ("I8", 1), ("F8_E4M3", 1), ("F8_E8M0", 1), ("F16", 2), ("BF16", 2), ("F32", 4), ("I32", 4), ("F64", 8)];
const SUFFIXES: [&str; 10] =
    ["", ".absmax", "_scale", "_scale_2", "_scale_inv", "_blocks", "_scales", ".qweight", ".weight_packed", ".scale"];
const STATE: &str = ".quant_state.bitsandbytes__nf4";

/// As many bytes as the type and the shape call for, so that the damage gets past the file's own checks.
fn tensor(dtype: &str, shape: &[usize]) -> (String, Vec<usize>, Vec<u8>) {
    let size = DTYPES.iter().find(|(name, _)| *name == dtype).unwrap().1;
    let bytes = shape.iter().fold(size, |bytes, &side| bytes.saturating_mul(side));
    (dtype.into(), shape.into(), vec![0x3C; if bytes > 1 << 16 { 0 } else { bytes }])
}

/// A small weight of each scheme, plain or stacked.
fn sound_file(rng: &mut SmallRng) -> File {
    let stack: &[usize] = [&[][..], &[], &[2], &[3, 2]].choose(rng).unwrap();
    let (rows, groups) = (*[1, 2, 130].choose(rng).unwrap(), rng.random_range(1..5));
    let (shape, cols) = (|sides: &[usize]| [stack, sides].concat(), 32 * groups);
    let (values, mut file) = (stack.iter().product::<usize>() * rows * cols, File::default());
    let mut add = |key: &str, dtype, shape: &[usize]| drop(file.0.insert(key.into(), tensor(dtype, shape)));
    add("dense", "BF16", &shape(&[rows, cols]));
    add("fp8", "F8_E4M3", &shape(&[rows, cols]));
    add("fp8_scale_inv", "F32", &shape(&[rows.div_ceil(128), 1]));
    add("mx_blocks", "U8", &shape(&[rows, groups, 16]));
    add("mx_scales", "U8", &shape(&[rows, groups]));
    add("nv", "U8", &shape(&[rows, cols / 2]));
    add("nv_scale", "F8_E4M3", &shape(&[rows, cols / 16]));
    add("nv_scale_2", "F32", &[]);
    add("ct.weight_packed", "U8", &shape(&[rows, cols / 2]));
    add("ct.weight_scale", "F8_E4M3", &shape(&[rows, cols / 16]));
    add("ct.weight_global_scale", "F32", &[1]);
    add("v4.weight", "I8", &shape(&[rows, cols / 2]));
    add("v4.scale", "F8_E8M0", &shape(&[rows, groups]));
    add("m8.weight", "F8_E4M3", &shape(&[rows, cols]));
    add("m8.weight_scale", "U8", &shape(&[rows, groups]));
    let (nested, mut state) =
        (rng.random(), json!({"quant_type": "nf4", "blocksize": 64, "shape": shape(&[rows, cols])}));
    add("bnb", "U8", &[values / 2, 1]);
    add("bnb.absmax", if nested { "U8" } else { "F32" }, &[values.div_ceil(64)]);
    if nested {
        (state["nested_blocksize"], state["nested_offset"]) = (json!(32), json!(0.5));
        add("bnb.nested_absmax", "F32", &[values.div_ceil(64 * 32)]);
        add("bnb.nested_quant_map", "F32", &[256]);
    }
    let mut table = [0.0; 16];
    ok(unsafe { mxp_format_table(MXP_FORMAT_NF4, table.as_mut_ptr(), 16) });
    with_state(file.with("bnb.quant_map", "F32", &[16], &Float::F32.bytes(&table)), &state)
}

fn with_state(file: File, state: &Value) -> File {
    let text = state.to_string();
    file.with(&format!("bnb{STATE}"), "U8", &[text.len()], text.as_bytes())
}

fn odd_number(rng: &mut SmallRng, old: usize) -> usize {
    let power = 1 << rng.random_range(0..64);
    *[0, 0, 0, 1, 1, old.wrapping_add(1), old / 2, old.wrapping_mul(2), power, power, power - 1, usize::MAX]
        .choose(rng)
        .unwrap()
}

fn odd_shape(rng: &mut SmallRng) -> Vec<usize> {
    (0..rng.random_range(0..5)).map(|_| odd_number(rng, 16)).collect()
}

/// Replaces or resizes some part of it.
fn damage_json(rng: &mut SmallRng, value: &mut Value) {
    let (deeper, any) = (rng.random_bool(0.9), rng.random_range(0..1000));
    match value {
        Value::Object(map) if !map.is_empty() && deeper => {
            let index = any % map.len();
            damage_json(rng, map.values_mut().nth(index).unwrap());
        }
        Value::Array(list) if !list.is_empty() && rng.random() => {
            let index = any % list.len();
            damage_json(rng, &mut list[index]);
        }
        Value::Array(_) if deeper => *value = json!(odd_shape(rng)),
        Value::Number(number) if deeper => *value = json!(odd_number(rng, number.as_u64().unwrap_or(1) as usize)),
        _ => *value = json!([null, -1, 1e300, "", "fp4", "fp8", "..", "b.safetensors", [], {}])[any % 10].clone(),
    }
}

/// Changes one key, or the same axis of all the keys of one weight.
fn damage_keys(rng: &mut SmallRng, mut file: File) -> File {
    let state = file.0.keys().find(|key| key.ends_with(STATE) && rng.random_bool(0.2));
    let key = state.or(file.0.keys().choose(rng)).unwrap().clone();
    let (dtype, mut shape, bytes) = file.0.remove(&key).unwrap();
    if let Ok(mut state) = serde_json::from_slice::<Value>(&bytes) {
        damage_json(rng, &mut state);
        return with_state(file, &state);
    }
    let (axis, side) = (rng.random_range(0..=shape.len()), odd_number(rng, shape.last().copied().unwrap_or(1)));
    let (mut new_key, mut new_dtype) = (key.clone(), &dtype[..]);
    match rng.random_range(0..10) {
        0 => return file,
        1 => {
            new_key = format!(
                "{}{}",
                ["bnb", "fp8", "mx", "nv", "ct", "v4", "dense"].choose(rng).unwrap(),
                SUFFIXES.choose(rng).unwrap()
            )
        }
        2 => new_dtype = DTYPES.choose(rng).unwrap().0,
        3 => shape.insert(axis, side),
        4 => shape.truncate(axis),
        5 => shape = odd_shape(rng),
        kind => {
            let relatives = file.0.iter_mut().filter(|(other, _)| kind > 6 && other[..2] == key[..2]);
            for (_, other) in relatives.filter(|(_, (_, shape, _))| axis < shape.len()) {
                other.1[axis] = side;
                *other = tensor(&other.0, &other.1);
            }
            shape.get_mut(axis).into_iter().for_each(|old| *old = side);
        }
    }
    file.0.insert(new_key, tensor(new_dtype, &shape));
    file
}

fn damage_bytes(rng: &mut SmallRng, mut bytes: Vec<u8>) -> Vec<u8> {
    let at = rng.random_range(0..bytes.len().min(1500));
    match rng.random_range(0..40) {
        0 => bytes.truncate(at),
        1 => bytes[at] = rng.random(),
        2 => bytes[at] = *b"0129-.e\"[],".choose(rng).unwrap(),
        3 => bytes.insert(at, b'9'),
        _ => {}
    }
    bytes
}

/// One file, or two shards and their index, with a configuration. Returns a description too.
fn damaged_folder(rng: &mut SmallRng) -> (Folder, String) {
    let sound = sound_file(rng);
    let mut file = (0..rng.random_range(1..4)).fold(sound, |file, _| damage_keys(rng, file));
    let mut notes = String::new();
    for (key, (dtype, shape, bytes)) in &file.0 {
        notes += &format!(
            "{key}: {dtype} {shape:?} {}\n",
            str::from_utf8(bytes).ok().filter(|_| key.ends_with(STATE)).unwrap_or("")
        );
    }
    let mut texts =
        vec![("config.json", json!({"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}))];
    let mut folder = Folder::new();
    if rng.random_bool(0.2) {
        let second = File(file.0.split_off("fp8_"));
        let listed = [(&file, "a.safetensors"), (&second, "b.safetensors")].into_iter();
        let map: Value = listed.flat_map(|(file, name)| file.0.keys().map(move |key| (key.clone(), name))).collect();
        texts.push(("model.safetensors.index.json", json!({"weight_map": map})));
        folder = folder.with("b.safetensors", damage_bytes(rng, second.bytes()));
    }
    for (name, mut text) in texts.into_iter().skip(rng.random_range(0..2)) {
        if rng.random_bool(0.3) {
            damage_json(rng, &mut text);
        }
        notes += &format!("{name}: {text}\n");
        folder = folder.with(name, damage_bytes(rng, text.to_string().into()));
    }
    (folder.with("a.safetensors", damage_bytes(rng, file.bytes())), notes)
}

/// No file here reaches a MiB, so no weight may.
fn read_whole(checkpoint: &Opened, name: &str, weight: &mxp_weight) {
    assert!(made(|bytes, _| unsafe { mxp_weight_size(weight, bytes) }) < 1 << 20, "{name}: {weight:?}");
    let values = checkpoint.shape(name).iter().fold(1i64, |values, &side| values.saturating_mul(side));
    assert_eq!(
        weight.experts.max(1).saturating_mul(weight.rows).saturating_mul(weight.cols),
        values,
        "{name}: {weight:?}"
    );
    let (copy, _memory) = checkpoint.copy_to(&Backend::CPU, name);
    let floats = weight.format != MXP_FORMAT_DENSE || (MXP_DTYPE_F32..=MXP_DTYPE_BF16).contains(&weight.dtype);
    if floats && values > 0 {
        let [mapped, copied] = [weight, &copy].map(|weight| {
            let out = output_for(&Backend::CPU, weight, Float::F32, Placement::TIGHT);
            ok(unsafe { mxp_dequantize(&dequantize_args(weight, Float::F32, &out), MXP_STREAM_HOST) });
            out.buffer.read()
        });
        assert!(mapped == copied, "{name} decodes differently once it is copied: {weight:?}");
    }
}

fn damaged_checkpoints_end_in_a_status(backend: &Alone) {
    let expected = |status| assert!([MXP_IO_ERROR, MXP_UNSUPPORTED].contains(&status), "{status}: {}", last_error());
    let (mut rounds, mut opened, mut read, mut refused) = (0, 0, 0, 0);
    for seed in seeds(3000) {
        let (folder, notes) = damaged_folder(&mut SmallRng::seed_from_u64(seed));
        let _witness = Witness::new(backend, &format!("seed {seed}\n{notes}"));
        rounds += 1;
        let Ok(checkpoint) = folder.open().map_err(expected) else { continue };
        opened += 1;
        for name in checkpoint.names() {
            match checkpoint.get(&name).map_err(expected) {
                Ok(weight) => {
                    read_whole(&checkpoint, &name, &weight);
                    read += 1;
                }
                Err(()) => refused += 1,
            }
        }
    }
    let tally = format!("of {rounds} checkpoints {opened} opened; {read} weights were read and {refused} refused");
    println!("\nmeasured: {tally}");
    assert!(rounds < 50 || (opened > rounds / 4 && read > opened && refused > opened / 4), "{tally}");
}

fn an_empty_weight_with_vast_sides_is_refused(_: &Backend) {
    for shape in [[1u64 << 55, 1 << 24, 0], [1 << 55, 0, 1 << 24]] {
        let state = json!({"quant_type": "nf4", "blocksize": 64, "shape": shape});
        let checkpoint = with_state(sound_file(&mut SmallRng::seed_from_u64(0)), &state).open().unwrap();
        fails(checkpoint.get("bnb").unwrap_err(), MXP_IO_ERROR, &[STATE, "2^56"]);
    }
}
