//! Works out a struct's sizes, strides and dtypes from its operands, and checks that they agree.

use super::error::{Error, Result, check};
use super::stream::{Memory, Stream};
use super::tags::DType;
use super::tensor::View;
use super::weight::Weight;
use crate::call::Loan;
use crate::ffi::{MXP_LAYOUT_COLUMN_MAJOR, MXP_LAYOUT_ROW_MAJOR, mxp_status, mxp_stream, mxp_weight};
use std::borrow::Cow;

#[derive(Clone, Copy, PartialEq)]
pub enum AxisKind {
    Plain,
    Optional,
    Merged,
}

/// As in `build/bindings/operand.rs`. `stride` is a symbol too, or empty.
pub struct Axis {
    pub symbol: &'static str,
    pub stride: &'static str,
    pub kind: AxisKind,
    pub times: i64,
    pub per: i64,
    pub plus: i64,
}

/// What an operand must be.
pub struct Rule {
    pub name: &'static str,
    pub dtype: &'static str,
    pub shape: &'static str,
    pub axes: &'static [Axis],
}

/// How an operand breaks its rule.
type Verdict = std::result::Result<(), String>;

pub struct Binder<'a> {
    call: &'static str,
    symbols: Vec<(Cow<'static, str>, i64)>,
    stream: Option<Stream>,
    lent: Vec<Loan>,
    /// They must last until the work is enqueued.
    views: Vec<View<'a>>,
    first_fault: Option<Error>,
}

impl<'a> Binder<'a> {
    pub fn new(call: &'static str) -> Self {
        Self { call, symbols: vec![], stream: None, lent: vec![], views: vec![], first_fault: None }
    }

    pub fn tensor(&mut self, view: View<'a>, rule: &Rule) -> *mut u8 {
        let verdict =
            self.bind_dtype(view.dtype, rule.dtype).and_then(|()| self.bind_axes(&view.shape, &view.strides, rule));
        self.note(rule.name, verdict);
        self.share_stream(rule.name, &view.stream);
        let pointer = view.pointer();
        self.lent.push(view.loan);
        self.views.push(view);
        pointer
    }

    pub fn weight(&mut self, weight: &'a Weight, is_written: bool, rule: &Rule) -> *const mxp_weight {
        let raw = weight.raw();
        let (rows, cols) = (raw.rows, raw.cols);
        let verdict = self.bind_axes(&[raw.experts.max(1), rows, cols], &[rows.saturating_mul(cols), cols, 1], rule);
        self.note(rule.name, verdict);
        self.share_stream(rule.name, weight.stream());
        self.lent.extend(weight.loans().map(|loan| Loan { is_writable: loan.is_writable && is_written, ..loan }));
        raw
    }

    /// Turns the strides of a matrix's rows and columns into its layout and its one stride.
    pub fn choose_layout(&mut self, name: &str, field: &str) {
        let [rows, cols] = ["rows", "cols"].map(|axis| self.get(&format!("{field}_{axis}")).unwrap_or(1));
        let (layout, stride) = if cols == 1 { (MXP_LAYOUT_ROW_MAJOR, rows) } else { (MXP_LAYOUT_COLUMN_MAJOR, cols) };
        if rows != 1 && cols != 1 {
            self.note(name, Err(format!("has the strides {rows} and {cols}; one must be 1")));
        }
        self.symbols.push((format!("{field}_layout").into(), layout.into()));
        self.symbols.push((format!("{field}_stride").into(), stride));
    }

    pub fn forget(&mut self, symbols: &[&str]) {
        self.symbols.retain(|(symbol, _)| !symbols.contains(&&**symbol));
    }

    /// Leaves the field as it is if no operand has the symbol.
    pub fn store<T: TryFrom<i64>>(&self, field: &mut T, symbol: &str) {
        if let Some(value) = self.get(symbol).and_then(|value| value.try_into().ok()) {
            *field = value;
        }
    }

    /// # Safety
    /// `query` may read `args`, and the structs and strings that it points to.
    pub unsafe fn workspace<Args>(
        &self,
        args: &Args,
        query: unsafe extern "C" fn(*const Args, mxp_stream, *mut usize) -> mxp_status,
    ) -> Result<Memory> {
        let (stream, mut bytes) = (self.stream()?, 0);
        check(query(args, stream.raw()?, &mut bytes))?;
        Memory::new(stream, bytes)
    }

    /// # Safety
    /// As for [`Self::workspace`], and any workspace in `args` is the stream's.
    pub unsafe fn run<Args>(
        &self,
        args: &Args,
        run: unsafe fn(*const Args, mxp_stream, &[Loan]) -> mxp_status,
    ) -> Result<()> {
        check(run(args, self.stream()?.raw()?, &self.lent))
    }

