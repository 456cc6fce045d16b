//! Reading checkpoints.

use crate::reference::{Float, Format, Spec, Stored, e2m1, e4m3, e8m0};
use crate::support::files::{File, Folder, Opened, join, refusal};
use crate::support::{Backend, assert_same, data, fails};
use mixprec::*;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fs;

cases! {
    the_golden_checkpoint_decodes_bit_for_bit,
    packed_bytes_stored_as_bf16_may_spell_nan,
    tensors_at_odd_addresses,
    block_float_schemes_under_their_own_keys,
    signed_bytes_under_e8m0_scales_are_mxfp4,
    fp8_under_byte_scales_is_mxfp8,
    fp8_tiles_come_from_the_scales_axes_or_a_sub_model,
    a_folder_with_a_weight_split_across_shards: cpu,
    a_lone_shard_names_the_absent_one: cpu,
    json_files_may_be_saved_in_any_usual_way: cpu,
    keys_may_have_escapes: cpu,
    a_file_of_another_kind_is_named: cpu,
    dense_tensors_of_any_rank: cpu,
    every_truncation_is_reported: cpu heavy,
    broken_headers_name_the_file_and_key: cpu,
    inconsistent_weights_name_the_file_and_key: cpu,
    schemes_that_we_lack_are_named: cpu,
    broken_folders_name_the_cause: cpu,
    corrupted_headers_end_in_a_status: cpu heavy,
}

const Q: &str = "model.layers.0.self_attn.q_proj.weight";
const K: &str = "model.layers.0.self_attn.k_proj.weight";

fn check_golden(backend: &Backend, checkpoint: &Opened) {
    for (name, expected) in data::tensors("checkpoint_expected") {
        checkpoint.check(backend, &name, Float::BF16, &Float::BF16.values(&expected));
    }
}

fn the_golden_checkpoint_decodes_bit_for_bit(backend: &Backend) {
    let checkpoint = Opened::new(data::CHECKPOINT.as_ref()).unwrap();
    assert_eq!(checkpoint.names(), data::tensors("checkpoint_expected").into_keys().collect::<Vec<_>>());
    let q = checkpoint.get(Q).unwrap();
    assert_eq!(
        (q.format, q.dtype, q.rows, q.cols, q.blocksize, q.nested_blocksize),
        (MXP_FORMAT_NF4, MXP_DTYPE_BF16, 576, 576, 64, 256)
    );
    assert_eq!(checkpoint.shape(K), [192, 576]);
    check_golden(backend, &checkpoint);
    fails(checkpoint.get("absent").unwrap_err(), MXP_NOT_FOUND, &["checkpoint.safetensors", "\"absent\""]);
    fails(
        unsafe { mxp_checkpoint_name(checkpoint.0, 3, &mut std::ptr::null()) },
        MXP_INVALID_ARGUMENT,
        &["index is 3"],
    );
}

fn packed_bytes_stored_as_bf16_may_spell_nan(backend: &Backend) {
    let mut bytes = File::golden().0[K].2.clone();
    bytes[..6].copy_from_slice(&[0xFF, 0xFF, 0x81, 0x7F, 0xC0, 0x7F]);
    let (as_u8, as_bf16) =
        (File::golden().with(K, "U8", &[55296, 1], &bytes), File::golden().with(K, "BF16", &[27648, 1], &bytes));
    as_bf16.open().unwrap().check(backend, K, Float::F32, &as_u8.open().unwrap().decode(K));
}

fn tensors_at_odd_addresses(backend: &Backend) {
    for bytes in 1..4 {
        check_golden(backend, &File::golden().with("a", "U8", &[bytes], &vec![0; bytes]).open().unwrap());
    }
}

