//! Generates a typed form's exports: a one-line shell for each dtype and format. `src/ffi/typed.rs` has the notation.

use crate::Result;
use crate::dtypes::Entry;
use crate::formats::{self, Format};
use quote::ToTokens;
use syn::{Attribute, Expr, FnArg, ItemFn, Lit, PatType, Type};

/// A public item that the build writes.
pub struct Generated {
    pub name: String,
    pub code: String,
}

/// An export that does nothing but make `call` behind the boundary.
pub fn shell(name: &str, description: &str, parameters: &str, call: &str) -> Generated {
    let docs: String = description.trim().lines().map(|line| format!("/// {line}\n")).collect();
    let signature = format!("pub unsafe extern \"C\" fn {name}({parameters}) -> mxp_status");
    let code = format!("{docs}#[unsafe(no_mangle)]\n{signature} {{\n    guard({name:?}, || {call})\n}}\n");
    Generated { name: name.into(), code }
}

/// A doc comment, cut at its `# Heading` lines.
pub struct Docs {
    pub opening: String,
    sections: Vec<String>,
}

impl Docs {
    pub fn of(attributes: &[Attribute]) -> Self {
        let line = |attribute: &Attribute| match &attribute.meta.require_name_value().ok()?.value {
            Expr::Lit(syn::ExprLit { lit: Lit::Str(text), .. }) if attribute.path().is_ident("doc") => {
                Some(format!("\n{}", text.value().trim()))
            }
            _ => None,
        };
        let text: String = attributes.iter().filter_map(line).collect();
        let mut parts = text.split("\n# ").map(|part| part.trim().to_owned());
        Self { opening: parts.next().unwrap_or_default(), sections: parts.collect() }
    }

    pub fn under(&self, heading: &str) -> Option<&str> {
        self.sections.iter().find_map(|section| section.strip_prefix(heading)?.strip_prefix('\n'))
    }
}

/// What one key of an axis stands for in one symbol, as in `T` and `bf16`.
#[derive(Clone, Copy)]
struct Choice<'a> {
    key: &'a str,
    name: &'a str,
}

/// The shells of a function, or none if it has no `# Exports` heading.
pub fn forms(module: &str, function: &ItemFn, table: &[Entry]) -> Result<Vec<Generated>> {
    let docs = Docs::of(&function.attrs);
    let Some(exports) = docs.under("Exports") else { return Ok(vec![]) };
    let (pattern, axes) = exports.split_once(" for ").ok_or("under `# Exports`, write `NAME` for AXES")?;

    let mut shells = Vec::new();
    // The last notes that were given in full, and the symbol that has them.
    let mut noted: Option<(String, String)> = None;
    for choices in combinations(axes, table)? {
        let instance = Instance::new(choices)?;
        let name = instance.fill(pattern.trim_matches('`'));
        let mut description = instance.fill(&docs.opening);
        if let Some(notes) = docs.under("Arguments").map(|notes| instance.fill(notes)) {
            match &noted {
                Some((last, owner)) if *last == notes => description += &format!("\n`{owner}` explains the arguments."),
                _ => {
                    description += &format!("\n{notes}");
                    noted = Some((notes, name.clone()));
                }
            }
        }
        shells.push(instance.shell(&name, &description, module, function)?);
    }
    Ok(shells)
}

/// Every way to choose along the axes. The last axis varies fastest.
fn combinations<'a>(axes: &'a str, table: &'a [Entry]) -> Result<Vec<Vec<Choice<'a>>>> {
    let mut all = vec![vec![]];
    for text in axes.split(';') {
        let axis = axis(text.trim(), table)?;
        all = all.iter().flat_map(|start| axis.iter().map(move |next| [&start[..], next].concat())).collect();
    }
    Ok(all)
}

fn axis<'a>(text: &'a str, table: &'a [Entry]) -> Result<Vec<Vec<Choice<'a>>>> {
    if let Some((keys, row)) = text.split_once(" in ") {
        let entry = table.iter().find(|entry| entry.name == row).ok_or(format!("dtypes.txt has no row '{row}'"))?;
        let choose =
            |names: &'a Vec<String>| keys.split(' ').zip(names).map(|(key, name)| Choice { key, name }).collect();
        return Ok(entry.combinations.iter().map(choose).collect());
    }
    let (key, list) = text.split_once(" = ").ok_or(format!("the axis '{text}' has neither ' = ' nor ' in '"))?;
    let with_symbols = formats::ALL.iter().filter(|format| !format.planes.is_empty());
    let names: Vec<&str> = match list {
        "quantized formats" => with_symbols.map(|format| format.name).collect(),
        "formats with an encoder" => {
            with_symbols.filter(|format| !format.encoder.is_empty()).map(|format| format.name).collect()
        }
        _ => list.split_whitespace().collect(),
    };
    Ok(names.into_iter().map(|name| vec![Choice { key, name }]).collect())
}

/// A typed form with its dtypes and format chosen.
struct Instance<'a> {
    choices: Vec<Choice<'a>>,
    format: Option<&'static Format>,
}

