//! A model as it lies on disk: its tensors, and what else is known of them.

use super::absent::AbsentShards;
use super::folder::{self, Files};
use super::index;
use super::settings::Settings;
use super::tensors::Tensors;
use crate::base::Result;
use std::path::Path;

pub struct Model {
    pub tensors: Tensors,
    pub settings: Settings,
    pub absent: Option<AbsentShards>,
}

impl Model {
    pub fn open(path: &Path) -> Result<Self> {
        let (files, folder) = if path.is_dir() {
            (folder::find(path)?, Some(path))
        } else if path.extension().is_some_and(|extension| extension == "json") {
            (Files::Index(path.to_owned()), path.parent())
        } else {
            (Files::Containers(folder::open_file(path)?), None)
        };
        let (tensors, absent) = match files {
            Files::Index(path) => (index::open(&path)?, None),
            Files::Containers(containers) => {
                let tensors = Tensors::new(containers, |_, _| false)?;
                let absent = AbsentShards::among(tensors.containers())?;
                (tensors, absent)
            }
        };
        let settings = match folder {
            _ if tensors.gguf().is_some() => Settings::default(),
            Some(folder) => Settings::read(folder, &tensors, absent.is_some())?,
            None => Settings::beside(path, &tensors)?,
        };
        Ok(Self { tensors, settings, absent })
    }
}
