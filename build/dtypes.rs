//! Reads the table of type combinations, and writes it out as Rust.

use crate::Result;
use std::fmt::Write;
use std::fs;
use std::path::Path;

const TABLE: &str = "src/call/rows/dtypes.txt";

pub struct Entry {
    pub name: String,
    arguments: Vec<String>,
    /// Each has a type's name for each argument.
    pub combinations: Vec<Vec<String>>,
}

fn expand(pattern: &str) -> Vec<Vec<String>> {
    pattern.split_whitespace().fold(vec![vec![]], |starts, choices| {
        let extend = |start: &Vec<String>| -> Vec<_> {
            choices.split('|').map(|name| [&start[..], &[name.to_owned()]].concat()).collect()
        };
        starts.iter().flat_map(extend).collect()
    })
}

pub fn read() -> Result<Vec<Entry>> {
    println!("cargo:rerun-if-changed={TABLE}");
    let entry = |line: &str| match line.split(';').collect::<Vec<_>>()[..] {
        [name, arguments, patterns] => Ok(Entry {
            name: name.into(),
            arguments: arguments.split_whitespace().map(Into::into).collect(),
            combinations: patterns.split(',').flat_map(expand).collect(),
        }),
        _ => Err(format!("{TABLE}: '{line}' does not have three parts").into()),
    };
    fs::read_to_string(TABLE)?.lines().filter(|line| !line.starts_with('#')).map(entry).collect()
}

/// The name of a type's `DType` variant.
fn variant(name: &str) -> String {
    name.to_uppercase().replace("FNUZ", "Fnuz")
}

pub fn write(entries: &[Entry], out: &Path) -> Result<()> {
    let mut code = String::new();
    for Entry { name, arguments, combinations } in entries {
        let list =
            |names: &Vec<String>| names.iter().map(|name| format!("DType::{}, ", variant(name))).collect::<String>();
        let offered: String = combinations.iter().map(|names| format!("[{}], ", list(names))).collect();
        let (constant, count) = (name.to_uppercase(), arguments.len());
        writeln!(
            code,
            "pub static {constant}: Combinations<{count}> = Combinations {{ arguments: {arguments:?}, offered: &[{offered}] }};"
        )?;
    }
    let all: String =
        entries.iter().map(|entry| format!("{}.row({:?}), ", entry.name.to_uppercase(), entry.name)).collect();
    writeln!(code, "#[cfg(test)]\nfn all_rows() -> Vec<String> {{ vec![{all}] }}")?;
    Ok(fs::write(out.join("dtypes.rs"), code)?)
}
