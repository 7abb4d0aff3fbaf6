//! Approval of tools. A pinned server's tool is served only in a version that has been approved.
//!
//! A server may list a tool differently to different clients, so any number of versions of a tool
//! can be approved.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::Value;
use similar::TextDiff;

use super::validated::ValidatedListing;
use crate::{
    store::Database,
    upstream::Listing,
    wire::{Json, ListKind, Object},
};

/// The most unapproved versions that are stored for one server, so that a server whose tools keep
/// changing cannot fill the store.
const MAX_UNAPPROVED_VERSIONS: i64 = 20_000;

/// The members of a tool's definition whose changes are reported.
const COMPARED_KEYS: [&str; 5] =
    ["title", "description", "inputSchema", "outputSchema", "annotations"];

/// The digests of the approved tool versions, by server.
#[derive(Default, PartialEq)]
pub(crate) struct Pins(HashMap<String, HashSet<String>>);

/// A version of a tool that awaits approval.
pub(crate) struct Candidate {
    pub server: String,
    pub definition: Value,
    /// The version of the same tool that was approved last.
    pub approved: Option<Value>,
    pub digest: String,
}

impl Pins {
    pub(crate) async fn read(database: &Database) -> Result<Self> {
        let rows = database.read(|sql| {
            sql.collect("SELECT server, digest FROM pins WHERE approved IS NOT NULL", &[], |row| {
                Ok((row.string("server")?.to_owned(), row.string("digest")?.to_owned()))
            })
        });
        let mut pins = Self::default();
        for (server, digest) in rows.await? {
            pins.0.entry(server).or_default().insert(digest);
        }
        Ok(pins)
    }

    pub(super) fn approves(&self, server: &str, definition: &Object) -> bool {
        self.0.get(server).is_some_and(|digests| digests.contains(&digest(&canonical(definition))))
    }
}

/// The tools that a server has listed, each in the canonical form that approvals apply to.
pub(crate) struct Versions(Vec<String>);

impl Versions {
    pub(crate) fn of(validated: &ValidatedListing) -> Self {
        let tools = validated.entries(ListKind::Tools);
        Self(tools.iter().map(|tool| canonical(&tool.definition)).collect())
    }
}

/// Stores the tools that a pinned server has listed, so that `mcpbay approve` can show them.
pub(crate) async fn record(
    database: &Database,
    server: &str,
    Versions(versions): Versions,
) -> Result<()> {
    let (server, now) = (server.to_owned(), Timestamp::now().as_microsecond());
    let insert = "INSERT INTO pins (server, digest, definition, seen) VALUES ($1, $2, $3, $4) \
                  ON CONFLICT (server, digest) DO UPDATE SET seen = $4";
    let trim = "DELETE FROM pins WHERE server = $1 AND approved IS NULL AND digest NOT IN \
                (SELECT digest FROM pins WHERE server = $1 ORDER BY seen DESC LIMIT $2)";
    let writing = database.write(move |sql| {
        let row =
            |text: String| [server.as_str().into(), digest(&text).into(), text.into(), now.into()];
        sql.execute_each(insert, versions.into_iter().map(row))?;
        sql.execute(trim, &[server.into(), MAX_UNAPPROVED_VERSIONS.into()]).map(drop)
    });
    writing.await
}

/// Returns the versions that await approval, oldest first.
pub(crate) async fn candidates(database: &Database) -> Result<Vec<Candidate>> {
    let rows = database.read(|sql| {
        let all = "SELECT server, digest, definition, approved FROM pins \
                   ORDER BY approved IS NULL, approved, seen, server, definition";
        sql.collect(all, &[], |row| {
            let (server, digest) =
                (row.string("server")?.to_owned(), row.string("digest")?.to_owned());
            let text = row.string("definition")?;
            // A definition that `Value` cannot represent is still shown, as text.
            let definition = serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
            let is_approved = row.integer_or_null("approved")?.is_some();
            Ok((Candidate { server, digest, definition, approved: None }, is_approved))
        })
    });
    let (mut approved, mut waiting) = (HashMap::new(), Vec::new());
    for (version, is_approved) in rows.await? {
        let tool = (version.server.clone(), version.name().to_owned());
        if is_approved {
            approved.insert(tool, version.definition);
        } else {
            waiting.push(Candidate { approved: approved.get(&tool).cloned(), ..version });
        }
    }
    Ok(waiting)
}

pub(crate) async fn approve(database: &Database, versions: &[Candidate]) -> Result<()> {
    let now = Timestamp::now().as_microsecond();
    let row = |it: &Candidate| [now.into(), it.server.clone().into(), it.digest.clone().into()];
    let rows: Vec<_> = versions.iter().map(row).collect();
    let update = "UPDATE pins SET approved = $1 WHERE server = $2 AND digest = $3";
    database.write(move |sql| sql.execute_each(update, rows).map(drop)).await
}

impl Candidate {
    pub(crate) fn name(&self) -> &str {
        self.definition["name"].as_str().unwrap_or_default()
    }

    /// Returns a unified diff from the approved version to this one.
    pub(crate) fn diff(&self) -> String {
        let lines = |definition: &Value| {
            format!("{definition:#}")
                .lines()
                .map(|line| escape_invisible(line) + "\n")
                .collect::<String>()
        };
        let (before, after) =
            (self.approved.as_ref().map(lines).unwrap_or_default(), lines(&self.definition));
        TextDiff::from_lines(&before, &after).unified_diff().to_string()
    }
}

/// Describes in words which tools differ between two listings. Returns `None` if none does.
pub(crate) fn changes(before: &Listing, after: &Listing) -> Option<String> {
    let by_name = |listing: &Listing| -> Vec<(String, Object)> {
        let tools = listing.items(ListKind::Tools).iter().filter_map(Json::object);
        tools.map(|tool| (tool.text("name").unwrap_or_default().into_owned(), tool)).collect()
    };
    let mut old: HashMap<_, _> = by_name(before).into_iter().collect();
    let mut changes = Vec::new();
    for (name, tool) in by_name(after) {
        let Some(was) = old.remove(&name) else {
            changes.push(format!("{name} added"));
            continue;
        };
        let value = |tool: &Object, key| tool.get(key).and_then(Json::decode::<Value>);
        let differs = |key: &&'static str| {
            was.get(key) != tool.get(key) && value(&was, *key) != value(&tool, *key)
        };
        let parts: Vec<_> = COMPARED_KEYS.into_iter().filter(differs).collect();
        if !parts.is_empty() {
            changes.push(format!("{name} changed its {}", parts.join(" and ")));
        }
    }
    changes.extend(old.keys().map(|name| format!("{name} removed")));
    (!changes.is_empty()).then(|| changes.join("; "))
}

/// Serializes a definition so that whitespace and the order of keys make no difference.
fn canonical(definition: &Object) -> String {
    let json = definition.to_json();
    let Some(mut value) = json.decode::<Value>() else { return json.to_string() };
    value.sort_all_objects();
    value.to_string()
}

fn digest(canonical: &str) -> String {
    blake3::hash(canonical.as_bytes()).to_string()
}

/// Escapes invisible characters, in which a malicious description could hide instructions.
pub(crate) fn escape_invisible(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\'' | '\\' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    text.chars().map(escape).collect()
}
