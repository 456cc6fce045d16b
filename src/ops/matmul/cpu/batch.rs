//! Divides a launch into batches of tokens, and those into tasks.

use super::method::{GEMV_MAX_TOKENS, Method, Options};
use super::tile::{Accumulators, Operand, TILE_ROWS, Tile};
use super::x::{Form, Tokens};
use crate::base::Result;
use crate::format::params::WeightParams;
use crate::format::{Coding, Matrix, Plane};
use crate::ops::matmul::params::MAX_PRODUCTS;
use crate::ops::matmul::request::{Matmul, Part};
use crate::runtime::cpu::{Arena, Scratch, Shared, for_each_task, threads};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A weight is decoded once for each batch. More tokens would save little, and push x out of the caches.
const MAX_TOKENS: usize = 264;
/// A batch has fewer where it would take more memory than this, in f32.
const MAX_X_BYTES: usize = 4 << 20;
/// Of x, which repay a thread.
const FILL_TASK_VALUES: usize = 1 << 14;
/// Values of the weight, times tokens: the fewest that repay a thread, and the most for a task. A task starts with
/// nothing prefetched, so tasks are only as short as balancing the threads needs.
const TASK_PRODUCTS: Range<usize> = 1 << 15..1 << 21;
/// Tasks take whole bands of rows. One is a multiple of every instruction set's panel.
const BAND_ROWS: usize = TILE_ROWS / 2;

/// A weight of a launch.
struct Product<'a> {
    part: &'a Part,
    params: WeightParams,
    coding: Option<Coding>,
    row_bytes: usize,
}

impl<'a> Product<'a> {
    fn new(part: &'a Part, quantize_x: bool) -> Self {
        let layout = &part.weight.layout;
        let params = part.weight.params();
        let in_order = layout.has_whole_rows() && !layout.format.packing.is_transposed();
        let bytes = layout.elements(Plane::Data) * layout.element_size(Plane::Data);
        let row_bytes = if in_order { (bytes / (layout.row_offset + layout.rows).max(1)) as usize } else { 0 };
        Self { part, params, coding: part.weight.coding(&params, quantize_x), row_bytes }
    }

    fn bands(&self) -> usize {
        (self.part.output.cols as usize).div_ceil(BAND_ROWS)
    }
}

/// Some of one expert's tokens.
struct Batch<'a> {
    matmul: &'a Matmul<'a>,
    options: Options,
    expert: i64,
    first_token: i64,
    tokens: usize,
}

