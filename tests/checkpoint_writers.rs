//! Each writer's files are read as it means them, or refused by name. `tests/data/README.md` says where they are from.

use crate::reference::Float;
use crate::support::convert::{Placement, check_decoding};
use crate::support::files::{File, Folder, Opened, written};
use crate::support::matmul::{Operand, Setup};
use crate::support::sample::Sample;
use crate::support::{Backend, assert_same, fails, made, ok, text};
use mixprec::*;
use safetensors::SafeTensors;
use serde_json::{Value, json};
use std::fs;
use std::path::PathBuf;

cases! {
    every_readable_weight_decodes_as_its_writer_does,
    every_readable_weight_multiplies,
    every_other_weight_is_refused_by_name: cpu,
    every_tensor_comes_raw: cpu,
    raw_calls_check_their_arguments: cpu,
    a_key_that_is_not_understood_refuses_its_weight: cpu,
    a_harmless_key_changes_nothing: cpu,
    codes_without_their_scales_are_not_dense: cpu,
    a_setting_that_is_not_understood_refuses_what_it_reaches: cpu,
    a_file_opened_alone_takes_its_tiles_from_the_folder: cpu,
    a_tile_is_never_guessed_where_one_is_given: cpu,
}

const DOWN: &str = "model.layers.0.mlp.down_proj.weight";
const LAYER: &str = "model.layers.0.mlp.down_proj";

/// `expected.safetensors` has one value in this many.
const STEP: usize = 17;

/// A checkpoint, a weight of it, and words of the refusal.
const REFUSED: [(&str, &str, &str); 8] = [
    ("modelopt-llama4-fp8", "model.layers.0.feed_forward.experts.gate_up_proj", "gate_up_proj_weight_scale'"),
    ("modelopt-llama4-fp8", "model.layers.0.feed_forward.experts.down_proj", "[experts, K, N]"),
    ("modelopt-gpt-oss-nvfp4", "model.layers.0.mlp.experts.gate_up_proj", "[experts, K, N]"),
    ("fbgemm-llama4", "model.layers.0.feed_forward.experts.down_proj", "[experts, K, N]"),
    ("torchao-fp8.safetensors", DOWN, "torchao scheme"),
    ("comfy-nvfp4.safetensors", "l.weight", "l.comfy_quant'"),
    ("modelopt-mixed-awq", DOWN, "pre_quant_scale'"),
    ("ct-fp8-hadamard", DOWN, "'transform_config'"),
];

fn open(checkpoint: &str) -> Opened {
    Opened::new(&written(checkpoint)).unwrap()
}

fn file_of(checkpoint: &str) -> File {
    File::read(&written(checkpoint).join("model.safetensors"))
}

struct Readable {
    checkpoint: String,
    weight: String,
    shape: Vec<i64>,
    samples: Vec<f32>,
}

fn readable() -> Vec<Readable> {
    let bytes = fs::read(written("expected.safetensors")).unwrap();
    let shapes = SafeTensors::read_metadata(&bytes).unwrap().1.metadata().clone().unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap();
    let rows = tensors.iter().map(|(key, tensor)| {
        let (checkpoint, weight) = key.split_once('/').unwrap();
        let shape = serde_json::from_str(&shapes[key]).unwrap();
        Readable {
            checkpoint: checkpoint.into(),
            weight: weight.into(),
            shape,
            samples: Float::BF16.values(tensor.data()),
        }
    });
    let rows: Vec<_> = rows.collect();
    assert_eq!(rows.len(), 24);
    rows
}

fn every_readable_weight_decodes_as_its_writer_does(backend: &Backend) {
    for Readable { checkpoint: name, weight, shape, samples } in readable() {
        let checkpoint = open(&name);
        let values = checkpoint.decode(&weight);
        assert_eq!(checkpoint.shape(&weight), shape, "{name}");
        let sampled: Vec<f32> = values.iter().step_by(STEP).map(|&value| Float::BF16.round(value)).collect();
        if name.starts_with("ct-") {
            assert_same(Float::BF16, &sampled, &samples, &name);
        }
        for (&ours, &theirs) in sampled.iter().zip(&samples) {
            assert!(f64::from(ours - theirs).abs() <= Float::BF16.ulp(theirs.into()), "{name}: {ours} for {theirs}");
        }
        let (copy, _memory) = checkpoint.copy_to(backend, &weight);
        for float in Float::ALL {
            check_decoding(backend, &copy, float, Placement::TIGHT, &values);
        }
    }
}

