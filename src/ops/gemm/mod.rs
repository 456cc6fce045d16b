//! `D = activation(alpha * A * B + beta * C + bias)`, for a batch of matrices or for groups.

mod checking;
mod cpu;
#[cfg(feature = "cuda")]
mod gpu;
pub mod params;
mod plan;
mod problem;

pub use plan::SOLVERS;

use super::epilogue::params::{Element, Epilogue, Groups, Output};
use super::tensor_map::can_describe;
use crate::base::extent::{self, Axis, ceil_div};
use crate::base::{DType, Result};
use crate::runtime::memory::Workspace;
use crate::runtime::switches::CHECKING;
use crate::runtime::{Backend, Stream};
use params::{Gemm, Grouping, List, Operand, SCALE_BLOCK, Scales};
use plan::Plan;
use problem::Problem;
use std::ffi::CStr;
use std::ptr::null;

pub const DTYPES: &[DType] = &[DType::F32, DType::F16, DType::BF16, DType::E4M3];

impl Scales {
    pub const NONE: Self = Self { at: null(), line_stride: 0, depth_stride: 0, group_stride: 0 };
}

impl List {
    // SAFETY: every field is a pointer.
    pub const NONE: Self = unsafe { std::mem::zeroed() };
}

impl Operand {
    /// The adjacent elements of a run, the axis from run to run, and that of the groups.
    fn axes<'a>(&self, names: [&'a str; 2], lines: i64, depth: i64, groups: i64) -> (i64, [Axis<'a>; 2]) {
        let (run, length) = if self.transposed { (lines, depth) } else { (depth, lines) };
        let outer = Axis { stride_name: names[0], stride: self.stride, length };
        (run, [outer, Axis { stride_name: names[1], stride: self.group_stride, length: groups }])
    }
}

impl Gemm {
    /// With a group's sizes, pointers and strides from the list, which is in host memory.
    unsafe fn with_entry(mut self, group: i64) -> Self {
        unsafe fn take<T>(array: *const T, group: i64, field: &mut T) {
            if !array.is_null() {
                *field = array.wrapping_add(group as usize).read();
            }
        }
        let (Self { a, b, list, output, .. }, mut sizes) = (&mut self, [0i64; 3]);
        let mut strides = [a.stride, b.stride, output.c_row_stride, output.y_row_stride];
        let mut steps = [a.scales.line_stride, a.scales.depth_stride, b.scales.line_stride, b.scales.depth_stride];
        take(list.sizes.cast(), group, &mut sizes);
        take(list.a, group, &mut a.base);
        take(list.b, group, &mut b.base);
        take(list.d, group, &mut output.y);
        take(list.c, group, &mut output.c);
        take(list.bias, group, &mut output.bias);
        take(list.a_scales, group, &mut a.scales.at);
        take(list.b_scales, group, &mut b.scales.at);
        take(list.strides.cast(), group, &mut strides);
        take(list.scale_strides.cast(), group, &mut steps);
        [a.stride, b.stride, output.c_row_stride, output.y_row_stride] = strides;
        [a.scales.line_stride, a.scales.depth_stride, b.scales.line_stride, b.scales.depth_stride] = steps;
        output.cols = sizes[1].clamp(0, output.cols);
        Self { m: sizes[0].clamp(0, self.m), k: sizes[2].clamp(0, self.k), ..self }
    }
}

/// The strides of what the groups share out are 0.
pub struct Request<'a> {
    pub gemm: Gemm,
    pub dtype: DType,
    pub block_scaled: bool,
    pub allow_tf32: bool,
    pub invariant: bool,
    pub workspace: Workspace,
    pub solver: Option<&'a CStr>,
}