impl Batch<'_> {
    fn method(&self, product: &Product) -> Method {
        Method::choose(&product.part.weight.layout, product.coding.as_ref(), self.tokens, self.options)
    }

    /// How a weight wants x: its form, and whether evens come first.
    fn wanted(&self, product: &Product) -> (Form, bool) {
        (self.method(product).form(), product.coding.is_some_and(|coding| coding.evens_first))
    }

    /// # Safety
    /// As for [`run`], `base` has room for the batch, and all the products want the same.
    unsafe fn run(&self, products: &[Product], base: *mut u8, scratch: &mut Scratch) {
        let (form, evens_first) = self.wanted(&products[0]);
        let x = Tokens { base, form, evens_first, count: self.tokens, k: self.matmul.k() as usize };
        if x.k == 0 || self.fill(&x) {
            return self.multiply(products, &x, scratch);
        }
        // An invariant call's panels take any x.
        Batch { options: Options { invariant: true, ..self.options }, ..*self }.run(products, base, scratch);
    }

    /// Returns whether every token could take the form.
    ///
    /// # Safety
    /// As for [`run`], and `x` has room for the batch.
    unsafe fn fill(&self, x: &Tokens) -> bool {
        let is_filled = AtomicBool::new(true);
        let at_once = (FILL_TASK_VALUES / x.k).max(1);
        let shared = Shared::new((self, x));
        for_each_task(self.tokens.div_ceil(at_once) as i64, |task| {
            let (batch @ Batch { matmul, .. }, x) = *shared.get();
            for token in (task as usize * at_once..batch.tokens).take(at_once) {
                let index = (batch.first_token + token as i64) * matmul.x_row_stride;
                let isa = batch.options.isa;
                if !with_float!(matmul.dtype, T => x.fill(token, matmul.x.cast::<T>().add(index as usize), isa)) {
                    is_filled.store(false, Relaxed);
                }
            }
        });
        is_filled.into_inner()
    }

    /// # Safety
    /// As for [`run`], and `x` is the batch as all the products want it.
    unsafe fn multiply(&self, products: &[Product], x: &Tokens, scratch: &mut Scratch) {
        let bands: usize = products.iter().map(Product::bands).sum();
        let band_products = (BAND_ROWS * self.tokens).saturating_mul(x.k.max(1));
        let [fewest, most] = [TASK_PRODUCTS.start, TASK_PRODUCTS.end].map(|products| products.div_ceil(band_products));
        let tasks = bands.div_ceil(most).next_multiple_of(threads()).min(bands.div_ceil(fewest));
        let shared = Shared::new((self, products, x));
        scratch.for_each_task(tasks as i64, |task, mut arena| {
            let (batch, products, x) = *shared.get();
            let start = |task: usize| task * (bands / tasks) + task.min(bands % tasks);
            let mut own = start(task as usize)..start(task as usize + 1);
            let [acc] = arena.take::<f32, 1>([batch.tokens * TILE_ROWS]);
            for product in products {
                let count = product.bands();
                batch.multiply_bands(product, own.start..own.end.min(count), x, acc.align_to_mut().1, &mut arena);
                own = own.start.saturating_sub(count)..own.end.saturating_sub(count);
            }
        });
    }

    /// # Safety
    /// As for [`Self::multiply`], and no other task has these bands.
    unsafe fn multiply_bands(
        &self,
        product: &Product,
        bands: Range<usize>,
        x: &Tokens,
        acc: &mut [Accumulators],
        arena: &mut Arena,
    ) {
        let Product { part: Part { weight, output }, coding, row_bytes, .. } = *product;
        let rows = output.cols as usize;
        // An empty weight's planes may not be there.
        let matrix = (x.k > 0 && !bands.is_empty()).then(|| Matrix::new(&product.params, self.expert));
        let operand = matrix.map(|matrix| Operand { matrix, format: weight.layout.format, coding, rows, row_bytes });
        let method = self.method(product);
        let end = rows.min(bands.end * BAND_ROWS);
        for row in (bands.start * BAND_ROWS..end).step_by(TILE_ROWS) {
            let rows = row..end.min(row + TILE_ROWS);
            acc.fill(Accumulators::ZERO);
            if let Some(weight) = &operand {
                method.multiply(&Tile { weight, rows: rows.clone(), x, isa: self.options.isa }, acc, arena);
            }
            for (token, acc) in (self.first_token..).zip(&*acc) {
                self.matmul.epilogue.apply(output, self.expert, token, row as i64, &acc.0[..rows.len()]);
            }
        }
    }
}

/// The most tokens in a batch, and the bytes of scratch memory that each task and all of them need.
pub fn needs(matmul: &Matmul, options: Options) -> (usize, [usize; 2]) {
    let [float_bytes, exact_bytes] = [Form::Floats, Form::ExactLines].map(|form| form.token_bytes(matmul.k() as usize));
    let tokens = (MAX_X_BYTES / float_bytes.max(1)).min(MAX_TOKENS).min(matmul.m as usize).max(1);
    let x_bytes = (tokens * float_bytes).max(exact_bytes.saturating_mul(tokens.min(GEMV_MAX_TOKENS)));
    (tokens, [tokens * size_of::<Accumulators>() + Method::scratch_bytes(options.isa), x_bytes])
}

/// Runs the first launch.
///
/// # Safety
/// The buffers are checked, in host memory, and cover their extents, and this CPU supports the instruction set.
pub unsafe fn run(matmul: &Matmul, options: Options) -> Result<()> {
    let (most_tokens, [task_bytes, x_bytes]) = needs(matmul, options);
    let (mut scratch, base) = Scratch::reserve_with_shared(task_bytes, x_bytes)?;
    let parts = matmul.first_launch();
    let mut products = [const { std::mem::MaybeUninit::uninit() }; MAX_PRODUCTS];
    for (product, part) in products.iter_mut().zip(parts) {
        product.write(Product::new(part, options.quantize_x));
    }
    let products: &[Product] = std::slice::from_raw_parts(products.as_ptr().cast(), parts.len());
    let mut last_end = 0;
    for (expert, Range { mut start, end }) in (0..).zip(matmul.groups().ranges()) {
        last_end = end;
        while start < end {
            let left = (end - start) as usize;
            let tokens = left.div_ceil(left.div_ceil(most_tokens));
            let batch = Batch { matmul, options, expert, first_token: start, tokens };
            for products in products.chunk_by(|a, b| batch.wanted(a) == batch.wanted(b)) {
                batch.run(products, base, &mut scratch);
            }
            start += tokens as i64;
        }
    }
    parts.iter().for_each(|part| matmul.epilogue.clear(&part.output, last_end..matmul.m));
    Ok(())
}
