//! The shards that a model's numbered files call for, and that were not opened.

use super::container::Container;
use super::memory;
use crate::base::Result;
use std::fmt::{self, Display, Formatter};

const EXTENSION: &str = ".safetensors";

/// A file named as in `model-00001-of-00002.safetensors`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Numbered<'a> {
    stem: &'a str,
    total: &'a str,
    number: u32,
    digits: usize,
}

impl<'a> Numbered<'a> {
    fn of(container: &'a Container) -> Option<Self> {
        let name = container.origin.path().file_name()?.to_str()?;
        let (rest, total) = name.strip_suffix(EXTENSION)?.rsplit_once("-of-")?;
        let stem = rest.trim_end_matches(|character: char| character.is_ascii_digit());
        let number = &rest[stem.len()..];
        Some(Self { stem, total, number: number.parse().ok()?, digits: number.len() })
    }
}

/// The first shard that is missing, and how many more are.
pub struct AbsentShards {
    first: String,
    others: usize,
}

impl AbsentShards {
    pub fn among(containers: &[Container]) -> Result<Option<Self>> {
        let mut files = memory::collected(containers.iter().filter_map(Numbered::of))?;
        files.sort_unstable();
        Ok(files.chunk_by(|a, b| (a.stem, a.total) == (b.stem, b.total)).find_map(Self::of_one_model))
    }

    /// Some writers count from 0, and then the last shard's number may be the total or one less.
    fn of_one_model(files: &[Numbered]) -> Option<Self> {
        let Numbered { stem, total, digits, .. } = files[0];
        let count: u32 = total.parse().ok()?;
        let others = (count as usize).checked_sub(files.len() + 1)?;
        let number = (1..=count).find(|number| files.binary_search_by_key(number, |file| file.number).is_err())?;
        Some(Self { first: format!("{stem}{number:0digits$}-of-{total}{EXTENSION}"), others })
    }
}

impl Display for AbsentShards {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        match self.others {
            0 => write!(formatter, "the shard {} is absent", self.first),
            others => write!(formatter, "the shard {} is absent, as are {others} more", self.first),
        }
    }
}
