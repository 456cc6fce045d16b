//! Reads the forms, and joins them with the structs that they describe.

use super::abi::{Abi, Field, Struct, Type};
use super::operand::{Operand, Path};
use crate::Result;
use std::collections::BTreeMap;

/// A struct that a form fills.
pub struct Holder<'a> {
    /// `args`, or the field of that which points here.
    pub name: String,
    pub layout: &'a Struct,
    /// For an array of them, what its `_count` and `_size` fields start with.
    pub list: Option<String>,
}

/// A number, flag, tag or string that the caller may set.
pub struct Setting<'a> {
    pub path: Path,
    pub field: &'a Field,
    /// Its Rust type, or `bool` or `str`.
    pub kind: String,
    /// Whether the field points to the value.
    pub is_indirect: bool,
}

/// One way to call an operation.
pub struct Form<'a> {
    pub name: String,
    pub operation: String,
    pub doc: String,
    /// `args` comes first.
    pub holders: Vec<Holder<'a>>,
    pub operands: Vec<Operand>,
    pub settings: Vec<Setting<'a>>,
    /// The fields that take a symbol's value, if it has one.
    pub stores: Vec<(Path, String)>,
    pub constants: Vec<(Path, String)>,
}

pub fn read<'a>(text: &str, abi: &'a Abi) -> Result<Vec<Form<'a>>> {
    let mut blocks = BTreeMap::<&str, Vec<&str>>::new();
    let mut forms = Vec::new();
    for section in text.split("\n[").skip(1) {
        let (heading, body) = section.split_once("]\n").ok_or("a heading has no end")?;
        let mut lines = Vec::new();
        for line in body.lines().filter(|line| !line.is_empty()) {
            match line.strip_prefix("use ") {
                Some(name) => lines.extend(blocks.get(name).ok_or(format!("there is no block [.{name}]"))?),
                None => lines.push(line),
            }
        }
        match heading.strip_prefix('.') {
            Some(name) => drop(blocks.insert(name, lines)),
            None => forms.push(Form::parse(heading, &lines, abi).map_err(|error| format!("[{heading}]: {error}"))?),
        }
    }
    let derived: Vec<_> = forms.iter().flat_map(Form::derived_fields).collect();
    for form in &mut forms {
        form.add_settings(&derived);
    }
    Ok(forms)
}

impl<'a> Form<'a> {
    fn parse(heading: &str, lines: &[&str], abi: &'a Abi) -> Result<Self> {
        let (name, operation) = heading.split_once(": ").unwrap_or((heading, heading));
        let layout = abi.find_struct(&format!("mxp_{operation}_args"))?;
        let function = abi.functions.iter().find(|function| function.name == format!("mxp_{operation}"));
        let mut form = Self {
            name: name.into(),
            operation: operation.into(),
            doc: function.map(|function| function.doc.clone()).unwrap_or_default(),
            holders: vec![Holder { name: "args".into(), layout, list: None }],
            operands: vec![],
            settings: vec![],
            stores: vec![],
            constants: vec![],
        };
        for line in lines {
            form.add_line(line, abi).map_err(|error| format!("'{line}': {error}"))?;
        }
        form.add_stores();
        for (path, _) in form.stores.iter().chain(&form.constants) {
            form.field(path)?;
        }
        Ok(form)
    }

