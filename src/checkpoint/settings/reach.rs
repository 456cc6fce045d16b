//! The settings that are not understood, and which weights they refuse.

use crate::base::{Error, Result};
use std::fmt::{Arguments, Display};
use std::path::Path;

/// The weights that a setting may change. Each takes in those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Reach {
    Quantized,
    Matrices,
    Everything,
}

/// The first of the settings that are not understood and reach furthest.
#[derive(Default)]
pub struct Refusal(Option<(Reach, Error)>);

impl Refusal {
    pub fn add(&mut self, file: &Path, reach: Reach, key: &str, value: impl Display, why: Arguments) {
        if self.0.as_ref().is_none_or(|(earlier, _)| *earlier < reach) {
            self.0 = Some((reach, error!(Unsupported, "{}: key '{key}' is {value}; {why}", file.display())));
        }
    }

    /// Fails if it reaches this far.
    pub fn check(&self, needed: Reach) -> Result<()> {
        match &self.0 {
            Some((reach, error)) if *reach >= needed => Err(error.clone()),
            _ => Ok(()),
        }
    }
}
