//! The trait that every operation implements, and the one sequence that runs it or answers a query about it.

use super::buffer::overlap::check_disjoint;
use super::buffer::{Buffer, Survey};
use super::solver::Planner;
use crate::base::Result;
use crate::runtime::checking::User;
use crate::runtime::cpu::Isa;
#[cfg(feature = "cuda")]
use crate::runtime::gpu::Queue;
use crate::runtime::memory::Workspace;
use crate::runtime::switches::{self, CHECKING};
use crate::runtime::{Backend, Stream, Target};
use std::ffi::CStr;
use std::ptr;

/// An operation with its arguments. [`Call::run`] uses the methods in the order in which they stand here.
pub trait Operation {
    /// What the solvers plan from: types, sizes and alignments, and no pointers.
    type Problem: Planner;

    /// Checks the types, sizes and options.
    fn problem(&self, workspace: Workspace) -> Result<Self::Problem>;

    /// Every buffer. Strides, pointers, the checking mode and whether there is any work all come from this list.
    fn buffers(&self, problem: &Self::Problem) -> impl IntoIterator<Item = Buffer>;

    /// Rules that tie one pointer to another. A query, whose pointers may be NULL, skips them.
    fn check_pointer_rules(&self, _problem: &Self::Problem) -> Result<()> {
        Ok(())
    }

    /// What is left to do when every written buffer is empty.
    ///
    /// # Safety
    /// As for [`Call::run`].
    unsafe fn run_without_work(&self, _problem: &Self::Problem, _call: &Call) -> Result<()> {
        Ok(())
    }

    /// The workspace that no solver can do without, and what it is for.
    fn min_workspace(&self, _problem: &Self::Problem) -> (usize, &'static str) {
        (0, "")
    }

    /// In the checking mode, checks memory whose addresses are themselves in the stream's memory.
    ///
    /// # Safety
    /// The listed buffers have passed their own check.
    unsafe fn check_indirect_memory(&self, _backend: &Backend) -> Result<()> {
        Ok(())
    }

    /// For an operation that goes on as calls of their own: plans those, so that a refusal comes before anything is written.
    ///
    /// # Safety
    /// A GPU stream is special or alive.
    unsafe fn plan_later_launches(&self, _call: &Call) -> Result<()> {
        Ok(())
    }

    /// # Safety
    /// The buffers are checked, in host memory, and cover their extents.
    unsafe fn on_cpu(&self, run: CpuRun<Self::Problem>) -> Result<()>;

    /// # Safety
    /// The buffers are checked, in the queue's memory, and cover their extents.
    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, run: GpuRun<Self::Problem>) -> Result<()>;

    /// The workspace that serves this call and any smaller one best.
    fn best_workspace(&self, problem: &Self::Problem, _query: &Query) -> Result<usize> {
        Ok(self.min_workspace(problem).0)
    }
}

/// What a caller says of any operation: where it runs, with which solver and with what workspace.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub stream: Stream,
    /// The name of one to force.
    pub solver: Option<&'a CStr>,
    pub workspace: Workspace,
}

pub struct CpuRun<'a, Problem: Planner> {
    pub call: &'a Call<'a>,
    pub problem: &'a Problem,
    pub plan: Problem::CpuPlan,
    /// This CPU supports it.
    pub isa: Isa,
}

#[cfg(feature = "cuda")]
pub struct GpuRun<'a, Problem: Planner> {
    pub call: &'a Call<'a>,
    pub problem: &'a Problem,
    pub plan: Problem::GpuPlan,
    pub queue: &'a Queue,
}

/// A workspace query. It starts the driver only if the answer depends on the GPU.
pub struct Query<'a> {
    pub call: &'a Call<'a>,
    landmarks: [*const u8; 2],
}

impl Query<'_> {
    pub fn target(&self) -> Result<Target> {
        // SAFETY: only `Call::workspace_bytes` makes a query, and its caller vouches for the stream.
        Ok(unsafe { self.call.stream.enter(&self.landmarks) }?.target())
    }

    /// Refuses a forced solver that the call would refuse with a workspace of `bytes`.
    pub fn check_forced_solver<Op: Operation>(&self, operation: &Op, bytes: usize) -> Result<()> {
        let call = self.call.with_workspace(ptr::dangling_mut::<u8>(), bytes);
        // SAFETY: as in `target`.
        call.solver.map_or(Ok(()), |_| unsafe { call.solver_name(operation) }.map(drop))
    }

    /// The same query about an operation that this one would run.
    pub fn ask<Op: Operation>(&self, operation: &Op) -> Result<usize> {
        operation.best_workspace(&self.call.check(operation)?.0, self)
    }
}

