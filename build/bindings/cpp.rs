//! The generated parts of `mixprec.hpp`: a class for each form, on `include/mixprec/operation.hpp`.

use super::abi::{Abi, camel_case};
use super::form::{Form, Holder, Setting};
use super::operand::{Axis, Operand, Path};
use super::{NOTICE, commas, each, introduction};
use crate::public_header::paragraphs;

fn file(includes: &str, body: &str) -> String {
    format!("// {NOTICE}\n#pragma once\n\n{includes}\n\nnamespace mxp {{\n{body}\n}}  // namespace mxp\n")
}

pub fn enums(abi: &Abi) -> String {
    let body = each(abi.enumerations(), |it| {
        let members = each(&it.members, |(name, constant)| {
            format!("{}  {} = {},\n", paragraphs(&constant.doc, "  // "), camel_case(name), constant.name)
        });
        format!("\nenum class {} : {} {{\n{members}}};\n", camel_case(it.alias), it.alias)
    });
    file("#include \"../mixprec.h\"", &body)
}

pub fn operations(forms: &[Form]) -> String {
    file("#include <optional>\n\n#include \"operation.hpp\"", &each(forms, class))
}

/// A field of a member. In a list it is the last entry's.
fn member(form: &Form, path: &Path) -> String {
    format!("{}_{}.{}", path.holder, if form.is_listed(path) { ".back()" } else { "" }, path.field)
}

fn parameter(operand: &Operand) -> String {
    let kind = if operand.is_weight() {
        "Weight"
    } else if operand.is_written() {
        "Tensor"
    } else {
        "ConstTensor"
    };
    format!("const {kind} &{}", operand.name)
}

fn bind(form: &Form, operand: &Operand) -> String {
    let axes = commas(&operand.axes, |axis @ Axis { symbol, kind, times, per, plus, .. }| {
        format!("{{{symbol:?}, {:?}, detail::Axis::{kind:?}, {times}, {per}, {plus}}}", axis.stride_symbol())
    });
    let Operand { name, dtype, .. } = operand;
    let (field, shape) = (member(form, &operand.pointer), operand.shape());
    let layout = format!("    binder_.choose_layout({name:?}, {:?});\n", operand.pointer.symbol());
    let typed = if operand.is_weight() { String::new() } else { format!(" {dtype:?},") };
    format!("    binder_.bind({field}, {name}, {name:?},{typed} {shape:?},\n                 {{{axes}}});\n")
        + if operand.has_layout() { &layout } else { "" }
}

fn value_type(setting: &Setting) -> String {
    match &*setting.kind {
        "f32" => "float".into(),
        "f64" => "double".into(),
        "i32" => "int32_t".into(),
        "i64" => "int64_t".into(),
        "u64" => "uint64_t".into(),
        "bool" => "bool".into(),
        "str" => "const char *".into(),
        kind => camel_case(kind),
    }
}

fn setter(form: &Form, setting: &Setting) -> String {
    let (class, name, kind) = (camel_case(&form.name), &setting.field.name, value_type(setting));
    let place = if setting.is_indirect { format!("{name}_") } else { member(form, &setting.path) };
    let value = if setting.kind.starts_with("mxp_") { format!("{}(value)", setting.kind) } else { "value".into() };
    let declared = match &*setting.kind {
        "bool" => "bool value = true".into(),
        "str" => format!("{kind}value"),
        _ => format!("{kind} value"),
    };
    let doc = paragraphs(&setting.describe(), "  // ");
    format!("{doc}  {class} &{name}({declared}) {{\n    {place} = {value};\n    return *this;\n  }}\n")
}

fn new_entry(list: &Holder) -> String {
    format!("    {}_.push_back(detail::defaults({}_init));\n", list.name, list.layout.name)
}

