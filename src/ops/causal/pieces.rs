//! How many bf16 pieces each operand needs on tensor cores. One has 8 bits, two about 17, and three all of an f32's.

use super::params::{Form, Pass, PassEpilogue, Pieces, Series};
use super::problem::Problem;
use crate::base::DType;

const ALL: i32 = 3;

/// Enough for every value of the type.
fn exactly(dtype: DType) -> i32 {
    match dtype {
        DType::BF16 => 1,
        DType::F16 => 2,
        _ => ALL,
    }
}

impl Pieces {
    pub const ALL: Self = Self { query: ALL, key: ALL, value: ALL, state: ALL, scores: ALL };

    /// What is computed is rounded about as finely as the inputs were, with two exceptions. A state that the caller
    /// keeps is as accurate as f32. And the normalized form's gradients of q and k cancel what the values have in
    /// common, so they take two pieces of the scores, of the state and of the features that go into it. That of q
    /// cancels all but about `1 / sqrt(length)` of the state, and takes all of it.
    pub fn of(pass: &Pass, problem: &Problem) -> Self {
        let cancels = pass.extra_row;
        let as_inputs =
            if problem.keeps_state && problem.backward && problem.normalized { ALL } else { exactly(problem.dtype) };
        let finer = if cancels { as_inputs.max(2) } else { as_inputs };
        let into_state = if problem.keeps_state { ALL } else { finer };
        let of =
            |series: &Series, computed| if series.form == Form::Feature { computed } else { exactly(series.dtype) };
        // A product of two pieces by two leaves out that of the smaller ones, unless an operand has a third.
        let least = if problem.keeps_state && problem.dtype == DType::F16 { ALL } else { 1 };
        Self {
            query: of(&pass.query, as_inputs),
            key: of(&pass.key, into_state).max(least),
            value: of(&pass.value, into_state),
            state: if pass.epilogue == PassEpilogue::StatisticsAndSlope { ALL } else { finer },
            scores: finer,
        }
    }
}

impl Problem {
    /// Whether its passes are those of the normalized form that the kernel's `FixedRecipe` describes.
    pub fn has_fixed_recipes(&self) -> bool {
        self.normalized && self.dtype.size() == 2 && !(self.keeps_state || self.reads_f32 || self.writes_f32)
    }
}
