//! Checks whether a path in an argument stays within a folder.

use std::{
    fs, io,
    path::{Component, Path, PathBuf, is_separator},
};

const MAX_PATH_LEN: usize = 4096;

/// Whether the path `text` stays within `folder`, in every way that a server might interpret it.
/// Symbolic links can be checked only if the server `is_local`.
pub(crate) fn is_under(text: &str, folder: &Path, is_local: bool) -> bool {
    if !is_plain(text) {
        return false;
    }
    let (written, folder) = (Path::new(text), normalized(folder));
    let path = normalized(written);
    if !is_local {
        return path.starts_with(folder);
    }
    let Some(real_folder) = resolved(&folder) else { return false };
    let stays = |path: &Path| resolved(path).is_some_and(|real| real.starts_with(&real_folder));
    // Some servers drop `link/..` from the text, and others let the OS follow the link first.
    (path.starts_with(&folder) || path.starts_with(&real_folder))
        && stays(&path)
        && (path == written || stays(written))
}

/// Whether the path means the same to a server that trims, unquotes or decodes it.
fn is_plain(text: &str) -> bool {
    let may_become_parent =
        |part: &str| part != ".." && part.contains("..") && !part.contains(char::is_alphanumeric);
    let is_encoded = |(at, _): (usize, &str)| {
        let digits = text.get(at + 1..at + 3).unwrap_or_default();
        ["2e", "2f", "5c", "00"].iter().any(|code| digits.eq_ignore_ascii_case(code))
    };
    text.len() <= MAX_PATH_LEN
        && Path::new(text).has_root()
        && !text.ends_with(|c: char| c.is_whitespace() || matches!(c, '"' | '\''))
        && !text.contains(|c: char| c.is_control() || c == '\\' && !is_separator(c))
        && !text.split(is_separator).any(may_become_parent)
        && !text.match_indices('%').any(is_encoded)
}

/// Removes `.` and `..` from a path, without reading the disk.
fn normalized(path: &Path) -> PathBuf {
    walk(path, |_| Some(())).unwrap_or_default()
}

/// Resolves every symbolic link in `path`, whose last components need not exist. Returns `None` if
/// the result is uncertain, as for a dangling link, through which a server would create a file.
pub(crate) fn resolved(path: &Path) -> Option<PathBuf> {
    // The length of a prefix of the path that does not exist. Nothing below it can be a link.
    let mut missing_at = None;
    walk(path, |so_far| {
        use io::ErrorKind::{NotADirectory, NotFound};
        let parent = so_far.parent().map_or(0, |parent| parent.as_os_str().len());
        if missing_at.is_some_and(|missing| parent >= missing) {
            return Some(());
        }
        missing_at = None;
        match fs::symlink_metadata(&so_far) {
            Ok(found) if found.is_symlink() => *so_far = dunce::canonicalize(&so_far).ok()?,
            Ok(_) => {}
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {
                missing_at = Some(so_far.as_os_str().len())
            }
            Err(_) => return None,
        }
        Some(())
    })
}

/// Rebuilds `path` one component at a time. `visit` is called after each name, and may replace the
/// path so far.
fn walk(path: &Path, mut visit: impl FnMut(&mut PathBuf) -> Option<()>) -> Option<PathBuf> {
    let mut so_far = PathBuf::with_capacity(path.as_os_str().len());
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(so_far.pop()),
            Component::Prefix(_) | Component::RootDir => so_far.push(component),
            Component::Normal(name) => {
                so_far.push(name);
                visit(&mut so_far)?;
            }
        }
    }
    Some(so_far)
}
