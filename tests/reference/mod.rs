//! The formats and operations as their definitions state them, one value at a time. Shares nothing with the library.

pub mod attention;
pub mod attention_backward;
pub mod causal;
pub mod delta;
mod encode;
pub mod gates;
pub mod ggml;
pub mod integer_encoders;
pub mod integers;
mod numbers;
pub mod sampling;

pub use encode::Options;
pub use numbers::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Int8,
    Fp4,
    Nf4,
    Fp8,
    Mxfp4,
    Nvfp4,
}

#[derive(Clone, Copy, Debug)]
pub struct Spec {
    pub format: Format,
    pub experts: usize,
    pub rows: usize,
    pub cols: usize,
    pub block_rows: usize,
    pub blocksize: usize,
    pub nested: bool,
}

impl Spec {
    /// With the format's usual blocks.
    pub fn new(format: Format, rows: usize, cols: usize) -> Self {
        let (block_rows, blocksize) = match format {
            Format::Fp8 => (128, 128),
            Format::Mxfp4 => (1, 32),
            Format::Nvfp4 => (1, 16),
            _ => (1, 64),
        };
        Self { format, experts: 1, rows, cols, block_rows, blocksize, nested: false }
    }

    /// One of each way to store a weight that this row length allows.
    pub fn every_kind(rows: usize, cols: usize) -> Vec<Self> {
        let of = |format| Self::new(format, rows, cols);
        let mut kinds = vec![
            of(Format::Nf4),
            Self { nested: true, ..of(Format::Nf4) },
            Self { blocksize: 32, ..of(Format::Fp4) },
            Self { blocksize: 32, nested: true, ..of(Format::Nf4) },
            Self { blocksize: 256, nested: true, ..of(Format::Int8) },
            of(Format::Fp8),
            Self { block_rows: 1, blocksize: 32, ..of(Format::Fp8) },
        ];
        kinds.extend(
            [of(Format::Mxfp4), of(Format::Nvfp4)].into_iter().filter(|kind| cols.is_multiple_of(kind.blocksize)),
        );
        kinds
    }

    pub fn count(&self) -> usize {
        self.rows * self.cols
    }

    pub fn is_4bit(&self) -> bool {
        !matches!(self.format, Format::Int8 | Format::Fp8)
    }

    pub fn blocks(&self) -> usize {
        match self.format {
            Format::Fp8 => self.rows.div_ceil(self.block_rows) * self.cols.div_ceil(self.blocksize),
            _ => self.count().div_ceil(self.blocksize),
        }
    }

    pub fn block_of(&self, index: usize) -> usize {
        match self.format {
            Format::Fp8 => {
                index / self.cols / self.block_rows * self.cols.div_ceil(self.blocksize)
                    + index % self.cols / self.blocksize
            }
            _ => index / self.blocksize,
        }
    }

    /// The bit at which a 4-bit value starts in its byte.
    fn nibble_shift(&self, index: usize) -> usize {
        if matches!(self.format, Format::Nf4 | Format::Fp4) { 4 - 4 * (index % 2) } else { 4 * (index % 2) }
    }

    pub fn has_byte_scales(&self) -> bool {
        self.nested || matches!(self.format, Format::Mxfp4 | Format::Nvfp4)
    }
}

/// One expert's buffers. `scalar` is the nested offset or the tensor scale.
#[derive(Clone, Debug, Default)]
pub struct Matrix {
    pub data: Vec<u8>,
    pub scales: Vec<u8>,
    pub nested_scales: Vec<f32>,
    pub scalar: f32,
}

#[derive(Clone)]
pub struct Stored {
    pub spec: Spec,
    pub matrices: Vec<Matrix>,
    /// For int8, and for nested absmax.
    pub table: Vec<f32>,
}

impl std::fmt::Debug for Stored {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.spec.fmt(formatter)
    }
}

impl Stored {
    pub fn code(&self, expert: usize, index: usize) -> u8 {
        let data = &self.matrices[expert].data;
        if self.spec.is_4bit() { data[index / 2] >> self.spec.nibble_shift(index) & 15 } else { data[index] }
    }

    pub fn scale(&self, expert: usize, block: usize) -> f32 {
        let Matrix { scales, nested_scales, scalar, .. } = &self.matrices[expert];
        match self.spec.format {
            Format::Mxfp4 => e8m0(scales[block]),
            Format::Nvfp4 => e4m3(scales[block]) * scalar,
            _ if self.spec.nested => self.table[usize::from(scales[block])] * nested_scales[block / 256] + scalar,
            _ => f32::from_le_bytes(scales[4 * block..][..4].try_into().unwrap()),
        }
    }

    pub fn value(&self, expert: usize, row: usize, col: usize) -> f32 {
        let index = row * self.spec.cols + col;
        let code = self.code(expert, index);
        let meaning = match self.spec.format {
            Format::Int8 => self.table[usize::from(code)],
            Format::Nf4 => NF4[usize::from(code)] as f32,
            Format::Fp4 => fp4(code),
            Format::Fp8 => e4m3(code),
            Format::Nvfp4 if code == 8 => 0.0,
            Format::Mxfp4 | Format::Nvfp4 => e2m1(code),
        };
        meaning * self.scale(expert, self.spec.block_of(index))
    }

    /// Every expert's values in a rectangle.
    pub fn values(&self, window: Window) -> Vec<f32> {
        let Window { row, rows, col, cols } = window;
        let lines = (0..self.spec.experts).flat_map(|expert| (row..row + rows).map(move |row| (expert, row)));
        lines.flat_map(|(expert, row)| (col..col + cols).map(move |col| self.value(expert, row, col))).collect()
    }

    pub fn whole(&self) -> Window {
        Window { row: 0, rows: self.spec.rows, col: 0, cols: self.spec.cols }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub row: usize,
    pub rows: usize,
    pub col: usize,
    pub cols: usize,
}

/// A dot product, with the sizes that its error is judged against.
#[derive(Clone, Copy, Default)]
pub struct Dot {
    pub sum: f64,
    pub magnitudes: f64,
    pub squares: f64,
}

pub fn dot(a: &[f32], b: &[f32]) -> Dot {
    let terms = a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b));
    terms.fold(Dot::default(), |dot, term| Dot {
        sum: dot.sum + term,
        magnitudes: dot.magnitudes + term.abs(),
        squares: dot.squares + term * term,
    })
}