fn block_float_schemes_under_their_own_keys(backend: &Backend) {
    let all = |stored: &Stored, plane: fn(&crate::reference::Matrix) -> &Vec<u8>| {
        stored.matrices.iter().flat_map(plane).copied().collect::<Vec<_>>()
    };
    let fp8 = data::weight(Spec::new(Format::Fp8, 130, 300), 1);
    let per_row = data::weight(Spec { block_rows: 1, blocksize: 48, ..Spec::new(Format::Fp8, 6, 48) }, 2);
    let odd_tiles = data::weight(Spec { block_rows: 96, blocksize: 24, ..Spec::new(Format::Fp8, 100, 50) }, 3);
    let mx = data::weight(Spec { experts: 3, ..Spec::new(Format::Mxfp4, 5, 96) }, 4);
    let nv = data::weight(Spec::new(Format::Nvfp4, 5, 48), 5);
    let with_fp8 = |file: File, key: &str, stored: &Stored, grid: &[usize]| {
        file.with(
            &format!("{}.weight", &key[..1]),
            "F8_E4M3",
            &[stored.spec.rows, stored.spec.cols],
            &all(stored, |m| &m.data),
        )
        .with(key, "F32", grid, &all(stored, |m| &m.scales))
    };
    let mut file =
        with_fp8(with_fp8(File::default(), "a.weight_scale_inv", &fp8, &[2, 3]), "b.weight_scale", &per_row, &[6, 1]);
    for (blocks, scales) in
        [("c.mlp1_weight.blocks", "c.mlp1_weight.scales"), ("d.down_proj_blocks", "d.down_proj_scales")]
    {
        file = file.with(blocks, "U8", &[3, 5, 3, 16], &all(&mx, |m| &m.data)).with(
            scales,
            "U8",
            &[3, 5, 3],
            &all(&mx, |m| &m.scales),
        );
    }
    let file = file.with("e.weight", "U8", &[5, 24], &all(&nv, |m| &m.data)).with(
        "e.weight_scale",
        "F8_E4M3",
        &[5, 3],
        &all(&nv, |m| &m.scales),
    );
    let checkpoint = file
        .with("e.weight_scale_2", "F32", &[], &nv.matrices[0].scalar.to_le_bytes())
        .with("e.input_scale", "F32", &[], &[0; 4])
        .open()
        .unwrap();
    assert_eq!(
        checkpoint.names(),
        ["a.weight", "b.weight", "c.mlp1_weight", "d.down_proj", "e.input_scale", "e.weight"]
    );
    for (name, stored) in
        [("a.weight", &fp8), ("b.weight", &per_row), ("c.mlp1_weight", &mx), ("d.down_proj", &mx), ("e.weight", &nv)]
    {
        checkpoint.check(backend, name, Float::F32, &stored.values(stored.whole()));
    }
    assert_eq!(checkpoint.shape("d.down_proj"), [3, 5, 96]);

    let file = with_fp8(File::default(), "f.weight_scale_inv", &odd_tiles, &[2, 3]);
    fails(file.open().unwrap().get("f.weight").unwrap_err(), MXP_IO_ERROR, &["f.weight_scale_inv", "config.json"]);
    let config = json!({"quantization_config": {"quant_method": "fp8", "weight_block_size": [96, 24]}});
    let folder = Folder::new().with("model.safetensors", file.bytes()).with("config.json", config.to_string());
    folder.open().unwrap().check(backend, "f.weight", Float::F32, &odd_tiles.values(odd_tiles.whole()));
}

/// Every byte but E4M3's NaNs, in no order.
fn codes(count: usize) -> Vec<u8> {
    (0..count).map(|index| (index * 37 % 251) as u8).map(|byte| if byte & 0x7F == 0x7F { 0 } else { byte }).collect()
}

fn e8m0_scales() -> Vec<u8> {
    (119..135).collect()
}

fn signed_bytes_under_e8m0_scales_are_mxfp4(backend: &Backend) {
    let codes = codes(8 * 32);
    let scales = e8m0_scales();
    let file = File::default().with("w1.weight", "I8", &[8, 32], &codes).with("w1.scale", "F8_E8M0", &[8, 2], &scales);
    let checkpoint = file.open().unwrap();
    let value = |index: usize| e2m1(codes[index / 2] >> (4 * (index % 2)) & 15) * e8m0(scales[index / 32]);
    assert_eq!(checkpoint.get("w1.weight").unwrap().format, MXP_FORMAT_MXFP4);
    assert_eq!(checkpoint.shape("w1.weight"), [8, 64]);
    checkpoint.check(backend, "w1.weight", Float::F32, &(0..8 * 64).map(value).collect::<Vec<_>>());
}

