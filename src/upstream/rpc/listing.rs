//! Fetches a server's tools, prompts, resources and resource templates.

use std::time::Duration;

use futures_util::future::join_all;
use rmcp::model::ErrorCode;

use super::Connection;
use crate::{
    clock::timeout,
    config::Limits,
    upstream::Failure,
    wire::{Json, ListKind, Object, Revision},
};

const UNDECLARED_TOOLS_TIMEOUT: Duration = Duration::from_millis(2500);

/// The items of one list, or the reason why it could not be fetched.
type ListResult = Result<Vec<Json>, Failure>;

/// Everything that a server offers, exactly as the server listed it.
pub(crate) struct Listing {
    pub revision: Revision,
    pub capabilities: Object,
    pub instructions: Option<String>,
    /// One message for each list that the server declared but failed to deliver.
    pub notes: Vec<String>,
    /// The whole listing as one JSON document, which is the form that the cache stores.
    pub document: Json,
    pub digest: blake3::Hash,
    lists: [Vec<Json>; 4],
}

impl Listing {
    pub(crate) fn from_document(document: Json) -> Option<Self> {
        let object = document.object()?;
        Some(Self {
            revision: object.get("revision")?.decode()?,
            capabilities: object.object("capabilities")?,
            instructions: object.text("instructions").map(String::from),
            notes: object.get("notes")?.decode()?,
            lists: ListKind::ALL.map(|kind| object.items(kind.key())),
            digest: blake3::hash(document.as_bytes()),
            document,
        })
    }

    pub(crate) fn items(&self, kind: ListKind) -> &[Json] {
        &self.lists[kind as usize]
    }

    /// Fetches all lists. Only a failure of the tool list is an error. Any other list keeps its
    /// `previous` items if it fails or takes longer than `list_timeout`.
    pub(crate) async fn fetch(
        connection: &Connection,
        limits: &Limits,
        previous: Option<&Self>,
        list_timeout: Duration,
    ) -> Result<Self, Failure> {
        let previous_items =
            |kind| previous.map_or(&[][..], |previous| previous.items(kind)).to_vec();
        let fetch = |kind: ListKind| async move {
            let is_declared = connection.capabilities.has(kind.capability());
            let pages = all_pages(connection, kind, limits);
            match kind {
                ListKind::Tools if is_declared => pages.await,
                // Some servers have tools but do not declare the capability.
                ListKind::Tools => {
                    let items = within(UNDECLARED_TOOLS_TIMEOUT, kind, pages).await;
                    Ok(items.unwrap_or_else(|_| previous_items(kind)))
                }
                _ if is_declared => within(list_timeout, kind, pages).await,
                _ => Ok(Vec::new()),
            }
        };
        let mut document = Object::new()
            .with("revision", connection.revision.as_str())
            .with("capabilities", connection.capabilities.clone())
            .with("instructions", connection.instructions.clone().unwrap_or(Json::NULL));
        let context = &connection.link.context;
        let (mut notes, mut lists) = (Vec::new(), Vec::new());
        let results = join_all(ListKind::ALL.map(fetch)).await;
        for (kind, result) in ListKind::ALL.into_iter().zip(results) {
            lists.push(match result {
                Ok(items) => items,
                Err(failure) if kind == ListKind::Tools => return Err(failure),
                Err(failure) => {
                    notes.push(context.secrets.mask(&failure.to_string()).into_owned());
                    previous_items(kind)
                }
            });
        }
        let size = lists.iter().flatten().map(|item| item.as_bytes().len()).sum();
        let assemble = move || {
            for (kind, items) in ListKind::ALL.into_iter().zip(lists) {
                document.set(kind.key(), Json::array(items));
            }
            document.set("notes", Json::of(&notes));
            Self::from_document(document.to_json()).expect("it was just written")
        };
        Ok(context.share.run_sized(size, assemble).await)
    }
}

async fn within(
    wait: Duration,
    kind: ListKind,
    list: impl Future<Output = ListResult>,
) -> ListResult {
    let timed_out = |_| Failure::Broken(format!("it did not answer {}", kind.method()));
    timeout(wait, list).await.map_err(timed_out)?
}

async fn all_pages(connection: &Connection, kind: ListKind, limits: &Limits) -> ListResult {
    let method = kind.method();
    let over_limit = |setting: &str, limit: &dyn std::fmt::Display| {
        Failure::Broken(format!("its {method} goes past limits.{setting} ({limit})"))
    };
    let mut items = Vec::new();
    let mut bytes = 0;
    let mut params = Object::new();
    for _ in 0..limits.list_pages {
        let page = match connection.request(kind.method(), params.clone()).await? {
            Ok(page) => page,
            Err(error) if error.is(ErrorCode::METHOD_NOT_FOUND) => return Ok(items),
            Err(error) => return Err(Failure::Broken(format!("it refused {method}: {error}"))),
        };
        let cursor = page.get("nextCursor").filter(|cursor| !cursor.is_null());
        let whole = page.clone();
        let share = &connection.link.context.share;
        let entries = share.run_sized(page.size(), move || whole.items(kind.key())).await;
        // Some servers ignore the cursor, and send an empty one with each whole list.
        if cursor == params.get("cursor") && items.ends_with(&entries) {
            return Ok(items);
        }
        items.extend(entries);
        bytes += page.size() as u64;
        if kind == ListKind::Tools && items.len() > limits.tools {
            return Err(over_limit("tools", &limits.tools));
        }
        if bytes > limits.message.as_u64() {
            return Err(over_limit("message", &limits.message));
        }
        let Some(cursor) = cursor else { return Ok(items) };
        params = Object::new().with("cursor", cursor.clone());
    }
    Err(over_limit("list_pages", &limits.list_pages))
}
