//! GEMM and grouped GEMM through their general forms, with each solver in turn, against f64.

use super::convert::Placement;
use super::{Backend, Buffer, Grid, data, made, ran, solver_name, tag, text};
use crate::reference::{self, Float};
use mixprec::*;
use std::ffi::c_char;
use std::ops::Range;
use std::ptr::{null, null_mut};

#[derive(Clone, Debug)]
pub enum Groups {
    Batch(usize),
    Rows(Vec<i32>),
    K(Vec<i32>),
    /// Each group's m, n and k.
    List(Vec<[usize; 3]>),
}

#[derive(Clone, Debug)]
pub struct Gemm {
    pub shape: [usize; 3],
    pub groups: Groups,
    pub input: Float,
    pub scaling: mxp_scaling,
    pub tf32: bool,
    /// Whether A is column-major, and whether B is row-major.
    pub transposed: [bool; 2],
    pub d: Float,
    pub c: Option<Float>,
    pub c_is_d: bool,
    pub bias: Option<Float>,
    /// Alpha and beta. With `scalars_per_group`, the groups' own are 1, 2 and 0 times these in turn.
    pub scalars: Option<[f32; 2]>,
    pub scalars_per_group: bool,
    pub activation: mxp_activation,
    pub place: Placement,
    pub workspace: bool,
    pub invariant: bool,
}

/// Matrices of one role, row-major. A's and B's rows run along k.
#[derive(Clone, Default)]
pub struct Stack(pub Vec<([usize; 2], Vec<f32>)>);

/// The values that a call reads.
#[derive(Clone)]
pub struct Inputs {
    pub a: Stack,
    pub b: Stack,
    pub c: Stack,
    pub bias: Stack,
    pub scales: [Stack; 2],
}

/// A stack in a back end's memory: as one grid, or for a list as one for each matrix.
pub struct Placed {
    grids: Vec<Grid>,
    pointers: Buffer,
    batch_stride: i64,
}

/// A call that is ready to run. Its buffers live as long as it does.
pub struct Call {
    pub args: mxp_gemm_args,
    pub grouped: Option<mxp_grouped_gemm_args>,
    pub d: Placed,
    /// The ends, or the sizes.
    pub sizes: Buffer,
    _buffers: (Vec<Placed>, Vec<Buffer>, Box<[f32]>),
}

/// An element's place in the output, its exact value, and the sizes of its products and of its other terms.
type Expected = (usize, f64, f64, f64);

/// A group's place: which matrices it uses, and which of their rows and which range of K.
struct GroupRange {
    a: usize,
    b: usize,
    d: usize,
    rows: Range<usize>,
    k_range: Range<usize>,
}

/// Ada and the GeForce Blackwells.
fn has_fp8_mma_sync() -> bool {
    let info: mxp_device_info = made(|info, size| unsafe { mxp_device_describe(0, info, size) });
    matches!((info.compute_capability_major, info.compute_capability_minor), (8, 9) | (12.., _))
}

impl Stack {
    fn random(float: Float, shapes: impl Iterator<Item = [usize; 2]>, seed: u64) -> Self {
        Self(
            shapes
                .zip(seed << 32..)
                .map(|(shape, seed)| (shape, data::values(float, shape[0] * shape[1], seed)))
                .collect(),
        )
    }

    fn row(&self, matrix: usize, row: usize) -> &[f32] {
        let ([_, cols], values) = &self.0[matrix];
        &values[row * cols..][..*cols]
    }

    fn transposed(&self) -> Self {
        let flip = |([rows, cols], values): &([usize; 2], Vec<f32>)| {
            ([*cols, *rows], (0..values.len()).map(|i| values[i % rows * cols + i / rows]).collect())
        };
        Self(self.0.iter().map(flip).collect())
    }

    fn place(&self, backend: &Backend, float: Float, place: Placement, listed: bool, filled: bool) -> Placed {
        let grid = |shape, values: &[f32]| {
            Grid::new(backend, float, shape, filled.then_some(values), place.padding, place.shift)
        };
        let [rows, cols] = self.0.first().map_or([0; 2], |(shape, _)| *shape);
        let grids: Vec<_> = match listed {
            true => self.0.iter().map(|(shape, values)| grid(*shape, values)).collect(),
            false => vec![grid(
                [self.0.len() * rows, cols],
                &self.0.iter().flat_map(|(_, v)| v).copied().collect::<Vec<_>>(),
            )],
        };
        let pointers = Buffer::of(backend, &grids.iter().map(|grid| grid.buffer.ptr::<u8>()).collect::<Vec<_>>());
        Placed { batch_stride: (rows * (cols + place.padding)) as i64, grids, pointers }
    }
}

