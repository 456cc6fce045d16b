//! The causal dot product of linear attention, plain or normalized, and its gradients.

mod cpu;
#[cfg(feature = "cuda")]
mod gpu;
pub mod params;
mod passes;
mod plan;
mod problem;

pub use plan::SOLVERS;

use super::buffer::{Buffer, check_memory};
use crate::base::extent::{self, Axis};
use crate::base::{DType, Result};
use crate::runtime::memory::Workspace;
use crate::runtime::{Backend, Stream};
use params::{Series, State};
use problem::Problem;
use std::ffi::CStr;
use std::ptr::null;

pub const DEFAULT_EPS: f64 = 1e-6;
const MAX_DIM: i64 = 1024;
/// Kernels count a sequence's tokens in 32 bits.
const MAX_LENGTH: i64 = (1 << 31) - 1024;

/// The gradient of each of a request's buffers of that name. Any may be NULL.
#[derive(Clone, Copy)]
pub struct Gradients {
    pub out: Series,
    pub q: Series,
    pub k: Series,
    pub v: Series,
    pub state_in: State,
    pub state_out: State,
}

/// With `starts`, the batch strides are 0 and `length` counts all the tokens.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub dtype: DType,
    pub batch: i64,
    pub heads: i64,
    pub length: i64,
    /// A bound on each packed sequence's length, or 0.
    pub max_length: i64,
    pub q: Series,
    pub k: Series,
    pub v: Series,
    pub out: Series,
    pub state_in: State,
    pub state_out: State,
    pub starts: *const i32,
    pub key_lengths: *const i32,
    pub normalized: bool,
    pub eps: f64,
    /// With these, `out` and `state_out` are not used.
    pub gradients: Option<Gradients>,
    pub workspace: Workspace,
    pub solver: Option<&'a CStr>,
}

/// Checks the width of a series.
pub fn width(name: &str, dim: i64) -> Result<i32> {
    ensure!(extent::count(name, dim)? <= MAX_DIM, Unsupported, "{name} is {dim}; it may be at most {MAX_DIM}");
    Ok(dim as i32)
}

impl Series {
    pub fn new<T>(base: *const T, strides: [i64; 3], width: i32) -> Self {
        Self { base: base.cast_mut().cast(), strides, width, ..Self::NONE }
    }

    /// In the same layout.
    pub fn at<T>(self, base: *const T) -> Self {
        Self::new(base, self.strides, self.width)
    }
}

/// A buffer of a call: its name, that of its strides, and whether it is written.
type Named = (&'static str, &'static str, Series, bool);

