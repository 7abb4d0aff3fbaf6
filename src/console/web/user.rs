//! A request from someone who is signed in, and what they may see.

use std::{ops::Deref, sync::Arc};

use axum::http::StatusCode;

use super::{
    PageError, PageRequest, PageResult,
    sessions::{self, SessionCredential},
};
use crate::{
    audit::{Filter, LoggedCall},
    catalog::BoundView,
    config::DEFAULT_PROFILE,
    endpoint::auth::{AuthError, Credential, Member},
    gateway::Caller,
    identity::{Access, User},
    wire::ListKind,
};

/// A request from a user who is signed in. Anyone else gets the sign-in page with status 401.
#[derive(Clone)]
pub(crate) struct UserRequest {
    request: PageRequest,
    member: Member,
}

impl Deref for UserRequest {
    type Target = PageRequest;

    fn deref(&self) -> &PageRequest {
        &self.request
    }
}

impl PageRequest {
    /// Returns the holder of a credential, if the current config lets them use this console.
    pub(crate) fn member_for(&self, credential: &Credential) -> Result<Member, AuthError> {
        if self.console.is_standalone() && matches!(credential, Credential::None) {
            return Ok(Member { user: User::local(), profiles: None, expires: None });
        }
        let member = self.auth.member(credential, &self.config)?;
        if member.has_expired() {
            return Err(AuthError::EXPIRED);
        }
        member.clone().access(self.console.only_profile(), &self.config)?;
        Ok(member)
    }

    /// Logs a failure of the store, and returns an error without its details. The reader may be
    /// anonymous, and must not learn where the store is.
    pub(crate) fn store_error(&self, error: &anyhow::Error) -> PageError {
        tracing::warn!("the console cannot keep its sessions: {error:#}");
        let message = self.t(
            "The gateway cannot use its store just now. Its log says why.",
            "网关暂时无法使用其存储，原因见网关日志。",
        );
        PageError::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }
}

impl UserRequest {
    /// Finds the user from the session cookie, and checks their credential again.
    pub(crate) async fn authenticate(req: &PageRequest) -> PageResult<Self> {
        let key = req.cookie(sessions::COOKIE).unwrap_or_default();
        let stored = req.console.sessions.get(key).await;
        let credential = match stored.map_err(|error| req.store_error(&error))? {
            None => None,
            Some(SessionCredential::Link) => Some(Credential::None),
            Some(SessionCredential::Token(hash)) => hash.try_into().ok().map(Credential::Token),
            Some(SessionCredential::Signed(jwt)) => {
                req.auth.credential(&jwt, &req.config).await.ok()
            }
        };
        let member = credential.and_then(|credential| req.member_for(&credential).ok());
        let member = member.ok_or(PageError::new(StatusCode::UNAUTHORIZED, ""))?;
        Ok(Self { request: req.clone(), member })
    }

    pub(crate) fn user(&self) -> &str {
        &self.member.user.name
    }

    pub(crate) fn is_admin(&self) -> bool {
        self.member.user.is_admin
    }

    /// Narrows a filter to the user's own calls, without those of an earlier user of the same name.
    /// The time alone is not enough, because the earlier user can call until the gateway reloads.
    pub(crate) fn own_calls_filter(&self, asked: Filter) -> Filter {
        let added = self.member.user.added;
        Filter {
            user: Some(self.user().into()),
            user_added: Some(added.unwrap_or_default()),
            since: asked.since.max(added),
            ..asked
        }
    }

    /// Whether [`Self::own_calls_filter`] selects this call.
    pub(crate) fn is_own(&self, call: &LoggedCall) -> bool {
        let added = self.member.user.added.unwrap_or_default();
        call.user == self.user()
            && call.time >= added
            && call.user_added_us.is_none_or(|micros| micros == added.as_microsecond())
    }

    /// Returns the access that `/mcp` would grant the user under the profile that is asked for.
    pub(crate) fn own_access(&self, asked: Option<&str>) -> Option<Access> {
        let only = self.console.only_profile();
        if only.is_some() && asked.is_some() && asked != only {
            return None;
        }
        self.member.clone().access(asked.or(only), &self.config).ok()
    }

    /// Returns the user's access under each of their profiles, with the default first.
    pub(crate) fn own_accesses(&self) -> impl Iterator<Item = Access> {
        let named = self.config.profiles.keys().map(|name| Some(name.as_str()));
        [None].into_iter().chain(named).filter_map(|asked| self.own_access(asked))
    }

    /// Returns the user as a caller under the profile that the request names. An administrator may
    /// view any profile this way, so check [`Self::own_access`] before calling a tool.
    pub(crate) fn caller(&self) -> PageResult<Caller> {
        let asked = self.non_empty("profile");
        let may_view = self.is_admin() && self.config.profile(asked).is_ok();
        let as_admin = || Access {
            user: self.member.user.clone(),
            profile: asked.map(Arc::from),
            workspace: None,
        };
        let access = self.own_access(asked).or_else(|| may_view.then(as_admin));
        Ok(self.caller_with(access.ok_or_else(|| self.not_found())?))
    }

    /// The name of the profile that applies to a caller, if any does.
    pub(crate) fn profile_of<'c>(&self, caller: &'c Caller) -> Option<&'c str> {
        let has_default = self.config.profiles.contains_key(DEFAULT_PROFILE);
        caller.access().profile.as_deref().or(has_default.then_some(DEFAULT_PROFILE))
    }

    pub(crate) async fn bind(&self, caller: &Caller) -> PageResult<Arc<BoundView>> {
        Ok(self.gateway().catalog.bind(&caller.selector).await?)
    }

    /// Like [`Self::bind`], but first waits for the servers that have never been listed.
    pub(crate) async fn bind_listed(&self, caller: &Caller) -> PageResult<Arc<BoundView>> {
        Ok(self.gateway().catalog.bind_for_listing(&caller.selector, ListKind::Tools).await?)
    }

    /// The caller for requests that the console itself makes to the gateway.
    pub(crate) fn caller_with(&self, access: Access) -> Caller {
        let workspace = self.console.workspace().cloned();
        self.gateway().internal_caller(Access { workspace, ..access }, "mcpbay console")
    }

    pub(crate) fn forbidden(&self) -> PageError {
        let message = self.t("This is for administrators.", "仅限管理员使用。");
        PageError::new(StatusCode::FORBIDDEN, message)
    }

    /// The error for what does not exist. It is also used for what belongs to another user, so
    /// that the two cannot be told apart.
    pub(crate) fn not_found(&self) -> PageError {
        let message = self.t(
            "There is nothing at this address, or not any more.",
            "此地址没有内容，或内容已不存在。",
        );
        PageError::new(StatusCode::NOT_FOUND, message)
    }
}
