//! The generated parts of `src/safe`: a builder for each form, on `src/safe/binder.rs`.

use super::abi::{Abi, camel_case};
use super::form::{Form, Holder, Setting};
use super::operand::{Axis, Operand, Path};
use super::{commas, each, introduction};
use crate::public_header::paragraphs;

pub fn enums(abi: &Abi) -> String {
    each(abi.enumerations(), |it| {
        let (name, alias) = (camel_case(it.alias), it.alias);
        let members = each(&it.members, |(member, constant)| {
            format!("/// {}\n{} = crate::{},\n", constant.doc, camel_case(member), constant.name)
        });
        let arms =
            each(&it.members, |(member, it)| format!("crate::{} => Some(Self::{}),\n", it.name, camel_case(member)));
        format!(
            "/// An [`{alias}`](crate::{alias}).
            #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
            #[non_exhaustive]
            #[repr(i32)]
            pub enum {name} {{\n{members}}}
            impl {name} {{
                /// The value that a C constant stands for.
                pub fn from_raw(tag: crate::{alias}) -> Option<Self> {{ match tag {{\n{arms}_ => None }} }}
            }}\n"
        )
    })
}

pub fn operations(forms: &[Form]) -> String {
    each(forms, builder)
}

/// In a list it is the field of the entry that is being filled.
fn member(path: &Path) -> String {
    format!("self.{}", path.symbol())
}

fn parameter(operand: &Operand) -> String {
    let kind = match (operand.is_weight(), operand.is_written()) {
        (true, false) => "&'a Weight<'a>",
        (true, true) => "&'a mut Weight<'_>",
        (false, false) => "Tensor<'a>",
        (false, true) => "TensorMut<'a>",
    };
    format!("{}: {kind}", operand.name)
}

fn bind(operand: &Operand) -> String {
    let axes = commas(&operand.axes, |axis @ Axis { symbol, kind, times, per, plus, .. }| {
        let stride = axis.stride_symbol();
        format!(
            "Axis {{ symbol: {symbol:?}, stride: {stride:?}, kind: {kind:?}, times: {times}, per: {per}, plus: {plus} }}"
        )
    });
    let Operand { name, dtype, .. } = operand;
    let rule = format!("&Rule {{ name: {name:?}, dtype: {dtype:?}, shape: {:?}, axes: &[{axes}] }}", operand.shape());
    let call = match (operand.is_weight(), operand.is_written()) {
        (true, written) => format!("weight({name}, {written}, {rule})"),
        (false, _) => format!("tensor({name}.into_view(), {rule}).cast()"),
    };
    let layout = format!("self.binder.choose_layout({name:?}, {:?});\n", operand.pointer.symbol());
    format!("{} = self.binder.{call};\n{}", member(&operand.pointer), if operand.has_layout() { &layout } else { "" })
}

fn setter(setting: &Setting) -> String {
    let name = &setting.field.name;
    let (kind, value) = match &*setting.kind {
        "str" => ("&'a CStr".into(), "value.as_ptr()"),
        "bool" => ("bool".into(), "value.into()"),
        kind if kind.starts_with("mxp_") => (camel_case(kind), "value as i32"),
        kind => (kind.into(), if setting.is_indirect { "Some(value)" } else { "value" }),
    };
    let place = if setting.is_indirect { format!("self.{name}") } else { member(&setting.path) };
    let doc = paragraphs(&setting.describe(), "/// ");
    format!("{doc}pub fn {name}(mut self, value: {kind}) -> Self {{ {place} = {value}; self }}\n")
}

fn store((path, symbol): &(Path, String)) -> String {
    format!("self.binder.store(&mut {}, {symbol:?});\n", member(path))
}

/// The methods that end an entry of the list, and that start another.
fn entries(form: &Form, Holder { name, layout, .. }: &Holder) -> String {
    let operands: Vec<_> = form.required().filter(|it| form.is_listed(&it.pointer)).collect();
    format!(
        "fn end_entry(&mut self) {{
            {}self.entries.push(std::mem::replace(&mut self.{name}, defaults({}_init)));
            self.binder.forget(&{:?});
        }}
        /// Adds another of the `{name}`. The setters of such operands then apply to it.
        pub fn also(mut self, {}) -> Self {{ self.end_entry();\n{}self }}\n",
        each(form.stores.iter().filter(|(path, _)| form.is_listed(path)), store),
        layout.name,
        form.entry_symbols(),
        commas(&operands, |it| parameter(it)),
        each(&operands, |it| bind(it)),
    )
}