fn every_readable_weight_multiplies(backend: &Backend) {
    for row in readable().iter().filter(|row| row.shape.len() == 2) {
        let checkpoint = open(&row.checkpoint);
        let (weight, _memory) = checkpoint.copy_to(backend, &row.weight);
        let repacked = Sample::repacked(backend, &Operand { weight, values: checkpoint.decode(&row.weight) });
        for m in [1, 20] {
            let solvers = Setup::new(m, Float::BF16).check(backend, &[repacked.whole()]);
            let ran = |name: &str| solvers.iter().any(|solver| solver == name);
            // Wherever there are tensor cores, a fused kernel takes any tile whose sides are powers of two.
            let is_fused = ran("stream") || !ran("mma");
            assert!(is_fused || row.checkpoint == "ct-fp8-block96", "{}: {solvers:?}", row.checkpoint);
        }
    }
}

fn every_other_weight_is_refused_by_name(_: &Backend) {
    for (name, weight, words) in REFUSED {
        let checkpoint = open(name);
        assert!(checkpoint.names().contains(&weight.into()), "{name}");
        fails(checkpoint.get(weight).unwrap_err(), MXP_UNSUPPORTED, &[name, words]);
    }
    // The keys are enough, without the configuration.
    for (name, weight, _) in REFUSED.iter().filter(|row| written(row.0).join("model.safetensors").exists()) {
        fails(file_of(name).open().unwrap().get(weight).unwrap_err(), MXP_UNSUPPORTED, &["model.safetensors: key '"]);
    }
}

fn every_tensor_comes_raw(_: &Backend) {
    let odd = file_of("modelopt-nvfp4").with("nibbles", "F4", &[3, 4], &[1, 2, 3, 4, 5, 6]);
    let unknown = Folder::new()
        .with("model.safetensors", odd.bytes())
        .with("config.json", json!({"quantization_config": {"quant_method": "aqlm"}}).to_string());
    for path in REFUSED.map(|(name, ..)| written(name)).into_iter().chain([unknown.0.path().into()]) {
        let checkpoint = Opened::new(&path).unwrap();
        let keys = checkpoint.keys();
        assert!(keys.is_sorted() && keys.len() > 1);
        for key in &keys {
            let tensor = checkpoint.raw(key);
            let file = PathBuf::from(text(tensor.file));
            let mut stored = File::read(&file).0;
            assert!(stored.keys().all(|key| keys.contains(key)));
            let (type_name, shape, bytes) = stored.remove(key).unwrap();
            assert_eq!(text(tensor.type_name), type_name);
            assert_eq!(
                unsafe { std::slice::from_raw_parts(tensor.shape.cast::<usize>(), tensor.rank as usize) },
                shape
            );
            assert_eq!(unsafe { std::slice::from_raw_parts(tensor.data.cast::<u8>(), tensor.bytes) }, bytes);
            assert_eq!(fs::read(file).unwrap()[tensor.file_offset as usize..][..tensor.bytes], bytes);
            let values: usize = shape.iter().product();
            assert_eq!(mxp_dtype_size(tensor.dtype) * values, if type_name == "F4" { 0 } else { bytes.len() });
        }
    }
}

fn raw_calls_check_their_arguments(_: &Backend) {
    let checkpoint = File::default().with("a", "U8", &[1], &[7]).with("deep", "U8", &[1; 17], &[8]).open().unwrap();
    let mut tensor = made(|tensor, size| unsafe { mxp_raw_tensor_init(tensor, size) });
    let mut get =
        |key: &std::ffi::CStr, size| unsafe { mxp_checkpoint_raw_get(checkpoint.0, key.as_ptr(), &mut tensor, size) };
    fails(get(c"b", size_of::<mxp_raw_tensor>()), MXP_NOT_FOUND, &["no tensor named \"b\""]);
    fails(get(c"a", 16), MXP_UNSUPPORTED, &["16", "72"]);
    fails(get(c"deep", size_of::<mxp_raw_tensor>()), MXP_UNSUPPORTED, &["'deep'", "17 axes"]);
    fails(checkpoint.get("deep").unwrap_err(), MXP_UNSUPPORTED, &["'deep'", "17 axes"]);
    assert!(tensor.data.is_null());
    for index in [-1, 2] {
        let status = unsafe { mxp_checkpoint_raw_key(checkpoint.0, index, &mut std::ptr::null()) };
        fails(status, MXP_INVALID_ARGUMENT, &["2 tensors"]);
    }
    fails(unsafe { mxp_checkpoint_raw_count(std::ptr::null(), &mut 0) }, MXP_INVALID_ARGUMENT, &["checkpoint is NULL"]);
    ok(unsafe { mxp_checkpoint_raw_get(checkpoint.0, c"a".as_ptr(), &mut tensor, size_of::<mxp_raw_tensor>()) });
    assert_eq!(tensor.dtype, MXP_DTYPE_U8);
}

fn with_sibling(file: File, role: &str) -> File {
    file.with(&format!("{LAYER}.{role}"), "F32", &[1], &1f32.to_le_bytes())
}

