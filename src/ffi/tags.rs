//! The C constants of an enumeration, and the Rust values that they stand for.

use crate::base::Result;

/// The tags of one enumeration.
pub(super) struct Tags<T: 'static> {
    pub prefix: &'static str,
    pub values: &'static [(i32, T)],
}

impl<T: Copy + PartialEq> Tags<T> {
    pub fn find(&self, tag: i32) -> Option<T> {
        self.values.iter().find(|(known, _)| *known == tag).map(|(_, value)| *value)
    }

    pub fn parse(&self, name: &str, tag: i32) -> Result<T> {
        let prefix = self.prefix;
        self.find(tag)
            .ok_or_else(|| error!(InvalidArgument, "{name} is {tag}; it must be one of the {prefix} constants"))
    }

    /// 0 is unset.
    pub fn parse_optional(&self, name: &str, tag: i32) -> Result<Option<T>> {
        (tag != 0).then(|| self.parse(name, tag)).transpose()
    }

    pub fn tag(&self, value: Option<T>) -> i32 {
        self.values.iter().find(|(_, known)| Some(*known) == value).map_or(0, |(tag, _)| *tag)
    }
}