impl Placed {
    fn first<T>(&self) -> *mut T {
        self.grids.first().map_or(null_mut(), |grid| grid.buffer.ptr())
    }

    fn stride(&self, index: usize) -> i64 {
        self.grids.get(index).map_or(0, |grid| grid.stride)
    }

    pub fn read(&self) -> Vec<f32> {
        self.grids.iter().flat_map(Grid::read).collect()
    }

    pub fn is_untouched(&self) -> bool {
        self.grids.iter().all(|grid| grid.buffer.is_untouched())
    }
}

impl Call {
    pub fn run(&self, stream: mxp_stream) -> mxp_status {
        match self.grouped {
            Some(grouped) => unsafe {
                mxp_grouped_gemm(&mxp_grouped_gemm_args { gemm: &self.args, ..grouped }, stream)
            },
            None => unsafe { mxp_gemm(&self.args, stream) },
        }
    }

    pub fn solver(&self, stream: mxp_stream) -> String {
        text(made(|name, _| match self.grouped {
            Some(grouped) => unsafe {
                mxp_grouped_gemm_solver(&mxp_grouped_gemm_args { gemm: &self.args, ..grouped }, stream, name)
            },
            None => unsafe { mxp_gemm_solver(&self.args, stream, name) },
        }))
    }

    fn workspace(&self, stream: mxp_stream) -> usize {
        made(|bytes, _| match self.grouped {
            Some(grouped) => unsafe {
                mxp_grouped_gemm_workspace(&mxp_grouped_gemm_args { gemm: &self.args, ..grouped }, stream, bytes)
            },
            None => unsafe { mxp_gemm_workspace(&self.args, stream, bytes) },
        })
    }
}

impl Gemm {
    /// `d = a * b^T` for a row-major `b`. FP8 gets block scales and gives bf16.
    pub fn new(input: Float, shape: [usize; 3]) -> Self {
        let fp8 = input == Float::E4M3;
        Self {
            shape,
            groups: Groups::Batch(1),
            input,
            scaling: if fp8 { MXP_SCALING_BLOCK } else { 0 },
            tf32: false,
            transposed: [false; 2],
            d: if fp8 { Float::BF16 } else { input },
            c: None,
            c_is_d: false,
            bias: None,
            scalars: None,
            scalars_per_group: false,
            activation: 0,
            place: Placement::TIGHT,
            workspace: true,
            invariant: false,
        }
    }

    fn sizes(&self) -> Vec<[usize; 3]> {
        match &self.groups {
            Groups::Batch(count) => vec![self.shape; *count],
            Groups::Rows(ends) | Groups::K(ends) => vec![self.shape; ends.len()],
            Groups::List(sizes) => sizes.clone(),
        }
    }

    fn group_ranges(&self) -> Vec<GroupRange> {
        let mut start = 0;
        let group = |(g, [m, _, k]): (usize, [usize; 3])| {
            let mut up_to = |ends: &[i32], total| {
                let end = (ends[g].max(0) as usize).clamp(start, total);
                std::mem::replace(&mut start, end)..end
            };
            match &self.groups {
                Groups::Rows(ends) => GroupRange { a: 0, b: g, d: 0, rows: up_to(ends, m), k_range: 0..k },
                Groups::K(ends) => GroupRange { a: 0, b: 0, d: g, rows: 0..m, k_range: up_to(ends, k) },
                _ => GroupRange { a: g, b: g, d: g, rows: 0..m, k_range: 0..k },
            }
        };
        self.sizes().into_iter().enumerate().map(group).collect()
    }

    fn scalars_of(&self, group: usize) -> [f32; 2] {
        let factor = if self.scalars_per_group { [1.0, 2.0, 0.0][group % 3] } else { 1.0 };
        self.scalars.map_or([1.0; 2], |scalars| scalars.map(|scalar| scalar * factor))
    }