/// What a function's parameter becomes in a shell.
struct Lowered {
    /// The shell's own, of which there may be any number.
    parameters: Vec<String>,
    /// What it passes on.
    argument: String,
}

impl<'a> Instance<'a> {
    fn new(choices: Vec<Choice<'a>>) -> Result<Self> {
        let find =
            |name| formats::ALL.iter().find(|format| format.name == name).ok_or(format!("no format is '{name}'"));
        let format = choices.iter().find(|choice| choice.key == "F").map(|choice| find(choice.name)).transpose()?;
        Ok(Self { choices, format })
    }

    fn fill(&self, text: &str) -> String {
        let arguments = self.format.map(|format| format.doc_lines[1..].concat()).unwrap_or_default();
        let text = text.replace("{F.arguments}", arguments.trim());
        self.choices.iter().fold(text, |text, Choice { key, name }| text.replace(&format!("{{{key}}}"), name))
    }

    fn dtype(&self, key: &str) -> Result<&str> {
        Ok(self.choices.iter().find(|choice| choice.key == key).ok_or(format!("no axis has the key {key}"))?.name)
    }

    fn shell(&self, name: &str, description: &str, module: &str, function: &ItemFn) -> Result<Generated> {
        let mut tags = Vec::new();
        for generic in function.sig.generics.const_params() {
            let dtype = self.dtype(&generic.ident.to_string())?;
            tags.push(format!("MXP_DTYPE_{}", dtype.to_uppercase().replace("FNUZ", "_FNUZ")));
        }
        let mut parameters = Vec::new();
        let mut arguments = Vec::new();
        for input in &function.sig.inputs {
            let FnArg::Typed(parameter) = input else { return Err("a typed form has no `self`".into()) };
            let lowered = self.lower(parameter)?;
            parameters.extend(lowered.parameters);
            arguments.push(lowered.argument);
        }
        let call = format!("{module}::{}::<{}>({})", function.sig.ident, tags.join(", "), arguments.join(", "));
        Ok(shell(name, description, &parameters.join(", "), &call))
    }

    fn lower(&self, parameter: &PatType) -> Result<Lowered> {
        // A parameter that Rust does not use keeps its plain name in C.
        let name = parameter.pat.to_token_stream().to_string().trim_start_matches('_').to_owned();
        if let Type::Ptr(pointer) = &*parameter.ty
            && let Some(element) = self.c_type(&pointer.elem)?
        {
            let access = if pointer.mutability.is_some() { "mut" } else { "const" };
            let parameters = vec![format!("{name}: *{access} {element}")];
            return Ok(Lowered { parameters, argument: format!("{name}.cast()") });
        }
        let kind = parameter.ty.to_token_stream().to_string();
        let lowered = self.format.and_then(|format| lower_weight(&kind, format));
        Ok(lowered.unwrap_or(Lowered { parameters: vec![format!("{name}: {kind}")], argument: name }))
    }

    /// What `Of<T>` or `RealOf<T>` is in a shell. Any other type gives `None`.
    fn c_type(&self, element: &Type) -> Result<Option<&str>> {
        let text = element.to_token_stream().to_string();
        Ok(match text.split(' ').collect::<Vec<_>>()[..] {
            ["Of", "<", key, ">"] => match self.dtype(key)? {
                native @ ("f32" | "f64" | "u8" | "i32" | "i64") => Some(native),
                _ => Some("c_void"),
            },
            ["RealOf", "<", key, ">"] => Some(if self.dtype(key)? == "f64" { "f64" } else { "f32" }),
            _ => None,
        })
    }
}

/// Lowers the types that stand for a part of a weight. Any other type gives `None`.
fn lower_weight(kind: &str, format: &Format) -> Option<Lowered> {
    let path = format!("&crate::format::{}", format.name.to_uppercase());
    Some(match kind {
        "& 'static Format" => Lowered { parameters: vec![], argument: path },
        "Planes" | "WrittenPlanes" => {
            let access = if kind == "Planes" { "*const" } else { "*mut" };
            let declare = |(name, pointer): &(&str, &str)| format!("{name}: {}", pointer.replace("*mut", access));
            let pairs: String = format.planes.iter().map(|(name, _)| format!("({name:?}, {name}.cast()), ")).collect();
            Lowered { parameters: format.planes.iter().map(declare).collect(), argument: format!("&[{pairs}]") }
        }
        "Layout" => {
            let field = |size: &&str| match *size {
                "scale_dtype" => format!("{size}: crate::ffi::dtype::DTYPES.parse_optional({size:?}, {size})?, "),
                _ => format!("{size}, "),
            };
            let parameter =
                |size: &&str| format!("{size}: {}", if *size == "scale_dtype" { "mxp_dtype" } else { "i64" });
            let fields: String = format.block_sizes.iter().map(field).collect();
            Lowered {
                parameters: ["n", "k"].iter().chain(format.block_sizes).map(parameter).collect(),
                argument: format!("Layout {{ {fields}..Layout::matrix({path}, n, k, 0) }}"),
            }
        }
        _ => return None,
    })
}
