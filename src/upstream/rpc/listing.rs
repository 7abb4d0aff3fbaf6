//! All that a server offers, as it listed it.

use std::time::Duration;

use futures_util::future::join_all;
use rmcp::model::ErrorCode;

use super::{Connection, HOUSEKEEPING_TIMEOUT};
use crate::{
    clock::timeout,
    config::Limits,
    upstream::Failure,
    wire::{Json, ListKind, Object, Revision},
};

pub struct Listing {
    pub revision: Revision,
    pub capabilities: Object,
    pub instructions: Option<String>,
    /// Lists that it promised and did not deliver.
    pub notes: Vec<String>,
    /// All of it as one document, which is what the cache holds.
    pub document: Json,
    pub digest: blake3::Hash,
    lists: [Vec<Json>; 4],
}

impl Listing {
    pub fn from_document(document: Json) -> Option<Self> {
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

    pub fn items(&self, kind: ListKind) -> &[Json] {
        &self.lists[kind as usize]
    }

    /// Only a failure to list its tools fails a server. Any other list stays as it was `before`
    /// if it fails, or takes longer than `patience`.
    pub async fn fetch(
        connection: &Connection,
        limits: &Limits,
        before: Option<&Self>,
        patience: Duration,
    ) -> Result<Self, Failure> {
        let as_before = |kind| before.map_or(&[][..], |before| before.items(kind)).to_vec();
        let fetch = |kind: ListKind| async move {
            let is_declared = connection.capabilities.has(kind.capability());
            let pages = all_pages(connection, kind, limits);
            match kind {
                ListKind::Tools if is_declared => pages.await,
                // Some servers have tools and forget to say so.
                ListKind::Tools => Ok(within(HOUSEKEEPING_TIMEOUT / 4, kind, pages)
                    .await
                    .unwrap_or_else(|_| as_before(kind))),
                _ if is_declared => within(patience, kind, pages).await,
                _ => Ok(Vec::new()),
            }
        };
        let document = Object::new()
            .with("revision", connection.revision.as_str())
            .with("capabilities", connection.capabilities.clone())
            .with("instructions", connection.instructions.clone().unwrap_or(Json::NULL));
        let (mut notes, mut lists) = (Vec::new(), Vec::new());
        for (kind, items) in ListKind::ALL.into_iter().zip(join_all(ListKind::ALL.map(fetch)).await)
        {
            let items = match items {
                Ok(items) => items,
                Err(failure) if kind == ListKind::Tools => return Err(failure),
                Err(failure) => {
                    notes.push(
                        connection.link.context.secrets.mask(&failure.to_string()).into_owned(),
                    );
                    as_before(kind)
                }
            };
            lists.push((kind, items));
        }
        let size =
            lists.iter().flat_map(|(_, items)| items).map(|item| item.as_bytes().len()).sum();
        let assemble = move || {
            let add = |all: Object, (kind, items): (ListKind, _)| {
                all.with(kind.key(), Json::array(items))
            };
            let document = lists.into_iter().fold(document, add).with("notes", Json::of(&notes));
            Self::from_document(document.to_json()).expect("it was just written")
        };
        Ok(connection.link.context.share.run_sized(size, assemble).await)
    }
}

async fn within(
    patience: Duration,
    kind: ListKind,
    pages: impl Future<Output = Result<Vec<Json>, Failure>>,
) -> Result<Vec<Json>, Failure> {
    let silent = |_| Failure::Broken(format!("it did not answer {}", kind.method()));
    timeout(patience, pages).await.map_err(silent)?
}

async fn all_pages(
    connection: &Connection,
    kind: ListKind,
    limits: &Limits,
) -> Result<Vec<Json>, Failure> {
    let past = |setting: &str, limit: &dyn std::fmt::Display| {
        Failure::Broken(format!("its {} goes past limits.{setting} ({limit})", kind.method()))
    };
    let mut items = Vec::new();
    let mut bytes = 0;
    let mut params = Object::new();
    for _ in 0..limits.list_pages {
        let page = match connection.request(kind.method(), params.clone()).await? {
            Ok(page) => page,
            Err(error) if error.is(ErrorCode::METHOD_NOT_FOUND) => return Ok(items),
            Err(error) => {
                return Err(Failure::Broken(format!("it refused {}: {error}", kind.method())));
            }
        };
        let (cursor, whole) =
            (page.get("nextCursor").filter(|cursor| !cursor.is_null()), page.clone());
        let share = &connection.link.context.share;
        let entries = share.run_sized(page.size(), move || whole.items(kind.key())).await;
        // Some servers ignore the cursor, and send an empty one with each whole list.
        if cursor == params.get("cursor") && items.ends_with(&entries) {
            return Ok(items);
        }
        items.extend(entries);
        bytes += page.size() as u64;
        if kind == ListKind::Tools && items.len() > limits.tools {
            return Err(past("tools", &limits.tools));
        }
        if bytes > limits.message.as_u64() {
            return Err(past("message", &limits.message));
        }
        let Some(cursor) = cursor else { return Ok(items) };
        params = Object::new().with("cursor", cursor.clone());
    }
    Err(past("list_pages", &limits.list_pages))
}