    pub fn inputs(&self) -> Inputs {
        let (sizes, one) = (self.sizes(), [self.shape]);
        let (by_rows, by_k) = (matches!(self.groups, Groups::Rows(_)), matches!(self.groups, Groups::K(_)));
        let of = |shared: bool| if shared { &one[..] } else { &sizes[..] }.iter();
        let scales = |side: usize| {
            let blocks = |size: &[usize; 3]| [size[side].div_ceil([1, 128][side]), size[2].div_ceil(128)];
            let shapes = of(false).map(|size| match self.scaling {
                MXP_SCALING_BLOCK => blocks(size),
                MXP_SCALING_ROW => [size[side], 1],
                _ => [1; 2],
            });
            let mut stack = Stack::random(Float::F32, shapes, 5 + side as u64);
            stack.0.iter_mut().flat_map(|(_, values)| values).for_each(|scale| *scale = scale.exp2() / 2.0);
            stack
        };
        let mut c = Stack::random(self.c.unwrap_or(self.d), of(by_rows).map(|&[m, n, _]| [m, n]), 3);
        for (g, group) in self.group_ranges().iter().enumerate().filter(|(g, _)| self.scalars_of(*g)[1] == 0.0) {
            c.0[group.d].1[group.rows.start * sizes[g][1]..group.rows.end * sizes[g][1]].fill(f32::NAN);
        }
        Inputs {
            a: Stack::random(self.input, of(by_rows || by_k).map(|&[m, _, k]| [m, k]), 1),
            b: Stack::random(self.input, of(by_k).map(|&[_, n, k]| [n, k]), 2),
            c,
            bias: Stack::random(self.bias.unwrap_or(self.d), of(false).map(|&[_, n, _]| [1, n]), 4),
            scales: [0, 1].map(scales),
        }
    }

    pub fn prepare(&self, backend: &Backend, inputs: &Inputs, solver: *const c_char) -> Call {
        let (sizes, listed) = (self.sizes(), matches!(self.groups, Groups::List(_)));
        let place = |stack: &Stack, float| stack.place(backend, float, self.place, listed, true);
        let operand =
            |stack: &Stack, flip| if flip { place(&stack.transposed(), self.input) } else { place(stack, self.input) };
        let (a, b) = (operand(&inputs.a, self.transposed[0]), operand(&inputs.b, self.transposed[1]));
        let none = Stack::default();
        let own_c = place(if self.c.is_some() { &inputs.c } else { &none }, self.c.unwrap_or(self.d));
        let bias = place(&inputs.bias, self.bias.unwrap_or(self.d));
        // A's scales lie column-major, and B's row-major.
        let [a_scales, b_scales] =
            [&inputs.scales[0].transposed(), &inputs.scales[1]].map(|stack| place(stack, Float::F32));
        let d = inputs.c.place(backend, self.d, self.place, listed, self.c_is_d);
        let c = if self.c_is_d { &d } else { &own_c };
        let on_host: Box<[f32]> = (0..sizes.len().max(1)).flat_map(|g| self.scalars_of(g)).collect();
        let scalars = Buffer::floats(backend, &on_host);
        let scalars_at = if self.scalars_per_group { scalars.ptr() } else { on_host.as_ptr() };
        let layout = |row_major| if row_major { MXP_LAYOUT_ROW_MAJOR } else { MXP_LAYOUT_COLUMN_MAJOR };
        let ([m, n, k], scaled) = (self.shape.map(|size| size as i64), (self.scaling != 0).then_some(()));
        let args = mxp_gemm_args {
            m,
            n,
            k,
            batch: sizes.len() as i64,
            a_dtype: tag(self.input),
            b_dtype: tag(self.input),
            c_dtype: self.c.map_or(0, tag),
            d_dtype: tag(self.d),
            bias_dtype: self.bias.map_or(0, tag),
            a_layout: layout(!self.transposed[0]),
            b_layout: layout(self.transposed[1]),
            activation: self.activation,
            scaling: self.scaling,
            scalars_in_stream_memory: self.scalars_per_group.into(),
            allow_tf32: self.tf32.into(),
            batch_invariant: self.invariant.into(),
            a: a.first(),
            a_stride: a.stride(0),
            a_batch_stride: a.batch_stride,
            b: b.first(),
            b_stride: b.stride(0),
            b_batch_stride: b.batch_stride,
            c: self.c.map_or(null(), |_| c.first()),
            c_stride: c.stride(0),
            c_batch_stride: c.batch_stride,
            d: d.first(),
            d_stride: d.stride(0),
            d_batch_stride: d.batch_stride,
            bias: self.bias.map_or(null(), |_| bias.first()),
            bias_batch_stride: bias.batch_stride,
            alpha: self.scalars.map_or(null(), |_| scalars_at),
            alpha_batch_stride: 2 * i64::from(self.scalars_per_group),
            beta: self.scalars.map_or(null(), |_| scalars_at.wrapping_add(1)),
            beta_batch_stride: 2 * i64::from(self.scalars_per_group),
            a_scales: scaled.map_or(null(), |()| a_scales.first()),
            a_scales_row_stride: 1,
            a_scales_k_stride: a_scales.stride(0),
            a_scales_batch_stride: a_scales.batch_stride,
            b_scales: scaled.map_or(null(), |()| b_scales.first()),
            b_scales_col_stride: b_scales.stride(0),
            b_scales_k_stride: 1,
            b_scales_batch_stride: b_scales.batch_stride,
            solver,
            ..made(|args, size| unsafe { mxp_gemm_args_init(args, size) })
        };
        let table =
            |row: &dyn Fn(usize) -> [i64; 4]| Buffer::of(backend, &(0..sizes.len()).map(row).collect::<Vec<_>>());
        let strides = table(&|g| [&a, &b, c, &d].map(|placed| placed.stride(g)));
        let scale_strides = table(&|g| [1, a_scales.stride(g), b_scales.stride(g), 1]);
        let (grouping, sizes) = match &self.groups {
            Groups::Batch(_) => (0, Buffer::of(backend, &sizes)),
            Groups::Rows(ends) => (MXP_GROUPING_ROWS, Buffer::of(backend, ends)),
            Groups::K(ends) => (MXP_GROUPING_K, Buffer::of(backend, ends)),
            Groups::List(sizes) => (MXP_GROUPING_LIST, Buffer::of(backend, sizes)),
        };
        let grouped = (grouping != 0).then(|| mxp_grouped_gemm_args {
            grouping,
            ends: sizes.ptr(),
            sizes: sizes.ptr(),
            a: a.pointers.ptr(),
            b: b.pointers.ptr(),
            c: self.c.map_or(null(), |_| c.pointers.ptr()),
            d: d.pointers.ptr(),
            bias: self.bias.map_or(null(), |_| bias.pointers.ptr()),
            a_scales: scaled.map_or(null(), |()| a_scales.pointers.ptr()),
            b_scales: scaled.map_or(null(), |()| b_scales.pointers.ptr()),
            strides: strides.ptr(),
            scale_strides: scale_strides.ptr(),
            ..made(|args, size| unsafe { mxp_grouped_gemm_args_init(args, size) })
        });
        let _buffers = (vec![a, b, own_c, bias, a_scales, b_scales], vec![scalars, strides, scale_strides], on_host);
        let mut call = Call { args, grouped, d, sizes, _buffers };
        if self.workspace {
            let bytes = call.workspace(backend.stream);
            let workspace = Buffer::poisoned(backend, bytes, self.place.shift);
            (call.args.workspace, call.args.workspace_bytes) = (workspace.ptr(), bytes);
            call._buffers.1.push(workspace);
        }
        call
    }

