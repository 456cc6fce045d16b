//! One sequence of a call on the CPU: where its tokens lie, their positions, and which keys each query sees.

use super::params::{Attention, Lengths};
use std::ops::Range;

/// Where a sequence lies along the token axis.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: i64,
    pub length: i64,
}

impl Lengths {
    /// # Safety
    /// The arrays are NULL, or have this sequence in host memory.
    pub unsafe fn span(&self, sequence: i64) -> Span {
        let at = |values: *const i32, index: i64| *values.add(index as usize);
        let mut start = 0;
        let mut length = self.longest;
        if !self.starts.is_null() {
            start = at(self.starts, sequence).clamp(0, self.total);
            length = length.min(at(self.starts, sequence + 1).clamp(start, self.total) - start);
        }
        if !self.lengths.is_null() {
            length = at(self.lengths, sequence).clamp(0, length);
        }
        Span { start: start.into(), length: length.into() }
    }
}

/// A query, by its place in `[sequence, head, token]`.
#[derive(Clone, Copy)]
pub struct Query {
    pub sequence: i64,
    pub head: i64,
    pub token: i64,
    /// Among its sequence's keys.
    pub position: i64,
}

#[derive(Clone, Copy)]
pub struct Sequence<'a> {
    a: &'a Attention,
    pub index: i64,
    pub queries: Span,
    pub keys: Span,
    /// Its rows of the tree mask, or nothing if that does not apply to it.
    tree: &'a [u32],
}

impl<'a> Sequence<'a> {
    /// # Safety
    /// The call has this sequence, and its lengths and tree mask are in host memory.
    pub unsafe fn of(a: &'a Attention, index: i64) -> Self {
        let queries = a.queries.span(index);
        let words = i64::from(a.tree.words);
        let first = if a.queries.starts.is_null() { index * queries.length } else { queries.start };
        let tree = match (1..=32 * words).contains(&queries.length) {
            true => {
                std::slice::from_raw_parts(a.tree.bits.add((first * words) as usize), (queries.length * words) as _)
            }
            false => &[],
        };
        Self { a, index, queries, keys: a.keys.span(index), tree }
    }

    /// The keys before the first query's own, which can be fewer than none.
    fn prefix(&self) -> i64 {
        self.keys.length - self.queries.length
    }

    fn tree_word(&self, token: i64, word: i64) -> u32 {
        self.tree[(token * i64::from(self.a.tree.words) + word) as usize]
    }

    pub fn key_position(&self, key: i64) -> i64 {
        let token = key - self.prefix();
        if self.tree.is_empty() || token < 0 {
            return key;
        }
        let count =
            |first: i64| (self.tree_word(token, first / 32) << (first + 32 - self.queries.length).max(0)).count_ones();
        let path: u32 = (0..self.queries.length).step_by(32).map(count).sum();
        self.prefix() + i64::from(path.max(1)) - 1
    }

    pub fn query(&self, head: i64, token: i64) -> Query {
        Query { sequence: self.index, head, token, position: self.key_position(self.prefix() + token) }
    }

    /// The positions that the window and the chunk let a query see.
    fn positions(&self, Query { position, .. }: Query) -> Range<i64> {
        let start = position - i64::from(self.a.window_left);
        let end = if self.tree.is_empty() { position + i64::from(self.a.window_right) + 1 } else { i64::MAX };
        match i64::from(self.a.chunk) {
            0 => start..end,
            _ if position < 0 => 0..0,
            chunk => start.max(position / chunk * chunk)..end.min((position / chunk + 1) * chunk),
        }
    }

    /// The keys that a query sees, but for those that [`Self::hidden_by_tree`] gives.
    pub fn visible(&self, query: Query) -> Range<i64> {
        let Range { start, end } = self.positions(query);
        match self.tree {
            [] => start.max(0)..end.min(self.keys.length),
            _ => start.min(self.prefix()).max(0)..self.keys.length,
        }
    }

    /// Those of these keys that are the tree's, and that its mask or their positions hide from a query.
    pub fn hidden_by_tree(self, query: Query, keys: Range<i64>) -> impl Iterator<Item = i64> {
        let first = if self.tree.is_empty() { keys.end } else { keys.start.max(self.prefix()) };
        (first..keys.end).filter(move |&key| {
            let bit = key - self.prefix();
            let is_set = self.tree_word(query.token, bit / 32) >> (bit % 32) & 1 == 1;
            !(is_set && self.positions(query).contains(&self.key_position(key)))
        })
    }
}