impl Request<'_> {
    /// The plain forward product of contiguous `[batch, heads, length, dim]` buffers.
    pub fn plain<T>(
        dtype: DType,
        [q, k, v, out]: [*const T; 4],
        sizes: [i64; 5],
        workspace: Workspace,
    ) -> Result<Self> {
        let [batch, heads, length, key_dim, value_dim] = sizes;
        let contiguous = |name, dim: i64| -> Result<Series> {
            let head_stride = length.saturating_mul(dim);
            Ok(Series::new(q, [heads.saturating_mul(head_stride), head_stride, dim], width(name, dim)?))
        };
        let (keys, values) = (contiguous("key_dim", key_dim)?, contiguous("value_dim", value_dim)?);
        Ok(Self {
            dtype,
            batch,
            heads,
            length,
            max_length: 0,
            q: keys.at(q),
            k: keys.at(k),
            v: values.at(v),
            out: values.at(out),
            state_in: State::NONE,
            state_out: State::NONE,
            starts: null(),
            key_lengths: null(),
            normalized: false,
            eps: DEFAULT_EPS,
            gradients: None,
            workspace,
            solver: None,
        })
    }

    /// Its gradients, from that of the output and to those of q, k and v, all laid out as their buffers are.
    pub fn with_gradients<T>(self, out: *const T, [q, k, v]: [*mut T; 3]) -> Self {
        let (state_in, state_out) = (State::NONE, State::NONE);
        let gradients =
            Gradients { out: self.out.at(out), q: self.q.at(q), k: self.k.at(k), v: self.v.at(v), state_in, state_out };
        Self { gradients: Some(gradients), ..self }
    }

    /// The inputs, and those of the other series that are given.
    fn series(&self) -> impl Iterator<Item = Named> {
        let inputs =
            [("q", "q_strides", self.q, false), ("k", "k_strides", self.k, false), ("v", "v_strides", self.v, false)];
        let gradients = self.gradients.iter().flat_map(|g| {
            let (out, q) = (("grad_out", "grad_out_strides", g.out, false), ("grad_q", "grad_q_strides", g.q, true));
            [out, q, ("grad_k", "grad_k_strides", g.k, true), ("grad_v", "grad_v_strides", g.v, true)]
        });
        let others = gradients.chain(self.gradients.is_none().then_some(("out", "out_strides", self.out, true)));
        inputs.into_iter().chain(others.filter(|(.., series, _)| !series.base.is_null()))
    }

    fn axes(&self, stride_name: &'static str, series: &Series) -> [Axis<'static>; 3] {
        let lengths = [if self.starts.is_null() { self.batch } else { self.batch.min(1) }, self.heads, self.length];
        std::array::from_fn(|i| Axis { stride_name, stride: series.strides[i], length: lengths[i] })
    }

    fn problem(&self) -> Result<Problem> {
        let Self { dtype, batch, heads, length, max_length, normalized, .. } = *self;
        dtype.among(DType::NUMBERS, "causal_dot_product", "dtype")?;
        for (name, size) in [("batch", batch), ("heads", heads), ("length", length), ("max_length", max_length)] {
            extent::count(name, size)?;
        }
        ensure!(length <= MAX_LENGTH, Unsupported, "length is {length}; it may be at most 2^31 - 1024");
        ensure!(self.eps >= 0.0, InvalidArgument, "eps is {}; it must be 0 or more", self.eps);
        let (key_dim, value_dim) = (i64::from(self.k.width), i64::from(self.v.width));
        let per_head = (length + key_dim + 1) * (key_dim + value_dim + 1);
        extent::product("batch x heads x a head's values", extent::product("batch x heads", batch, heads)?, per_head)?;
        let mut in_vectors = true;
        for (_, stride_name, series, written) in self.series() {
            let axes = self.axes(stride_name, &series);
            if written { extent::check_output(series.width.into(), axes) } else { extent::check_input(&axes) }?;
            in_vectors &= extent::alignment(series.base.addr(), dtype.size(), &axes) == 16;
        }
        let (packed, backward) = (!self.starts.is_null(), self.gradients.is_some());
        Ok(Problem {
            dtype,
            sequences: batch,
            heads,
            tokens: if packed { length } else { batch * length },
            longest: if packed && max_length > 0 { max_length.min(length) } else { length },
            key_dim,
            value_dim,
            normalized,
            backward,
            in_vectors,
            sums_in_place: !backward && !self.state_in.sums.is_null() && self.state_in.sums == self.state_out.sums,
            workspace: self.workspace.usable_bytes(),
        })
    }

    fn check_pointers(&self, problem: &Problem) -> Result<()> {
        for (name, _, series, _) in self.series().filter(|(.., series, _)| series.width > 0 && self.length > 0) {
            extent::check_pointer(name, series.base, self.dtype.size())?;
        }
        extent::check_optional_pointers(&[("cu_seqlens", self.starts), ("key_lengths", self.key_lengths)], 4)?;
        let check_state = |names: [&str; 2], state: State| {
            let given = [(names[0], state.matrices.cast_const()), (names[1], state.sums)];
            ensure!(
                self.normalized || state.sums.is_null(),
                InvalidArgument,
                "{} is not NULL; only the normalized form has sums",
                names[1]
            );
            extent::check_optional_pointers(&given, problem.real().size())
        };
        check_state(["state_in", "sums_in"], self.state_in)?;
        let Some(Gradients { state_in, state_out, .. }) = self.gradients else {
            let has_result =
                !self.out.base.is_null() || self.state_out.is_wanted() || self.length * problem.value_dim == 0;
            ensure!(has_result, InvalidArgument, "out is NULL; it is required unless only the state is wanted");
            return check_state(["state_out", "sums_out"], self.state_out);
        };
        let in_place = |a: *mut u8, b| !a.is_null() && a == b;
        ensure!(
            !in_place(state_in.matrices, state_out.matrices) && !in_place(state_in.sums, state_out.sums),
            InvalidArgument,
            "grad_state_in or grad_sums_in is the same buffer as its _out twin; they must not overlap"
        );
        check_state(["grad_state_in", "grad_sums_in"], state_in)?;
        check_state(["grad_state_out", "grad_sums_out"], state_out)?;
        self.workspace
            .require(Workspace::asking_for(problem.statistics_bytes()) as usize, "the normalized form's backward pass")
    }

    fn buffers(&self, problem: &Problem) -> Vec<Buffer> {
        let series = self.series().map(|(name, _, series, _)| {
            let axes = self.axes("", &series).map(|axis| (axis.stride, axis.length));
            Buffer::new(name, series.base, self.dtype, series.width.into()).over(axes)
        });
        let mut states = vec![(["state_in", "sums_in"], self.state_in)];
        match self.gradients {
            None => states.push((["state_out", "sums_out"], self.state_out)),
            Some(g) => states.extend([
                (["grad_state_in", "grad_sums_in"], g.state_in),
                (["grad_state_out", "grad_sums_out"], g.state_out),
            ]),
        }
        let reals =
            |name, at, cols| Buffer::new(name, at, problem.real(), problem.all_heads() * problem.key_dim * cols);
        let states = states.into_iter().flat_map(|(names, state)| {
            [reals(names[0], state.matrices, problem.value_dim), reals(names[1], state.sums, 1)]
        });
        let lengths = [
            Buffer::new("cu_seqlens", self.starts, DType::I32, self.batch + 1),
            Buffer::new("key_lengths", self.key_lengths, DType::I32, self.batch),
        ];
        series.chain(states).chain(lengths).collect()
    }

    /// Buffers whose place says which GPU a special stream means.
    fn landmarks(&self) -> [*const u8; 2] {
        [self.q.base, self.gradients.map_or(self.state_out, |gradients| gradients.state_in).matrices]
            .map(|at| at.cast_const())
    }

    /// # Safety
    /// A GPU stream is special or alive.
    pub unsafe fn solver(&self, stream: Stream) -> Result<&'static CStr> {
        SOLVERS.ask(&self.problem()?, self.solver, stream, self.q.base)
    }

    /// # Safety
    /// A GPU stream is special or alive.
    pub unsafe fn workspace_bytes(&self, stream: Stream) -> Result<usize> {
        Ok(plan::workspace_bytes(&self.problem()?, &stream.enter(&self.landmarks())?.target()) as usize)
    }

    /// # Safety
    /// The buffers are in the stream's memory and cover their extents, and a GPU stream is special or alive.
    pub unsafe fn run(&self, stream: Stream) -> Result<()> {
        let problem = self.problem()?;
        let last_state = self.gradients.map_or(self.state_out, |gradients| gradients.state_in);
        if problem.all_heads() == 0 || (self.length == 0 && !last_state.is_wanted()) {
            return Ok(());
        }
        self.check_pointers(&problem)?;
        // With widths of 0 there can be any number of heads and tokens, and still nothing to write.
        let has_series = self.length > 0 && self.series().any(|(.., series, written)| written && series.width > 0);
        let has_matrices = !last_state.matrices.is_null() && problem.value_dim > 0;
        if !(has_series || problem.key_dim > 0 && (has_matrices || !last_state.sums.is_null())) {
            return Ok(());
        }
        let backend = stream.enter(&self.landmarks())?;
        check_memory(&backend, self.workspace, || self.buffers(&problem))?;
        let (_, plan) = SOLVERS.choose(&problem, &backend.target(), self.solver)?;
        passes::for_each_launch(self, &problem, &plan, |launch| match &backend {
            Backend::Cpu => {
                with_number!(self.dtype, T => cpu::run::<T>(launch, problem.all_heads()));
                Ok(())
            }
            #[cfg(feature = "cuda")]
            Backend::Gpu(queue) => gpu::run(queue, &problem, &plan, launch),
            #[cfg(not(feature = "cuda"))]
            Backend::Gpu(queue) => match *queue {},
        })
    }
}
