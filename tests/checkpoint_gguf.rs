//! The GGUF container: its metadata, its types, split models, and files that are damaged.

use crate::support::files::{Folder, Opened, refusal, written};
use crate::support::gguf::{ARRAY, F32, Gguf, Q8_0, Record, STRING, U8, U32, array, string};
use crate::support::{Backend, fails, made, ok, text};
use mixprec::*;
use serde_json::{Value, json};
use std::fs;

cases! {
    metadata_of_every_type: cpu,
    metadata_calls_check_their_arguments: cpu,
    another_type_fails_only_its_own_tensor: cpu,
    a_tensor_is_a_weight_whatever_its_name: cpu,
    a_split_model_opens_from_any_file_or_its_folder: cpu,
    a_split_model_must_be_whole: cpu,
    every_truncation_is_reported: cpu,
    a_broken_header_names_its_cause: cpu,
    a_header_past_a_limit_is_not_walked: cpu,
}

fn open(name: &str) -> Opened {
    Opened::new(&written(name)).unwrap()
}

fn bytes_of(value: &mxp_value) -> &[u8] {
    unsafe { std::slice::from_raw_parts(value.data.cast(), value.bytes) }
}

fn as_json(mut value: mxp_value) -> Value {
    match value.kind {
        MXP_VALUE_INTEGER if value.dtype == MXP_DTYPE_U64 => json!(value.integer as u64),
        MXP_VALUE_INTEGER => json!(value.integer),
        MXP_VALUE_REAL => json!(value.real),
        MXP_VALUE_BOOL => json!(value.integer == 1),
        MXP_VALUE_STRING => json!(str::from_utf8(bytes_of(&value)).unwrap()),
        _ => (0..value.count)
            .map(|_| as_json(made(|item, size| unsafe { mxp_value_next(&mut value, item, size) })))
            .collect(),
    }
}

fn metadata_of_every_type(_: &Backend) {
    let expected = [
        ("general.alignment", MXP_DTYPE_U32, json!(64)),
        ("general.architecture", 0, json!("test")),
        ("test.bool", MXP_DTYPE_BOOL, json!(true)),
        ("test.float32", MXP_DTYPE_F32, json!(0.5)),
        ("test.float64", MXP_DTYPE_F64, json!(0.1)),
        ("test.floats", MXP_DTYPE_F32, json!([1.5, -2.0])),
        ("test.int16", MXP_DTYPE_I16, json!(-30000)),
        ("test.int32", MXP_DTYPE_I32, json!(-2_000_000_000)),
        ("test.int64", MXP_DTYPE_I64, json!(-1i64 << 62)),
        ("test.int8", MXP_DTYPE_I8, json!(-100)),
        ("test.string", 0, json!("größe")),
        ("test.strings", 0, json!(["a", "", "ü"])),
        ("test.uint16", MXP_DTYPE_U16, json!(60000)),
        ("test.uint32", MXP_DTYPE_U32, json!(4_000_000_000u32)),
        ("test.uint64", MXP_DTYPE_U64, json!((1u64 << 63) + 1)),
        ("test.uint8", MXP_DTYPE_U8, json!(200)),
    ];
    let checkpoint = open("gguf-container.gguf");
    assert_eq!(checkpoint.metadata_keys(), expected.each_ref().map(|(key, ..)| *key));
    for (key, dtype, content) in expected {
        let value = checkpoint.value(key);
        assert_eq!((value.dtype, as_json(value)), (dtype, content), "{key}");
    }
    assert_eq!(checkpoint.value("test.int8").real, -100.0);
    let floats = checkpoint.value("test.floats");
    assert_eq!((floats.kind, floats.item_kind), (MXP_VALUE_ARRAY, MXP_VALUE_REAL));
    assert_eq!(bytes_of(&floats), [1.5f32.to_le_bytes(), (-2f32).to_le_bytes()].concat());
    assert_eq!(as_json(open("gguf-nested-array.gguf").value("test.nested")), json!([[1, 2], [3]]));
    assert!(open("ct-w4a16").metadata_keys().is_empty());
}

