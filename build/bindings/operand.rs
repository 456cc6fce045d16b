//! One line of a form: a tensor or a weight, with its type and its axes.

use crate::Result;

/// A field of an operation's struct, or of one that it points to.
#[derive(Clone, PartialEq)]
pub struct Path {
    /// The field that points to the struct, or `args`.
    pub holder: String,
    /// Perhaps with an index, as in `q_strides[0]`.
    pub field: String,
}

impl Path {
    pub fn parse(text: &str) -> Self {
        let (holder, field) = text.split_once('.').unwrap_or(("args", text));
        Self { holder: holder.into(), field: field.into() }
    }

    /// Without any index.
    pub fn name(&self) -> &str {
        self.field.split('[').next().unwrap_or_default()
    }

    /// The symbol that stands for this field's value alone.
    pub fn symbol(&self) -> String {
        format!("{}.{}", self.holder, self.field)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AxisKind {
    Plain,
    /// May be missing or of size 1, and is then broadcast.
    Optional,
    /// Any number of leading axes that step as one.
    Merged,
}

/// Its size is `ceil(symbol * times / per) + plus`, where an empty symbol counts as 0.
pub struct Axis {
    pub symbol: String,
    pub kind: AxisKind,
    pub times: i64,
    pub per: i64,
    pub plus: i64,
    /// Where its stride goes. Without one it must be contiguous.
    pub stride: Option<Path>,
    /// As the description and the messages have it.
    pub label: String,
}

impl Axis {
    fn parse(text: &str, pointer: &Path) -> Result<Self> {
        let (label, suffix) = text.split_once(':').map_or((text, None), |(label, suffix)| (label, Some(suffix)));
        let field = |suffix: &str| match suffix.strip_prefix('=') {
            Some(field) => field.to_owned(),
            None if suffix.parse::<u8>().is_ok() => format!("{}_strides[{suffix}]", pointer.field),
            None => format!("{}_{suffix}", pointer.field),
        };
        let (kind, size) = match (label.strip_prefix("..."), label.strip_suffix('?')) {
            (Some(size), _) => (AxisKind::Merged, size),
            (_, Some(size)) => (AxisKind::Optional, size),
            _ => (AxisKind::Plain, label),
        };
        let after = |sign, otherwise| size.split_once(sign).map_or(Ok(otherwise), |(_, number)| number.parse());
        let fixed = size.parse::<i64>().ok();
        Ok(Self {
            symbol: size.split(['*', '/', '+', '-']).next().filter(|_| fixed.is_none()).unwrap_or_default().into(),
            kind,
            times: after('*', 1)?,
            per: after('/', 1)?,
            plus: after('+', fixed.unwrap_or(0))? - after('-', 0)?,
            stride: suffix.map(|suffix| Path { holder: pointer.holder.clone(), field: field(suffix) }),
            label: label.into(),
        })
    }

    pub fn stride_symbol(&self) -> String {
        self.stride.as_ref().map(Path::symbol).unwrap_or_default()
    }
}

pub struct Operand {
    pub name: String,
    pub pointer: Path,
    /// `in`, `out`, `inout`, `weight`, or `encoded` for a weight that is written.
    pub role: String,
    pub is_required: bool,
    /// A dtype, a symbol, or `real(SYMBOL)`.
    pub dtype: String,
    /// What an output's dtype is if nothing says: a dtype or a symbol.
    pub usual_dtype: String,
    pub axes: Vec<Axis>,
}

impl Operand {
    pub fn parse(words: &[&str]) -> Result<Self> {
        let [role, place, dtype, axes @ ..] = words else { return Err("it needs a role, a field and a type".into()) };
        if !["in", "out", "inout", "weight", "encoded"].contains(&role.trim_end_matches('?')) {
            return Err(format!("'{role}' is no role").into());
        }
        let pointer = Path::parse(place.rsplit('=').next().unwrap_or_default());
        let (dtype, usual_dtype) = dtype.split_once('|').unwrap_or((dtype, ""));
        Ok(Self {
            name: place.split_once('=').map_or(&*pointer.field, |(name, _)| name).into(),
            role: role.trim_end_matches('?').into(),
            is_required: !role.ends_with('?'),
            dtype: dtype.into(),
            usual_dtype: usual_dtype.into(),
            axes: axes.iter().map(|axis| Axis::parse(axis, &pointer)).collect::<Result<_>>()?,
            pointer,
        })
    }

    pub fn is_weight(&self) -> bool {
        matches!(&*self.role, "weight" | "encoded")
    }

    pub fn is_written(&self) -> bool {
        !matches!(&*self.role, "in" | "weight")
    }

    /// Whether it is row-major or column-major as its strides say.
    pub fn has_layout(&self) -> bool {
        self.axes.last().and_then(|axis| axis.stride.as_ref()).is_some_and(|stride| stride.field.ends_with("_cols"))
    }

    /// The fields that its strides and its layout go to.
    pub fn stride_fields(&self) -> Vec<Path> {
        let mut fields: Vec<_> = self.axes.iter().filter_map(|axis| axis.stride.clone()).collect();
        if self.has_layout() {
            fields.truncate(fields.len() - 2);
            fields.extend(["stride", "layout"].map(|end| Path::parse(&format!("{}_{end}", self.pointer.symbol()))));
        }
        fields
    }

    /// The symbols of its sizes and its dtype.
    pub fn symbols(&self) -> impl Iterator<Item = &str> {
        let dtype = Some(&*self.dtype).filter(|dtype| dtype.ends_with("dtype"));
        self.axes.iter().map(|axis| &*axis.symbol).filter(|symbol| !symbol.is_empty()).chain(dtype)
    }

    /// As in `[...rows, cols]`.
    pub fn shape(&self) -> String {
        format!("[{}]", self.axes.iter().map(|axis| &*axis.label).collect::<Vec<_>>().join(", "))
    }
}
