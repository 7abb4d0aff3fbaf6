//! `mcpbay check`

use std::{
    io::{self, Write},
    process::ExitCode,
    time::Instant,
};

use clap::Args;
use futures_util::{StreamExt, stream::FuturesUnordered};
use indexmap::IndexSet;
use unicode_width::UnicodeWidthStr;

use super::{
    audit::overdue,
    key::{self, NEEDS_REPAIR},
    secret::Whose,
    store::NOT_MOVED,
    text, with_gateway,
};
use crate::{
    audit::Index,
    config::{Launch, Location},
    endpoint::http::{Socket, auth::check_provider},
    gateway::Gateway,
    policy,
    store::Database,
    upstream::{Instance, User, Viewpoint, environment},
    wire::ListKind,
};

/// Validate the config, start every server, and say what to fix. Exits with 1 if anything failed
#[derive(Args, Default)]
pub struct Check {
    #[command(flatten)]
    whose: Whose,
}

impl Check {
    pub async fn run(self, location: Location) -> anyhow::Result<ExitCode> {
        if !location.path.exists() && location.is_default {
            eprintln!("There is no {}, so sysmon alone is served.", location.path.display());
        }
        with_gateway(location, None, async |gateway, caller| {
            let say = |line: String| writeln!(io::stdout(), "{}", text::indented(&line));
            let name = self.whose.name(&gateway.catalog.config())?.into();
            let viewpoint = Viewpoint {
                user: User { name, ..caller.access.user.clone() },
                ..caller.viewpoint()
            };
            let seat = gateway.catalog.seat(&viewpoint).await?;
            let width = seat
                .instances
                .iter()
                .map(|instance| instance.backend.name.width())
                .max()
                .unwrap_or_default();
            let (began, patron) = (Instant::now(), caller.patron());
            let starts = seat
                .instances
                .iter()
                .map(|instance| async move { (instance, instance.lease(patron).await) });
            let mut starts: FuturesUnordered<_> = starts.collect();
            let mut code = ExitCode::SUCCESS;
            while let Some((instance, started)) = starts.next().await {
                let name = &instance.backend.name;
                let name = format!("{name}{}", " ".repeat(width - name.width()));
                match started {
                    Ok(lease) => {
                        let tools = instance
                            .listing()
                            .map_or(0, |listing| listing.items(ListKind::Tools).len());
                        let (plural, took) =
                            (if tools == 1 { "" } else { "s" }, began.elapsed().as_secs_f32());
                        say(format!(
                            "ok      {name}  {}, {tools} tool{plural}, {took:.2} s",
                            lease.revision
                        ))?;
                    }
                    Err(failure) => {
                        code = ExitCode::FAILURE;
                        say(format!("failed  {name}  {failure}"))?;
                    }
                }
                let missed = missed_variables(instance);
                if !missed.is_empty() {
                    say(format!(
                        "    It names variables that are set here and not passed on to it.\n\
                         fix: add inherit_env = {missed:?} to its settings"
                    ))?;
                }
            }

            let (mut remarks, mut faults) = (IndexSet::new(), team_faults(gateway).await);
            remarks.extend(gateway.state.has_store_to_move().then(|| NOT_MOVED.to_owned()));
            // A store that cannot be read is among the faults already.
            let needs_repair = key::needs_repair(&gateway.state).await.unwrap_or(false);
            remarks.extend(needs_repair.then(|| NEEDS_REPAIR.to_owned()));
            remarks.extend(overdue(&gateway.state, &seat.view.config.audit).await);
            let profiles = seat.view.config.profiles.keys().map(|name| Some(name.as_str().into()));
            for profile in [None].into_iter().chain(profiles) {
                let viewpoint = Viewpoint { profile, ..viewpoint.clone() };
                let view = &gateway.catalog.seat(&viewpoint).await?.view;
                remarks.extend(view.remarks().map(|(_, remark)| remark));
                faults.extend(view.idle_rules.iter().map(ToString::to_string));
            }
            remarks.difference(&faults).try_for_each(|remark| say(format!("warning {remark}")))?;
            faults.iter().try_for_each(|fault| say(format!("failed  {fault}")))?;
            Ok(if faults.is_empty() { code } else { ExitCode::FAILURE })
        })
        .await
    }
}

/// What would keep `serve --http` from starting, from letting anyone in, or from being safe.
async fn team_faults(gateway: &Gateway) -> IndexSet<String> {
    let config = gateway.catalog.config().clone();
    let socket = Socket::plan(config.http.listen.0, &config);
    let mut faults = IndexSet::from_iter(socket.err().map(|error| format!("[http] {error:#}")));
    if let Some(oidc) = &config.oidc {
        let error = check_provider(&oidc.provider).await.err();
        faults.extend(error.map(|error| format!("[http.oidc] the identity provider: {error:#}")));
    }
    let (vault, index) = (Database::new(&gateway.state), Index::new(&gateway.state));
    for checked in [vault.check().await, index.check().await] {
        faults.extend(checked.err().map(|error| format!("[store] {error:#}")));
    }
    if config.requires_auth() {
        let exposures = policy::exposures(&config, gateway.state.dir());
        faults.extend(exposures.iter().map(ToString::to_string));
    }
    faults
}

/// The variables that a child complains of, and would get from a host that passes everything on.
fn missed_variables(instance: &Instance) -> Vec<String> {
    let Ok(Launch::Child(child)) = &instance.backend.launch else { return Vec::new() };
    let stderr = instance.stderr.lines().join("\n");
    let words: Vec<_> = stderr.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect();
    // Python's settings classes name a variable in lower case.
    let is_named = |name: &str| {
        words
            .iter()
            .any(|word| *word == name || name.contains('_') && word.eq_ignore_ascii_case(name))
    };
    let passed = environment::inherited(&child.inherit_env);
    let is_missed = |name: &String| {
        let is_set = child.env.iter().any(|(set, _)| environment::key(set) == *name);
        name.len() > 3 && is_named(name) && !is_set && !passed.contains_key(name)
    };
    environment::inherited(&["*".into()]).into_keys().filter(is_missed).collect()
}
