//! Reads the families of `src/ffi`, and generates their exports. cbindgen cannot see what a macro makes.

use crate::dtypes::Entry;
use crate::typed::{self, Docs, Generated};
use crate::{Result, formats};
use quote::ToTokens;
use std::path::Path;
use std::{env, fs};
use syn::{Item, ItemImpl, UseTree, Visibility};

/// A section of the header.
pub struct Family {
    pub title: String,
    pub summary: String,
    /// Its public names, written or generated, in the order of the source.
    pub symbols: Vec<String>,
}

/// Writes `exports.rs`, and `operations.rs`, which is the table behind `mxp_solver_name`.
pub fn generate(table: &[Entry], out: &Path) -> Result<Vec<Family>> {
    println!("cargo:rerun-if-changed=src/ffi");
    let prefixed_only = env::var_os("CARGO_FEATURE_PREFIXED_ONLY").is_some();
    let mut families = Vec::new();
    let mut exports = String::new();
    let mut operations = String::new();
    for module in parse("mod")?.items.iter().filter_map(reexported_module) {
        let file = parse(&module)?;
        let mut symbols = Vec::new();
        for item in &file.items {
            symbols.extend(public_name(item));
            let generated = match item {
                Item::Type(alias) if alias.ident == "mxp_format" => format_constants(),
                Item::Fn(function) => typed::forms(&module, function, table)
                    .map_err(|error| format!("src/ffi/{module}.rs: {}: {error}", function.sig.ident))?,
                Item::Impl(block) if is_arguments(block) => {
                    let name = operation_name(block)?;
                    let args = format!("super::{module}::mxp_{name}_args");
                    operations += &format!("Entry {{ name: {name:?}, nth_solver: nth_solver::<{args}> }},\n");
                    exports += &confined_form(&name);
                    general_form(&name, &Docs::of(&block.attrs))
                }
                _ => continue,
            };
            let is_wanted = |item: &Generated| !prefixed_only || item.name.to_lowercase().starts_with("mxp_");
            for Generated { name, code } in generated.into_iter().filter(is_wanted) {
                symbols.push(name);
                exports += &code;
            }
        }
        let text = Docs::of(&file.attrs).opening;
        let (title, summary) = text
            .split_once(".\n\n")
            .ok_or_else(|| format!("src/ffi/{module}.rs must open with a title, a blank line and a summary"))?;
        families.push(Family { title: title.into(), summary: summary.into(), symbols });
    }
    fs::write(out.join("exports.rs"), exports)?;
    fs::write(out.join("operations.rs"), format!("&[\n{operations}]\n"))?;
    Ok(families)
}

/// What is written in every family's file.
pub fn items() -> Result<Vec<Item>> {
    let mut items = Vec::new();
    for module in parse("mod")?.items.iter().filter_map(reexported_module) {
        items.extend(parse(&module)?.items);
    }
    Ok(items)
}

fn parse(module: &str) -> Result<syn::File> {
    let path = format!("src/ffi/{module}.rs");
    let text = fs::read_to_string(&path).map_err(|error| format!("{path}: {error}"))?;
    Ok(syn::parse_file(&text).map_err(|error| format!("{path}: {error}; `cargo fmt` will say where"))?)
}

/// The `module` of `pub use module::*`.
fn reexported_module(item: &Item) -> Option<String> {
    match item {
        Item::Use(syn::ItemUse { vis: Visibility::Public(_), tree: UseTree::Path(path), .. }) => {
            Some(path.ident.to_string())
        }
        _ => None,
    }
}

fn public_name(item: &Item) -> Option<String> {
    let (visibility, name) = match item {
        Item::Const(item) => (&item.vis, &item.ident),
        Item::Fn(item) => (&item.vis, &item.sig.ident),
        Item::Struct(item) => (&item.vis, &item.ident),
        Item::Type(item) => (&item.vis, &item.ident),
        _ => return None,
    };
    matches!(visibility, Visibility::Public(_)).then(|| name.to_string())
}

fn format_constants() -> Vec<Generated> {
    let constant = |format: &formats::Format| {
        let name = format!("MXP_FORMAT_{}", format.name.to_uppercase());
        let code = format!("///{}\npub const {name}: mxp_format = {};\n", format.doc_lines[0], format.tag);
        Generated { name, code }
    };
    formats::ALL.iter().map(constant).collect()
}

fn is_arguments(block: &ItemImpl) -> bool {
    let name = block.trait_.as_ref().and_then(|(_, path, _)| path.segments.last());
    name.is_some_and(|name| name.ident == "Arguments")
}

/// The `OP` of `impl Arguments for mxp_OP_args`.
fn operation_name(block: &ItemImpl) -> Result<String> {
    let args = block.self_ty.to_token_stream().to_string();
    let name = args.strip_prefix("mxp_").and_then(|rest| rest.strip_suffix("_args"));
    Ok(name.ok_or_else(|| format!("{args} implements Arguments, so it must be named mxp_OP_args"))?.into())
}

/// What `src/safe` calls in the place of `mxp_OP`. It is no export.
fn confined_form(operation: &str) -> String {
    let name = format!("mxp_{operation}");
    let parameters = format!("args: *const {name}_args, stream: mxp_stream, lent: &[crate::call::Loan]");
    let body = format!("guard({name:?}, || arguments::run_within(args, stream, lent))");
    format!("#[allow(dead_code)]\npub(crate) unsafe fn {name}_within({parameters}) -> mxp_status {{ {body} }}\n")
}

/// The four exports of an operation. `src/ffi/arguments.rs` has their bodies, and explains the headings.
fn general_form(operation: &str, docs: &Docs) -> Vec<Generated> {
    let name = format!("mxp_{operation}");
    let defaults = match docs.under("Defaults") {
        Some(defaults) => {
            format!("its `struct_size` and its defaults. {defaults} The rest are 0. `size` is `sizeof *args`.")
        }
        None => "its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`.".into(),
    };
    let solver = docs.under("Solver").unwrap_or_default();
    let no_workspace = format!("Gives the workspace that `{name}` wants, which is none.");
    vec![
        typed::shell(
            &format!("{name}_args_init"),
            &format!("Gives an `{name}_args` {defaults}"),
            &format!("args: *mut {name}_args, size: usize"),
            "arguments::init(args, size)",
        ),
        typed::shell(
            &name,
            &docs.opening,
            &format!("args: *const {name}_args, stream: mxp_stream"),
            "arguments::run(args, stream)",
        ),
        typed::shell(
            &format!("{name}_solver"),
            &format!("Gives the name of the solver that `{name}` would run. Data pointers may be NULL. {solver}"),
            &format!("args: *const {name}_args, stream: mxp_stream, name: *mut *const c_char"),
            "arguments::solver_name(args, stream, name)",
        ),
        typed::shell(
            &format!("{name}_workspace"),
            docs.under("Workspace").unwrap_or(&no_workspace),
            &format!("args: *const {name}_args, stream: mxp_stream, bytes: *mut usize"),
            "arguments::workspace_bytes(args, stream, bytes)",
        ),
    ]
}
