//! The causal dot product of linear attention, plain or normalized, and its gradients.

mod cpu;
#[cfg(feature = "cuda")]
mod gpu;
pub mod params;
mod passes;
mod pieces;
mod plan;
mod problem;
mod request;

pub use request::{Causal, DEFAULT_EPS, Gradients, width};

use crate::base::{DType, Result, extent};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::{Buffer, CpuRun, Operation, Query};
use crate::runtime::cpu::Scratch;
use crate::runtime::memory::Workspace;
use problem::Problem;

impl Operation for Causal {
    type Problem = Problem;

    fn problem(&self, workspace: Workspace) -> Result<Problem> {
        let Self { batch, heads, length, max_length, normalized, .. } = *self;
        let dtype = self.q.dtype.among(DType::NUMBERS, "causal_dot_product", "dtype")?;
        let results = [dtype, DType::F32];
        let results = &results[..if dtype.size() == 2 { 2 } else { 1 }];
        let out_dtype = self.out.dtype.among(results, "causal_dot_product", "out_dtype")?;
        let written =
            self.gradients.map_or(Ok(out_dtype), |g| g.q.dtype.among(results, "causal_dot_product", "grad_dtype"))?;
        extent::check_counts(&[("batch", batch), ("heads", heads), ("max_length", max_length)])?;
        extent::count_32("length", length)?;
        ensure!(self.eps >= 0.0, InvalidArgument, "eps is {}; it must be 0 or more", self.eps);
        let key_dim = i64::from(self.k.width);
        let value_dim = i64::from(self.v.width);
        let per_head = (length + key_dim + 1) * (key_dim + value_dim + 1);
        extent::product("batch x heads x a head's values", extent::product("batch x heads", batch, heads)?, per_head)?;
        let in_vectors = self.series().all(|named| {
            extent::alignment(named.series.base.addr(), named.series.dtype.size(), &self.axes(&named)) == 16
        });
        let packed = !self.starts.is_null();
        let backward = self.gradients.is_some();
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
            writes_f32: written != dtype,
            reads_f32: backward && out_dtype != dtype,
            keeps_state: self.last_state().is_wanted(),
            in_vectors,
            sums_in_place: !backward && !self.state_in.sums.is_null() && self.state_in.sums == self.state_out.sums,
            workspace: workspace.usable_bytes(),
        })
    }

    fn buffers(&self, problem: &Problem) -> impl IntoIterator<Item = Buffer> {
        let series = self.series().map(|named| {
            let buffer = Buffer::new(named.name, named.series.base, named.series.dtype, named.series.width.into());
            buffer.over(self.axes(&named)).written_if(named.written)
        });
        let states = self.states().flat_map(|([matrices, sums], state, written)| {
            let rows = problem.all_heads() * problem.key_dim;
            let reals =
                |name, at, cols| Buffer::new(name, at, problem.real(), rows * cols).written_if(written).optional();
            let in_place: &[_] = if problem.backward { &[] } else { &["state_in", "sums_in"] };
            [reals(matrices, state.matrices, problem.value_dim), reals(sums, state.sums, 1)]
                .map(|buffer| buffer.may_be(in_place))
        });
        series.chain(states).chain([
            Buffer::new("cu_seqlens", self.starts, DType::I32, self.batch + 1).optional(),
            Buffer::new("key_lengths", self.key_lengths, DType::I32, self.batch).optional(),
        ])
    }

    fn check_pointer_rules(&self, problem: &Problem) -> Result<()> {
        let last_state = self.last_state();
        if problem.all_heads() == 0 || (self.length == 0 && !last_state.is_wanted()) {
            return Ok(());
        }
        for ([_, sums], state, _) in self.states() {
            ensure!(
                self.normalized || state.sums.is_null(),
                InvalidArgument,
                "{sums} is not NULL; only the normalized form has sums"
            );
        }
        let Some(Gradients { state_in, state_out, .. }) = self.gradients else {
            let has_result = !self.out.base.is_null() || last_state.is_wanted() || problem.value_dim == 0;
            ensure!(has_result, InvalidArgument, "out is NULL; it is required unless only the state is wanted");
            return Ok(());
        };
        let in_place = |a: *mut u8, b| !a.is_null() && a == b;
        ensure!(
            !in_place(state_in.matrices, state_out.matrices) && !in_place(state_in.sums, state_out.sums),
            InvalidArgument,
            "grad_state_in or grad_sums_in is the same buffer as its _out twin; they must not overlap"
        );
        Ok(())
    }

    fn min_workspace(&self, problem: &Problem) -> (usize, &'static str) {
        (Workspace::asking_for(problem.statistics_bytes()) as usize, "the normalized form's backward pass")
    }

    unsafe fn on_cpu(&self, CpuRun { call, problem, plan, isa }: CpuRun<Problem>) -> Result<()> {
        let bytes = if problem.dtype == DType::F64 { cpu::scratch_bytes::<f64> } else { cpu::scratch_bytes::<f32> };
        let mut scratch = Scratch::reserve(bytes(problem.key_dim as usize, problem.value_dim as usize))?;
        passes::for_each_launch(self, problem, &plan, call.workspace.aligned(), |launch| {
            with_number!(problem.dtype, T => cpu::run::<T>(launch, problem.all_heads(), isa, &mut scratch));
            Ok(())
        })
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { call, problem, plan, queue }: GpuRun<Problem>) -> Result<()> {
        passes::for_each_launch(self, problem, &plan, call.workspace.aligned(), |launch| {
            gpu::run(queue, problem, &plan, launch)
        })
    }

    fn best_workspace(&self, problem: &Problem, query: &Query) -> Result<usize> {
        Ok(plan::workspace_bytes(problem, &query.target()?) as usize)
    }
}
