//! The keys and settings of GPTQ, AWQ, compressed-tensors' integers and LLM.int8: what they may vary, and what is refused.

use crate::support::files::{File, Folder, Opened, written};
use crate::support::{Backend, fails};
use mixprec::*;
use serde_json::{Value, json};
use std::fs;

cases! {
    a_setting_of_another_layout_is_refused_by_name: cpu,
    a_key_that_does_not_fit_is_named: cpu,
    a_key_that_is_not_understood_refuses_its_weight: cpu,
    gptq_is_configured_in_either_file: cpu,
    a_group_index_is_kept_only_if_it_reorders: cpu,
    optional_keys_may_be_left_out: cpu,
    a_part_that_may_be_in_an_absent_shard_is_missed: cpu,
}

const LAYER: &str = "model.layers.0.self_attn.k_proj";
const K: &str = "model.layers.0.self_attn.k_proj.weight";

const GPTQ: &str = "gptq-4-sym-g128";
const GPTQ_REORDERED: &str = "gptq-4-asym-g32-actorder";
const GPTQ_V2: &str = "gptq-v2-4-asym-g64";
const AWQ: &str = "awq-g128";
const PACKED: &str = "ct-w4a16";
const PACKED_REORDERED: &str = "ct-w4a16-actorder";
const PACKED_ASYMMETRIC: &str = "ct-w4a16-asym";
const BYTES: &str = "ct-w8a8";
const LLM_INT8: &str = "llm-int8";

/// A writer's checkpoint, to be changed. Its layer has 128 columns, and 32 rows in all but the asymmetric one.
struct Model {
    file: File,
    section: Value,
}

impl Model {
    fn of(name: &str) -> Self {
        let config: Value = serde_json::from_slice(&fs::read(written(name).join("config.json")).unwrap()).unwrap();
        Self {
            file: File::read(&written(name).join("model.safetensors")),
            section: config["quantization_config"].clone(),
        }
    }

    fn set(mut self, key: &str, value: Value) -> Self {
        self.section[key] = value;
        self
    }

    fn with(self, role: &str, dtype: &str, shape: &[usize], bytes: &[u8]) -> Self {
        Self { file: self.file.with(&format!("{LAYER}.{role}"), dtype, shape, bytes), ..self }
    }

    fn with_words(self, role: &str, shape: &[usize], word: impl Fn(i32) -> i32) -> Self {
        let bytes: Vec<u8> = (0..).take(shape.iter().product()).flat_map(|index| word(index).to_le_bytes()).collect();
        self.with(role, "I32", shape, &bytes)
    }

    fn without(mut self, role: &str) -> Self {
        self.file.0.remove(&format!("{LAYER}.{role}")).unwrap();
        self
    }

    fn folder(&self, file_name: &str) -> Folder {
        let config = json!({"quantization_config": self.section});
        Folder::new().with(file_name, self.file.bytes()).with("config.json", config.to_string())
    }

    fn open(&self) -> Opened {
        self.folder("model.safetensors").open().unwrap()
    }
}

fn values_of(name: &str) -> Vec<f32> {
    Model::of(name).open().decode(K)
}