/// The method that starts another entry of the list.
fn also(form: &Form, list: &Holder) -> String {
    let operands: Vec<_> = form.required().filter(|it| form.is_listed(&it.pointer)).collect();
    format!(
        "  // Adds another of the `{}`. The setters of such operands then apply to it.
  {} &also({}) {{\n    store_entry({}_.back());\n    binder_.forget({{{}}});\n{}{}    return *this;\n  }}\n",
        list.name,
        camel_case(&form.name),
        commas(&operands, |it| parameter(it)),
        list.name,
        commas(form.entry_symbols(), |symbol| format!("{symbol:?}")),
        new_entry(list),
        each(&operands, |it| bind(form, it)),
    )
}

/// The method that completes copies of the structs, and passes them on.
fn apply(form: &Form) -> String {
    let (listed, plain): (Vec<_>, Vec<_>) = form.stores.iter().partition(|(path, _)| form.is_listed(path));
    let mut body = each(&form.holders, |it| format!("    auto {0} = {0}_;\n", it.name));
    body += &each(plain, |(path, symbol)| format!("    binder_.store({}, {symbol:?});\n", path.symbol()));
    body += &each(&form.constants, |(path, name)| format!("    {} = {name};\n", path.symbol()));
    for Setting { path, .. } in form.settings.iter().filter(|it| it.is_indirect) {
        body += &format!("    if ({0}_) {1} = &*{0}_;\n", path.field, path.symbol());
    }
    let mut store_entry = String::new();
    for Holder { name, layout, list } in &form.holders[1..] {
        let Some(stem) = list else {
            let condition = each(form.condition(name), |it| format!("if ({}) ", it.pointer.symbol()));
            body += &format!("    {condition}args.{name} = &{name};\n");
            continue;
        };
        body += &format!("    store_entry({name}.back());\n    args.{name} = {name}.data();\n");
        body += &format!("    args.{stem}_count = int64_t({name}.size());\n    args.{stem}_size = sizeof {name}[0];\n");
        let stores = each(&listed, |(path, symbol)| format!("    binder_.store(entry.{}, {symbol:?});\n", path.field));
        store_entry = format!("  void store_entry({} &entry) const {{\n{stores}  }}\n", layout.name);
    }
    let workspace = form.workspace_holder().map_or("", |holder| {
        body +=
            &format!("    {holder}.workspace = workspace.data();\n    {holder}.workspace_bytes = workspace.size();\n");
        "workspace"
    });
    format!(
        "{store_entry}  template <class Call>\n  mxp_status apply(const Buffer &{workspace}, Call call) const {{\n{body}    return call(&args);\n  }}\n"
    )
}

fn class(form: &Form) -> String {
    let (class, operation) = (camel_case(&form.name), &form.operation);
    let optional = each(form.operands.iter().filter(|it| !it.is_required), |it| {
        let (doc, name) = (paragraphs(&form.describe(it), "  // "), &it.name);
        format!("{doc}  {class} &{name}({}) {{\n{}    return *this;\n  }}\n", parameter(it), bind(form, it))
    });
    let structs = each(&form.holders, |Holder { name, layout, list }| match list {
        Some(_) => format!("  std::vector<{}> {name}_;\n", layout.name),
        None => format!("  {0} {name}_ = detail::defaults({0}_init);\n", layout.name),
    });
    let scalars = each(form.settings.iter().filter(|it| it.is_indirect), |it| {
        format!("  std::optional<{}> {}_;\n", value_type(it), it.field.name)
    });
    format!(
        "
{}class {class} : public Operation<{class}> {{
 public:
  explicit {class}({}) : Operation({:?}) {{\n{}{}  }}
{optional}{}{}
 private:
  friend Operation;
  static constexpr auto kRun = mxp_{operation};
  static constexpr auto kSolver = mxp_{operation}_solver;
  static constexpr auto kWorkspace = mxp_{operation}_workspace;
{}{structs}{scalars}}};
",
        introduction(form, "// "),
        commas(form.required(), parameter),
        format!("mxp::{class}"),
        each(form.list(), new_entry),
        each(form.required(), |it| bind(form, it)),
        each(&form.settings, |it| setter(form, it)),
        each(form.list(), |list| also(form, list)),
        apply(form),
    )
}