impl Call<'_> {
    /// With the best solver that needs no workspace.
    pub fn on(stream: Stream) -> Self {
        Self { stream, solver: None, workspace: Workspace::NONE }
    }

    pub fn with_workspace<T>(self, pointer: *mut T, bytes: usize) -> Self {
        Self { workspace: Workspace::new(pointer, bytes), ..self }
    }

    /// Checks all but the pointers.
    #[inline(always)]
    fn check<Op: Operation>(&self, operation: &Op) -> Result<(Op::Problem, Survey)> {
        let problem = operation.problem(self.workspace)?;
        let survey = Survey::of(operation.buffers(&problem), self.stream.is_host())?;
        Ok((problem, survey))
    }

    /// Runs the operation, or enqueues it on a GPU. A refusal comes before anything is written.
    ///
    /// # Safety
    /// The buffers are in the stream's memory and cover their extents, and a GPU stream is special or alive.
    pub unsafe fn run<Op: Operation>(&self, operation: &Op) -> Result<()> {
        self.run_checking(operation, true)
    }

    /// Runs a part of an operation whose memory has been through the checking mode.
    ///
    /// # Safety
    /// As for [`Self::run`].
    pub unsafe fn run_part<Op: Operation>(&self, part: &Op) -> Result<()> {
        self.run_checking(part, false)
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn run_checking<Op: Operation>(&self, operation: &Op, checks_memory: bool) -> Result<()> {
        let (problem, survey) = &self.check(operation)?;
        operation.check_pointer_rules(problem)?;
        if !survey.has_work {
            return operation.run_without_work(problem, self);
        }
        survey.check_pointers()?;
        let (bytes, purpose) = operation.min_workspace(problem);
        self.workspace.require(bytes, purpose)?;

        let backend = self.stream.enter(&survey.landmarks)?;
        CHECKING.run_if_on(|| {
            if !checks_memory {
                return Ok(());
            }
            operation
                .buffers(problem)
                .into_iter()
                .try_for_each(|buffer| buffer.check_memory(&backend, User::Kernel))?;
            backend.check_span(User::Kernel, "workspace", self.workspace.pointer, self.workspace.bytes)?;
            check_disjoint(operation.buffers(problem))?;
            operation.check_indirect_memory(&backend)
        })?;
        operation.plan_later_launches(self)?;

        let log = |name: &CStr| switches::log(format_args!("solver {name:?}"));
        match &backend {
            Backend::Cpu => {
                let (name, (plan, isa)) = Op::Problem::SOLVERS.on_cpu(problem, self.solver)?;
                log(name);
                operation.on_cpu(CpuRun { call: self, problem, plan, isa })
            }
            #[cfg(feature = "cuda")]
            Backend::Gpu(queue) => {
                let (name, plan) = Op::Problem::SOLVERS.on_gpu(problem, queue.device(), self.solver)?;
                log(name);
                operation.on_gpu(GpuRun { call: self, problem, plan, queue })
            }
            #[cfg(not(feature = "cuda"))]
            Backend::Gpu(queue) => match *queue {},
        }
    }

    /// The name of the solver that [`Self::run`] would use. Pointers may be NULL.
    ///
    /// # Safety
    /// A GPU stream is special or alive.
    pub unsafe fn solver_name<Op: Operation>(&self, operation: &Op) -> Result<&'static CStr> {
        let (problem, survey) = self.check(operation)?;
        operation.plan_later_launches(self)?;
        Ok(match self.stream.enter(&survey.landmarks)?.target() {
            Target::Cpu => Op::Problem::SOLVERS.on_cpu(&problem, self.solver)?.0,
            Target::Gpu(device) => Op::Problem::SOLVERS.on_gpu(&problem, &device, self.solver)?.0,
        })
    }

    /// The workspace that [`Self::run`] would like. Pointers may be NULL.
    ///
    /// # Safety
    /// A GPU stream is special or alive.
    pub unsafe fn workspace_bytes<Op: Operation>(&self, operation: &Op) -> Result<usize> {
        let (problem, survey) = self.check(operation)?;
        operation.best_workspace(&problem, &Query { call: self, landmarks: survey.landmarks })
    }
}
