//! Checkpoints with seeded damage end in a status, and each weight that is accepted can be read to its end.

use crate::reference::{Float, ggml};
use crate::support::convert::{Placement, dequantize_args, output_for};
use crate::support::files::{File, Folder, Opened};
use crate::support::fuzzing::{Witness, seeds};
use crate::support::gguf::{self, Gguf};
use crate::support::{Alone, Backend, fails, last_error, made, ok};
use mixprec::*;
use rand::rngs::SmallRng;
use rand::seq::{IndexedMutRandom, IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

cases! {
    damaged_checkpoints_end_in_a_status: cpu heavy,
    damaged_gguf_files_end_in_a_status: cpu heavy,
    an_empty_weight_with_vast_sides_is_refused: cpu,
}

const DTYPES: [(&str, usize); 9] =
    [("U8", 1), ("I8", 1), ("F8_E4M3", 1), ("F8_E8M0", 1), ("F16", 2), ("BF16", 2), ("F32", 4), ("I32", 4), ("F64", 8)];
const SUFFIXES: [&str; 14] = [
    "",
    ".absmax",
    "_scale",
    "_scale_2",
    "_scale_inv",
    "_blocks",
    "_scales",
    ".qweight",
    ".weight_packed",
    ".scale",
    ".g_idx",
    ".weight_g_idx",
    ".weight_zero_point",
    ".SCB",
];
const STEMS: [&str; 11] = ["bnb", "fp8", "mx", "nv", "ct", "v4", "dense", "gptq", "awq", "w4", "i8"];
/// Of `ggml::TYPES`, in a file.
const GGML_NUMBERS: [u32; 13] = [8, 2, 3, 6, 7, 20, 39, 10, 11, 12, 13, 14, 23];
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

/// Adds a small matrix of each integer scheme.
fn with_integers(rng: &mut SmallRng, mut file: File) -> File {
    let (rows, groups) = (*[8, 32].choose(rng).unwrap(), rng.random_range(1..5));
    let (cols, bits) = (32 * groups, *[2, 3, 4, 8].choose(rng).unwrap());
    let mut add = |key: &str, dtype, shape: &[usize]| drop(file.0.insert(key.into(), tensor(dtype, shape)));
    add("gptq.qweight", "I32", &[groups * bits, rows]);
    add("gptq.qzeros", "I32", &[groups, (rows * bits).div_ceil(32)]);
    add("gptq.scales", "F16", &[groups, rows]);
    add("awq.qweight", "I32", &[cols, rows / 8]);
    add("awq.qzeros", "I32", &[groups, rows / 8]);
    add("awq.scales", "F16", &[groups, rows]);
    add("w4.weight_packed", "I32", &[rows, groups * bits]);
    add("w4.weight_scale", "BF16", &[rows, groups]);
    add("w4.weight_zero_point", "I32", &[(rows * bits).div_ceil(32), groups]);
    add("i8.weight", "I8", &[rows, cols]);
    add("i8.weight_scale", "F32", &[rows, groups]);
    add("i8.weight_zero_point", "I8", &[rows, groups]);
    add("llm.weight", "I8", &[rows, cols]);
    add("llm.SCB", "F32", &[rows]);
    let words =
        |values: Vec<usize>| -> Vec<u8> { values.iter().flat_map(|&value| (value as u32).to_le_bytes()).collect() };
    for key in ["gptq.g_idx", "w4.weight_g_idx"] {
        if rng.random() {
            file = file.with(key, "I32", &[cols], &words((0..cols).map(|_| rng.random_range(0..groups)).collect()));
        }
    }
    file.with("w4.weight_shape", "I32", &[2], &words(vec![rows, cols]))
}

fn sound_section(rng: &mut SmallRng) -> Value {
    let weights = json!({"type": "int", "num_bits": 4, "symmetric": false, "block_structure": [4, 32]});
    let sections = [
        json!({"quant_method": "fp8", "weight_block_size": [128, 128]}),
        json!({"quant_method": "gptq", "bits": 4, "group_size": 32, "dynamic": {"+:.*": {"desc_act": true}}}),
        json!({"quant_method": "awq", "bits": 4, "version": "gemm"}),
        json!({"quant_method": "compressed-tensors", "config_groups": {"a": {"weights": weights}}}),
    ];
    sections.choose(rng).unwrap().clone()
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
        1 => new_key = format!("{}{}", STEMS.choose(rng).unwrap(), SUFFIXES.choose(rng).unwrap()),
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
    let floats = sound_file(rng);
    let sound = with_integers(rng, floats);
    let mut file = (0..rng.random_range(1..4)).fold(sound, |file, _| damage_keys(rng, file));
    let mut notes = String::new();
    for (key, (dtype, shape, bytes)) in &file.0 {
        notes += &format!(
            "{key}: {dtype} {shape:?} {}\n",
            str::from_utf8(bytes).ok().filter(|_| key.ends_with(STATE)).unwrap_or("")
        );
    }
    let mut texts = vec![("config.json", json!({"quantization_config": sound_section(rng)}))];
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

/// A small tensor of each type, and metadata of each kind.
fn sound_gguf(rng: &mut SmallRng) -> Gguf {
    let strings = gguf::array(gguf::STRING, 2, &[gguf::string("a"), gguf::string("bc")].concat());
    let mut file = Gguf::default()
        .with_value("general.alignment", gguf::U32, 32u32.to_le_bytes())
        .with_value("name", gguf::STRING, gguf::string("model"))
        .with_value("numbers", gguf::ARRAY, gguf::array(gguf::U16, 2, &[1; 4]))
        .with_value("nested", gguf::ARRAY, gguf::array(gguf::ARRAY, 1, &strings))
        .with_tensor("norm", gguf::F32, &[3], &[0x3C; 12]);
    for (kind, number) in ggml::TYPES.iter().zip(GGML_NUMBERS) {
        let mut dimensions: Vec<u64> = (0..rng.random_range(1..5)).map(|_| rng.random_range(1..3)).collect();
        let bytes = vec![0x3C; dimensions.iter().product::<u64>() as usize * kind.bytes];
        dimensions[0] *= kind.values as u64;
        file = file.with_tensor(kind.name, number, &dimensions, &bytes);
    }
    file
}

/// Changes one field of a tensor's record or of a value.
fn damage_gguf(rng: &mut SmallRng, mut file: Gguf) -> Gguf {
    let record = file.records.choose_mut(rng).unwrap();
    let (_, value_type, value) = file.metadata.choose_mut(rng).unwrap();
    match rng.random_range(0..9) {
        0 => record.number = rng.random_range(0..50),
        1 => record.offset = odd_number(rng, record.offset as usize) as u64,
        2 => record.dimensions = odd_shape(rng).into_iter().map(|side| side as u64).collect(),
        3 => *value_type = rng.random_range(0..14),
        4 => *value.choose_mut(rng).unwrap() = odd_number(rng, 8) as u8,
        5 => record.number = rng.random(),
        _ => record
            .dimensions
            .choose_mut(rng)
            .into_iter()
            .for_each(|side| *side = odd_number(rng, *side as usize) as u64),
    }
    file
}

/// One GGUF file, or a split set of two.
fn damaged_gguf_folder(rng: &mut SmallRng) -> (Folder, String) {
    let mut files = vec![("m.gguf", sound_gguf(rng))];
    if rng.random_bool(0.2) {
        let first = files.remove(0).1;
        let tensors = first.records.len() as u32 + 1;
        let second = Gguf::default().with_tensor("last", gguf::Q8_0, &[32], &[0x3C; 34]);
        files.push(("m-00001-of-00002.gguf", first.into_part(0, 2, tensors)));
        files.push(("m-00002-of-00002.gguf", second.into_part(1, 2, tensors)));
    }
    let (mut folder, mut notes) = (Folder::new(), String::new());
    for (name, sound) in files {
        let file = (0..rng.random_range(0..3)).fold(sound, |file, _| damage_gguf(rng, file));
        notes += &format!("{name}: {:?} {:?}\n", file.metadata, file.records);
        folder = folder.with(name, damage_bytes(rng, file.bytes()));
    }
    (folder, notes)
}

/// Takes every item of an array. They must use up its bytes.
fn read_value(mut value: mxp_value) {
    while value.count > 0 {
        read_value(made(|item, size| unsafe { mxp_value_next(&mut value, item, size) }));
    }
    assert!(value.kind != MXP_VALUE_ARRAY || value.bytes == 0, "{value:?}");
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

/// Reads all that the damaged folders give. The damage must be neither too rare nor too deadly to test anything.
fn fuzz(backend: &Alone, damaged: fn(&mut SmallRng) -> (Folder, String), opened_per_refusal: usize) {
    let expected = |status| assert!([MXP_IO_ERROR, MXP_UNSUPPORTED].contains(&status), "{status}: {}", last_error());
    let (mut rounds, mut opened, mut read, mut refused) = (0, 0, 0, 0);
    for seed in seeds(3000) {
        let (folder, notes) = damaged(&mut SmallRng::seed_from_u64(seed));
        let _witness = Witness::new(backend, &format!("seed {seed}\n{notes}"));
        rounds += 1;
        let Ok(checkpoint) = folder.open().map_err(expected) else { continue };
        opened += 1;
        checkpoint.metadata_keys().iter().for_each(|key| read_value(checkpoint.value(key)));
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
    assert!(rounds < 50 || (opened > rounds / 4 && read > opened && refused > opened / opened_per_refusal), "{tally}");
}

fn damaged_checkpoints_end_in_a_status(backend: &Alone) {
    fuzz(backend, damaged_folder, 4);
}

/// Most damage to a GGUF header fails the whole file, so fewer weights are refused.
fn damaged_gguf_files_end_in_a_status(backend: &Alone) {
    fuzz(backend, damaged_gguf_folder, 16);
}

fn an_empty_weight_with_vast_sides_is_refused(_: &Backend) {
    for shape in [[1u64 << 55, 1 << 24, 0], [1 << 55, 0, 1 << 24]] {
        let state = json!({"quant_type": "nf4", "blocksize": 64, "shape": shape});
        let checkpoint = with_state(sound_file(&mut SmallRng::seed_from_u64(0)), &state).open().unwrap();
        fails(checkpoint.get("bnb").unwrap_err(), MXP_IO_ERROR, &[STATE, "2^56"]);
    }
}
