//! Finds servers through which a user could reach the gateway's files, or those of other users.
//!
//! Children run under the gateway's own OS account, so file permissions do not stop them.

use std::path::Path;

use super::paths::resolved;
use crate::config::{ChildLaunch, Config, Problem, Template, paths::expand_home};

/// Replaces `${user_dir}` and `${user:NAME}` in a value. No real path contains this character.
const USER_VALUE_MARKER: &str = "\0";

/// Returns the name and the problem of each child server that is given a path that contains the
/// config, the state folder, the TLS key or all users' folders.
pub(crate) fn exposures<'c>(config: &'c Config, state: &Path) -> Vec<(&'c str, Problem)> {
    let key = config.http.tls.as_ref().map(|tls| tls.files(&config.source).1);
    let protected = [
        (Some(&*config.source.path), "the config"),
        (Some(state), "the state folder"),
        (key.as_deref(), "the TLS key"),
    ];
    // Both a link and its target are protected, because replacing the link replaces the file.
    let protected = protected.into_iter().filter_map(|(path, what)| {
        let path = path?;
        Some([(resolved(path)?, what), (resolved(path.parent()?)?.join(path.file_name()?), what)])
    });
    let protected: Vec<_> = protected.flatten().collect();
    let users = resolved(&state.join("users"));

    let exposure = |child: &ChildLaunch<Template>| {
        let fill = |value: &Template| value.fill_with(USER_VALUE_MARKER);
        let cwd = child.base.join(expand_home(&child.cwd.as_ref().map(fill).unwrap_or_default()));
        let values = child.args.iter().chain(child.env.iter().map(|(_, value)| value));
        let values: Vec<_> = values.map(fill).collect();
        // A path may be part of a value, as in `--root=/srv` or `/srv:/data:ro`.
        let words = values.iter().flat_map(|it| it.split(['=', ':', ',', ';']).chain([&**it]));
        let words = words.filter(|word| !word.is_empty() && !word.contains(USER_VALUE_MARKER));
        let paths = words.map(|word| cwd.join(expand_home(word)));
        paths.chain(child.cwd.is_some().then(|| cwd.clone())).find_map(|path| {
            let path = resolved(&path)?;
            let what = match protected.iter().find(|(protected, _)| protected.starts_with(&path)) {
                Some((_, what)) => what,
                None => (users.as_ref() == Some(&path)).then_some("every user's files")?,
            };
            Some(format!("is given {}, which holds {what}", path.display()))
        })
    };
    let problems = config.servers.iter().filter_map(|server| {
        let what = format!("server `{}` {}", server.name(), exposure(server.backend.child()?)?);
        let fix = "give it a folder of its own, or ${user_dir}";
        Some((server.name(), config.source.problem(server.offset, what, fix)))
    });
    problems.collect()
}
