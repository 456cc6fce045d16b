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
    /// As in "f32/f16, f16/f16", or the types alone if every pair of them is there.
    fn list(&self) -> impl Display {
        Written(|to| {
            let firsts = self.offered.iter().map(|types| types[0]).enumerate();
            let firsts = firsts.filter(|&(i, first)| i == 0 || self.offered[i - 1][0] != first).map(|(_, first)| first);
            let count = firsts.clone().count();
            if N == 2 && count > 1 && self.offered.len() == count.pow(2) {
                return write!(to, "any two of {}", joined(firsts, ", "));
            }
            joined(self.offered.iter().map(spell), ", ").fmt(to)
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