impl Request<'_> {
    /// `d[m, n] = a[m, k] * b[n, k]^T`, all contiguous and of one float type.
    pub fn plain(
        dtype: DType,
        [a, b]: [*const u8; 2],
        d: *mut u8,
        [m, n, k]: [i64; 3],
        workspace: Workspace,
    ) -> Result<Self> {
        let operand = |base| Operand { base, stride: k, group_stride: 0, transposed: false, scales: Scales::NONE };
        let gemm = Gemm {
            a: operand(a),
            b: operand(b),
            m,
            k,
            element_size: dtype.size() as i32,
            grouping: Grouping::Batch,
            groups: Groups { ends: null(), count: 1, rows: m },
            list: List::NONE,
            epilogue: Epilogue::plain(Element::new(dtype, "gemm", "d")?),
            output: Output::plain(d, n, n),
            c_group_stride: 0,
            y_group_stride: 0,
        };
        Ok(Self { gemm, dtype, block_scaled: false, allow_tf32: false, invariant: false, workspace, solver: None })
    }

    /// The same with a contiguous stack of B, which shares out the rows.
    pub fn with_row_ends(mut self, ends: *const i32, count: i64) -> Result<Self> {
        let gemm = &mut self.gemm;
        gemm.b.group_stride =
            extent::product("n x k", extent::count("n", gemm.output.cols)?, extent::count("k", gemm.k)?)?;
        if extent::count("rows", gemm.m)? > 0 && gemm.output.cols > 0 && count > 0 {
            extent::check_pointer("row_ends", ends, 4)?;
        }
        (gemm.grouping, gemm.groups.ends, gemm.groups.count) = (Grouping::Rows, ends, extent::count("groups", count)?);
        Ok(self)
    }

    fn operand_axes(&self) -> [(i64, [Axis<'static>; 2]); 2] {
        let Gemm { a, b, m, k, groups, output, .. } = &self.gemm;
        [
            a.axes(["a_stride", "a_batch_stride"], *m, *k, groups.count),
            b.axes(["b_stride", "b_batch_stride"], output.cols, *k, groups.count),
        ]
    }

    /// Checks everything but the pointers.
    fn check(&self) -> Result<()> {
        let Gemm { a, b, m, k, groups, epilogue, output, grouping, .. } = self.gemm;
        let (n, axis) = (output.cols, |stride_name, stride, length| Axis { stride_name, stride, length });
        for (name, size) in [("m", m), ("n", n), ("k", k), ("batch", groups.count)] {
            extent::count(name, size)?;
        }
        let matrices = if grouping == Grouping::Rows { 1 } else { groups.count };
        extent::product("batch x m x n", matrices, extent::product("m x n", m, n)?)?;
        self.operand_axes().iter().try_for_each(|(_, axes)| extent::check_input(axes))?;
        if self.gemm.list.strides.is_null() {
            let matrices = if grouping == Grouping::List { matrices.min(1) } else { matrices };
            extent::check_output(
                n,
                [axis("d_stride", output.y_row_stride, m), axis("d_batch_stride", self.gemm.y_group_stride, matrices)],
            )?;
        }
        let (blocks, per_group) =
            (|length| ceil_div(length, SCALE_BLOCK.into()), |name, stride| axis(name, stride, groups.count));
        extent::check_input(&[
            axis("c_stride", output.c_row_stride, m),
            axis("a_scales_row_stride", a.scales.line_stride, m),
            axis("b_scales_col_stride", b.scales.line_stride, blocks(n)),
            axis("a_scales_k_stride", a.scales.depth_stride, blocks(k)),
            axis("b_scales_k_stride", b.scales.depth_stride, blocks(k)),
            per_group("a_scales_batch_stride", a.scales.group_stride),
            per_group("b_scales_batch_stride", b.scales.group_stride),
            per_group("c_batch_stride", self.gemm.c_group_stride),
            per_group("bias_batch_stride", output.bias_group_stride),
            per_group("alpha_batch_stride", epilogue.alpha.group_stride),
            per_group("beta_batch_stride", epilogue.beta.group_stride),
        ])
    }

    fn check_pointers(&self) -> Result<()> {
        let Gemm { a, b, k, groups, list, epilogue, output, grouping, .. } = &self.gemm;
        extent::check_optional_pointers(&[("a_scales", a.scales.at), ("b_scales", b.scales.at)], 4)?;
        if *grouping == Grouping::List {
            let required = [("sizes", list.sizes), ("a", list.a.cast()), ("b", list.b.cast()), ("d", list.d.cast())];
            required.iter().try_for_each(|&(name, array)| extent::check_pointer(name, array, 8))?;
            let (c, bias, a_scales, b_scales) =
                (list.c.cast(), list.bias.cast(), list.a_scales.cast(), list.b_scales.cast());
            extent::check_optional_pointers(
                &[
                    ("c", c),
                    ("bias", bias),
                    ("a_scales", a_scales),
                    ("b_scales", b_scales),
                    ("strides", list.strides),
                    ("scale_strides", list.scale_strides),
                ],
                8,
            )?;
            return epilogue.check_input_pointers(output);
        }
        if *grouping != Grouping::Batch && groups.count > 0 {
            extent::check_pointer("ends", groups.ends, 4)?;
        }
        if *k > 0 && groups.count > 0 {
            extent::check_pointer("a", a.base, self.dtype.size())?;
            extent::check_pointer("b", b.base, self.dtype.size())?;
        }
        epilogue.check_pointers("d", output)
    }

    fn problem(&self) -> Result<Problem> {
        self.check()?;
        let Gemm { a, b, m, k, groups, output, grouping, .. } = self.gemm;
        let mut operands = [a, b].into_iter().zip(self.operand_axes());
        let mappable = operands.all(|(operand, (run, axes @ [outer, _]))| match grouping {
            Grouping::List => can_describe(null(), 1, run, &[Axis { stride: 0, ..outer }]),
            _ => {
                (outer.length == 1 || outer.stride >= run) && can_describe(operand.base, self.dtype.size(), run, &axes)
            }
        });
        let Self { dtype, block_scaled, allow_tf32, invariant, .. } = *self;
        Ok(Problem {
            dtype,
            m,
            n: output.cols,
            k,
            groups: groups.count,
            grouping,
            transposed: [a.transposed, b.transposed],
            mappable: mappable && k > 0 && groups.count > 0,
            block_scaled,
            f32_output: self.gemm.epilogue.y_type == Element::F32,
            allow_tf32,
            invariant,
            workspace: self.workspace.usable_bytes(),
        })
    }

    /// A buffer whose place says which GPU a special stream means.
    fn landmark(&self) -> *const u8 {
        if self.gemm.grouping == Grouping::List { self.gemm.list.d.cast() } else { self.gemm.output.y }
    }

    /// # Safety
    /// A GPU stream is special or alive.
    pub unsafe fn solver(&self, stream: Stream) -> Result<&'static CStr> {
        SOLVERS.ask(&self.problem()?, self.solver, stream, self.landmark())
    }

    /// # Safety
    /// A GPU stream is special or alive.
    pub unsafe fn workspace_bytes(&self, stream: Stream) -> Result<usize> {
        Ok(plan::workspace_bytes(&self.problem()?, &stream.enter(&[self.landmark()])?.target()) as usize)
    }

    /// # Safety
    /// The buffers are in the stream's memory and cover their extents, and a GPU stream is special or alive.
    pub unsafe fn run(&self, stream: Stream) -> Result<()> {
        let problem = self.problem()?;
        if problem.m == 0 || problem.n == 0 || (problem.groups == 0 && problem.grouping != Grouping::Rows) {
            return Ok(());
        }
        self.check_pointers()?;
        let backend = stream.enter(&[self.landmark()])?;
        CHECKING.run_if_on(|| self.check_memory(&backend))?;
        match (&backend, SOLVERS.choose(&problem, &backend.target(), self.solver)?.1) {
            (Backend::Cpu, Plan::Cpu) => {
                cpu::run(&self.gemm, self.dtype, self.invariant);
                Ok(())
            }
            #[cfg(feature = "cuda")]
            (Backend::Gpu(queue), Plan::Gpu(launch)) => {
                gpu::run(queue, &problem, launch, self.gemm, self.workspace.aligned())
            }
            (_, plan) => unreachable!("{plan:?} is for another back end"),
        }
    }
}
