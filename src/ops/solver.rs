//! Choosing among an operation's solvers.

use crate::base::Result;
use crate::runtime::{Stream, Target, switches};
use std::ffi::CStr;

/// A plan, or the reason why the solver does not apply.
pub type Verdict<Plan> = std::result::Result<Plan, &'static str>;

pub struct Solver<Problem, Plan> {
    pub name: &'static CStr,
    pub plan: fn(&Problem, &Target) -> Verdict<Plan>,
    /// Whether it should run, where it applies, rather than a later solver.
    pub preferred: fn(&Problem, &Target) -> bool,
}

/// For a solver that beats all later ones wherever it applies.
pub fn always<Problem>(_: &Problem, _: &Target) -> bool {
    true
}

/// A plan that can say "on the CPU".
pub trait CpuPlan {
    fn cpu(avx2: bool) -> Self;
}

/// The two solvers that every operation has.
impl<Problem, Plan: CpuPlan> Solver<Problem, Plan> {
    pub const CPU_AVX2: Self =
        Self { name: c"cpu_avx2", plan: |_, target| target.cpu(true).map(|()| Plan::cpu(true)), preferred: always };
    pub const CPU_PORTABLE: Self = Self {
        name: c"cpu_portable",
        plan: |_, target| target.cpu(false).map(|()| Plan::cpu(false)),
        preferred: always,
    };
}

/// An operation's solvers, best first.
pub struct Solvers<Problem: 'static, Plan: 'static>(pub &'static [Solver<Problem, Plan>]);

impl<Problem, Plan> Solvers<Problem, Plan> {
    pub fn name(&self, index: usize) -> Option<&'static CStr> {
        self.0.get(index).map(|solver| solver.name)
    }

    /// [`Self::select`] for a plan that is about to run, which the log reports.
    pub fn choose(&self, problem: &Problem, target: &Target, forced: Option<&CStr>) -> Result<(&'static CStr, Plan)> {
        self.select(problem, target, forced).inspect(|(name, _)| switches::log(format_args!("solver {name:?}")))
    }

    /// The forced solver, or else the first that is preferred and applies, or else the first that applies.
    pub fn select(&self, problem: &Problem, target: &Target, forced: Option<&CStr>) -> Result<(&'static CStr, Plan)> {
        if let Some(name) = forced {
            let solver = self.0.iter().find(|solver| solver.name == name).ok_or_else(|| {
                let names: Vec<_> = self.0.iter().map(|solver| solver.name).collect();
                error!(InvalidArgument, "solver is {name:?}; it must be NULL or one of {names:?}")
            })?;
            let verdict = (solver.plan)(problem, target).map(|plan| (solver.name, plan));
            return verdict.map_err(|reason| error!(Unsupported, "solver {name:?} does not apply: {reason}"));
        }
        let preferred = self.0.iter().filter(|solver| (solver.preferred)(problem, target));
        let found =
            preferred.chain(self.0).find_map(|solver| Some((solver.name, (solver.plan)(problem, target).ok()?)));
        found.ok_or_else(|| {
            let refusal =
                |solver: &Solver<_, _>| Some(format!("{:?}: {}", solver.name, (solver.plan)(problem, target).err()?));
            error!(
                Unsupported,
                "no solver applies: {}",
                self.0.iter().filter_map(refusal).collect::<Vec<_>>().join("; ")
            )
        })
    }

    /// The name of the solver that would run on `stream`, without running it. `output` may be NULL.
    ///
    /// # Safety
    /// A GPU stream is special or alive.
    pub unsafe fn ask(
        &self,
        problem: &Problem,
        forced: Option<&CStr>,
        stream: Stream,
        output: *const u8,
    ) -> Result<&'static CStr> {
        Ok(self.select(problem, &stream.enter(&[output])?.target(), forced)?.0)
    }
}
