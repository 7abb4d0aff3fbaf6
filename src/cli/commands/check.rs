//! `mcpbay check`

use std::{process::ExitCode, time::Instant};

use clap::Args;
use futures_util::{StreamExt, stream::FuturesUnordered};
use indexmap::IndexSet;
use unicode_width::UnicodeWidthStr;

use super::{audit::overdue_warning, secret::UserOption, store::NOT_MOVED};
use crate::{
    app::key::{self, NEEDS_REPAIR},
    audit::Index,
    cli::{
        table::Table,
        terminal::{escape_indented, print_indented},
        with_gateway,
    },
    config::Location,
    endpoint::{auth::check_provider, http::Socket},
    environment,
    gateway::Gateway,
    identity::{Access, User, ViewSelector},
    policy,
    store::Database,
    upstream::Instance,
    wire::ListKind,
};

/// Validate the config, start every server, and say what to fix. Exits with 1 if anything failed
#[derive(Args, Default)]
pub(crate) struct Check {
    /// Check only these servers, and show only the warnings about them
    #[arg(value_name = "SERVER")]
    servers: Vec<String>,
    #[command(flatten)]
    user: UserOption,
}

impl Check {
    /// Whether something that concerns these servers is to be checked.
    fn covers(&self, servers: impl IntoIterator<Item: AsRef<str>>) -> bool {
        let is_named = |server: &str| self.servers.iter().any(|name| name == server);
        self.servers.is_empty() || servers.into_iter().any(|it| is_named(it.as_ref()))
    }

    pub(crate) async fn run(self, location: Location) -> anyhow::Result<ExitCode> {
        if !location.path.exists() && location.is_default {
            eprintln!("There is no {}, so sysmon alone is served.", location.path.display());
        }
        with_gateway(location, None, async |gateway, caller| {
            let name = self.user.name(&gateway.config.get())?.into();
            let user = User { name, ..caller.user().clone() };
            let access =
                |profile| Access { user: user.clone(), profile, ..caller.access().clone() };
            let selector = |profile| ViewSelector { access: access(profile), ..caller.selector };
            let bound = gateway.catalog.bind(&selector(None)).await?;
            self.servers.iter().try_for_each(|name| bound.view.config.server(name).map(drop))?;
            let instances = || bound.instances.iter().filter(|it| self.covers([&*it.backend.name]));
            // Each row is printed as soon as its server is ready, so the width must be known first.
            let widths = instances().map(|instance| instance.backend.name.width());
            let mut table = Table::new(&["failed".len(), widths.max().unwrap_or_default(), 0]);
            let (began, requester) = (Instant::now(), caller.requester());
            instances().for_each(|instance| gateway.catalog.listing_files(instance).expire_all());
            let start = async |instance| (instance, Instance::lease(instance, requester).await);
            let mut starts: FuturesUnordered<_> = instances().map(start).collect();
            let mut code = ExitCode::SUCCESS;
            while let Some((instance, started)) = starts.next().await {
                let (state, detail) = match started {
                    Ok(lease) => {
                        let listing = instance.listing();
                        let tools = listing.map_or(0, |it| it.items(ListKind::Tools).len());
                        let plural = if tools == 1 { "" } else { "s" };
                        let took = began.elapsed().as_secs_f32();
                        ("ok", format!("{}, {tools} tool{plural}, {took:.2} s", lease.revision))
                    }
                    Err(failure) => {
                        code = ExitCode::FAILURE;
                        ("failed", failure.to_string())
                    }
                };
                table.add([state, &instance.backend.name, &detail].map(escape_indented));
                table.flush()?;
                let missed = missed_variables(instance);
                if !missed.is_empty() {
                    print_indented(&format!(
                        "    It names variables that are set here and not passed on to it.\n\
                         fix: add inherit_env = {missed:?} to its settings"
                    ))?;
                }
            }

            let (mut warnings, mut errors) = (IndexSet::new(), IndexSet::new());
            if self.servers.is_empty() {
                errors = http_errors(gateway).await;
                warnings.extend(gateway.state.has_store_to_move().then(|| NOT_MOVED.to_owned()));
                // A store that cannot be read is already among the errors.
                let needs_repair = key::needs_repair(&gateway.state).await.unwrap_or(false);
                warnings.extend(needs_repair.then(|| NEEDS_REPAIR.to_owned()));
                warnings.extend(overdue_warning(&gateway.state, &bound.view.config.audit).await);
            }
            if bound.view.config.requires_auth() {
                let exposures = policy::exposures(&bound.view.config, gateway.state.dir());
                let covered = exposures.iter().filter(|(server, _)| self.covers([server]));
                errors.extend(covered.map(|(_, problem)| problem.to_string()));
            }
            let profiles = bound.view.config.profiles.keys().map(|name| Some(name.as_str().into()));
            for profile in [None].into_iter().chain(profiles) {
                let view = &gateway.catalog.bind(&selector(profile)).await?.view;
                let own = view.warnings().filter(|(server, _)| self.covers(*server));
                warnings.extend(own.map(|(_, warning)| warning));
                for (all, found) in [
                    (&view.unmatched_settings, &mut warnings),
                    (&view.unmatched_rules, &mut errors),
                ] {
                    let covered = all.iter().filter(|it| self.covers(&it.servers));
                    found.extend(covered.map(|it| it.problem.to_string()));
                }
            }
            let warnings = warnings.difference(&errors).map(|it| format!("warning {it}"));
            let failures = errors.iter().map(|error| format!("failed  {error}"));
            warnings.chain(failures).try_for_each(|line| print_indented(&line))?;
            Ok(if errors.is_empty() { code } else { ExitCode::FAILURE })
        })
        .await
    }
}

/// Finds what would keep `serve --http` from starting, or from letting anyone in.
async fn http_errors(gateway: &Gateway) -> IndexSet<String> {
    let config = gateway.config.get().clone();
    let socket = Socket::from_config(config.http.listen.0, &config);
    let mut errors = IndexSet::from_iter(socket.err().map(|error| format!("[http] {error:#}")));
    if let Some(oidc) = &config.oidc {
        let error = check_provider(&oidc.provider).await.err();
        errors.extend(error.map(|error| format!("[http.oidc] the identity provider: {error:#}")));
    }
    let (database, index) = (Database::new(&gateway.state), Index::new(&gateway.state));
    for checked in [database.check().await, index.check().await] {
        errors.extend(checked.err().map(|error| format!("[store] {error:#}")));
    }
    errors
}

/// Returns the environment variables that a child mentions on its stderr, and that are set here but
/// not passed to it. A host that passes on its whole environment would have given them to it.
fn missed_variables(instance: &Instance) -> Vec<String> {
    let Some(child) = instance.backend.child() else { return Vec::new() };
    let stderr = instance.stderr().join("\n");
    let words: Vec<_> = stderr.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect();
    // Python's settings classes name a variable in lower case.
    let is_named = |name: &str| {
        words.contains(&name)
            || name.contains('_') && words.iter().any(|word| word.eq_ignore_ascii_case(name))
    };
    let passed = environment::inherited(&environment::current(), &child.inherit_env);
    let is_missed = |name: &String| {
        let is_set = child.env.iter().any(|(set, _)| environment::key(set) == *name);
        name.len() > 3 && is_named(name) && !is_set && !passed.contains_key(name)
    };
    environment::inherited(&environment::current(), &["*".into()])
        .into_keys()
        .filter(is_missed)
        .collect()
}
