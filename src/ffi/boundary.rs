//! The boundary that every export with a status runs behind. No panic and no `Error` gets past it.

use super::status::{MXP_OK, mxp_status, record};
use crate::base::Result;
use crate::runtime::{current_call, panics, switches};

/// Runs the body of the export `name`.
pub(super) fn guard(name: &'static str, body: impl FnOnce() -> Result<()>) -> mxp_status {
    let Err(error) = panics::contain(name, body) else { return MXP_OK };
    current_call::run_as(name, || switches::log(format_args!("failed: {error}")));
    record(name, &error)
}