fn fp8_under_byte_scales_is_mxfp8(backend: &Backend) {
    let codes = codes(8 * 64);
    let scales = e8m0_scales();
    let values: Vec<_> = (0..8 * 64).map(|index| e4m3(codes[index]) * e8m0(scales[index / 32])).collect();
    let config = json!({"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}});
    for dtype in ["U8", "F8_E8M0"] {
        let file = File::default().with("l.weight", "F8_E4M3", &[8, 64], &codes).with(
            "l.weight_scale",
            dtype,
            &[8, 2],
            &scales,
        );
        let configured = Folder::new().with("model.safetensors", file.bytes()).with("config.json", config.to_string());
        for checkpoint in [file.open(), configured.open()] {
            checkpoint.unwrap().check(backend, "l.weight", Float::F32, &values);
        }
    }
}

fn fp8_tiles_come_from_the_scales_axes_or_a_sub_model(backend: &Backend) {
    let nested =
        json!({"text_config": {"quantization_config": {"quant_method": "fp8", "weight_block_size": [80, 80]}}});
    for ([rows, cols], side, grid, config) in
        [([256, 384], 128, &[2, 1, 3, 1][..], json!({})), ([160, 160], 80, &[2, 2], nested)]
    {
        let stored = data::weight(Spec { block_rows: side, blocksize: side, ..Spec::new(Format::Fp8, rows, cols) }, 7);
        let file = File::default().with("l.weight", "F8_E4M3", &[rows, cols], &stored.matrices[0].data).with(
            "l.weight_scale",
            "F32",
            grid,
            &stored.matrices[0].scales,
        );
        let folder = Folder::new().with("model.safetensors", file.bytes()).with("config.json", config.to_string());
        folder.open().unwrap().check(backend, "l.weight", Float::F32, &stored.values(stored.whole()));
    }
}

fn a_lone_shard_names_the_absent_one(_: &Backend) {
    const FIRST: &str = "model-00001-of-00002.safetensors";
    const SECOND: &str = "model-00002-of-00002.safetensors";
    let first = File::default()
        .with("whole.weight", "F8_E4M3", &[2, 2], &[0x38; 4])
        .with("whole.weight_scale", "F32", &[], &2f32.to_le_bytes())
        .with("dense.weight", "BF16", &[2, 2], &[0; 8])
        .with("split.weight", "F8_E4M3", &[2, 2], &[0x38; 4])
        .with("stack_blocks", "U8", &[1, 1, 16], &[0; 16]);
    let folder = Folder::new().with(FIRST, first.bytes());
    for checkpoint in [folder.open().unwrap(), Opened::new(&folder.0.path().join(FIRST)).unwrap()] {
        assert_eq!(checkpoint.decode("whole.weight"), [2.0; 4]);
        assert_eq!(checkpoint.decode("dense.weight"), [0.0; 4]);
        fails(checkpoint.get("other.weight").unwrap_err(), MXP_NOT_FOUND, &["other.weight", SECOND]);
        fails(checkpoint.get("split.weight").unwrap_err(), MXP_UNSUPPORTED, &["split.weight", SECOND]);
        fails(checkpoint.get("stack").unwrap_err(), MXP_IO_ERROR, &["stack_scales", SECOND]);
    }
    let second = File::default().with("split.weight_scale", "F32", &[], &3f32.to_le_bytes());
    let checkpoint = folder.with(SECOND, second.bytes()).open().unwrap();
    assert_eq!(checkpoint.decode("split.weight"), [3.0; 4]);
    assert!(checkpoint.get("other.weight").is_err() && !crate::support::last_error().contains("absent"));
}

fn json_files_may_be_saved_in_any_usual_way(_: &Backend) {
    let config = r#"{"name": "Zoë \" NaN", "limits": [-Infinity, NaN], "quantization": false,
                     "quantization_config": {"quant\u005fmethod": "NaN"}}"#;
    let marked = format!("\u{FEFF}{config}");
    let saved: [Vec<u8>; 5] = [
        config.into(),
        marked.clone().into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        config.chars().map(|latin_1| latin_1 as u8).collect(),
    ];
    for bytes in saved {
        let checkpoint = sharded().0.with("config.json", bytes).open().unwrap();
        fails(checkpoint.get(Q).unwrap_err(), MXP_UNSUPPORTED, &["'quant_method' is 'NaN'"]);
    }
    for config in [r#"{"quantization": false}"#, r#"{"quantization_config": null, "text_config": 3}"#] {
        assert!(sharded().0.with("config.json", config).open().unwrap().get(Q).is_ok());
    }
}

fn keys_may_have_escapes(_: &Backend) {
    let header = r#"{"\u00e9\ud83d\ude00\/\"é":{"dtype":"U8","shape":[],"data_offsets":[ 0 , 1 ]}}"#;
    let checkpoint = open_bytes([&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0]].concat()).unwrap();
    assert_eq!(checkpoint.names(), ["é\u{1F600}/\"é"]);
}