    fn stream(&self) -> Result<&Stream> {
        self.first_fault.clone().map_or(Ok(self.stream.as_ref().unwrap_or(&Stream::Host)), Err)
    }

    fn share_stream(&mut self, name: &str, stream: &Stream) {
        if self.stream.get_or_insert_with(|| stream.clone()) != stream {
            self.note(name, Err("is on another stream than the operands before it".into()));
        }
    }

    fn note(&mut self, name: &str, verdict: Verdict) {
        if let (Err(fault), None) = (verdict, &self.first_fault) {
            self.first_fault = Some(Error::invalid(format!("{}: {name} {fault}", self.call)));
        }
    }

    fn get(&self, symbol: &str) -> Option<i64> {
        self.symbols.iter().find(|(known, _)| known == symbol).map(|(_, value)| *value)
    }

    /// The symbol's value, which is `value` if it had none.
    fn bind(&mut self, symbol: &'static str, value: i64) -> i64 {
        self.get(symbol).unwrap_or_else(|| {
            self.symbols.push((symbol.into(), value));
            value
        })
    }

    fn bind_dtype(&mut self, dtype: DType, rule: &'static str) -> Verdict {
        let wanted = match rule.strip_prefix("real(").map(|symbol| self.get(symbol.trim_end_matches(')'))) {
            Some(of) => {
                if of == Some(DType::F64 as i64) {
                    "f64"
                } else {
                    "f32"
                }
            }
            None if rule.ends_with("dtype") => {
                DType::from_raw(self.bind(rule, dtype as i64) as i32).map_or("", DType::name)
            }
            None => rule,
        };
        if dtype.name() == wanted { Ok(()) } else { Err(format!("is {}; it must be {wanted}", dtype.name())) }
    }

    fn bind_axes(&mut self, shape: &[i64], strides: &[i64], rule: &Rule) -> Verdict {
        let misshapen = |detail: &str| format!("has the shape {shape:?}; it must be {}{detail}", rule.shape);
        let scattered = |detail: &str| format!("has the strides {strides:?} for the shape {shape:?}; {detail}");
        let is_empty = shape.contains(&0);
        let mut given = shape.iter().copied().zip(strides.iter().copied()).rev();
        // The stride that the next axis has if it is contiguous.
        let mut span = 1i64;
        for axis in rule.axes.iter().rev() {
            let (size, stride) = match axis.kind {
                AxisKind::Merged => {
                    merge(&mut given, is_empty).ok_or_else(|| scattered("its leading axes must step as one"))?
                }
                AxisKind::Optional => given.next().unwrap_or((1, 0)),
                AxisKind::Plain => given.next().ok_or_else(|| misshapen(""))?,
            };
            if axis.kind == AxisKind::Optional && size == 1 {
                continue;
            }
            let implied = (size - axis.plus).max(0).saturating_mul(axis.per) / axis.times;
            let value = if axis.symbol.is_empty() { 0 } else { self.bind(axis.symbol, implied) };
            if size != value.saturating_mul(axis.times).saturating_add(axis.per - 1) / axis.per + axis.plus {
                return Err(misshapen(&if axis.symbol.is_empty() {
                    String::new()
                } else {
                    format!(", where {} is {value}", axis.symbol)
                }));
            }
            let stride = match size {
                // A single row keeps its stride, by which the library sees that outputs lie side by side.
                1 if axis.kind == AxisKind::Merged => span.max(stride),
                _ if size == 1 || is_empty => span,
                _ => stride,
            };
            let wanted = if axis.stride.is_empty() { span } else { self.bind(axis.stride, stride) };
            if stride != wanted && size != 1 {
                return Err(scattered(&format!("that of {} must be {wanted}", axis.symbol)));
            }
            span = span.saturating_mul(size);
        }
        if given.next().is_some() { Err(misshapen("")) } else { Ok(()) }
    }
}

/// The size and the stride of axes that step as one. They come innermost first.
fn merge(axes: impl Iterator<Item = (i64, i64)>, is_empty: bool) -> Option<(i64, i64)> {
    let mut axes = axes.peekable();
    let innermost = axes.peek().map_or(0, |(_, stride)| *stride);
    axes.filter(|(size, _)| *size != 1).try_fold((1i64, innermost), |(count, step), (size, stride)| {
        let follows = count == 1 || is_empty || step.checked_mul(count) == Some(stride);
        follows.then_some((count.saturating_mul(size), if count == 1 { stride } else { step }))
    })
}
