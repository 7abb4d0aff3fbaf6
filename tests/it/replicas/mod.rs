//! Replicas behind nginx, on PostgreSQL. These need `initdb`, `postgres`, `psql` and `nginx` on the
//! path, so they run only when asked to: `cargo test replicas -- --ignored`.

mod outages;
mod programs;
mod release;
mod sharing;
mod store;

use std::collections::HashMap;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Child;

use self::programs::{Nginx, Postgres, free_port};
use crate::support::*;

const KEY: &str = "a key of more than thirty-two characters";
const USERS: usize = 8;

/// The replicas share the sandbox's config and puppets, and each has a state folder of its own.
/// Commands run on one more machine, which serves nothing.
struct Cluster {
    replicas: Vec<Replica>,
    nginx: Nginx,
    postgres: Postgres,
    sandbox: Sandbox,
}

struct Replica {
    port: u16,
    process: Child,
}

impl Cluster {
    /// Each user's token is their name, `u0` and so on. `u0` is an administrator.
    async fn start(servers: &str) -> Self {
        let mut sandbox = Sandbox::new();
        sandbox.env("MCPBAY_KEY", KEY);
        let (postgres, ports) = (Postgres::create().await, [(); 3].map(|()| free_port()));
        let nginx = Nginx::start(ports).await;
        let users = (0..USERS).map(|user| {
            let hash = token_hash(&format!("u{user}"));
            format!("[users.u{user}]\ntoken_sha256 = '{hash}'\nadmin = {}\n", user == 0)
        });
        sandbox.configure(&format!(
            "store.url = '{}'\nhttp.public_url = '{}'\n{servers}\n{}{}",
            postgres.url(),
            nginx.origin,
            sandbox.puppet("p", json!({ "legacy": "2025-06-18" })),
            String::from_iter(users),
        ));
        // All at once, on a database that is still empty.
        let replicas = join_all(ports.map(|port| Replica::start(&sandbox, port))).await;
        Self { replicas, nginx, postgres, sandbox }
    }

    /// Ends a replica with this signal, and starts it again.
    async fn restart(&mut self, replica: usize, how: Signal) {
        let Replica { port, process } = &mut self.replicas[replica];
        signal(process.id().unwrap(), how);
        assert_eq!(process.wait().await.unwrap().success(), how == Signal::TERM);
        self.replicas[replica] = Replica::start(&self.sandbox, *port).await;
    }

    /// How often the servers got a call with each text.
    fn runs(&self) -> HashMap<String, usize> {
        let mut runs = HashMap::new();
        for call in self.sandbox.received("p", "tools/call") {
            *runs.entry(text_of(&call)).or_default() += 1;
        }
        runs
    }
}

fn text_of(call: &Value) -> String {
    call["arguments"]["text"].as_str().unwrap_or_default().to_owned()
}

fn as_user(user: usize, revision: &'static str) -> Options {
    Options {
        headers: vec![("authorization", format!("Bearer u{user}"))],
        ..Options::offering(revision, json!({ "elicitation": { "form": {} } }))
    }
}

impl Replica {
    async fn start(sandbox: &Sandbox, port: u16) -> Self {
        let mut command = sandbox.command(&["serve", "--http", &port.to_string()]);
        command.env("MCPBAY_STATE_DIR", sandbox.path(&format!("state-{port}")));
        let replica = Self { port, process: command.env("MCPBAY_LOG", "warn").spawn().unwrap() };
        eventually("a replica was ready", async || replica.readiness().await).await;
        replica
    }

    fn origin(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    async fn readiness(&self) -> Option<String> {
        let response = Client::plain_http().get(self.origin() + "/readyz").send().await.ok()?;
        response.error_for_status().ok()?.text().await.ok()
    }

    async fn client(&self, options: Options) -> Client {
        Client::http(&(self.origin() + "/mcp"), options).await
    }
}