fn a_file_of_another_kind_is_named(_: &Backend) {
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n";
    for (text, what) in
        [("\n<!DOCTYPE html>\n<html>", "an HTML page"), ("<html>", "an HTML page"), (pointer, "Git LFS")]
    {
        for name in ["part-1.safetensors", INDEX, "config.json"] {
            let (folder, index) = sharded();
            fails(refusal(folder.with(INDEX, index.to_string()).with(name, text).open()), MXP_IO_ERROR, &[name, what]);
        }
    }
}

/// The golden keys dealt out in turn to two shards, and their index.
fn sharded() -> (Folder, Value) {
    let (mut shards, mut map) = ([File::default(), File::default()], BTreeMap::new());
    for (i, (key, tensor)) in File::golden().0.into_iter().enumerate() {
        map.insert(key.clone(), format!("part-{}.safetensors", i % 2));
        shards[i % 2].0.insert(key, tensor);
    }
    (
        Folder::new().with("part-0.safetensors", shards[0].bytes()).with("part-1.safetensors", shards[1].bytes()),
        json!({"metadata": {}, "weight_map": map}),
    )
}

const INDEX: &str = "model.safetensors.index.json";

fn a_folder_with_a_weight_split_across_shards(backend: &Backend) {
    let (folder, index) = sharded();
    check_golden(backend, &folder.open().unwrap());
    let config = r#"{"limit": Infinity, "quantization_config": {"quant_method": "bitsandbytes"}}"#;
    let folder = folder
        .with(INDEX, format!("\u{FEFF}{index:#}").replace('\n', "\r\n"))
        .with("config.json", config)
        .with("stray.safetensors", "junk");
    check_golden(backend, &folder.open().unwrap());
    check_golden(backend, &Opened::new(&folder.0.path().join(INDEX)).unwrap());
}

fn dense_tensors_of_any_rank(_: &Backend) {
    let values = data::values(Float::F16, 24, 6);
    let file = File::default().with("stack", "F16", &[2, 2, 2, 3], &Float::F16.bytes(&values)).with(
        "logit",
        "F32",
        &[],
        &2f32.to_le_bytes(),
    );
    let checkpoint = file
        .with("logit_scale", "F32", &[1], &[0; 4])
        .with("ids", "I64", &[2], &[0; 16])
        .with("none", "BF16", &[0, 4, 4], &[])
        .open()
        .unwrap();
    let sizes = |name| checkpoint.get(name).map(|w| (w.format, w.dtype, [w.experts, w.rows, w.cols])).unwrap();
    assert_eq!(sizes("stack"), (MXP_FORMAT_DENSE, MXP_DTYPE_F16, [4, 2, 3]));
    assert_eq!(sizes("ids"), (MXP_FORMAT_DENSE, MXP_DTYPE_I64, [0, 1, 2]));
    assert_same(Float::F32, &checkpoint.decode("stack"), &values, "stack");
    assert_eq!(
        (checkpoint.decode("logit"), checkpoint.decode("none"), checkpoint.shape("logit")),
        (vec![2.0], vec![], vec![])
    );
}

