//! Expands `src/ffi/typed/*.rs.in` into one export per dtype and format. cbindgen cannot see macro output.
//!
//! A line `//@ T = f32 f16; F = fp4 nf4` opens a template that is repeated for every combination. In it `@T@` is the
//! name, `@T.tag@` the name in capitals, and `@T.c@` the type that a buffer of `T` points to.
//! `@T.constant@` is its `MXP_DTYPE_` constant, and `@T.real@` the type of its sums. A line `//@ X Y in cast` takes the
//! combinations from the table of types instead.

use crate::dtypes::Entry;
use crate::formats::{self, Format};
use crate::{Result, entries};
use std::fs;
use std::path::{Path, PathBuf};

pub fn generate(table: &[Entry], out: &Path) -> Result<PathBuf> {
    let mut code = String::new();
    for path in entries("src/ffi/typed")? {
        for section in fs::read_to_string(&path)?.split("//@ ").skip(1) {
            let (axes, template) = section.split_once('\n').ok_or("a template is empty")?;
            code += &expand(axes, template, table)?;
        }
    }
    let path = out.join("typed.rs");
    fs::write(&path, code)?;
    Ok(path)
}

fn expand(axes: &str, template: &str, table: &[Entry]) -> Result<String> {
    let mut copies = vec![template.to_owned()];
    for axis in axes.split(';') {
        if let Some((keys, name)) = axis.split_once(" in ") {
            let entry = table
                .iter()
                .find(|entry| entry.name == name)
                .ok_or_else(|| format!("the table of types lacks '{name}'"))?;
            let bind_all = |names: &Vec<String>| {
                keys.split(' ').zip(names).fold(template.to_owned(), |copy, (key, name)| bind(&copy, key, name))
            };
            copies = entry.combinations.iter().map(bind_all).collect();
            continue;
        }
        let (key, names) = axis.split_once('=').ok_or_else(|| format!("no '=' in the template axis '{axis}'"))?;
        let bind_all = |copy: &String| match format_list(names.trim()) {
            Some(listed) => formats::ALL.iter().filter(listed).map(|format| bind_format(copy, format)).collect(),
            None => names.split_whitespace().map(|name| bind(copy, key.trim(), name)).collect(),
        };
        copies = copies.iter().flat_map::<Vec<_>, _>(bind_all).collect();
    }
    Ok(copies.concat())
}

fn format_list(name: &str) -> Option<fn(&&Format) -> bool> {
    match name {
        "formats" => Some(|_| true),
        "quantized formats" => Some(|format| !format.planes.is_empty()),
        "formats with an encoder" => Some(|format| !format.encoder.is_empty()),
        _ => None,
    }
}

fn bind_format(template: &str, format: &Format) -> String {
    let planes: String = format.planes.iter().map(|(name, pointer)| format!("{name}: {pointer}, ")).collect();
    let named: String = format.planes.iter().map(|(name, _)| format!("({name:?}, {name}.cast()), ")).collect();
    let fields: String = format.block_sizes.iter().map(|size| format!("{size}, ")).collect();
    let weight = format!("Flat::new(Layout {{ {fields}..Layout::matrix(&format::@F.tag@, n, k, 0) }}, &[{named}])");
    let bound = template
        .replace("@F.summary@", format.doc_lines[0].trim())
        .replace(" @F.arguments@", &format.doc_lines[1..].join("\n///"))
        .replace("@F.number@", &format.tag.to_string())
        .replace("@F.planes@", &planes.replace("*mut", "*const"))
        .replace("@F.written_planes@", &planes)
        .replace("@F.sizes@", &fields.replace(',', ": i64,"))
        .replace("@F.weight@", &weight);
    bind(&bound, "F", format.name)
}

fn bind(template: &str, key: &str, name: &str) -> String {
    template
        .replace(&format!("@{key}@"), name)
        .replace(&format!("@{key}.tag@"), &name.to_uppercase())
        .replace(
            &format!("@{key}.c@"),
            if matches!(name, "f32" | "f64" | "u8" | "i32" | "i64") { name } else { "c_void" },
        )
        .replace(&format!("@{key}.constant@"), &format!("MXP_DTYPE_{}", name.to_uppercase().replace("FNUZ", "_FNUZ")))
        .replace(&format!("@{key}.real@"), if name == "f64" { name } else { "f32" })
}
