//! Divides the OS limit on open files between child processes and client connections, so that
//! neither can use them all.

/// The descriptors that one child needs: its pipes, and the handles to wait for it and for its
/// guard process.
const PER_CHILD: usize = 6;

/// Returns the maximum number of children. They may use half of the descriptors.
pub(crate) fn max_children() -> usize {
    limit() / 2 / PER_CHILD
}

/// Returns the maximum number of client connections. A quarter of the descriptors is left for
/// files, remote servers and children that start later.
pub(crate) fn max_connections(children: usize) -> usize {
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
