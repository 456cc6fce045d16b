//! The C and C++ copies of what is written in Rust.

use crate::{Result, entries, stem};
use cbindgen::{Builder, Config, ExportConfig, ItemType, Language, LayoutConfig};
use std::fs;
use std::path::{Path, PathBuf};

/// Writes `mixprec.h`, which `make header` copies to `include/`.
pub fn public(typed: &Path, out: &Path) -> Result<()> {
    println!("cargo:rerun-if-changed=src/ffi");
    println!("cargo:rerun-if-changed=cbindgen.toml");
    let builder = Builder::new().with_config(Config::from_file("cbindgen.toml")?);
    builder.with_src("src/ffi/mod.rs").with_src(typed).generate()?.write_to_file(out.join("mixprec.h"));
    Ok(())
}

/// Writes `params/<folder>.h` from each `params.rs` under `src`: the kernels' argument structs and constants.
pub fn kernel_parameters(out: &Path) -> Result<()> {
    fs::create_dir_all(out.join("params"))?;
    let mut folders = vec![PathBuf::from("src")];
    while let Some(folder) = folders.pop() {
        folders.extend(entries(&folder)?.into_iter().filter(|path| path.is_dir()));
        let source = folder.join("params.rs");
        if !source.exists() {
            continue;
        }
        println!("cargo:rerun-if-changed={}", source.display());
        let text = fs::read_to_string(&source)?;
        let export = ExportConfig {
            item_types: vec![ItemType::Constants, ItemType::Enums, ItemType::Structs],
            include: declared_types(&text).map(str::to_owned).collect(),
            ..Default::default()
        };
        let config = Config {
            language: Language::Cxx,
            pragma_once: true,
            no_includes: true,
            sys_includes: vec!["cstdint".into()],
            includes: imported_folders(&text).map(|name| format!("params/{name}.h")).collect(),
            namespace: Some("mxp".into()),
            documentation: false,
            layout: LayoutConfig { aligned_n: Some("alignas".into()), ..Default::default() },
            export,
            ..Default::default()
        };
        let header = Builder::new().with_config(config).with_src(&source).generate()?;
        header.write_to_file(out.join(format!("params/{}.h", stem(&folder))));
    }
    Ok(())
}

fn imported_folders(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| line.strip_prefix("use crate::")?.split_once("::params")?.0.rsplit("::").next())
}

fn declared_types(text: &str) -> impl Iterator<Item = &str> {
    let declarations =
        text.lines().filter_map(|line| line.strip_prefix("pub struct ").or(line.strip_prefix("pub enum ")));
    declarations.filter_map(|rest| rest.split_whitespace().next())
}