fn metadata_calls_check_their_arguments(_: &Backend) {
    const SIZE: usize = size_of::<mxp_value>();
    let checkpoint = open("gguf-container.gguf");
    let mut item = made(|value, size| unsafe { mxp_value_init(value, size) });
    let mut list = checkpoint.value("test.floats");
    unsafe {
        let status = mxp_checkpoint_metadata_get(checkpoint.0, c"test".as_ptr(), &mut item, SIZE);
        fails(status, MXP_NOT_FOUND, &["gguf-container.gguf", "no metadata key named \"test\""]);
        let status = mxp_checkpoint_metadata_get(checkpoint.0, c"test.bool".as_ptr(), &mut item, 16);
        fails(status, MXP_UNSUPPORTED, &["16", "64"]);
        for index in [-1, 16] {
            let status = mxp_checkpoint_metadata_key(checkpoint.0, index, &mut std::ptr::null());
            fails(status, MXP_INVALID_ARGUMENT, &["16 metadata keys"]);
        }
        fails(mxp_checkpoint_metadata_count(std::ptr::null(), &mut 0), MXP_INVALID_ARGUMENT, &["checkpoint is NULL"]);
        fails(mxp_value_next(&mut checkpoint.value("test.string"), &mut item, SIZE), MXP_INVALID_ARGUMENT, &["kind"]);
        fails(mxp_value_next(&mut list, std::ptr::null_mut(), SIZE), MXP_INVALID_ARGUMENT, &["item is NULL"]);
        fails(mxp_value_next(&raw mut list, &raw mut list, SIZE), MXP_INVALID_ARGUMENT, &["another struct"]);
        fails(mxp_value_next(&mut list, &mut item, 16), MXP_UNSUPPORTED, &["16", "64"]);
        assert_eq!((item.kind, list.count), (0, 2));
        ok(mxp_value_next(&mut list, &mut item, SIZE));
        ok(mxp_value_next(&mut list, &mut item, SIZE));
        fails(mxp_value_next(&mut list, &mut item, SIZE), MXP_INVALID_ARGUMENT, &["no more items"]);
    }
    assert_eq!(item.real, -2.0);
}

/// A tensor `w` of two rows, and one key.
fn small() -> Gguf {
    Gguf::default().with_value("name", STRING, string("x")).with_tensor("w", Q8_0, &[32, 2], &[0; 68])
}

fn another_type_fails_only_its_own_tensor(_: &Backend) {
    let checkpoint = open("gguf-other-types.gguf");
    let mut names = checkpoint.names();
    names.retain(|name| name != "Q8_0.weight");
    assert_eq!(names.len(), 12);
    for name in names {
        let type_name = name.strip_suffix(".weight").unwrap();
        fails(checkpoint.get(&name).unwrap_err(), MXP_UNSUPPORTED, &[&format!("'{name}': its type, {type_name},")]);
        assert_eq!(text(checkpoint.raw(&name).type_name), type_name);
    }
    let raw = checkpoint.raw("IQ2_XXS.weight");
    assert_eq!((raw.bytes, raw.file_offset, raw.dtype), (2 * 66, 768, 0));
    assert_eq!(unsafe { std::slice::from_raw_parts(raw.shape, raw.rank as usize) }, [2, 256]);

    let checkpoint = small().with_tensor("new", 1234, &[7], &[0; 5]).open().unwrap();
    fails(checkpoint.get("new").unwrap_err(), MXP_UNSUPPORTED, &["'new'", "number 1234"]);
    assert_eq!(checkpoint.decode("w"), [0.0; 64]);
}

fn a_tensor_is_a_weight_whatever_its_name(_: &Backend) {
    let file = small().with_tensor("w_scale", F32, &[], &2f32.to_le_bytes()).bytes();
    let config = json!({"quantization_config": {"quant_method": "aqlm"}}).to_string();
    let folder = Folder::new().with("model.gguf", &file).with("blob", &file).with("config.json", config);
    for checkpoint in [folder.open().unwrap(), Opened::new(&folder.0.path().join("blob")).unwrap()] {
        assert_eq!(checkpoint.names(), ["w", "w_scale"]);
        assert_eq!((checkpoint.shape("w"), checkpoint.decode("w_scale")), (vec![2, 32], vec![2.0]));
    }
}

fn a_split_model_opens_from_any_file_or_its_folder(_: &Backend) {
    for path in ["", "model-00001-of-00003.gguf", "model-00003-of-00003.gguf"] {
        let checkpoint = open(&format!("gguf-split/{path}"));
        assert_eq!(checkpoint.names().len(), 11);
        assert_eq!(as_json(checkpoint.value("general.architecture")), "llama");
        assert!(text(checkpoint.raw("token_embd.weight").file).ends_with("model-00002-of-00003.gguf"));
    }
}

fn a_split_model_must_be_whole(_: &Backend) {
    const FIRST: &str = "m-00001-of-00002.gguf";
    const SECOND: &str = "m-00002-of-00002.gguf";
    let first = || Folder::new().with(FIRST, small().into_part(0, 2, 2).bytes());
    let other = || Gguf::default().with_tensor("v", F32, &[1], &[0; 4]);
    let whole = || first().with(SECOND, other().into_part(1, 2, 2).bytes());
    assert_eq!(whole().open().unwrap().names(), ["v", "w"]);
    let folders = [
        (first(), "m-00002-of-00002.gguf: No such file"),
        (first().with(SECOND, other().bytes()), "'split.no': it is missing"),
        (first().with(SECOND, other().into_part(0, 2, 2).bytes()), "'split.no': it is 0"),
        (first().with(SECOND, other().into_part(1, 3, 2).bytes()), "'split.count': it is 3"),
        (first().with(SECOND, Gguf::default().into_part(1, 2, 2).bytes()), "'split.tensors.count': it is 2"),
        (first().with(SECOND, small().into_part(1, 2, 2).bytes()), "key 'w'"),
        (Folder::new().with(FIRST, small().into_part(2, 2, 2).bytes()), "'split.no': it must be from 0 to 1"),
        (Folder::new().with("m.gguf", small().into_part(0, 2, 2).bytes()), "must end in -00001-of-00002.gguf"),
        (whole().with("z.gguf", small().bytes()), "several GGUF models"),
    ];
    for (folder, words) in folders {
        fails(refusal(folder.open()), MXP_IO_ERROR, &[words]);
    }
}

