//! Generates the Python, C++ and Rust layers from `src/ffi` and `forms/`.
//!
//! A form is an operation as those languages present it: which fields of its struct are tensors, and their shapes. Every
//! other number, flag and tag becomes an option by itself. docs/languages.md has the notation.

mod abi;
mod cpp;
mod form;
mod operand;
mod python;
mod rust;

use crate::public_header::paragraphs;
use crate::{Result, entries, families};
use std::fs;
use std::path::{Path, PathBuf};

const FORMS: &str = "build/bindings/forms";
const NOTICE: &str = "Generated from src/ffi and build/bindings/forms by `make header`; do not edit.";

/// The files that are committed lie under `out/committed` as they do in the checkout. With `update` they go there too.
pub fn write(out: &Path, update: bool) -> Result<()> {
    println!("cargo:rerun-if-changed={FORMS}");
    let exports = syn::parse_file(&fs::read_to_string(out.join("exports.rs"))?)?;
    let abi = abi::Abi::of(families::items()?.into_iter().chain(exports.items));
    let texts = entries(FORMS)?.into_iter().map(|path| Ok(format!("\n{}", fs::read_to_string(path)?)));
    let forms = form::read(&texts.collect::<Result<String>>()?, &abi).map_err(|error| format!("{FORMS}: {error}"))?;
    fs::write(out.join("safe_enums.rs"), rust::enums(&abi))?;
    fs::write(out.join("safe_operations.rs"), rust::operations(&forms))?;
    for (path, text) in [
        ("include/mixprec/enums.hpp", cpp::enums(&abi)),
        ("include/mixprec/operations.hpp", cpp::operations(&forms)),
        ("python/mixprec/_abi.py", python::abi(&abi)),
        ("python/mixprec/_operations.py", python::operations(&forms)),
    ] {
        for root in [out.join("committed")].into_iter().chain(update.then(PathBuf::new)) {
            let file = root.join(path);
            fs::create_dir_all(file.parent().unwrap_or(&root))?;
            fs::write(file, &text)?;
        }
    }
    Ok(())
}

/// What each item gives, with nothing between.
fn each<T>(items: impl IntoIterator<Item = T>, text: impl FnMut(T) -> String) -> String {
    items.into_iter().map(text).collect()
}

/// What each item gives, with commas between.
fn commas<T>(items: impl IntoIterator<Item = T>, text: impl FnMut(T) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(", ")
}

/// A form's description and those of its required operands, as a comment.
fn introduction(form: &form::Form, margin: &str) -> String {
    let operands = each(form.required(), |it| format!("{margin}- `{}`: {}\n", it.name, form.describe(it)));
    format!("{}{}\n{operands}", paragraphs(&form.doc, margin), margin.trim_end())
}
