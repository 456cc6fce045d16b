//! Has ctest write the program that compares each public type and constant in Rust with the header's.
//!
//! ctest reads one file that stands alone, so the declarations are first gathered from `src/ffi`. It takes only names
//! and types from that file: the sizes, offsets and values that the program compares are the library's own.

use quote::ToTokens;
use std::path::Path;
use std::{env, fs};
use syn::{Item, Visibility};

const SOURCES: &str = "../../src/ffi";
const HEADER: &str = "../../include/mixprec.h";

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn is_checked(item: &Item) -> bool {
    let is_public = |visibility| matches!(visibility, &Visibility::Public(_));
    match item {
        // In C this one is a cast, not a constant expression. Every C client passes it.
        Item::Const(item) => is_public(&item.vis) && item.ident != "MXP_STREAM_HOST",
        Item::Type(item) => is_public(&item.vis),
        // The others are opaque.
        Item::Struct(item) => is_public(&item.vis) && item.attrs.iter().any(|it| it.path().is_ident("repr")),
        _ => false,
    }
}

fn declarations() -> Result<String> {
    let mut paths = fs::read_dir(SOURCES)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    let mut code = String::from("use std::ffi::{c_char, c_void};\npub struct CUstream_st { _opaque: () }\n");
    for path in paths {
        for item in syn::parse_file(&fs::read_to_string(path)?)?.items.into_iter().filter(is_checked) {
            code += &format!("{}\n", item.to_token_stream());
        }
    }
    for line in fs::read_to_string(HEADER)?.lines() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            // These are generated from the registry.
            ["#define", name, value] if name.starts_with("MXP_FORMAT_") => {
                code += &format!("pub const {name}: mxp_format = {value};\n");
            }
            ["#define", "MXP_STREAM_HOST" | "MXP_CHECK(call)", ..] => {}
            ["#define", name, _] | ["typedef", "struct", name, "{"] => {
                let found =
                    code.contains(&format!("pub const {name} ")) || code.contains(&format!("pub struct {name} "));
                assert!(found, "the header has {name}, which was not found in {SOURCES}");
            }
            _ => {}
        }
    }
    Ok(code)
}

fn main() -> Result<()> {
    println!("cargo:rerun-if-changed={SOURCES}");
    println!("cargo:rerun-if-changed={HEADER}");
    let gathered = Path::new(&env::var("OUT_DIR")?).join("declarations.rs");
    fs::write(&gathered, declarations()?)?;
    let mut generator = ctest::TestGenerator::new();
    generator.edition(2024).header("mixprec.h").include("../../include");
    generator.skip_struct(|item| item.ident() == "CUstream_st");
    ctest::generate_test(&mut generator, gathered, "layout.rs")?;
    Ok(())
}