fn open_bytes(bytes: impl AsRef<[u8]>) -> Result<Opened, mxp_status> {
    Opened::new(&Folder::new().with("model.safetensors", bytes).0.path().join("model.safetensors"))
}

fn every_truncation_is_reported(_: &Backend) {
    let bytes = fs::read(data::CHECKPOINT).unwrap();
    for length in (0..2000).chain((2000..bytes.len()).step_by(997)).chain([bytes.len() - 1]) {
        fails(
            refusal(open_bytes(&bytes[..length])),
            MXP_IO_ERROR,
            &["model.safetensors", "truncated", if length < 1896 { "header" } else { "key 'model." }],
        );
    }
}

fn broken_headers_name_the_file_and_key(_: &Backend) {
    let tensor = |dtype: &str, shape: Value, start: u64, end: u64| json!({"dtype": dtype, "shape": shape, "data_offsets": [start, end]});
    let headers = [
        (json!({"w": tensor("F32", json!([3]), 0, 8)}), "key 'w': F32 [3] does not match"),
        (json!({"w": tensor("U8", json!([1u64 << 62, 8]), 0, 0)}), "key 'w': U8"),
        (json!({"w": tensor("U8", json!([4]), 8, 4)}), "key 'w': U8 [4] does not match"),
        (json!({"w": tensor("F24", json!([1]), 0, 8)}), "key 'w': unknown variant `F24`"),
        (json!({"w": tensor("U8", json!([-8]), 0, 8)}), "key 'w'"),
        (
            json!({"v": tensor("U8", json!([6]), 0, 6), "w": tensor("U8", json!([4]), 4, 8)}),
            "key 'w': it starts at byte 4",
        ),
        (json!({"w": tensor("U8", json!([4]), 0, 4)}), "4 bytes follow"),
        (json!({"a\0b": tensor("U8", json!([8]), 0, 8)}), "NUL"),
        (json!([1]), "not a JSON object"),
    ];
    for (header, words) in headers {
        fails(refusal(open_bytes(join(&header, &[0; 8]))), MXP_IO_ERROR, &["model.safetensors", words]);
    }
    fails(refusal(open_bytes(u64::MAX.to_le_bytes())), MXP_IO_ERROR, &["header claims", "100000000"]);
    fails(refusal(open_bytes("version https://git-lfs.github.com/spec/v1\n")), MXP_IO_ERROR, &["Git LFS"]);
    fails(refusal(Opened::new("tests/data/absent".as_ref())), MXP_IO_ERROR, &["tests/data/absent", "No such file"]);
    fails(refusal(Opened::new("/dev/null".as_ref())), MXP_IO_ERROR, &["not a regular file"]);
}

fn inconsistent_weights_name_the_file_and_key(_: &Backend) {
    let state_key = format!("{Q}.quant_state.bitsandbytes__nf4");
    let with_state = |from: &str, to: &str| {
        let state = String::from_utf8(File::golden().0[&state_key].2.clone()).unwrap().replace(from, to);
        File::golden().with(&state_key, "U8", &[state.len()], state.as_bytes())
    };
    let without = |key: &str| File(File::golden().0.into_iter().filter(|(name, _)| name != key).collect());
    let files = [
        (without(&format!("{Q}.nested_absmax")), "nested_absmax', which is missing"),
        (without(&state_key), "no key"),
        (
            File::golden().with(&format!("{Q}.absmax"), "U8", &[5183], &[0; 5183]),
            "absmax': it is U8 [5183]; the weight needs 5184",
        ),
        (with_state("[576, 576]", "[576, 577]"), "166176 bytes"),
        (with_state("[576, 576]", "[-576, -576]"), "-576"),
        (with_state("[576, 576]", "[4294967296, 4294967296]"), "2^56"),
        (with_state("\"blocksize\": 64", "\"blocksize\": 0"), "blocksize is 0"),
        (with_state("nf4", "fp4"), "quant_type is 'fp4'"),
        (with_state("nested_offset", "other"), "only one of"),
        (with_state("}", ""), "EOF"),
    ];
    for (file, words) in files {
        let checkpoint = file.open().unwrap();
        fails(checkpoint.get(Q).unwrap_err(), MXP_IO_ERROR, &["model.safetensors", Q, words]);
        assert!(checkpoint.get(K).is_ok());
    }
}

