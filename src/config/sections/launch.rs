//! The settings for starting a server or connecting to it.

use std::{
    convert::Infallible,
    path::{Component, Path, PathBuf, is_separator},
};

use anyhow::{Context, Result};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::config::{
    Mistake, OAuth, PROJECT_MARKER, Scope, Template, looks_secret, paths::expand_home,
    safe_to_quote,
};

/// How to start a server or connect to it.
///
/// `T` is the type of each value that may contain `${…}`. It is first the raw value from the file,
/// then a [`Template`], and finally a `String`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Launch<T> {
    Child(ChildLaunch<T>),
    Remote(RemoteLaunch<T>),
    Sysmon,
}

/// The settings of a server that runs as a child process.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ChildLaunch<T> {
    pub command: T,
    pub args: Vec<T>,
    pub env: Vec<(String, T)>,
    pub cwd: Option<T>,
    /// Name patterns for additional environment variables that the child inherits.
    pub inherit_env: Vec<String>,
    pub proxy: Option<T>,
    /// The config's folder, which is the base of relative paths.
    pub base: PathBuf,
}

/// The settings of a server that is reached over HTTP.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RemoteLaunch<T> {
    pub url: T,
    pub headers: Vec<(String, T)>,
    pub transport: Option<Transport>,
    pub proxy: Option<T>,
    pub oauth: Option<Box<OAuth<T>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    #[serde(alias = "streamable-http")]
    Http,
    Sse,
}

impl<T> Launch<T> {
    /// Returns every value that may contain `${…}`.
    pub fn values(&self) -> Vec<&T> {
        match self {
            Self::Child(ChildLaunch { command, args, env, cwd, proxy, .. }) => {
                let env = env.iter().map(|(_, value)| value);
                [command].into_iter().chain(args).chain(env).chain(cwd).chain(proxy).collect()
            }
            Self::Remote(RemoteLaunch { url, headers, proxy, oauth, .. }) => {
                let headers = headers.iter().map(|(_, value)| value);
                let oauth = oauth.iter().flat_map(|oauth| oauth.values());
                [url].into_iter().chain(headers).chain(proxy).chain(oauth).collect()
            }
            Self::Sysmon => Vec::new(),
        }
    }

    /// Converts each of [`Self::values`] with `f`.
    pub fn map<U>(&self, mut f: impl FnMut(&T) -> U) -> Launch<U> {
        let Ok(launch) = self.try_map(|value| Ok::<_, Infallible>(f(value)));
        launch
    }

    /// Converts each of [`Self::values`] with `f`, and stops at the first error.
    pub fn try_map<U, E>(&self, mut f: impl FnMut(&T) -> Result<U, E>) -> Result<Launch<U>, E> {
        let mut pairs = |pairs: &[(String, T)]| {
            pairs.iter().map(|(key, value)| Ok((key.clone(), f(value)?))).collect::<Result<_, E>>()
        };
        Ok(match self {
            Self::Child(child) => Launch::Child(ChildLaunch {
                env: pairs(&child.env)?,
                command: f(&child.command)?,
                args: child.args.iter().map(&mut f).collect::<Result<_, E>>()?,
                cwd: child.cwd.as_ref().map(&mut f).transpose()?,
                proxy: child.proxy.as_ref().map(&mut f).transpose()?,
                inherit_env: child.inherit_env.clone(),
                base: child.base.clone(),
            }),
            Self::Remote(remote) => Launch::Remote(RemoteLaunch {
                headers: pairs(&remote.headers)?,
                url: f(&remote.url)?,
                proxy: remote.proxy.as_ref().map(&mut f).transpose()?,
                transport: remote.transport,
                oauth: remote.oauth.as_ref().map(|it| it.try_map(f)).transpose()?.map(Box::new),
            }),
            Self::Sysmon => Launch::Sysmon,
        })
    }
}

impl Launch<Template> {
    /// Returns the name in each `${user:NAME}`.
    pub fn user_secrets(&self) -> impl Iterator<Item = &str> {
        self.values().into_iter().flat_map(Template::user_secrets)
    }

    /// Whether some value has `${project}`.
    pub fn uses_project(&self) -> bool {
        self.values().iter().any(|value| value.fill_with("").contains(PROJECT_MARKER))
    }

    /// Looks for a mistake in the use of credentials or of `${project}`.
    pub(super) fn find_mistake(&self, scope: Scope) -> Option<Mistake> {
        let destinations = match self {
            Self::Child(child) => [Some(&child.command), child.cwd.as_ref(), child.proxy.as_ref()],
            Self::Remote(remote) => [Some(&remote.url), remote.proxy.as_ref(), None],
            Self::Sysmon => return None,
        };
        if matches!(self, Self::Remote(_)) && self.uses_project() {
            return Some(("is remote, so ${project} does not apply", "remove it"));
        }
        if destinations.into_iter().flatten().any(|value| value.user_secrets().next().is_some()) {
            return Some((
                "has ${user:…} where a user could choose with it what runs, or where requests go",
                "use it only in `env`, `args`, `headers` and `oauth`",
            ));
        }
        if scope == Scope::Shared && self.user_secrets().next().is_some() {
            return Some((
                "is shared, so it cannot have each user's ${user:…}",
                "remove `scope`, or give everyone the same secret with ${NAME}",
            ));
        }
        let Self::Remote(RemoteLaunch { headers, oauth: Some(oauth), .. }) = self else {
            return None;
        };
        if headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization")) {
            return Some(("has both `oauth` and an Authorization header", "remove one of them"));
        }
        oauth.find_mistake()
    }
}

