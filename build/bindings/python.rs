//! The Python package's generated modules. `python/mixprec/_forms.py` interprets the tables.

use super::abi::{Abi, Type, camel_case};
use super::form::{Form, Setting};
use super::operand::{Axis, Operand};
use super::{NOTICE, commas, each};
use crate::public_header::paragraphs;

fn ctype(kind: &Type) -> String {
    match kind {
        Type::Pointer(_) => "c_void_p".into(),
        Type::Array(element, count) => format!("{} * {count}", ctype(&Type::Named(element.clone()))),
        Type::Named(name) => match &**name {
            "usize" => "c_size_t",
            "i64" => "c_int64",
            "u64" => "c_uint64",
            "f32" => "c_float",
            "f64" => "c_double",
            "c_char" => "c_char",
            "mxp_stream" => "c_void_p",
            _ => "c_int32",
        }
        .into(),
    }
}

pub fn abi(abi: &Abi) -> String {
    let enumerations = abi.enumerations();
    let literals = each(&enumerations, |it| {
        format!("{} = Literal[{}]\n", camel_case(it.alias), commas(&it.members, |(name, _)| format!("{name:?}")))
    });
    let tags = each(&enumerations, |it| {
        let members = commas(&it.members, |(name, constant)| format!("{name:?}: {}", constant.value));
        format!("    {:?}: {{{members}}},\n", it.alias)
    });
    let constants = each(&abi.constants, |it| format!("    {:?}: {},\n", it.name, it.value));
    let structs = each(&abi.structs, |it| {
        let fields = each(&it.fields, |field| format!("        ({:?}, {}),\n", field.name, ctype(&field.kind)));
        format!("    {:?}: [\n{fields}    ],\n", it.name)
    });
    let functions = each(&abi.functions, |it| {
        let result = match &it.result {
            Some(Type::Pointer(_)) => "c_char_p".into(),
            Some(Type::Named(name)) if name == "mxp_status" => "STATUS".into(),
            other => other.as_ref().map_or("None".into(), ctype),
        };
        format!("    {:?}: ({result}, [{}]),\n", it.name, commas(&it.parameters, ctype))
    });
    format!(
        "\"\"\"The C interface as ctypes sees it. {NOTICE}\"\"\"

from ctypes import c_char, c_char_p, c_double, c_float, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any, Literal

STATUS = object()

{literals}
TAGS: dict[str, dict[str, int]] = {{\n{tags}}}

CONSTANTS: dict[str, int] = {{\n{constants}}}

STRUCTS: dict[str, list[tuple[str, Any]]] = {{\n{structs}}}

FUNCTIONS: dict[str, tuple[Any, list[Any]]] = {{\n{functions}}}
"
    )
}

pub fn operations(forms: &[Form]) -> String {
    let names = each(forms, |form| format!("    {:?},\n", form.name));
    format!(
        "\"\"\"The operations. {NOTICE}\"\"\"

from collections.abc import Sequence
from typing import Any

from . import _abi
from ._arrays import Array
from ._forms import Form, Setting
from ._shapes import Axis, Operand
from ._weights import Weight

__all__ = [\n{names}]\n{}",
        each(forms, |form| format!("\n\n{}\n\n{}", table(form), function(form)))
    )
}

fn axis(axis: &Axis) -> String {
    let Axis { symbol, kind, times, per, plus, .. } = axis;
    let kind = format!("{kind:?}").to_lowercase();
    format!("Axis({symbol:?}, {:?}, {kind:?}, {times}, {per}, {plus})", axis.stride_symbol())
}

