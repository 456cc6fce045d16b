//! A shard index, which says what file each key is in.

use super::container::Container;
use super::json::Json;
use super::message::{Clipped, in_key};
use super::tensors::Tensors;
use super::{document, memory};
use crate::base::Result;
use std::path::{Component, Path, PathBuf};

/// The shards that have been opened, sorted by path.
#[derive(Default)]
struct Shards {
    containers: Vec<Container>,
    /// For each tensor of each, whether the index has it there.
    listed: Vec<Vec<bool>>,
}

/// The shards' tensors. Nothing is kept of the index itself.
pub fn open(path: &Path) -> Result<Tensors> {
    let mut shards = Shards::default();
    document::read(path, |index| {
        let [map] = index.fields(["weight_map"])?;
        let map = map.filter(|map| map.is_object()).ok_or_else(|| error!(Io, "it has no object 'weight_map'"))?;
        map.members(|key, shard| {
            let key = key.text()?;
            shards.list(path, &key, shard).map_err(|error| in_key(&key, error))
        })
    })?;
    let Shards { containers, listed } = shards;
    Tensors::new(containers, |container, entry| listed[container][entry]).map_err(|error| error.within(path.display()))
}

fn shard_path(index: &Path, shard: &str) -> Result<PathBuf> {
    ensure!(shard.len() < libc::PATH_MAX as usize, Io, "its shard '{}' is too long for a path", Clipped(shard));
    let mut path = index.with_file_name("");
    for part in Path::new(shard).components() {
        match part {
            Component::Normal(name) => path.push(name),
            Component::CurDir => {}
            _ => return Err(error!(Io, "its shard '{}' lies outside the folder", Clipped(shard))),
        }
    }
    Ok(path)
}

impl Shards {
    fn list(&mut self, index: &Path, key: &str, shard: Json) -> Result<()> {
        let container = self.find_or_open(&shard_path(index, &shard.text()?)?)?;
        let entry = self.containers[container].table.find(key);
        self.listed[container][entry.ok_or_else(|| error!(Io, "it is not in its shard {shard}"))?] = true;
        Ok(())
    }

    fn find_or_open(&mut self, path: &Path) -> Result<usize> {
        let found =
            self.containers.binary_search_by(|container| container.origin.path().as_os_str().cmp(path.as_os_str()));
        found.or_else(|position| {
            let container = Container::open_safetensors(path)?;
            memory::insert(&mut self.listed, position, memory::filled(container.len(), false)?)?;
            memory::insert(&mut self.containers, position, container)?;
            Ok(position)
        })
    }
}
