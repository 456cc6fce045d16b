//! The forward and backward products as launches of one operator. With F that operator and F' its reverse in time,
//!
//! `out = F(q, k, v)`, `grad_q = F(grad_out, v, k)`, `grad_k = F'(v, grad_out, q)` and `grad_v = F'(k, q, grad_out)`.

use super::params::*;
use super::plan::{Kernel, Plan};
use super::problem::Problem;
use super::request::{Causal, Gradients};
use crate::base::Result;
use std::ptr::null_mut;

pub enum Launch<'a> {
    /// Over this many of each head's segments.
    Passes(&'a CausalParams, i64),
    Prefixes(&'a PrefixParams),
}

struct Launcher<'a, Run> {
    request: &'a Causal,
    problem: &'a Problem,
    plan: &'a Plan,
    workspace: *mut u8,
    run: Run,
}

impl<Run: FnMut(Launch) -> Result<()>> Launcher<'_, Run> {
    fn pass(&self, [query, key, value]: [Series; 3], out: Series, reversed: bool, transposed: bool) -> Pass {
        Pass {
            query,
            key,
            value,
            out,
            aux: Series::NONE,
            state_in: State::NONE,
            state_out: State::NONE,
            epilogue: PassEpilogue::Store,
            reversed,
            transposed,
            extra_row: transposed && self.problem.normalized,
            has_output: !out.base.is_null(),
            geometry: if transposed { self.plan.transposed } else { self.plan.stored },
            pieces: Pieces::ALL,
        }
    }

    fn launch(&mut self, passes: &[Pass], segments: i64) -> Result<()> {
        let Some(&first) = passes.first() else { return Ok(()) };
        let request = self.request;
        let plan = self.plan;
        let params = CausalParams {
            passes: std::array::from_fn(|i| {
                let pass = passes.get(i).unwrap_or(&first);
                Pass { pieces: Pieces::of(pass, self.problem), ..*pass }
            }),
            pass_count: passes.len() as i32,
            sequences: Sequences {
                starts: request.starts,
                key_lengths: request.key_lengths,
                heads: request.heads,
                tokens: request.length,
                longest: self.problem.longest,
                segments: plan.segments,
                segment_tokens: plan.segment_tokens,
            },
            statistics: self.workspace,
            eps: request.eps,
        };
        (self.run)(Launch::Passes(&params, segments))
    }

    /// Where the segments' states lie in the workspace, for one direction in time.
    fn segment_states(&self, reversed: bool) -> State {
        let problem = self.problem;
        let rows = problem.all_heads() * self.plan.segments * problem.key_dim * problem.real().size();
        let before = i64::from(reversed) * rows * (problem.value_dim + i64::from(problem.normalized));
        let matrices = self.workspace.wrapping_add((problem.statistics_bytes() + before) as usize);
        let sums =
            if problem.normalized { matrices.wrapping_add((rows * problem.value_dim) as usize) } else { null_mut() };
        State { matrices, sums, per_segment: true }
    }

    /// Works out the state before each segment, and has the passes start from those. At most one goes in each
    /// direction.
    fn scan_segments(&mut self, passes: &mut [&mut Pass]) -> Result<()> {
        if self.plan.segments == 1 {
            return Ok(());
        }
        let mut adding = [*passes[0]; 2];
        let mut prefixes = [Prefix { values: null_mut(), start: null_mut(), size: 0 }; 4];
        for (i, pass) in passes.iter_mut().enumerate() {
            let start = pass.state_in;
            let states = self.segment_states(pass.reversed);
            let rows = self.problem.key_dim;
            adding[i] = Pass { has_output: false, state_in: State::NONE, state_out: states, ..**pass };
            prefixes[2 * i] =
                Prefix { values: states.matrices, start: start.matrices, size: rows * self.problem.value_dim };
            prefixes[2 * i + 1] = Prefix { values: states.sums, start: start.sums, size: rows };
            pass.state_in = states;
        }
        self.launch(&adding[..passes.len()], self.plan.segments - 1)?;
        (self.run)(Launch::Prefixes(&PrefixParams { prefixes, segments: self.plan.segments }))
    }

    /// q, k and v as the passes read them.
    fn inputs(&self) -> [Series; 3] {
        let Causal { q, k, v, normalized, .. } = *self.request;
        let feature = if normalized { Form::Feature } else { Form::Plain };
        let with_one = if normalized { Form::WithOne } else { Form::Plain };
        [
            Series { form: feature, ..q },
            Series { form: feature, masked: true, ..k },
            Series { form: with_one, masked: true, ..v },
        ]
    }

    fn forward_pass(&self) -> Pass {
        let Causal { out, state_in, state_out, normalized, .. } = *self.request;
        let epilogue = if normalized { PassEpilogue::Normalize } else { PassEpilogue::Store };
        Pass { state_in, state_out, epilogue, ..self.pass(self.inputs(), out, false, false) }
    }

    fn forward(&mut self) -> Result<()> {
        let mut pass = self.forward_pass();
        self.scan_segments(&mut [&mut pass])?;
        self.launch(&[pass], self.plan.segments)
    }

    fn backward(&mut self, gradients: &Gradients) -> Result<()> {
        let [q, k, v] = self.inputs();
        let normalized = self.problem.normalized;
        let g = Series { form: if normalized { Form::OverDenominator } else { Form::Plain }, ..gradients.out };
        let epilogue = if normalized { PassEpilogue::TimesSlope } else { PassEpilogue::Store };
        let state_in = self.request.state_in;
        let mut for_q = Pass { epilogue, aux: q, state_in, ..self.pass([g, v, k], gradients.q, false, true) };
        let mut for_k = Pass { epilogue, aux: k, ..self.pass([v, g, q], gradients.k, true, true) };
        for_k.state_in = gradients.state_out;
        for_k.state_out = gradients.state_in;
        let mut for_v = self.pass([k, q, g], gradients.v, true, false);
        let goes_back = for_k.has_output || for_v.has_output || for_k.state_out.is_wanted();
        // The split kernel is compiled for each of these passes, and finds the statistics in the first.
        let one_by_one = normalized && self.plan.kernel == Kernel::Split;
        if one_by_one {
            let mut pass = Pass { epilogue: PassEpilogue::StatisticsAndSlope, has_output: true, ..for_q };
            self.scan_segments(&mut [&mut pass])?;
            self.launch(&[pass], self.plan.segments)?;
            for_q.has_output = false;
        } else if normalized {
            let mut statistics = Pass {
                epilogue: PassEpilogue::Statistics,
                out: Series::NONE,
                aux: g,
                has_output: true,
                state_out: State::NONE,
                ..self.forward_pass()
            };
            self.scan_segments(&mut [&mut statistics])?;
            for_q.state_in = statistics.state_in;
            // One block adds up a token's product.
            statistics.geometry.strips_per_block = statistics.geometry.strips;
            self.launch(&[statistics], self.plan.segments)?;
        }
        match (for_q.has_output && !normalized, goes_back) {
            (true, true) => self.scan_segments(&mut [&mut for_q, &mut for_k])?,
            (true, false) => self.scan_segments(&mut [&mut for_q])?,
            (false, true) => self.scan_segments(&mut [&mut for_k])?,
            (false, false) => {}
        }
        for_v.state_in = for_k.state_in;
        let mut wanted = [for_q; 3];
        let mut count = 0;
        for pass in [for_q, for_k, for_v].into_iter().filter(|pass| pass.has_output || pass.state_out.is_wanted()) {
            wanted[count] = pass;
            count += 1;
        }
        let mut launches = wanted[..count].chunks(if one_by_one { 1 } else { MAX_PASSES });
        launches.try_for_each(|passes| self.launch(passes, self.plan.segments))
    }
}

/// Gives `run` each launch of a call, in order. `workspace` is aligned, and has the bytes that the problem states.
pub fn for_each_launch(
    request: &Causal,
    problem: &Problem,
    plan: &Plan,
    workspace: *mut u8,
    run: impl FnMut(Launch) -> Result<()>,
) -> Result<()> {
    let mut launcher = Launcher { request, problem, plan, workspace, run };
    match &request.gradients {
        Some(gradients) => launcher.backward(gradients),
        None => launcher.forward(),
    }
}
