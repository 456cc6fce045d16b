//! What all operations share: the one call sequence, buffers, solvers, and the parts that several families have.

pub mod activation;
mod buffer;
pub mod epilogue;
pub mod kv_cache;
mod operation;
pub mod rows;
mod solver;
mod values;

pub use buffer::overlap::check_disjoint;
pub use buffer::{Buffer, Loan};
#[cfg(feature = "cuda")]
pub use operation::GpuRun;
pub use operation::{Call, CpuRun, Operation, Query};
pub use solver::{CpuSolver, GpuSolver, Planner, Solvers, always};
pub use values::Values;