fn a_key_that_is_not_understood_refuses_its_weight(_: &Backend) {
    for name in
        ["modelopt-fp8", "modelopt-nvfp4", "modelopt-mxfp4", "ct-mxfp8", "ct-nvfp4", "ct-mxfp4", "transformers-fp8"]
    {
        for role in ["weight_zero_point", "pre_quant_scale", "weight_g_idx", "not_yet_invented", "R1_input.weight"] {
            let status = with_sibling(file_of(name), role).open().unwrap().get(DOWN).unwrap_err();
            fails(status, MXP_UNSUPPORTED, &[role]);
        }
    }
    let query = "model.layers.0.self_attn.q_proj.weight";
    let stack = "model.layers.0.mlp.experts.gate_up_proj";
    let dense = || File::default().with(DOWN, "BF16", &[2, 2], &[0; 8]);
    let cases = [
        (file_of("modelopt-fp8"), format!("{DOWN}_scale_2"), DOWN),
        (file_of("modelopt-fp8"), format!("{DOWN}_scale_inv"), DOWN),
        (file_of("modelopt-nvfp4"), format!("{DOWN}_global_scale"), DOWN),
        (file_of("ct-mxfp4"), format!("{DOWN}_global_scale"), DOWN),
        (file_of("ct-nvfp4"), DOWN.into(), DOWN),
        (file_of("transformers-fp8"), format!("{stack}_zero_point"), stack),
        (File::golden(), query.replace("weight", "pre_quant_scale"), query),
        (dense(), format!("{LAYER}.pre_quant_scale"), DOWN),
        (dense(), format!("{DOWN}_scale"), DOWN),
    ];
    for (file, key, weight) in cases {
        let checkpoint = file.with(&key, "F32", &[1], &1f32.to_le_bytes()).open().unwrap();
        fails(checkpoint.get(weight).unwrap_err(), MXP_UNSUPPORTED, &[&format!("'{key}'")]);
    }
    let comfy = file_of("modelopt-nvfp4").bytes_with_metadata(json!({"_quantization_metadata": "{}"}));
    let checkpoint = Folder::new().with("model.safetensors", comfy).open().unwrap();
    fails(checkpoint.get(DOWN).unwrap_err(), MXP_UNSUPPORTED, &["_quantization_metadata"]);
}

fn a_harmless_key_changes_nothing(_: &Backend) {
    let mark = br#"{"format": "float8_e4m3fn"}"#;
    let file =
        ["bias", "input_zero_point", "k_scale", "output_scale"].into_iter().fold(file_of("modelopt-fp8"), with_sibling);
    let checkpoint = file
        .with(&format!("{DOWN}_zero_point"), "F8_E4M3", &[1], &[0])
        .with(&format!("{DOWN}_shape"), "I64", &[2], &[128i64.to_le_bytes(), 256i64.to_le_bytes()].concat())
        .with(&format!("{LAYER}.comfy_quant"), "U8", &[mark.len()], mark)
        .with(&format!("{LAYER}_norm.weight"), "F32", &[1], &[0; 4])
        .with("attention.mask", "U8", &[2, 2], &[1; 4])
        .with("attention.k_scale", "F32", &[], &[0; 4])
        .with("cast.weight", "F8_E4M3", &[2, 2], &[0; 4])
        .with("norm.weight", "F32", &[1], &[0; 4])
        .with("norm.scale", "F32", &[1], &[0; 4])
        .open()
        .unwrap();
    assert_eq!(checkpoint.decode(DOWN), open("modelopt-fp8").decode(DOWN));
    checkpoint.names().iter().for_each(|name| assert!(checkpoint.get(name).is_ok(), "{name}"));
}

fn codes_without_their_scales_are_not_dense(_: &Backend) {
    let cases = [
        ("l.weight", "F8_E4M3", "l.scale_weight"),
        ("l.weight", "F8_E4M3", "l.input_scale"),
        ("l.weight", "F8_E5M2", "l.weight_scale"),
        ("l.weight", "U32", "l.scales"),
        ("l.weight", "I8", "l.lookup"),
        ("l.codes", "I16", "l.codebooks"),
        ("l.quantized_weight", "I8", "l.scales"),
        ("l.B", "I32", "l.scales"),
        ("e.up_proj", "U8", "e.up_proj_scales"),
        ("weight", "I8", "scale"),
    ];
    for (codes, dtype, other) in cases {
        let size = [("16", 2), ("32", 4)].iter().find(|(bits, _)| dtype.ends_with(bits)).map_or(1, |&(_, size)| size);
        let file = File::default().with(codes, dtype, &[2, 2], &vec![0; 4 * size]).with(other, "F32", &[1], &[0; 4]);
        fails(file.open().unwrap().get(codes).unwrap_err(), MXP_UNSUPPORTED, &["key '"]);
    }
    let folder = Folder::new()
        .with("model.safetensors", File::default().with(DOWN, "F8_E4M3", &[2, 2], &[0; 4]).bytes())
        .with("config.json", json!({"quantization_config": {"quant_method": "fp8"}}).to_string());
    fails(folder.open().unwrap().get(DOWN).unwrap_err(), MXP_UNSUPPORTED, &[DOWN, "no key holds its scales"]);
}