/// The statements that point the structs at each other. They come last, since a write would invalidate the pointers.
fn links(form: &Form) -> String {
    let scalars = each(form.settings.iter().filter(|it| it.is_indirect), |it| {
        format!("{} = self.{}.as_ref().map_or(null(), from_ref);\n", member(&it.path), it.field.name)
    });
    let structs = each(&form.holders[1..], |Holder { name, layout, list }| match list {
        Some(stem) => format!(
            "self.args.{name} = self.entries.as_ptr();
            self.args.{stem}_count = self.entries.len() as i64;
            self.args.{stem}_size = size_of::<{}>();\n",
            layout.name
        ),
        None => {
            let link = format!("self.args.{name} = &raw const self.{name};\n");
            form.condition(name)
                .map_or(link.clone(), |it| format!("if !{}.is_null() {{ {link} }}\n", member(&it.pointer)))
        }
    });
    scalars + &structs
}

fn run(form: &Form) -> String {
    let (operation, links) = (&form.operation, links(form));
    let stores = each(form.list(), |_| "self.end_entry();\n".into())
        + &each(form.stores.iter().filter(|(path, _)| !form.is_listed(path)), store)
        + &each(&form.constants, |(path, name)| format!("{} = {name};\n", member(path)));
    let workspace = each(form.workspace_holder(), |holder| {
        format!(
            "// SAFETY: the structs point to each other and to what `self` borrows.
            let workspace = unsafe {{ self.binder.workspace(&self.args, mxp_{operation}_workspace) }}?;
            (self.{holder}.workspace, self.{holder}.workspace_bytes) = (workspace.pointer().cast(), workspace.len());
            {links}"
        )
    });
    format!(
        "/// Runs it on its operands' stream, with the workspace that it wants.
        pub fn run(mut self) -> Result<()> {{
            {stores}{links}{workspace}
            // SAFETY: the structs point to each other, to what `self` borrows, and to any workspace.
            unsafe {{ self.binder.run(&self.args, mxp_{operation}_within) }}
        }}\n"
    )
}

fn builder(form: &Form) -> String {
    let name = camel_case(&form.name);
    let scalars = || form.settings.iter().filter(|it| it.is_indirect);
    let fields = each(&form.holders, |it| format!("{}: {},\n", it.name, it.layout.name))
        + &each(form.list(), |list| format!("entries: Vec<{}>,\n", list.layout.name))
        + &each(scalars(), |it| format!("{}: Option<{}>,\n", it.field.name, it.kind));
    let values = each(&form.holders, |it| format!("{}: defaults({}_init), ", it.name, it.layout.name))
        + &each(form.list(), |_| "entries: Vec::new(), ".into())
        + &each(scalars(), |it| format!("{}: None, ", it.field.name));
    let optional = each(form.operands.iter().filter(|it| !it.is_required), |it| {
        let doc = paragraphs(&form.describe(it), "/// ");
        format!("{doc}pub fn {}(mut self, {}) -> Self {{\n{}self }}\n", it.name, parameter(it), bind(it))
    });
    format!(
        "{}#[must_use = \"it does nothing until it is run\"]
        pub struct {name}<'a> {{ binder: Binder<'a>,\n{fields}}}
        impl<'a> {name}<'a> {{
            /// Takes the required operands. A mistake in any operand is reported by [`Self::run`].
            pub fn new({}) -> Self {{
                let mut this = Self {{ binder: Binder::new({name:?}), {values} }};
                {}this
            }}
            {optional}{}{}{}
        }}\n",
        introduction(form, "/// "),
        commas(form.required(), parameter),
        each(form.required(), bind).replace("self.", "this."),
        each(&form.settings, setter),
        each(form.list(), |list| entries(form, list)),
        run(form),
    )
}
