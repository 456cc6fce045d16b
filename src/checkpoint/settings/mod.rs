//! What a model's configuration says of how its weights are stored.

mod integers;
mod reach;

pub use integers::Method;
pub use reach::Reach;

use super::json::Json;
use super::tensor::Tensor;
use super::tensors::Tensors;
use super::{document, memory};
use crate::base::{Result, Status};
use integers::{Integers, MAX_TILES};
use reach::Refusal;
use std::fmt::{Arguments, Display};
use std::path::Path;

/// Methods whose weights can be told apart by their keys. Any other may store something that only looks dense.
const METHODS: &[&str] =
    &["bitsandbytes", "fp8", "fbgemm_fp8", "mxfp4", "modelopt", "compressed-tensors", "quark", "gptq", "awq"];

/// Model Optimizer's.
const ALGORITHMS: &[&str] = &[
    "FP8",
    "FP8_PER_CHANNEL_PER_TOKEN",
    "FP8_PB_WO",
    "MXFP8",
    "MXFP4",
    "W4A8_MXFP4_FP8",
    "NVFP4",
    "W4A16_NVFP4",
    "MIXED_PRECISION",
];

/// NVFP4 with a `pre_quant_scale`, or with none where that was folded into the layer before.
const SMOOTHED_ALGORITHM: &str = "NVFP4_AWQ";

/// compressed-tensors'.
const FORMATS: &[&str] = &[
    "dense",
    "float-quantized",
    "naive-quantized",
    "mxfp8-quantized",
    "mxfp4-pack-quantized",
    "nvfp4-pack-quantized",
    "int-quantized",
    "pack-quantized",
    "mixed-precision",
];

const QUARK_DTYPES: &[&str] = &["fp8_e4m3", "fp4", "bfloat16", "float16"];

/// Those of Quark's algorithms that leave nothing for the engine to apply.
const QUARK_ALGORITHMS: &[&str] = &["awq", "gptq", "gptaq", "qronos", "smooth", "autosmoothquant"];

/// The keys that hold a section on quantization.
const SECTIONS: &[&str] = &["quantization_config", "quantization", "compression_config"];

/// How far sub-models' configurations nest, as in `thinker_config.text_config`.
const MAX_NESTING: usize = 3;

#[derive(Default)]
pub struct Settings {
    /// Whether any method or algorithm is named, so that codes need a scale.
    pub is_quantized: bool,
    /// Whether FP8 stacks are `[experts, K, N]`.
    pub transposes_stacks: bool,
    /// The sizes that are given for FP8's tiles.
    pub tiles: Vec<[i64; 2]>,
    /// Whether every FP8 weight with several scales has one of those.
    pub tiles_are_required: bool,
    /// Whether some FP8 weights' tiles are given, so that no others' may be guessed.
    pub tiles_are_complete: bool,
    pub integers: Integers,
    refusal: Refusal,
    /// Of the layers with an algorithm of their own that is not understood: for each tensor, the furthest end of those
    /// that start by then. Empty if there are none.
    foreign_ends: Vec<u32>,
}

impl Settings {
    /// Reads `config.json`, Model Optimizer's `hf_quant_config.json`, and GPTQ's `quantize_config.json`.
    pub fn read(folder: &Path, tensors: &Tensors, shards_are_absent: bool) -> Result<Self> {
        let mut settings = Self::default();
        for path in ["config.json", "hf_quant_config.json"].map(|name| folder.join(name)) {
            if path.exists() {
                let mut reader = Reader { settings: &mut settings, path: &path, tensors, shards_are_absent };
                document::read(&path, |config| reader.model(config, 0))?;
            }
        }
        let path = folder.join("quantize_config.json");
        if path.exists() && (0..tensors.len()).any(|index| tensors.key(index).ends_with(".qweight")) {
            let mut reader = Reader { settings: &mut settings, path: &path, tensors, shards_are_absent };
            document::read(&path, |section| reader.gptq_file(section))?;
        }
        let mut furthest = 0;
        for end in &mut settings.foreign_ends {
            furthest = furthest.max(*end);
            *end = furthest;
        }
        Ok(settings)
    }

    /// For a file that is opened alone. The configuration beside it may be another model's, so it refuses nothing, and
    /// only offers what the keys do not say: tiles, and the layout of integers if all of that is understood.
    pub fn beside(file: &Path, tensors: &Tensors) -> Result<Self> {
        match Self::read(&file.with_file_name(""), tensors, false) {
            Ok(Self { tiles, integers, refusal, .. }) => {
                let integers = refusal.check(Reach::Quantized).map(|()| integers).unwrap_or_default();
                Ok(Self { tiles, integers, ..Self::default() })
            }
            Err(error) if error.status == Status::OutOfMemory => Err(error),
            Err(_) => Ok(Self::default()),
        }
    }

