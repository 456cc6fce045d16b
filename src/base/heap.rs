//! Allocation that gives `Status::OutOfMemory`, where `collect` and `vec!` abort.

use super::error::Result;

/// An empty list with room for `count` items, which `what` names in the plural.
pub fn with_capacity<T>(count: usize, what: &str) -> Result<Vec<T>> {
    let mut list = Vec::new();
    ensure!(list.try_reserve_exact(count).is_ok(), OutOfMemory, "the host cannot allocate a list of {count} {what}");
    Ok(list)
}

/// `item(0..count)`, up to the first failure. The list grows as it fills, so an item's error comes before any about a
/// count that is absurd.
pub fn try_list<T>(count: usize, what: &str, mut item: impl FnMut(usize) -> Result<T>) -> Result<Vec<T>> {
    const FIRST_CAPACITY: usize = 1024;
    let mut list = with_capacity(count.min(FIRST_CAPACITY), what)?;
    for index in 0..count {
        let next = item(index)?;
        ensure!(list.try_reserve(1).is_ok(), OutOfMemory, "the host cannot allocate a list of {count} {what}");
        list.push(next);
    }
    Ok(list)
}