    fn add_line(&mut self, line: &str, abi: &'a Abi) -> Result<()> {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["doc", ..] => self.doc = line["doc ".len()..].into(),
            ["set", path, name] if name.starts_with("MXP_") => self.constants.push((Path::parse(path), name.into())),
            ["set", path, symbol] => self.stores.push((Path::parse(path), symbol.into())),
            ["host", ref paths @ ..] => {
                for path in paths.iter().map(|path| Path::parse(path)) {
                    let field = self.field(&path)?;
                    let Type::Pointer(kind) = &field.kind else { return Err("it must name pointers".into()) };
                    self.settings.push(Setting { path, field, kind: kind.clone(), is_indirect: true });
                }
            }
            ref words => {
                let operand = Operand::parse(words)?;
                self.add_holder(&operand.pointer.holder, abi)?;
                self.field(&operand.pointer)?;
                self.operands.push(operand);
            }
        }
        Ok(())
    }

    fn add_holder(&mut self, name: &str, abi: &'a Abi) -> Result<()> {
        if self.holders.iter().all(|holder| holder.name != name) {
            let Type::Pointer(target) = &self.field(&Path::parse(name))?.kind else {
                return Err(format!("{name} points to no struct").into());
            };
            let is_counted = |stem: &&str| self.holders[0].layout.field(&format!("{stem}_count")).is_some();
            let list = name.strip_suffix('s').filter(is_counted).map(str::to_owned);
            self.holders.push(Holder { name: name.into(), layout: abi.find_struct(target)?, list });
        }
        Ok(())
    }

    /// A size or a dtype goes to every field of its name that no `set` line has taken.
    fn add_stores(&mut self) {
        let mut stores = Vec::new();
        for operand in &self.operands {
            stores.extend(operand.stride_fields().into_iter().map(|path| (path.clone(), path.symbol())));
            for symbol in operand.symbols() {
                let has_it =
                    |holder: &&Holder| matches!(holder.layout.field(symbol), Some(Field { kind: Type::Named(_), .. }));
                let path = |holder: &Holder| Path { holder: holder.name.clone(), field: symbol.into() };
                stores.extend(self.holders.iter().filter(has_it).map(|holder| (path(holder), symbol.to_owned())));
            }
        }
        for (path, symbol) in stores {
            if self.stores.iter().all(|(taken, _)| *taken != path) {
                self.stores.push((path, symbol));
            }
        }
    }

    /// The struct and the name of each field that the form works out itself.
    fn derived_fields(&self) -> Vec<(&'a str, String)> {
        let of = |path: &Path| Some((&*self.holder(&path.holder).ok()?.layout.name, path.name().to_owned()));
        let counts = self.list().and_then(|holder| of(&Path::parse(&format!("{}_count", holder.list.as_ref()?))));
        self.stores.iter().chain(&self.constants).filter_map(|(path, _)| of(path)).chain(counts).collect()
    }

    /// Every plain field that no form works out is the caller's to set.
    fn add_settings(&mut self, derived: &[(&str, String)]) {
        for holder in self.holders.iter().filter(|holder| holder.list.is_none()) {
            for field in &holder.layout.fields {
                let name = &field.name;
                let is_flag = field.doc.starts_with("Non-zero") || field.doc.starts_with("If not 0");
                let kind = match &field.kind {
                    Type::Pointer(_) if name == "solver" => "str",
                    Type::Named(kind) if kind == "i32" && is_flag => "bool",
                    Type::Named(kind) if kind != "usize" && kind != "mxp_dtype" => kind,
                    _ => continue,
                };
                let is_internal =
                    name.starts_with("reserved") || name.ends_with("_stride") || name == "scalars_in_stream_memory";
                let is_derived = derived.iter().any(|(owner, field)| *owner == holder.layout.name && field == name);
                if !is_internal && !is_derived && self.settings.iter().all(|known| known.field.name != *name) {
                    let path = Path { holder: holder.name.clone(), field: name.clone() };
                    self.settings.push(Setting { path, field, kind: kind.into(), is_indirect: false });
                }
            }
        }
    }

    fn holder(&self, name: &str) -> Result<&Holder<'a>> {
        Ok(self.holders.iter().find(|holder| holder.name == name).ok_or(format!("no operand is in {name}"))?)
    }

    fn field(&self, path: &Path) -> Result<&'a Field> {
        let layout = self.holder(&path.holder)?.layout;
        Ok(layout.field(path.name()).ok_or(format!("{} has no {}", layout.name, path.name()))?)
    }

    pub fn list(&self) -> Option<&Holder<'a>> {
        self.holders.iter().find(|holder| holder.list.is_some())
    }

    pub fn is_listed(&self, path: &Path) -> bool {
        self.list().is_some_and(|list| list.name == path.holder)
    }

    /// For a struct whose operands are all optional, the one without which it is left out.
    pub fn condition(&self, holder: &str) -> Option<&Operand> {
        let inside = || self.operands.iter().filter(|operand| operand.pointer.holder == holder);
        inside().next().filter(|_| inside().all(|operand| !operand.is_required))
    }

    /// The symbols that each entry of the list has for itself.
    pub fn entry_symbols(&self) -> Vec<String> {
        let (listed, shared): (Vec<_>, Vec<_>) = self.operands.iter().partition(|it| self.is_listed(&it.pointer));
        let is_shared = |symbol: &str| {
            shared.iter().any(|operand| operand.symbols().any(|other| other == symbol))
                || self.stores.iter().any(|(path, other)| other == symbol && !self.is_listed(path))
        };
        let sizes = listed.iter().flat_map(|operand| operand.symbols()).filter(|symbol| !is_shared(symbol));
        let strides = listed.iter().flat_map(|operand| operand.stride_fields()).map(|path| path.symbol());
        let mut symbols: Vec<_> = sizes.map(str::to_owned).chain(strides).collect();
        symbols.sort();
        symbols.dedup();
        symbols
    }

    /// The struct that has the workspace's fields, if the operation takes one.
    pub fn workspace_holder(&self) -> Option<&str> {
        self.holders.iter().find(|holder| holder.layout.field("workspace").is_some()).map(|holder| &*holder.name)
    }

    pub fn required(&self) -> impl Iterator<Item = &Operand> {
        self.operands.iter().filter(|operand| operand.is_required)
    }

    /// Its type and its shape, and what the header says of its field.
    pub fn describe(&self, operand: &Operand) -> String {
        let is_fixed = !operand.is_weight() && !operand.dtype.contains("dtype");
        let dtype = if is_fixed { format!("{} ", operand.dtype) } else { String::new() };
        let note = self.field(&operand.pointer).map_or("", |field| &field.doc);
        let note = if operand.is_required || note.is_empty() { String::new() } else { format!(" In C: {note}") };
        format!("{dtype}`{}`.{note}", operand.shape())
    }
}

impl Setting<'_> {
    pub fn describe(&self) -> String {
        let doc = &self.field.doc;
        let name = &self.field.name;
        match &*self.kind {
            "str" => "The name of a solver to force.".into(),
            _ if doc.is_empty() => format!("The struct's `{name}`."),
            _ if self.is_indirect => format!("In C: {doc}"),
            _ => doc.clone(),
        }
    }
}
