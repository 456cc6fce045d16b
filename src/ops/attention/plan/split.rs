//! Split-KV, and whether the host or the GPU orders the work.

use super::{Choice, Kernel, Plan, WorkspaceBytes, whole_lines};
use crate::base::extent::ceil_div;
use crate::base::{DType, Verdict};
use crate::ops::attention::params::*;
use crate::ops::attention::problem::Problem;
use crate::runtime::Device;

/// No multiprocessor's resident CTAs hold more rows than this, which also bounds a schedule's partial results.
const MAX_RESIDENT_ROWS: i64 = 256;
/// Fewer keys are not worth a CTA.
const MIN_KEYS_PER_SPLIT: i64 = 128;
/// Tall tiles have more results to merge, so a split also needs this many keys for each of its rows.
const MIN_KEYS_PER_SPLIT_ROW: i64 = 4;
/// Up to here a second kernel, to schedule or to merge, costs more than it evens out.
const SHORT_CONTEXT: i64 = 2048;
/// The part of L2 that keys and values can count on.
const CACHED_BYTES: i64 = 16 << 20;
/// From here on, starting a causal mask's longest tiles first saves more than the schedule's kernel costs.
const MIN_TRIANGULAR_WAVES: i64 = 8;

impl Problem {
    /// A row's floats in the splits' results.
    pub fn partial_width(&self) -> i64 {
        ceil_div(self.value_dim, 8) * 8
    }

    pub fn is_uneven(&self) -> bool {
        self.ragged && self.sequences > 1
    }

    /// A slot has its output and two statistics.
    fn slot_bytes(&self) -> i64 {
        DType::F32.size() * (self.partial_width() + 2)
    }

    fn max_splits(&self) -> i64 {
        let whole = self.is_strict() || self.batch_invariant;
        if whole { 1 } else { (self.visible_keys / MIN_KEYS_PER_SPLIT).clamp(1, MAX_SPLITS.into()) }
    }

    fn max_slots(&self, device: &Device) -> i64 {
        let slots = (self.queries.all * self.heads()).saturating_mul(self.max_splits());
        if self.max_splits() > 1 { slots.min(MAX_RESIDENT_ROWS * device.multiprocessors) } else { 0 }
    }

    /// The entries, with one for the totals, and the counter.
    fn schedule_bytes(&self) -> i64 {
        let entries = self.sequences.min(MAX_SCHEDULED_SEQUENCES.into()) + 1;
        whole_lines(entries * size_of::<Scheduled>() as i64 + DType::I32.size())
    }
}

impl Kernel {
    fn is_persistent(self) -> bool {
        matches!(self, Self::Plain | Self::Options | Self::Strict | Self::Fast | Self::Wide)
    }

    /// The waves of work items that a schedule's splits may add. A kernel that is not persistent has a CTA for each
    /// possible item, and even an empty one takes time.
    fn max_extra_waves(self) -> i64 {
        if self.is_persistent() { 8 } else { 2 }
    }
}

/// Completes a plan. `workspace` has what the solver cannot do without.
pub fn plan(problem: &Problem, device: &Device, mut choice: Choice, mut workspace: WorkspaceBytes) -> Verdict<Plan> {
    let spare = problem.workspace - workspace.total();
    if spare < 0 {
        return Err("the workspace cannot hold its copies of the inputs");
    }
    let Choice { kernel, tiling, resident, .. } = choice;
    let tiles = problem.tiles_at(problem.typical_queries(), &tiling);
    let rows = (problem.typical_queries() * i64::from(tiling.pack)).min(tiling.rows.into());
    let min_keys = MIN_KEYS_PER_SPLIT.max(MIN_KEYS_PER_SPLIT_ROW * rows);
    let worthwhile = problem.max_splits().min(problem.visible_keys / min_keys).max(1);
    let slots_in = |bytes: i64| (bytes / problem.slot_bytes()).min(problem.max_slots(device));
    let is_short = problem.visible_keys <= SHORT_CONTEXT;

    // The GPU schedules from lengths that differ, if the work is long or takes persistent CTAs several turns.
    let exceeds = |waves: i64| kernel.is_persistent() && tiles > waves * resident;
    let uneven = (problem.is_uneven() && (!is_short || exceeds(1)))
        || (problem.triangular && !is_short && exceeds(MIN_TRIANGULAR_WAVES));
    let countable = problem.sequences <= MAX_SCHEDULED_SEQUENCES.into()
        && problem.tiles_at(problem.queries.longest, &tiling) < i64::from(i32::MAX / 2);
    if uneven && countable && spare >= problem.schedule_bytes() {
        workspace.schedule = problem.schedule_bytes();
        let slots = if worthwhile > 1 { slots_in(spare - workspace.schedule) } else { 0 };
        workspace.partials = slots * problem.slot_bytes();
        let key_bytes = problem.kv_dtype.size() * (problem.head_dim + problem.value_dim);
        let limits = ScheduleLimits {
            resident: resident as i32,
            min_keys_per_split: min_keys as i32,
            slots: slots as i32,
            extra_items: if slots > 0 { (kernel.max_extra_waves() * resident) as i32 } else { 0 },
            cached_keys: (CACHED_BYTES / key_bytes.max(1)) as i32,
        };
        return Ok(Plan { choice, splits: 1, schedule: Some(limits), slots, workspace });
    }

    // Otherwise all tiles are split alike, to fill the GPU. Kernels that have PDL were compiled with clusters too.
    let wanted = (resident / tiles.max(1)).clamp(1, worthwhile);
    let slots_per_split = problem.queries.all * problem.heads();
    let splits = wanted.min(slots_in(spare) / slots_per_split.max(1)).max(1);
    let has_clusters = kernel == Kernel::Decode && device.hopper && device.pdl;
    let in_cluster = wanted.min(DECODE_MAX_CLUSTER.into());
    if has_clusters && (is_short || splits < in_cluster) {
        choice.block.cluster = in_cluster as u32;
        return Ok(Plan { choice, splits: in_cluster, schedule: None, slots: 0, workspace });
    }
    let slots = if splits > 1 { splits * slots_per_split } else { 0 };
    workspace.partials = slots * problem.slot_bytes();
    Ok(Plan { choice, splits, schedule: None, slots, workspace })
}

/// What a schedule and split-KV can take, for this problem and any smaller one.
pub fn most_workspace(problem: &Problem, device: &Device) -> i64 {
    let schedule = if problem.is_uneven() || problem.triangular { problem.schedule_bytes() } else { 0 };
    schedule + problem.max_slots(device) * problem.slot_bytes()
}
