//! The C interface as data: the public structs, enumerations and functions of `src/ffi`.

use crate::Result;
use crate::typed::Docs;
use quote::ToTokens;
use syn::{Attribute, FnArg, Item, ReturnType, Visibility};

#[derive(Clone, PartialEq)]
pub enum Type {
    Named(String),
    /// To the named type, or to another pointer if that is empty.
    Pointer(String),
    Array(String, String),
}

pub struct Field {
    pub name: String,
    pub kind: Type,
    pub doc: String,
}

pub struct Struct {
    pub name: String,
    pub fields: Vec<Field>,
}

pub struct Constant {
    pub name: String,
    pub kind: String,
    pub value: String,
    pub doc: String,
}

pub struct Function {
    pub name: String,
    pub parameters: Vec<Type>,
    pub result: Option<Type>,
    pub doc: String,
}

/// An integer type with named values, such as `mxp_dtype`.
pub struct Enumeration<'a> {
    pub alias: &'a str,
    /// Each constant, and its name in lower case without the prefix that they share.
    pub members: Vec<(String, &'a Constant)>,
}

#[derive(Default)]
pub struct Abi {
    pub structs: Vec<Struct>,
    pub constants: Vec<Constant>,
    pub functions: Vec<Function>,
}

impl Abi {
    pub fn of(items: impl IntoIterator<Item = Item>) -> Self {
        let is_public = |visibility: &Visibility| matches!(visibility, Visibility::Public(_));
        let mut abi = Self::default();
        for item in items {
            match item {
                Item::Struct(item) if is_public(&item.vis) && item.fields.iter().any(|it| is_public(&it.vis)) => {
                    let field =
                        |it: &syn::Field| Field { name: text(&it.ident), kind: type_of(&it.ty), doc: doc(&it.attrs) };
                    abi.structs
                        .push(Struct { name: text(&item.ident), fields: item.fields.iter().map(field).collect() });
                }
                Item::Const(item) if is_public(&item.vis) && matches!(*item.expr, syn::Expr::Lit(_)) => {
                    let (name, kind, value) = (text(&item.ident), text(&item.ty), text(&item.expr));
                    abi.constants.push(Constant { name, kind, value, doc: doc(&item.attrs) });
                }
                Item::Fn(item) if is_public(&item.vis) => {
                    let parameter = |input: &FnArg| match input {
                        FnArg::Typed(parameter) => Some(type_of(&parameter.ty)),
                        FnArg::Receiver(_) => None,
                    };
                    let result = match &item.sig.output {
                        ReturnType::Type(_, kind) => Some(type_of(kind)),
                        ReturnType::Default => None,
                    };
                    let parameters = item.sig.inputs.iter().filter_map(parameter).collect();
                    abi.functions.push(Function {
                        name: text(&item.sig.ident),
                        parameters,
                        result,
                        doc: doc(&item.attrs),
                    });
                }
                _ => {}
            }
        }
        abi
    }

    pub fn find_struct(&self, name: &str) -> Result<&Struct> {
        Ok(self.structs.iter().find(|it| it.name == name).ok_or(format!("there is no struct {name}"))?)
    }

    pub fn enumerations(&self) -> Vec<Enumeration<'_>> {
        let mut all: Vec<Enumeration> = Vec::new();
        for constant in self.constants.iter().filter(|constant| constant.kind.starts_with("mxp_")) {
            let (alias, name) = (constant.kind.as_str(), constant.name.to_lowercase());
            let prefix = format!("{}_", alias.trim_end_matches("_kind"));
            let member = (name.strip_prefix(&prefix).unwrap_or(&name["mxp_".len()..]).to_owned(), constant);
            match all.iter_mut().find(|known| known.alias == alias) {
                Some(known) => known.members.push(member),
                None => all.push(Enumeration { alias, members: vec![member] }),
            }
        }
        all
    }
}

impl Struct {
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }
}

/// `mxp_gate_kind` as `GateKind`. An underscore between a digit and a lone digit or letter stays: `Q4_0` and `Q4_K`.
pub fn camel_case(name: &str) -> String {
    let mut result = String::new();
    for word in name.trim_start_matches("mxp_").split('_') {
        if word.len() == 1 && result.ends_with(|last: char| last.is_ascii_digit()) {
            result.push('_');
        }
        result += &(word[..1].to_uppercase() + &word[1..]);
    }
    result.replace("Dtype", "DType")
}

fn text(tokens: &impl ToTokens) -> String {
    tokens.to_token_stream().to_string()
}

/// The first paragraph, on one line.
fn doc(attributes: &[Attribute]) -> String {
    Docs::of(attributes).opening.split("\n\n").next().unwrap_or_default().replace('\n', " ")
}

fn type_of(kind: &syn::Type) -> Type {
    match kind {
        syn::Type::Ptr(pointer) if matches!(*pointer.elem, syn::Type::Ptr(_)) => Type::Pointer(String::new()),
        syn::Type::Ptr(pointer) => Type::Pointer(text(&pointer.elem)),
        syn::Type::Array(array) => Type::Array(text(&array.elem), text(&array.len)),
        _ => Type::Named(text(kind)),
    }
}
