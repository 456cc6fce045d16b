//! The type combinations that each operation has, from `dtypes.txt`.

use crate::base::text::{Written, joined};
use crate::base::{DType, Result};
use std::fmt::Display;

pub struct Combinations<const N: usize> {
    arguments: [&'static str; N],
    offered: &'static [[DType; N]],
}

include!(concat!(env!("OUT_DIR"), "/dtypes.rs"));

fn spell<const N: usize>(types: &[DType; N]) -> impl Display {
    joined(types.iter(), "/")
}

impl<const N: usize> Combinations<N> {
    /// One argument's types, each once.
    fn types_of(&self, argument: usize) -> impl Iterator<Item = DType> + Clone {
        let all = self.offered.iter().map(move |types| types[argument]);
        all.clone()
            .enumerate()
            .filter(move |&(i, dtype)| !all.clone().take(i).any(|seen| seen == dtype))
            .map(|(_, dtype)| dtype)
    }

    /// As in "f32/f16, f16/f16", or each argument's types if every pair of them is there.
    fn list(&self) -> impl Display {
        Written(|to| {
            let firsts = || self.types_of(0);
            let lasts = || self.types_of(N - 1);
            if N != 2 || firsts().count() == 1 || self.offered.len() != firsts().count() * lasts().count() {
                joined(self.offered.iter().map(spell), ", ").fmt(to)
            } else if firsts().eq(lasts()) {
                write!(to, "any two of {}", joined(firsts(), ", "))
            } else {
                write!(to, "any of {} with any of {}", joined(firsts(), ", "), joined(lasts(), ", "))
            }
        })
    }

    /// Refuses a combination that `operation` lacks, listing the ones that it has.
    pub fn check(&self, operation: &str, types: [DType; N]) -> Result<()> {
        ensure!(
            self.offered.contains(&types),
            Unsupported,
            "{operation} is not implemented for '{}'; {} may be {}",
            spell(&types),
            joined(self.arguments.iter(), "/"),
            self.list()
        );
        Ok(())
    }

    #[cfg(test)]
    fn row(&self, name: &str) -> String {
        format!("| `{name}` | {} | {} |\n", self.arguments.join("/"), self.list())
    }
}

#[test]
fn the_manual_has_the_table() {
    let table = all_rows().concat();
    assert!(std::fs::read_to_string("docs/decoder.md").unwrap().contains(&table), "docs/decoder.md needs:\n{table}");
}