fn a_setting_of_another_layout_is_refused_by_name(_: &Backend) {
    let group = |weights: Value| json!({"g": {"weights": weights}});
    let cases = [
        (GPTQ, "checkpoint_format", json!("marlin"), "'checkpoint_format' is 'marlin'"),
        (GPTQ, "checkpoint_format", json!("bitblas"), "'checkpoint_format' is 'bitblas'"),
        (GPTQ, "format", json!("gptq_p"), "'format' is 'gptq_p'"),
        (GPTQ, "format", json!("gptq_v2"), "says otherwise"),
        (GPTQ, "is_marlin_format", json!(true), "'is_marlin_format' is true"),
        (GPTQ, "pack_dtype", json!("int16"), "'pack_dtype' is 'int16'"),
        (GPTQ, "bits", json!(5), "'bits' is 5"),
        (GPTQ, "rotation", json!("hadamard"), "'rotation' is 'hadamard'"),
        (GPTQ, "dynamic", json!({"+:.*": {"pack_dtype": "int8"}}), "'pack_dtype' is 'int8'"),
        (AWQ, "version", json!("gemv"), "'version' is 'gemv'"),
        (AWQ, "version", json!("gemv_fast"), "'version' is 'gemv_fast'"),
        (AWQ, "version", json!("marlin"), "'version' is 'marlin'"),
        (AWQ, "bits", json!(8), "'bits' is 8"),
        (AWQ, "zero_point", json!(false), "'zero_point' is false"),
        (AWQ, "backend", json!("llm-awq"), "'backend' is 'llm-awq'"),
        (PACKED, "format", json!("marlin-24"), "'format' is 'marlin-24'"),
        (PACKED, "format", json!("mxfp6-pack-quantized"), "'format' is 'mxfp6-pack-quantized'"),
        (PACKED, "transform_config", json!({"config_groups": {}}), "'transform_config'"),
        (PACKED, "config_groups", group(json!({"type": "int", "num_bits": 16})), "'num_bits' is 16"),
        (BYTES, "sparsity_config", json!({"format": "sparse-bitmask"}), "'sparsity_config.format'"),
    ];
    for (name, key, value, words) in cases {
        fails(Model::of(name).set(key, value).open().get(K).unwrap_err(), MXP_UNSUPPORTED, &["config.json", words]);
    }
    assert_eq!(Model::of(AWQ).set("version", json!("GEMM")).open().decode(K), values_of(AWQ));
}

fn a_key_that_does_not_fit_is_named(_: &Backend) {
    let shape = [32i64.to_le_bytes(), 120i64.to_le_bytes()].concat();
    let inconsistent = [
        (Model::of(GPTQ).without("qzeros"), "qzeros', which is missing"),
        (Model::of(GPTQ).with_words("qzeros", &[2, 4], |_| 0), "qzeros': it is I32 [2, 4]"),
        (Model::of(GPTQ).with_words("g_idx", &[127], |_| 0), "g_idx': it is I32 [127]"),
        (Model::of(GPTQ_REORDERED).with_words("g_idx", &[128], |col| col / 25), "column 100 in group 4"),
        (Model::of(GPTQ_REORDERED).with_words("g_idx", &[128], |_| -1), "column 0 in group -1"),
        (
            Model::of(GPTQ)
                .set("quant_method", json!("awq"))
                .set("format", Value::Null)
                .set("checkpoint_format", Value::Null),
            "qweight': it is I32 [16, 32]",
        ),
        (Model::of(AWQ).set("quant_method", json!("gptq")), "qweight': it is I32 [128, 4]"),
        (Model::of(PACKED).without("weight_shape"), "weight_shape', which is missing"),
        (Model::of(PACKED).with("weight_shape", "I64", &[2], &shape), "weight_shape, [32, 120]"),
        (Model::of(PACKED).with("weight_scale", "BF16", &[32, 3], &[0; 192]), "weight_scale': it is BF16 [32, 3]"),
        (Model::of(PACKED).with_words("weight_zero_point", &[32, 1], |_| 1), "weight_zero_point': it is I32 [32, 1]"),
        (Model::of(PACKED_REORDERED).with_words("weight_g_idx", &[128], |_| 2), "column 0 in group 2"),
        (Model::of(LLM_INT8).with("SCB", "F32", &[31], &[0; 124]), "SCB': it is F32 [31]"),
    ];
    for (model, words) in inconsistent {
        fails(model.open().get(K).unwrap_err(), MXP_IO_ERROR, &["model.safetensors: key '", words]);
    }
}

