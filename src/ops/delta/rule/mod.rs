//! The gated delta rule.

mod cpu;
#[cfg(feature = "cuda")]
mod gpu;
mod plan;

use super::params::{Decay, DecayActivation, MAX_KEY_DIM, RuleParams};
use crate::base::{DType, Result, extent};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::{Buffer, CpuRun, Operation, Query};
use crate::runtime::memory::Workspace;
use plan::Problem;

const MAX_VALUE_DIM: i64 = 1024;

pub struct Rule(pub RuleParams);

impl Operation for Rule {
    type Problem = Problem;

    fn problem(&self, workspace: Workspace) -> Result<Problem> {
        let p @ &RuleParams { ref batch, key_heads, value_heads, key_dim, value_dim, decay_bound, .. } = &self.0;
        for (name, tensor) in [("dtype", &p.q), ("g_dtype", &p.g), ("beta_dtype", &p.beta)] {
            tensor.dtype.among(DType::FLOATS, "gated_delta_rule", name)?;
        }
        extent::count_32("key_heads", key_heads).and(extent::count_32("value_heads", value_heads))?;
        extent::count("pool.slots", p.pool.slots)?;
        for (name, dim, most) in [("key_dim", key_dim, MAX_KEY_DIM.into()), ("value_dim", value_dim, MAX_VALUE_DIM)] {
            ensure!(extent::count(name, dim)? <= most, Unsupported, "{name} is {dim}; it may be at most {most}");
        }
        ensure!(
            value_heads == 0 || value_heads.checked_rem(key_heads) == Some(0),
            InvalidArgument,
            "value_heads is {value_heads}; it must be a multiple of key_heads, {key_heads}"
        );
        ensure!(
            p.decay_activation != DecayActivation::Sigmoid || decay_bound < 0.0,
            InvalidArgument,
            "decay_bound is {decay_bound}; it must be negative"
        );
        let tensors = [(&p.q, key_heads), (&p.k, key_heads), (&p.v, value_heads), (&p.out, value_heads)];
        Ok(Problem {
            dtype: p.q.dtype,
            all_heads: batch.sequences * value_heads,
            records: extent::product("batch x length x value_heads", batch.chunks(), value_heads)?,
            longest: batch.longest,
            key_dim,
            value_dim,
            decay: p.decay,
            in_vectors: tensors.iter().all(|(tensor, heads)| tensor.alignment(batch, *heads) == 16),
            keeps_every_state: !p.pool.token_indices.is_null(),
            workspace: workspace.usable_bytes(),
        })
    }

    fn buffers(&self, _: &Problem) -> impl IntoIterator<Item = Buffer> {
        let p @ &RuleParams { ref batch, key_heads, value_heads, key_dim, value_dim, .. } = &self.0;
        let decays = match p.decay {
            Decay::None => 0,
            Decay::PerHead => 1,
            Decay::PerChannel => key_dim,
        };
        let activated = if p.decay_activation == DecayActivation::Identity { 0 } else { decays };
        let tensors = [
            p.q.buffer(["q", "q_strides"], batch, key_heads, key_dim),
            p.k.buffer(["k", "k_strides"], batch, key_heads, key_dim),
            p.v.buffer(["v", "v_strides"], batch, value_heads, value_dim),
            p.out.buffer(["out", "out_strides"], batch, value_heads, value_dim).written(),
            p.g.buffer(["g", "g_strides"], batch, value_heads, decays),
            p.beta.buffer(["beta", "beta_strides"], batch, value_heads, p.has_delta.into()),
            Buffer::new("a_log", p.a_log, DType::F32, value_heads * activated.min(1)).optional(),
            Buffer::new("dt_bias", p.dt_bias, DType::F32, value_heads * activated).optional(),
            batch.buffer(),
        ];
        tensors.into_iter().chain(p.pool.buffers(batch, DType::F32, value_heads * key_dim * value_dim))
    }

    fn check_pointer_rules(&self, _: &Problem) -> Result<()> {
        self.0.pool.check_slots(&self.0.batch)
    }

    unsafe fn on_cpu(&self, CpuRun { isa, .. }: CpuRun<Problem>) -> Result<()> {
        cpu::run(&self.0, isa)
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { call, problem, plan, queue }: GpuRun<Problem>) -> Result<()> {
        gpu::run(queue, &self.0, problem, plan, call.workspace.aligned())
    }

    fn best_workspace(&self, problem: &Problem, query: &Query) -> Result<usize> {
        Ok(plan::workspace_bytes(problem, &query.target()?) as usize)
    }
}
