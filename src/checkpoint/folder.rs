//! Finds a model's files: its shards by way of their index, and what its configuration says of quantization.

use super::file::{self, File, MAX_JSON_BYTES, Tensor, io_error, open_regular};
use crate::base::{Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

#[derive(Default)]
pub struct Model {
    pub files: Vec<File>,
    pub tensors: BTreeMap<String, Tensor>,
    /// The configuration's `weight_block_size`.
    pub fp8_block: Option<[i64; 2]>,
}

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

/// `config.json`, or Model Optimizer's `hf_quant_config.json`.
#[derive(Deserialize)]
struct Config {
    quantization_config: Option<Quantization>,
    quantization: Option<Quantization>,
}

#[derive(Deserialize)]
struct Quantization {
    quant_method: Option<String>,
    quant_algo: Option<String>,
    weight_block_size: Option<[i64; 2]>,
}

/// Methods whose weights can be told apart by their keys. Any other may store something that only looks dense.
const METHODS: [&str; 6] = ["bitsandbytes", "fp8", "fbgemm_fp8", "mxfp4", "modelopt", "compressed-tensors"];
const ALGORITHMS: [&str; 5] = ["NVFP4", "W4A16_NVFP4", "FP8", "FP8_PER_CHANNEL_PER_TOKEN", "MIXED_PRECISION"];

pub fn open(path: &Path) -> Result<Model> {
    let mut model = Model::default();
    if path.is_dir() {
        model.read_configuration(path)?;
        model.add_folder(path)?;
    } else if path.extension().is_some_and(|extension| extension == "json") {
        model.read_configuration(&path.with_file_name(""))?;
        model.add_index(path)?;
    } else {
        model.add_file(path, |_| true)?;
    }
    Ok(model)
}

/// Reads JSON as Python and Windows editors write it too: with NaN or Infinity, or in any Unicode form with its mark.
fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || {
        let mut bytes = Vec::new();
        open_regular(path)?.take(MAX_JSON_BYTES + 1).read_to_end(&mut bytes).map_err(io_error)?;
        ensure!(bytes.len() as u64 <= MAX_JSON_BYTES, Io, "it is longer than {MAX_JSON_BYTES} bytes");
        let utf16 = |unit: fn([u8; 2]) -> u16| {
            String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
        };
        let text = match bytes[..] {
            [0xFF, 0xFE, ..] => utf16(u16::from_le_bytes),
            [0xFE, 0xFF, ..] => utf16(u16::from_be_bytes),
            _ => String::from_utf8_lossy(&bytes).into_owned(),
        };
        let text = text.trim_start_matches('\u{FEFF}');
        let finite = || serde_json::from_str(&text.replace("Infinity", "0").replace("NaN", "0"));
        serde_json::from_str(text).or_else(|error| finite().map_err(|_| io_error(error)))
    };
    read().map_err(|error: Error| error.within(path.display()))
}

impl Model {
    fn read_configuration(&mut self, folder: &Path) -> Result<()> {
        for path in
            ["config.json", "hf_quant_config.json"].map(|name| folder.join(name)).iter().filter(|path| path.exists())
        {
            let config: Config = read_json(path)?;
            for section in [config.quantization_config, config.quantization].into_iter().flatten() {
                let settings = [
                    ("quant_method", section.quant_method, &METHODS[..]),
                    ("quant_algo", section.quant_algo, &ALGORITHMS),
                ];
                for (key, value, known) in settings {
                    if let Some(value) =
                        value.filter(|value| !known.iter().any(|name| name.eq_ignore_ascii_case(value)))
                    {
                        let (file, known) = (path.display(), known.join(", "));
                        return Err(error!(
                            Unsupported,
                            "{file}: key '{key}' is '{value}'; this library reads {known}"
                        ));
                    }
                }
                self.fp8_block = section.weight_block_size.or(self.fp8_block);
            }
        }
        Ok(())
    }

    /// Takes what transformers would, and otherwise the only index, or else every safetensors file.
    fn add_folder(&mut self, folder: &Path) -> Result<()> {
        let list = || folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<BTreeSet<_>>>();
        let paths = list().map_err(|error| io_error(error).within(folder.display()))?;
        let ending = |suffix: &str| -> Vec<&PathBuf> {
            let matches = |name: &str| name.ends_with(suffix) && !name.starts_with('.');
            paths.iter().filter(|path| matches(&path.file_name().unwrap_or_default().to_string_lossy())).collect()
        };
        let (single, index) = (folder.join("model.safetensors"), folder.join("model.safetensors.index.json"));
        match (&ending(".safetensors.index.json")[..], &ending(".safetensors")[..]) {
            _ if paths.contains(&single) => self.add_file(&single, |_| true),
            _ if paths.contains(&index) => self.add_index(&index),
            ([index], _) => self.add_index(index),
            ([], []) => Err(error!(Io, "{}: the folder has no safetensors file or index", folder.display())),
            ([], files) => files.iter().try_for_each(|path| self.add_file(path, |_| true)),
            (several, _) => Err(error!(Io, "the folder has several indexes; open one of {several:?}")),
        }
    }

    fn add_index(&mut self, path: &Path) -> Result<()> {
        let Index { weight_map } = read_json(path)?;
        let blame = |key: &str, error: Error| error.within(format_args!("{}: key '{key}'", path.display()));
        let shards: BTreeMap<&String, &String> = weight_map.iter().map(|(key, shard)| (shard, key)).collect();
        for (shard, key) in shards {
            if !Path::new(shard).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
                return Err(blame(key, error!(Io, "its shard '{shard}' lies outside the folder")));
            }
            let belongs = |key: &str| weight_map.get(key).is_none_or(|listed| listed == shard);
            self.add_file(&path.with_file_name(shard), belongs).map_err(|error| error.within(path.display()))?;
        }
        match weight_map.iter().find(|(key, _)| !self.tensors.contains_key(*key)) {
            Some((key, shard)) => Err(blame(key, error!(Io, "it is not in its shard '{shard}'"))),
            None => Ok(()),
        }
    }

    fn add_file(&mut self, path: &Path, belongs: impl Fn(&str) -> bool) -> Result<()> {
        let (file, tensors) = file::open(path)?;
        self.files.push(file);
        for tensor in tensors.into_iter().filter(|tensor| belongs(&tensor.key)) {
            if let Some(other) = self.tensors.insert(tensor.key.clone(), tensor) {
                return Err(other.blame(error!(Io, "it is in {} too", path.display())));
            }
        }
        Ok(())
    }
}