fn a_key_that_is_not_understood_refuses_its_weight(_: &Backend) {
    let mut cases = vec![
        (Model::of(GPTQ).with_words("qweight", &[24, 32], |_| 0), "6 bits"),
        (Model::of(GPTQ).with("qweight", "I16", &[32, 32], &[0; 2048]), "I16"),
        (Model::of(AWQ).with_words("g_idx", &[128], |_| 0), "g_idx"),
        (Model::of(BYTES).with_words("weight_g_idx", &[128], |_| 0), "weight_g_idx"),
        (Model::of(BYTES).with("weight_zero_point", "F32", &[32, 1], &[1; 128]), "weight_zero_point"),
    ];
    cases.extend((1..4).map(|order| (Model::of(LLM_INT8).with("weight_format", "U8", &[], &[order]), "weight_format")));
    let smoothed = |name| (Model::of(name).with("pre_quant_scale", "F32", &[1], &[1; 4]), "pre_quant_scale");
    cases.extend([GPTQ, AWQ, PACKED, BYTES, LLM_INT8].map(smoothed));
    for (model, words) in cases {
        fails(model.open().get(K).unwrap_err(), MXP_UNSUPPORTED, &["model.safetensors: key '", words]);
    }
}

fn gptq_is_configured_in_either_file(_: &Backend) {
    let Model { file, section } = Model::of(GPTQ_V2);
    let folder = || Folder::new().with("model.safetensors", file.bytes());
    fails(folder().open().unwrap().get(K).unwrap_err(), MXP_UNSUPPORTED, &["GPTQ or AWQ", "quantize_config.json"]);
    let apart = folder().with("quantize_config.json", section.to_string());
    for path in ["", "model.safetensors"] {
        assert_eq!(Opened::new(&apart.0.path().join(path)).unwrap().decode(K), values_of(GPTQ_V2));
    }
    let earliest = folder().with("quantize_config.json", json!({"bits": 4, "group_size": 64}).to_string());
    assert_eq!(earliest.open().unwrap().get(K).unwrap().format, MXP_FORMAT_GPTQ);
    let both = apart.with("config.json", json!({"quantization_config": Model::of(GPTQ).section}).to_string());
    fails(both.open().unwrap().get(K).unwrap_err(), MXP_UNSUPPORTED, &["quantize_config.json", "says otherwise"]);
}

fn a_group_index_is_kept_only_if_it_reorders(_: &Backend) {
    let grouping = |model: Model| model.open().get(K).map(|w| (w.blocksize, w.indexed_groups, w.even_groups)).unwrap();
    let gptq = |group: fn(i32) -> i32| Model::of(GPTQ_REORDERED).with_words("g_idx", &[128], group);
    assert_eq!(grouping(Model::of(GPTQ_REORDERED).set("desc_act", json!(false))), (32, 4, 1));
    assert_eq!(grouping(gptq(|col| col / 32)), (32, 0, 0));
    assert_eq!(grouping(gptq(|col| col / 40)), (40, 0, 0));
    assert_eq!(grouping(gptq(|col| col % 5 % 4)), (32, 4, 0));
    assert_eq!(grouping(Model::of(GPTQ_REORDERED).without("g_idx").set("group_size", json!(40))), (40, 0, 0));
    assert_eq!(grouping(Model::of(PACKED_REORDERED)), (64, 2, 1));
    assert_eq!(grouping(Model::of(PACKED_REORDERED).with_words("weight_g_idx", &[128], |_| -1)), (64, 0, 0));
}

fn optional_keys_may_be_left_out(_: &Backend) {
    for (name, role) in [(GPTQ_V2, "g_idx"), ("gptq-dynamic", "g_idx"), (LLM_INT8, "weight_format")] {
        assert_eq!(Model::of(name).without(role).open().decode(K), values_of(name), "{name}");
    }
    for name in [PACKED, PACKED_REORDERED, PACKED_ASYMMETRIC, BYTES, LLM_INT8] {
        assert_eq!(Model::of(name).file.open().unwrap().decode(K), values_of(name), "{name} with no configuration");
    }
}

fn a_part_that_may_be_in_an_absent_shard_is_missed(_: &Backend) {
    let open = |model: Model| model.folder("model-00001-of-00002.safetensors").open().unwrap();
    for (name, role) in
        [(GPTQ_REORDERED, "g_idx"), (PACKED_REORDERED, "weight_g_idx"), (PACKED_ASYMMETRIC, "weight_zero_point")]
    {
        let status = open(Model::of(name).without(role)).get(K).unwrap_err();
        fails(status, MXP_IO_ERROR, &[role, "model-00002-of-00002.safetensors"]);
    }
    assert_eq!(open(Model::of(PACKED)).decode(K), values_of(PACKED));
}