fn a_setting_that_is_not_understood_refuses_what_it_reaches(_: &Backend) {
    let ct = |key: &str, value: Value| json!({"quant_method": "compressed-tensors", key: value});
    let quark = |key: &str, value: Value| json!({"quant_method": "quark", key: value});
    let quark_weight = |weight: Value| quark("global_quant_config", json!({"weight": weight}));
    let block = |sides: [i64; 2]| json!({"weights": {"type": "float", "num_bits": 8, "block_structure": sides}});
    // The last is how many of a quantized weight, a dense matrix and a dense vector it refuses.
    let cases = [
        (json!({"quant_method": 7}), "'quant_method' is 7", 3),
        (json!({"quant_algo": "W4A8_AWQ"}), "'quant_algo' is 'W4A8_AWQ'", 3),
        (json!({"quantized_layers": {LAYER: {"quant_algo": "FP8_NEW"}}}), "'quantized_layers'", 1),
        (ct("transform_config", json!({"config_groups": {}})), "'transform_config'", 2),
        (ct("sparsity_config", json!({"format": "sparse-24-bitmask"})), "sparse-24-bitmask", 1),
        (ct("format", json!("marlin-24")), "'format' is 'marlin-24'", 1),
        (ct("config_groups", json!({"a": {"format": "lut-b"}})), "'format' is 'lut-b'", 1),
        (ct("config_groups", json!({"a": block([128, 128]), "b": block([128, 192])})), "block_structure", 1),
        (quark("algo_config", json!([{"name": "awq"}, {"name": "rotation"}])), "'rotation'", 2),
        (quark("export", json!({"weight_format": "fake_quantized"})), "weight_format", 1),
        (quark_weight(json!({"dtype": "fp6_e2m3"})), "fp6_e2m3", 1),
        (quark_weight(json!({"qscheme": "per_channel", "ch_axis": 1})), "ch_axis", 1),
        (quark_weight(json!([{}, {}])), "one stage", 1),
    ];
    let file = file_of("transformers-fp8").with("matrix", "F16", &[1, 1], &[0; 2]).with("vector", "F16", &[1], &[0; 2]);
    for (section, words, refused) in cases {
        let config = json!({"quantization_config": section});
        for config in [json!({"text_config": config}), config] {
            let folder = Folder::new().with("model.safetensors", file.bytes()).with("config.json", config.to_string());
            let checkpoint = folder.open().unwrap();
            for (index, name) in [DOWN, "matrix", "vector"].into_iter().enumerate() {
                let status = checkpoint.get(name).err().unwrap_or(MXP_OK);
                if index < refused { fails(status, MXP_UNSUPPORTED, &[words]) } else { ok(status) }
            }
        }
    }
}

fn a_file_opened_alone_takes_its_tiles_from_the_folder(_: &Backend) {
    let weight = open("ct-fp8-block96/model.safetensors").get("model.layers.0.self_attn.q_proj.weight").unwrap();
    assert_eq!((weight.block_rows, weight.blocksize), (96, 96));
    for config in ["not JSON", r#"{"quantization_config": {"quant_method": "aqlm", "weight_block_size": [7, 7]}}"#] {
        let folder =
            Folder::new().with("a.safetensors", file_of("transformers-fp8").bytes()).with("config.json", config);
        assert_eq!(Opened::new(&folder.0.path().join("a.safetensors")).unwrap().get(DOWN).unwrap().blocksize, 128);
    }
}

fn a_tile_is_never_guessed_where_one_is_given(_: &Backend) {
    let get = |bits: Value, block: Value| {
        let group = json!({"weights": {"type": "float", "num_bits": bits, "block_structure": block}});
        let config = json!({"quantization_config": {"config_groups": {"a": group}}});
        let folder = Folder::new()
            .with("model.safetensors", file_of("ct-fp8-block96").bytes())
            .with("config.json", config.to_string());
        folder.open().unwrap().get("model.layers.0.self_attn.q_proj.weight").map(|weight| weight.blocksize)
    };
    assert_eq!(get(json!(8.0), json!([96.0, 96.0])), Ok(96));
    assert_eq!(get(json!("8"), json!("96x96")), Ok(96));
    fails(get(json!(8), json!(["96", "96"])).unwrap_err(), MXP_UNSUPPORTED, &["'block_structure'", "whole numbers"]);
    fails(get(json!(8), json!([48, 48])).unwrap_err(), MXP_IO_ERROR, &["each [48, 48] tile"]);
}