    /// A very large output is sampled, at a stride that reaches every row and column.
    fn expected(&self, inputs: &Inputs) -> Vec<Expected> {
        let (sizes, ranges, mut expected) = (self.sizes(), self.group_ranges(), Vec::new());
        let starts: Vec<usize> =
            inputs.c.0.iter().scan(0, |at, (_, c)| Some(std::mem::replace(at, *at + c.len()))).collect();
        let work: usize =
            ranges.iter().zip(&sizes).map(|(group, size)| group.rows.len() * size[1] * group.k_range.len()).sum();
        let stride = [1, 11, 41, 211].into_iter().find(|stride| work / stride < 1 << 24).unwrap_or(1009);
        for (g, GroupRange { a, b, d, rows, k_range }) in ranges.iter().enumerate() {
            let (n, [alpha, beta]) = (sizes[g][1], self.scalars_of(g).map(f64::from));
            let scale = |side: usize, line: usize, block: usize| match self.scaling {
                0 => 1.0,
                MXP_SCALING_TENSOR => f64::from(inputs.scales[side].row(g, 0)[0]),
                MXP_SCALING_ROW => f64::from(inputs.scales[side].row(g, line)[0]),
                _ => f64::from(inputs.scales[side].row(g, line / [1, 128][side])[block]),
            };
            for i in (rows.start * n..rows.end * n).step_by(stride) {
                let (mut sum, mut products) = (0.0, 0.0);
                for block in (k_range.start / 128..k_range.end.div_ceil(128)).filter(|_| !k_range.is_empty()) {
                    let part = k_range.start.max(128 * block)..k_range.end.min(128 * block + 128);
                    let dot = reference::dot(&inputs.a.row(*a, i / n)[part.clone()], &inputs.b.row(*b, i % n)[part]);
                    let factor = alpha * scale(0, i / n, block) * scale(1, i % n, block);
                    (sum, products) = (sum + factor * dot.sum, products + factor.abs() * dot.magnitudes);
                }
                let c = if self.c.is_some() && beta != 0.0 { beta * f64::from(inputs.c.0[*d].1[i]) } else { 0.0 };
                let bias = self.bias.map_or(0.0, |_| inputs.bias.row(g, 0)[i % n].into());
                let value = super::matmul::activate(self.activation, sum + c + bias);
                expected.push((starts[*d] + i, value, products, c.abs() + bias.abs()));
            }
        }
        if let (Groups::Rows(_), [m, n, _]) = (&self.groups, self.shape) {
            expected.extend((ranges.last().map_or(0, |group| group.rows.end) * n..m * n).map(|i| (i, 0.0, 0.0, 0.0)));
        }
        expected
    }