impl Launch<String> {
    /// Returns the values that look like credentials, judged by their names or their place in a
    /// URL.
    pub fn secrets(&self) -> Vec<String> {
        let mut named: Vec<(&str, &str)> = Vec::new();
        let pairs = match self {
            Self::Child(child) => {
                // An option is written as `--name value`, `name=value` or `name:value`.
                let is_flag = |arg: &str| arg.starts_with('-') && !arg.contains('=');
                let flagged = child.args.windows(2).filter(|pair| is_flag(&pair[0]));
                named.extend(flagged.map(|pair| (&*pair[0], &*pair[1])));
                named.extend(child.args.iter().filter_map(|arg| arg.split_once(['=', ':'])));
                &child.env
            }
            Self::Remote(remote) => &remote.headers,
            Self::Sysmon => return Vec::new(),
        };
        named.extend(pairs.iter().map(|(name, value)| (&**name, &**value)));

        let by_name = named.into_iter().filter(|(name, _)| looks_secret(name));
        // A credential may also appear without its scheme, such as `Bearer`.
        let words =
            by_name.flat_map(|(_, value)| [value, value.rsplit(' ').next().unwrap_or(value)]);
        let mut secrets: Vec<_> = words.map(str::to_owned).collect();
        secrets.extend(self.values().iter().flat_map(|value| secrets_in_url(value)));
        if let Self::Remote(RemoteLaunch { oauth: Some(oauth), .. }) = self {
            secrets.extend(oauth.credentials().cloned());
        }
        secrets
    }
}

/// Returns the parts of a URL that look like credentials. Text that is not a URL has none.
pub(crate) fn secrets_in_url(value: &str) -> Vec<String> {
    let Some(url) = Url::parse(value).ok().filter(Url::has_host) else { return Vec::new() };
    let is_random = |part: &str| part.len() >= 20 && part.contains(|c: char| c.is_ascii_digit());
    let parts = url.path().split('/').chain([url.username()]).filter(|part| is_random(part));
    let query = url.query_pairs().filter(|(key, value)| looks_secret(key) || is_random(value));
    parts.chain(url.password()).map(str::to_owned).chain(query.map(|pair| pair.1.into())).collect()
}

impl ChildLaunch<String> {
    /// The folder that the config makes the child run in: its `cwd`, or the config's own folder if
    /// it names a file there. Otherwise the child runs in its caller's folder. This reads the disk.
    pub fn configured_folder(&self) -> Option<PathBuf> {
        if let Some(cwd) = &self.cwd {
            return Some(self.base.join(expand_home(cwd)));
        }
        let is_beside_config = |word: &str| {
            let path = Path::new(word);
            // `.` and `..` exist everywhere, and mean the caller's folder.
            let has_name = path.components().any(|it| matches!(it, Component::Normal(_)));
            !path.has_root() && has_name && self.base.join(path).exists()
        };
        self.possible_paths().any(|word| is_beside_config(&word)).then(|| self.base.clone())
    }

    /// The paths of the files that `command` and `args` may name, outside the caller's folder.
    pub fn named_paths(&self) -> Vec<PathBuf> {
        let cwd = self.cwd.as_ref().map(|cwd| self.base.join(expand_home(cwd)));
        let in_folders = |word: String| {
            cwd.iter().chain([&self.base]).map(move |folder| folder.join(expand_home(&word)))
        };
        self.possible_paths().flat_map(in_folders).collect()
    }

    /// The words of `command` and `args` that may be paths.
    fn possible_paths(&self) -> impl Iterator<Item = String> {
        let command = Some(self.command.as_str()).filter(|it| it.contains(is_separator));
        let args = self.args.iter().map(|arg| match arg.split_once('=') {
            Some((option, value)) if option.starts_with('-') => value,
            _ => arg,
        });
        // `python -m NAME` runs `NAME.py` from its working folder.
        let modules = self.args.windows(2).filter(|pair| pair[0] == "-m");
        let modules = modules.map(|pair| format!("{}.py", pair[1]));
        command.into_iter().chain(args).map(String::from).chain(modules)
    }
}

impl RemoteLaunch<String> {
    /// Parses the URL and the headers. An error never quotes a value, which may contain a key.
    pub fn request_parts(&self) -> Result<(Url, HeaderMap)> {
        let url = Url::parse(&self.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("`url` is not a URL that starts with http:// or https://")?;
        let header = |(name, value): &(String, String)| {
            let shown = safe_to_quote(name);
            let invalid =
                || format!("the header `{shown}` has a character that headers cannot hold");
            let name = HeaderName::try_from(name).ok().with_context(invalid)?;
            let mut value = HeaderValue::try_from(value.trim()).ok().with_context(invalid)?;
            value.set_sensitive(true);
            Ok((name, value))
        };
        Ok((url, self.headers.iter().map(header).collect::<Result<_>>()?))
    }
}