fn table(form: &Form) -> String {
    let boolean = |value: bool| if value { "True" } else { "False" };
    let operands = each(&form.operands, |it| {
        let Operand { name, role, dtype, usual_dtype, .. } = it;
        let (path, shape, axes) = (it.pointer.symbol(), it.shape(), commas(&it.axes, axis));
        let (required, layout) = (boolean(it.is_required), boolean(it.has_layout()));
        format!(
            "        Operand({name:?}, {path:?}, {role:?}, {required}, {dtype:?}, {usual_dtype:?}, {shape:?}, [{axes}], {layout}),\n"
        )
    });
    let settings = each(&form.settings, |it| {
        format!("        Setting({:?}, {:?}, {}),\n", it.path.symbol(), it.kind, boolean(it.is_indirect))
    });
    let pairs = |pairs: &[(super::operand::Path, String)]| {
        commas(pairs, |(path, value)| format!("{:?}: {value:?}", path.symbol()))
    };
    format!(
        "_{} = Form(
    name={:?},
    operation={:?},
    holders={{{}}},
    listed={:?},
    entry_symbols={:?},
    workspace={:?},
    operands=[\n{operands}    ],
    settings=[\n{settings}    ],
    givens={:?},
    stores={{{}}},
    constants={{{}}},
)\n",
        form.name.to_uppercase(),
        form.name,
        form.operation,
        commas(&form.holders, |it| format!("{:?}: {:?}", it.name, &it.layout.name["mxp_".len()..])),
        form.list().map_or("", |list| &list.name),
        form.entry_symbols(),
        form.workspace_holder().unwrap_or_default(),
        givens(form),
        pairs(&form.stores),
        pairs(&form.constants),
    )
}

fn is_result(operand: &Operand) -> bool {
    operand.is_required && operand.role == "out"
}

/// The sizes and dtypes of the results that no input has, and that the caller may therefore have to give.
fn givens<'a>(form: &'a Form) -> Vec<&'a str> {
    let is_known =
        |symbol: &str| form.required().filter(|it| !is_result(it)).any(|it| it.symbols().any(|s| s == symbol));
    let mut symbols = Vec::new();
    for symbol in form.operands.iter().filter(|it| is_result(it)).flat_map(Operand::symbols) {
        if !is_known(symbol) && !symbols.contains(&symbol) {
            symbols.push(symbol);
        }
    }
    symbols
}

fn setting_type(setting: &Setting) -> String {
    match &*setting.kind {
        "f32" | "f64" => "float".into(),
        kind @ ("bool" | "str") => kind.into(),
        kind if kind.starts_with("mxp_") => format!("_abi.{}", camel_case(kind)),
        _ => "int".into(),
    }
}

fn function(form: &Form) -> String {
    let annotation = |operand: &Operand| {
        let one = if operand.is_weight() { "Weight" } else { "Array" };
        if form.is_listed(&operand.pointer) { format!("{one} | Sequence[{one} | None]") } else { one.into() }
    };
    let (positional, named): (Vec<_>, Vec<_>) = form.operands.iter().partition(|it| it.is_required && !is_result(it));
    let givens = givens(form);
    let given_type = |symbol: &str| if symbol.ends_with("dtype") { "_abi.DType" } else { "int" };
    let keyword = |name: &str, kind: &str| format!("    {name}: {kind} | None = None,\n");
    let parameters = each(positional, |it| format!("    {}: {},\n", it.name, annotation(it)))
        + "    *,\n"
        + &each(named, |it| keyword(&it.name, &annotation(it)))
        + &each(&givens, |symbol| keyword(symbol, given_type(symbol)))
        + &each(&form.settings, |it| keyword(&it.field.name, &setting_type(it)));

    let results: Vec<_> = form.operands.iter().filter(|it| is_result(it)).collect();
    let (result, returns) = match results.len() {
        0 => ("None".into(), String::new()),
        count => (
            if count == 1 { "Any".into() } else { format!("tuple[{}]", commas(&results, |_| "Any".into())) },
            format!(" Returns {}.", commas(&results, |it| format!("`{}`", it.name))),
        ),
    };
    let entry =
        |name: &str, text: String| format!("    {}", paragraphs(&format!("{name}: {text}"), "        ").trim_start());
    let doc = paragraphs(&format!("{}{returns}", form.doc), "    ").trim_start().to_owned()
        + "\n"
        + &each(&form.operands, |it| entry(&it.name, form.describe(it)))
        + &each(&form.settings, |it| entry(&it.field.name, it.describe()));
    let operands = each(&form.operands, |it| format!("{}, ", it.name));
    let settings = each(&form.settings, |it| format!("{}, ", it.field.name)) + &each(&givens, |it| format!("{it}, "));
    let ending = match results.len() {
        0 => "",
        1 => "return ",
        _ => "results: tuple[Any, ...] = ",
    };
    format!(
        "def {}(\n{parameters}) -> {result}:\n    \"\"\"{doc}    \"\"\"\n    {ending}_{}.run(({}), ({}))\n{}",
        form.name,
        form.name.to_uppercase(),
        operands.trim_end(),
        settings.trim_end(),
        if results.len() > 1 { "    return results\n" } else { "" },
    )
}