    /// Fails if a setting that is not understood reaches this far.
    pub fn check(&self, needed: Reach) -> Result<()> {
        self.refusal.check(needed)
    }

    /// Fails if the configuration singles out the layer of tensor number `index`.
    pub fn check_layer(&self, index: usize, tensor: &Tensor) -> Result<()> {
        if self.foreign_ends.get(index).is_none_or(|&end| end as usize <= index) {
            return Ok(());
        }
        let why =
            "its layer's 'quant_algo' in the configuration's 'quantized_layers' is not one that this library reads";
        Err(tensor.blame(error!(Unsupported, "{why}")))
    }
}

/// Reads one file into the settings.
struct Reader<'a> {
    settings: &'a mut Settings,
    path: &'a Path,
    tensors: &'a Tensors,
    /// If so, a key that would give a setting away may be missing.
    shards_are_absent: bool,
}

impl Reader<'_> {
    fn refuse(&mut self, reach: Reach, key: &str, value: impl Display, why: Arguments) {
        self.settings.refusal.add(self.path, reach, key, value, why);
    }

    fn integers(&mut self) -> integers::Reader<'_> {
        let Settings { integers, refusal, .. } = self.settings;
        integers::Reader { integers, refusal, path: self.path }
    }

    fn require(&mut self, reach: Reach, key: &str, value: Option<Json>, known: &[&str]) {
        if let Some(value) = value.filter(|value| !value.is_among(known)) {
            self.refuse(reach, key, value, format_args!("this library reads {known:?}"));
        }
    }

    /// A whole configuration, or a sub-model's.
    fn model(&mut self, config: Json, nesting: usize) -> Result<()> {
        config.members(|key, value| {
            if SECTIONS.iter().any(|name| key.is(name)) {
                self.section(value)
            } else if nesting < MAX_NESTING && value.is_object() && key.text()?.ends_with("_config") {
                self.model(value, nesting + 1)
            } else {
                Ok(())
            }
        })
    }

    /// A section with a file of its own. auto-gptq's early ones name no method.
    fn gptq_file(&mut self, section: Json) -> Result<()> {
        if section.fields(["quant_method"])?[0].is_some() {
            return self.section(section);
        }
        self.settings.is_quantized = true;
        let method = self.settings.integers.method.unwrap_or(Method::Gptq);
        self.integers().section(method, section)
    }

    fn section(&mut self, section: Json) -> Result<()> {
        let [method, algorithm, block_size, layers, groups] =
            section.fields(["quant_method", "quant_algo", "weight_block_size", "quantized_layers", "config_groups"])?;
        let is_method = |name| method.is_some_and(|method| method.is_among(&[name]));
        self.require(Reach::Everything, "quant_method", method, METHODS);
        self.require(Reach::Everything, "quant_algo", algorithm, ALGORITHMS);
        self.settings.is_quantized |= method.or(algorithm).is_some();
        self.settings.transposes_stacks |= is_method("fbgemm_fp8");
        self.settings.tiles_are_required |= block_size.is_some();
        self.tile("weight_block_size", block_size)?;
        layers.map_or(Ok(()), |layers| layers.members(|name, layer| self.layer(name, layer)))?;
        groups.map_or(Ok(()), |groups| groups.members(|_, group| self.group(group)))?;
        self.transforms(section)?;
        if is_method("compressed-tensors") {
            let [format] = section.fields(["format"])?;
            self.require(Reach::Quantized, "format", format, FORMATS);
        }
        for (name, method) in [("gptq", Method::Gptq), ("awq", Method::Awq)] {
            if is_method(name) {
                self.integers().section(method, section)?;
            }
        }
        if is_method("quark") { self.quark(section) } else { Ok(()) }
    }

    fn tile(&mut self, key: &str, value: Option<Json>) -> Result<()> {
        let Some(value) = value else { return Ok(()) };
        // Early releases of compressed-tensors wrote "128x128".
        let spelled = || {
            let text = value.text().ok()?;
            let (height, width) = text.split_once('x')?;
            Some([height.parse().ok()?, width.parse().ok()?])
        };
        self.add_tile(key, value, value.pair().or_else(spelled))
    }

    fn add_tile(&mut self, key: &str, value: Json, sides: Option<[f64; 2]>) -> Result<()> {
        let Some(sides) = sides.filter(|sides| sides.iter().all(|side| side.fract() == 0.0)) else {
            self.refuse(Reach::Quantized, key, value, format_args!("a tile's sides must be whole numbers"));
            return Ok(());
        };
        let sides = sides.map(|side| side as i64);
        let tiles = &mut self.settings.tiles;
        self.settings.tiles_are_complete = true;
        if tiles.contains(&sides) {
            return Ok(());
        }
        ensure!(tiles.len() < MAX_TILES, Unsupported, "it gives more than {MAX_TILES} sizes of tile");
        memory::push(tiles, sides)
    }

    /// One of Model Optimizer's `quantized_layers`.
    fn layer(&mut self, name: Json, layer: Json) -> Result<()> {
        let [Some(algorithm)] = layer.fields(["quant_algo"])? else { return Ok(()) };
        if algorithm.is_among(ALGORITHMS) || (algorithm.is_among(&[SMOOTHED_ALGORITHM]) && !self.shards_are_absent) {
            return Ok(());
        }
        if self.settings.foreign_ends.is_empty() {
            self.settings.foreign_ends = memory::filled(self.tensors.len(), 0)?;
        }
        let keys = self.tensors.range_under([&name.text()?, "."]);
        if let Some(end) = self.settings.foreign_ends.get_mut(keys.start) {
            *end = (keys.end as u32).max(*end);
        }
        Ok(())
    }

    /// One of compressed-tensors' `config_groups`, which Model Optimizer writes too.
    fn group(&mut self, group: Json) -> Result<()> {
        let [format, weights] = group.fields(["format", "weights"])?;
        self.require(Reach::Quantized, "format", format, FORMATS);
        let Some(weights) = weights else { return Ok(()) };
        let [kind, bits, symmetric, block, group_size] =
            weights.fields(["type", "num_bits", "symmetric", "block_structure", "group_size"])?;
        if kind.is_some_and(|kind| kind.is("int")) {
            return self.integers().group(weights);
        }
        if self.shards_are_absent && symmetric.is_some_and(Json::is_unset) {
            self.refuse(Reach::Quantized, "symmetric", false, format_args!("zero points may be in an absent shard"));
        }
        if bits.and_then(Json::number) == Some(4.0) {
            return Ok(());
        }
        self.tile("block_structure", block)?;
        // A size of -1 stands for a whole row.
        match group_size.filter(|size| size.number().is_none_or(|size: f64| size > 0.0)) {
            Some(size) => self.add_tile("group_size", size, size.number().map(|width| [1.0, width])),
            None => Ok(()),
        }
    }

    /// compressed-tensors' rotations and sparse storage.
    fn transforms(&mut self, section: Json) -> Result<()> {
        let [transforms, sparsity] = section.fields(["transform_config", "sparsity_config"])?;
        if transforms.is_some_and(|transforms| !transforms.is_unset()) {
            let why = format_args!("its layers rotate their inputs or outputs, which this library does not");
            self.refuse(Reach::Matrices, "transform_config", "not empty", why);
        }
        let [format] = sparsity.map_or(Ok([None]), |sparsity| sparsity.fields(["format"]))?;
        self.require(Reach::Quantized, "sparsity_config.format", format, &["dense"]);
        Ok(())
    }

    fn quark(&mut self, section: Json) -> Result<()> {
        let [global, by_name, by_type, algorithms, export] = section.fields([
            "global_quant_config",
            "layer_quant_config",
            "layer_type_quant_config",
            "algo_config",
            "export",
        ])?;
        global.map_or(Ok(()), |layer| self.quark_layer(layer))?;
        for layers in [by_name, by_type].into_iter().flatten() {
            layers.members(|_, layer| self.quark_layer(layer))?;
        }
        if let Some(algorithms) = algorithms {
            let mut check = |algorithm: Json| {
                let [name] = algorithm.fields(["name"])?;
                self.require(Reach::Matrices, "algo_config.name", name, QUARK_ALGORITHMS);
                Ok(())
            };
            if algorithms.is_array() { algorithms.items(check) } else { check(algorithms) }?;
        }
        let [format] = export.map_or(Ok([None]), |export| export.fields(["weight_format"]))?;
        self.require(Reach::Quantized, "export.weight_format", format, &["real_quantized"]);
        Ok(())
    }

    fn quark_layer(&mut self, layer: Json) -> Result<()> {
        let [Some(weight)] = layer.fields(["weight"])? else { return Ok(()) };
        if weight.is_array() {
            self.refuse(Reach::Quantized, "weight", "a list", format_args!("this library reads one stage of scales"));
        }
        let [dtype, scheme, axis, block_size] = weight.fields(["dtype", "qscheme", "ch_axis", "block_size"])?;
        self.require(Reach::Quantized, "weight.dtype", dtype, QUARK_DTYPES);
        // A square matrix's shapes do not say which way its scales run.
        for (name, axes) in [("per_channel", [0, -2]), ("per_group", [1, -1])] {
            if let Some(axis) = axis.filter(|axis| axis.number().is_none_or(|axis| !axes.contains(&axis)))
                && scheme.is_some_and(|scheme| scheme.is(name))
            {
                self.refuse(
                    Reach::Quantized,
                    "weight.ch_axis",
                    axis,
                    format_args!("for {name} this library reads {axes:?}"),
                );
            }
        }
        self.tile("weight.block_size", block_size)
    }
}
