//! Choosing among an operation's solvers. Planning is pure, so any GPU's plans can be tested without it.

use crate::base::text::{Written, joined};
use crate::base::{Error, Result, Verdict};
use crate::runtime::Device;
use crate::runtime::cpu::Isa;
use std::ffi::CStr;

/// A checked problem, and the solvers that can plan it.
pub trait Planner: Sized + 'static {
    type GpuPlan: 'static;
    type CpuPlan: Copy + 'static;
    const SOLVERS: Solvers<Self>;
}

/// An operation's solvers, best first.
pub struct Solvers<Problem: Planner> {
    pub gpu: &'static [GpuSolver<Problem>],
    /// These use the best instruction set that the CPU has.
    pub cpu: &'static [CpuSolver<Problem>],
    /// With this plan there is also a last CPU solver for each instruction set, named after it.
    pub per_isa: Option<Problem::CpuPlan>,
}

pub struct GpuSolver<Problem: Planner> {
    pub name: &'static CStr,
    pub plan: fn(&Problem, &Device) -> Verdict<Problem::GpuPlan>,
    /// Whether it should run, where it applies, rather than a later solver.
    pub preferred: fn(&Problem, &Device) -> bool,
}

pub struct CpuSolver<Problem: Planner> {
    pub name: &'static CStr,
    pub plan: fn(&Problem) -> Verdict<Problem::CpuPlan>,
    pub preferred: fn(&Problem) -> bool,
}

/// For a GPU solver that beats all later ones wherever it applies.
pub fn always<Problem>(_: &Problem, _: &Device) -> bool {
    true
}

/// A solver that is bound to its problem and its machine.
struct Candidate<Plan> {
    name: &'static CStr,
    preferred: bool,
    plan: Plan,
}

impl<Problem: Planner> Solvers<Problem> {
    /// The GPU's and then the CPU's.
    pub fn names(&self) -> impl Iterator<Item = &'static CStr> {
        let per_isa = self.per_isa.iter().flat_map(|_| Isa::ALL.map(Isa::solver_name));
        self.gpu.iter().map(|solver| solver.name).chain(self.cpu.iter().map(|solver| solver.name)).chain(per_isa)
    }

    pub fn on_gpu(
        &self,
        problem: &Problem,
        device: &Device,
        forced: Option<&CStr>,
    ) -> Result<(&'static CStr, Problem::GpuPlan)> {
        let candidates = self.gpu.iter().map(|solver| Candidate {
            name: solver.name,
            preferred: (solver.preferred)(problem, device),
            plan: || (solver.plan)(problem, device),
        });
        self.select(candidates, forced, "it runs on the CPU, and the stream is not MXP_STREAM_HOST")
    }

    pub fn on_cpu(&self, problem: &Problem, forced: Option<&CStr>) -> Result<(&'static CStr, (Problem::CpuPlan, Isa))> {
        let named = self.cpu.iter().map(|solver| {
            (solver.name, (solver.preferred)(problem), (solver.plan)(problem).map(|plan| (plan, Isa::best())))
        });
        let per_isa = self.per_isa.iter().flat_map(|&plan| {
            Isa::ALL.map(|isa| (isa.solver_name(), isa == Isa::best(), isa.check_supported().map(|()| (plan, isa))))
        });
        let candidates =
            named.chain(per_isa).map(|(name, preferred, verdict)| Candidate { name, preferred, plan: move || verdict });
        self.select(candidates, forced, "it runs on a GPU, and the stream is MXP_STREAM_HOST")
    }

    /// The forced solver, or else the first that is preferred and applies, or else the first that applies. `elsewhere`
    /// is why a solver of the other back end does not.
    fn select<Plan>(
        &self,
        mut candidates: impl Iterator<Item = Candidate<impl Fn() -> Verdict<Plan>>> + Clone,
        forced: Option<&CStr>,
        elsewhere: &'static str,
    ) -> Result<(&'static CStr, Plan)> {
        if let Some(name) = forced {
            let verdict = match candidates.find(|candidate| candidate.name == name) {
                Some(candidate) => (candidate.plan)().map(|plan| (candidate.name, plan)),
                None if self.names().any(|known| known == name) => Err(elsewhere),
                None => return Err(self.unknown(name)),
            };
            return verdict.map_err(|reason| error!(Unsupported, "solver {name:?} does not apply: {reason}"));
        }
        let preferred = candidates.clone().filter(|candidate| candidate.preferred);
        let found =
            preferred.chain(candidates.clone()).find_map(|candidate| Some((candidate.name, (candidate.plan)().ok()?)));
        found.ok_or_else(|| {
            let refusals = candidates.filter_map(|each| Some((each.name, (each.plan)().err()?)));
            let refusals = refusals.map(|(name, reason)| Written(move |to| write!(to, "{name:?}: {reason}")));
            error!(Unsupported, "no solver applies: {}", joined(refusals, "; "))
        })
    }

    fn unknown(&self, name: &CStr) -> Error {
        let names = Written(|to| to.debug_list().entries(self.names()).finish());
        error!(InvalidArgument, "solver is {name:?}; it must be NULL or one of {names}")
    }
}
