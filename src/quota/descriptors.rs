//! Divides the OS's limit on open files, so that connections cannot keep children from starting,
//! nor children keep clients from connecting.

/// Pipes, and the handles by which a child and its guard are waited for.
const PER_CHILD: usize = 6;

/// Children may take half.
pub fn most_children() -> usize {
    limit() / 2 / PER_CHILD
}

/// A quarter is left for files, remote servers and the children that start next.
pub fn most_connections(children: usize) -> usize {
    (limit() / 4 * 3).saturating_sub(children * PER_CHILD).max(limit() / 4)
}

#[cfg(unix)]
fn limit() -> usize {
    use rustix::process::{Resource, getrlimit};
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

#[cfg(windows)]
fn limit() -> usize {
    usize::MAX
}