fn schemes_that_we_lack_are_named(_: &Backend) {
    let pair = |a: &str, dtype: &'static str, b: &str| {
        File::default().with(a, dtype, &[4 / if dtype == "I8" { 1 } else { 4 }], &[0; 4]).with(b, "F32", &[1], &[0; 4])
    };
    let files = [
        (pair("l.qweight", "I32", "l.scales"), "l.weight", "GPTQ or AWQ"),
        (pair("l.W_q", "I32", "l.scale"), "l.weight", "HQQ"),
        (pair("l.weight", "I8", "l.weight_scale"), "l.weight", "I8 with F32 scales"),
        (pair("l.weight_packed", "I32", "l.weight_scale"), "l.weight", "compressed-tensors"),
        (File::golden().with(&format!("{K}.quant_map"), "F32", &[16], &[0; 64]), K, "standard table"),
    ];
    for (file, name, words) in files {
        fails(file.open().unwrap().get(name).unwrap_err(), MXP_UNSUPPORTED, &["model.safetensors: key '", words]);
    }
    let folder = sharded().0.with("config.json", json!({"quantization_config": {"quant_method": "aqlm"}}).to_string());
    for name in [Q, "absent"] {
        let status = folder.open().unwrap().get(name).unwrap_err();
        fails(status, MXP_UNSUPPORTED, &["config.json", "'quant_method' is 'aqlm'"]);
    }
}

fn broken_folders_name_the_cause(_: &Backend) {
    let listing = [
        ("extra", "part-0.safetensors", "key 'extra': it is not in its shard"),
        ("extra", "../part-0.safetensors", "outside the folder"),
        (Q, "gone.safetensors", "gone.safetensors: No such file"),
    ];
    for (key, shard, words) in listing {
        let (folder, mut index) = sharded();
        index["weight_map"][key] = shard.into();
        fails(refusal(folder.with(INDEX, index.to_string()).open()), MXP_IO_ERROR, &[INDEX, words]);
    }
    fails(refusal(sharded().0.with(INDEX, "{}").open()), MXP_IO_ERROR, &[INDEX, "weight_map"]);
    fails(
        refusal(sharded().0.with("copy.safetensors", File::golden().bytes()).open()),
        MXP_IO_ERROR,
        &["copy.safetensors", "too"],
    );
    fails(refusal(Folder::new().open()), MXP_IO_ERROR, &["no safetensors file"]);
}

/// Whatever still opens must be safe to read to its end.
fn corrupted_headers_end_in_a_status(_: &Backend) {
    let bytes = fs::read(data::CHECKPOINT).unwrap();
    let text_at: Vec<usize> =
        (0..1896).chain(1896 + 119_856..1896 + 119_936).chain(1896 + 291_008..1896 + 291_177).collect();
    data::property(
        1500,
        (proptest::sample::select(text_at), proptest::sample::select(b"0129-.e\"[],_x".to_vec())),
        |(at, byte)| {
            let mut bytes = bytes.clone();
            bytes[at] = byte;
            let expected =
                |status| assert!([MXP_IO_ERROR, MXP_UNSUPPORTED].contains(&status), "{}", crate::support::last_error());
            let Ok(checkpoint) = open_bytes(bytes).map_err(expected) else { return };
            for name in checkpoint.names().iter().filter(|name| checkpoint.get(name).map_err(expected).is_ok()) {
                checkpoint.copy_to(&Backend::CPU, name).1.read();
            }
        },
    );
}