    /// Checks outputs, each from a named solver.
    #[track_caller]
    pub fn compare(&self, inputs: &Inputs, results: &[(String, Vec<f32>)]) {
        let (expected, [_, n, k]) = (self.expected(inputs), self.shape);
        for (solver, actual) in results {
            // What the operands' rounding to TF32, or FP8 tensor cores' short accumulator, may add.
            let narrowing = match (solver.as_str(), self.input) {
                ("mma" | "wgmma", Float::F32) | ("wgmma", Float::E4M3) => 2f64.powi(-10),
                ("mma", Float::E4M3) if has_fp8_mma_sync() => 2f64.powi(-10),
                _ => 0.0,
            };
            let summing = (4.0 * (k as f64).sqrt()).max(8.0) * Float::F32.roundoff();
            let error = |&(i, value, ..): &Expected| (f64::from(actual[i]) - value).abs();
            let within = |element: &&Expected| {
                let &(_, value, products, others) = *element;
                let ulp = if products + others == 0.0 { 0.0 } else { self.d.ulp(value) };
                error(element) <= ulp + summing * (products + others) + narrowing * products
            };
            let wrong: Vec<_> = expected.iter().filter(|element| !within(element)).collect();
            let shown: Vec<_> = wrong
                .iter()
                .step_by(wrong.len() / 6 + 1)
                .map(|&&(i, value, ..)| (i / n, i % n, actual[i], value as f32))
                .collect();
            assert!(
                wrong.is_empty(),
                "{solver}: {} of {} are wrong; (row, column, actual, expected): {shown:?}; {self:?}",
                wrong.len(),
                expected.len()
            );
            assert!(actual.iter().all(|value| value.is_finite()), "{solver}: an output is not finite; {self:?}");
            let norm = |of: &dyn Fn(&Expected) -> f64| expected.iter().map(|e| of(e).powi(2)).sum::<f64>().sqrt();
            let relative = norm(&error) / norm(&|element| element.1).max(f64::MIN_POSITIVE);
            // A handful of sums may all cancel; the bound on each element still holds them.
            let limit = self.d.roundoff() + summing / 4.0 + narrowing / 2.0;
            assert!(
                expected.len() < 256 || relative <= limit,
                "{solver}: the relative L2 error is {relative:e}; {self:?}"
            );
        }
    }

    /// Each solver's name and output.
    #[track_caller]
    pub fn results(&self, backend: &Backend, inputs: &Inputs) -> Vec<(String, Vec<f32>)> {
        let mut call = self.prepare(backend, inputs, null());
        let operation = if call.grouped.is_some() { c"grouped_gemm" } else { c"gemm" };
        let before: Vec<_> = call.d.grids.iter().map(|grid| grid.buffer.read()).collect();
        let result = |solver| {
            call.d.grids.iter().zip(&before).for_each(|(grid, bytes)| grid.buffer.write(0, bytes));
            call.args.solver = solver;
            if !ran(operation, call.run(backend.stream), solver) {
                assert!(self.c_is_d || call.d.is_untouched(), "{}", solver_name(solver));
                return None;
            }
            call._buffers.1.iter().for_each(Buffer::check_guards);
            Some((if solver.is_null() { call.solver(backend.stream) } else { text(solver) }, call.d.read()))
        };
        backend.solvers(operation).into_iter().filter_map(result).collect()
    }

    /// Checks every solver that applies on random inputs, and returns their names.
    #[track_caller]
    pub fn check(&self, backend: &Backend) -> Vec<String> {
        let inputs = self.inputs();
        let results = self.results(backend, &inputs);
        self.compare(&inputs, &results);
        results.into_iter().map(|(solver, _)| solver).collect()
    }
}
