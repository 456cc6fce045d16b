//! The type combinations that each operation has, from `dtypes.txt`.

use crate::base::{DType, Result};

pub struct Combinations<const N: usize> {
    arguments: [&'static str; N],
    offered: &'static [[DType; N]],
}

include!(concat!(env!("OUT_DIR"), "/dtypes.rs"));

fn spell<const N: usize>(types: &[DType; N]) -> String {
    types.map(|dtype| dtype.to_string()).join("/")
}

impl<const N: usize> Combinations<N> {
    /// As in "f32/f16, f16/f16", or each argument's types if every pair of them is there.
    fn list(&self) -> String {
        let types_of = |argument: usize| {
            let mut names = Vec::new();
            for name in self.offered.iter().map(|types| types[argument].to_string()) {
                if !names.contains(&name) {
                    names.push(name);
                }
            }
            names
        };
        let firsts = types_of(0);
        let lasts = types_of(N - 1);
        if N != 2 || firsts.len() == 1 || self.offered.len() != firsts.len() * lasts.len() {
            self.offered.iter().map(spell).collect::<Vec<_>>().join(", ")
        } else if firsts == lasts {
            format!("any two of {}", firsts.join(", "))
        } else {
            format!("any of {} with any of {}", firsts.join(", "), lasts.join(", "))
        }
    }

    /// Refuses a combination that `operation` lacks, listing the ones that it has.
    pub fn check(&self, operation: &str, types: [DType; N]) -> Result<()> {
        ensure!(
            self.offered.contains(&types),
            Unsupported,
            "{operation} is not implemented for '{}'; {} may be {}",
            spell(&types),
            self.arguments.join("/"),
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
