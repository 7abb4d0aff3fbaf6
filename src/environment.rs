//! The environment of a child. The gateway's own environment holds every server's secrets, so a
//! child inherits only the variables on an allow-list.

use std::{collections::BTreeMap, env, ffi::OsString, sync::LazyLock};

use wildmatch::WildMatch;

use crate::{
    config::{ChildLaunch, looks_secret},
    http_client::NO_PROXY,
};

/// Case-insensitive patterns of the inherited names. A name that looks like a credential is
/// withheld even if it matches.
const INHERITED: &str = "
    PATH HOME USER LOGNAME SHELL TERM TZ TMPDIR TEMP TMP XDG_*
    LANG LANGUAGE LC_* __CF_USER_TEXT_ENCODING
    DISPLAY WAYLAND_DISPLAY XAUTHORITY DBUS_SESSION_BUS_ADDRESS
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY NODE_USE_ENV_PROXY
    SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS NODE_USE_SYSTEM_CA
    REQUESTS_CA_BUNDLE CURL_CA_BUNDLE
    UV_* PIP_* NPM_CONFIG_* BUN_* COREPACK_* NVM_* FNM_* VOLTA_HOME PNPM_HOME PYENV_* ASDF_* MISE_*
    PYTHONUTF8 PYTHONIOENCODING JAVA_HOME DOTNET_ROOT GOPROXY HF_ENDPOINT PLAYWRIGHT_BROWSERS_PATH
    PLAYWRIGHT_DOWNLOAD_HOST PLAYWRIGHT_*_DOWNLOAD_HOST PUPPETEER_DOWNLOAD_BASE_URL
    APPDATA LOCALAPPDATA PROGRAMDATA PROGRAMFILES* PROGRAMW6432 COMMONPROGRAM* ALLUSERSPROFILE
    PUBLIC USERPROFILE USERNAME USERDOMAIN HOMEDRIVE HOMEPATH COMPUTERNAME OS PROCESSOR_*
    NUMBER_OF_PROCESSORS SYSTEMROOT SYSTEMDRIVE WINDIR COMSPEC PATHEXT PSMODULEPATH";

/// Inherited names that choose an account, a cluster or a set of packages. Hosts that differ in one
/// of them do not share a child.
const MUST_MATCH: &str = "
    VIRTUAL_ENV CONDA_PREFIX CONDA_DEFAULT_ENV KUBECONFIG AWS_PROFILE AWS_REGION AWS_DEFAULT_REGION
    AWS_CONFIG_FILE CLOUDSDK_CONFIG AZURE_CONFIG_DIR CLAUDE_PROJECT_DIR
    DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG DOCKER_TLS DOCKER_TLS_VERIFY DOCKER_CERT_PATH";

/// The way to the SSH keys of whoever started the gateway. The members of a team must not get it.
pub(crate) const SSH_AGENT: &str = "SSH_AUTH_SOCK";

/// A process's variables, by their [`key`].
pub(crate) type Variables = BTreeMap<String, OsString>;

const PROXY_VARIABLES: [&str; 6] =
    ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"];

/// Normalizes the name of a variable. Windows ignores its case.
pub(crate) fn key(name: &str) -> String {
    if cfg!(windows) { name.to_uppercase() } else { name.to_owned() }
}

/// Whether every child inherits the variable of this name.
pub(crate) fn is_public(name: &str) -> bool {
    static PATTERNS: LazyLock<Vec<WildMatch>> = LazyLock::new(|| {
        let names = INHERITED.split_whitespace().chain(MUST_MATCH.split_whitespace());
        names.map(WildMatch::new_case_insensitive).collect()
    });
    PATTERNS.iter().any(|pattern| pattern.matches(name)) && !looks_secret(name)
}

/// The variables of this process.
pub(crate) fn current() -> Variables {
    env::vars_os().filter_map(|(name, value)| Some((key(name.to_str()?), value))).collect()
}

/// Those of `variables` that a child with this `inherit_env` gets.
pub(crate) fn inherited(variables: &Variables, inherit_env: &[String]) -> Variables {
    select(variables, inherit_env, is_public)
}

/// Those of `variables` that must be equal for two hosts to share a child with this `inherit_env`.
pub(crate) fn must_match(variables: &Variables, inherit_env: &[String]) -> Variables {
    select(variables, inherit_env, |name| MUST_MATCH.split_whitespace().any(|it| it == name))
}

fn select(variables: &Variables, inherit_env: &[String], always: fn(&str) -> bool) -> Variables {
    let asked_for: Vec<_> = inherit_env.iter().map(|name| WildMatch::new(&key(name))).collect();
    let is_selected = |name: &str| {
        // The gateway's own variables include its master key, so not even `*` matches them.
        always(name)
            || asked_for.iter().any(|pattern| pattern.matches(name)) && !name.starts_with("MCPBAY_")
    };
    let selected = variables.iter().filter(|(name, _)| is_selected(name));
    selected.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Returns a child's whole environment: what it has `inherited`, its proxy, and its `env`.
pub(crate) fn for_child(launch: &ChildLaunch<String>, inherited: Variables) -> Variables {
    let mut environment = inherited;
    if let Some(proxy) = &launch.proxy {
        environment.retain(|name, _| !PROXY_VARIABLES.contains(&name.as_str()));
        if proxy != NO_PROXY {
            environment.extend(PROXY_VARIABLES.map(|name| (key(name), proxy.into())));
            environment.entry(key("NO_PROXY")).or_insert("localhost,127.0.0.1,::1".into());
        }
    }
    environment.extend(launch.env.iter().map(|(name, value)| (key(name), value.into())));
    environment
}