fn open_bytes(bytes: &[u8]) -> mxp_status {
    refusal(Folder::new().with("model.gguf", bytes).open())
}

fn every_truncation_is_reported(_: &Backend) {
    let bytes = fs::read(written("gguf-container.gguf")).unwrap();
    let last = open("gguf-container.gguf").raw("four.weight");
    let end = last.file_offset as usize + last.bytes;
    for length in (0..900).chain((900..end).step_by(97)).chain([end - 1]) {
        fails(open_bytes(&bytes[..length]), MXP_IO_ERROR, &["model.gguf", "truncated"]);
    }
    ok(open_bytes(&bytes[..end]));
    // Version 2 has the same layout, and a file with no tensors needs no padding.
    ok(open_bytes(&[&b"GGUF\x02"[..], &[0; 19]].concat()));
}

/// The small file, with some of its first bytes replaced.
fn patched(offset: usize, patch: &[u8]) -> Vec<u8> {
    let mut bytes = small().bytes();
    bytes[offset..][..patch.len()].copy_from_slice(patch);
    bytes
}

fn a_broken_header_names_its_cause(_: &Backend) {
    for (version, words) in
        [([1, 0, 0, 0], "version is 1"), ([4, 0, 0, 0], "version is 4"), ([0, 0, 0, 3], "big-endian")]
    {
        fails(open_bytes(&patched(4, &version)), MXP_UNSUPPORTED, &["model.gguf", words]);
    }
    let value = |key, value_type, value: &[u8]| small().with_value(key, value_type, value).bytes();
    let record = |dimensions: &[u64], number, offset| {
        let mut file = small().with_tensor("v", F32, &[16], &[0; 64]);
        file.records[1] = Record { name: "v".into(), dimensions: dimensions.into(), number, offset };
        file.bytes()
    };
    let files = [
        (patched(0, b"GGML"), "not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\n".into(), "Git LFS"),
        (patched(8, &1000u64.to_le_bytes()), "1000 tensors"),
        (patched(16, &1000u64.to_le_bytes()), "1000 metadata keys"),
        (patched(32, &[0xFF]), "not UTF-8"),
        (value("a\0b", U8, &[0]), "NUL"),
        (value("name", U8, &[0]), "'name': the metadata has it twice"),
        (value("k", 13, &[0]), "'k': its type is 13"),
        (value("k", STRING, &u64::MAX.to_le_bytes()), "'k': the file is truncated"),
        (value("k", ARRAY, &array(U32, 1 << 62, &[])), "'k': the file is truncated"),
        (value("general.alignment", U32, &48u32.to_le_bytes()), "it is 48; it must be a power of two"),
        (value("general.alignment", STRING, &string("32")), "it must be an integer"),
        (small().with_tensor("w", F32, &[1], &[0; 4]).bytes(), "'w': two tensors have this name"),
        (record(&[1; 5], F32, 96), "'v': it has 5 dimensions"),
        (record(&[u64::MAX], F32, 96), "overflows"),
        (record(&[1 << 40, 1 << 40], F32, 96), "overflows"),
        (record(&[33], Q8_0, 96), "'v': its rows have 33 values; Q8_0 needs a multiple of 32"),
        (record(&[1], F32, 100), "'v': its offset, 100, is not a multiple of 32"),
        (record(&[1], F32, 64), "the tensor before it ends"),
        (record(&[1], F32, u64::MAX - 31), "'v': the file is truncated"),
    ];
    for (bytes, words) in files {
        fails(open_bytes(&bytes), MXP_IO_ERROR, &["model.gguf", words]);
    }
}

fn a_header_past_a_limit_is_not_walked(_: &Backend) {
    let nested = |depth| (1..depth).fold(array(U8, 0, &[]), |inner, _| array(ARRAY, 1, &inner));
    let with = |value: Vec<u8>| Gguf::default().with_value("k", ARRAY, value).bytes();
    ok(open_bytes(&with(nested(8))));
    let files = [
        (with(nested(9)), "nest more than 8"),
        (with(array(STRING, 1 << 26, &[])), "100000000 bytes"),
        (patched(8, &(1u64 << 24).to_le_bytes()), "tensors; the limit is 1048576"),
        (patched(16, &(1u64 << 24).to_le_bytes()), "metadata keys; the limit is 1048576"),
    ];
    for (bytes, words) in files {
        // Zeros are empty strings, so the sparse file holds all that its header claims.
        let folder = Folder::new().with("model.gguf", bytes);
        fs::File::options().write(true).open(folder.0.path().join("model.gguf")).unwrap().set_len(1 << 30).unwrap();
        fails(refusal(folder.open()), MXP_IO_ERROR, &["model.gguf", words]);
    }
}
