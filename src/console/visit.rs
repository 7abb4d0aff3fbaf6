//! A request from someone who is signed in, and what they may see.

use std::{ops::Deref, sync::Arc};

use axum::{
    http::StatusCode,
    response::{IntoResponse, Redirect},
};

use super::{
    browser::{Browser, Fault, Page},
    sessions::{self, Proof},
};
use crate::{
    audit::Filter,
    catalog::Seat,
    config::DEFAULT_PROFILE,
    endpoint::http::auth::{Credential, Denial, Member},
    gateway::{Access, Caller},
    wire::ListKind,
};

pub struct Visit<'a> {
    browser: &'a Browser,
    member: Member,
}

impl Deref for Visit<'_> {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        self.browser
    }
}

impl Browser {
    /// The holder of a credential, if the config in force has a place for them here.
    pub fn admit(&self, credential: &Credential) -> Result<Member, Denial> {
        if self.console.is_companion() && matches!(credential, Credential::None) {
            return Ok(Member { user: Access::local(None).user, profiles: None, expires: None });
        }
        let member = self.auth.member(credential, &self.config)?;
        if member.has_expired() {
            return Err(Denial::EXPIRED);
        }
        member.clone().access(self.console.only_profile(), &self.config)?;
        Ok(member)
    }

    /// For someone who may be a stranger, and is not told where the store is.
    pub fn no_store(&self, error: &anyhow::Error) -> Fault {
        tracing::warn!("the console cannot keep its sessions: {error:#}");
        Fault::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            self.t(
                "The gateway cannot use its store just now. Its log says why.",
                "网关暂时无法使用其存储，原因见网关日志。",
            ),
        )
    }
}

impl<'a> Visit<'a> {
    pub async fn of(browser: &'a Browser) -> Result<Self, Fault> {
        let (sessions, key) = (&browser.console.sessions, browser.cookie(sessions::COOKIE));
        let proof = sessions.proof(key.unwrap_or_default()).await;
        let credential = match proof.map_err(|error| browser.no_store(&error))? {
            None => None,
            Some(Proof::Link) => Some(Credential::None),
            Some(Proof::Token(hash)) => hash.try_into().ok().map(Credential::Token),
            Some(Proof::Signed(token)) => {
                browser.auth.credential(&token, &browser.config).await.ok()
            }
        };
        let member = credential.and_then(|credential| browser.admit(&credential).ok());
        Ok(Self { browser, member: member.ok_or(Fault::new(StatusCode::UNAUTHORIZED, ""))? })
    }

    pub fn user(&self) -> &str {
        &self.member.user.name
    }

    pub fn is_admin(&self) -> bool {
        self.member.user.is_admin
    }

    /// Selects their own calls, without those of an earlier user of the same name.
    pub fn own_calls(&self) -> Filter {
        Filter {
            user: Some(self.user().into()),
            since: self.member.user.added,
            ..Filter::default()
        }
    }

    /// What `/mcp` would grant them under this profile.
    pub fn own_access(&self, asked: Option<&str>) -> Option<Access> {
        let only = self.console.only_profile();
        if only.is_some() && asked.is_some() && asked != only {
            return None;
        }
        self.member.clone().access(asked.or(only), &self.config).ok()
    }

    /// Each access that they have, the usual one first.
    pub fn own_accesses(&self) -> impl Iterator<Item = Access> {
        let named = self.config.profiles.keys().map(|name| Some(name.as_str()));
        [None].into_iter().chain(named).filter_map(|asked| self.own_access(asked))
    }

    /// Under the profile that the request names. An administrator may look through any.
    pub fn onlooker(&self) -> Result<Caller, Fault> {
        let asked = self.given("profile");
        let any = || {
            let may = self.is_admin() && self.config.profile(asked).is_ok();
            may.then(|| Access { user: self.member.user.clone(), profile: asked.map(Arc::from) })
        };
        self.own_access(asked).or_else(any).map(caller).ok_or_else(|| self.not_found())
    }

    /// The name of the profile that applies to a caller, if any does.
    pub fn profile_of<'c>(&self, caller: &'c Caller) -> Option<&'c str> {
        let by_default =
            self.config.profiles.contains_key(DEFAULT_PROFILE).then_some(DEFAULT_PROFILE);
        caller.access.profile.as_deref().or(by_default)
    }

    pub async fn seat(&self, caller: &Caller) -> Result<Arc<Seat>, Fault> {
        Ok(self.gateway().catalog.seat(&caller.viewpoint()).await?)
    }

    /// Like [`Self::seat`], after hearing from the servers that have never been listed.
    pub async fn listed_seat(&self, caller: &Caller) -> Result<Arc<Seat>, Fault> {
        let (catalog, viewpoint) = (&self.gateway().catalog, caller.viewpoint());
        Ok(catalog.seat_for_listing(&viewpoint, caller.patron(), ListKind::Tools).await?)
    }

    /// Puts a change on record, and sends the browser on to `page`.
    pub fn changed(&self, event: &'static str, detail: &str, page: &str) -> Page {
        self.gateway().journal.event(event, Some(self.user()), detail);
        Ok(Redirect::to(page).into_response())
    }

    pub fn forbidden(&self) -> Fault {
        Fault::new(StatusCode::FORBIDDEN, self.t("This is for administrators.", "仅限管理员使用。"))
    }

    /// What is someone else's looks like what does not exist.
    pub fn not_found(&self) -> Fault {
        Fault::new(
            StatusCode::NOT_FOUND,
            self.t(
                "There is nothing at this address, or not any more.",
                "此地址没有内容，或内容已不存在。",
            ),
        )
    }
}

pub fn caller(access: Access) -> Caller {
    Caller::internal(access, "mcpbay console")
}
