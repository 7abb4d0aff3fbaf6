//! A request for a page, with its form fields, cookies and language.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    body::{Body, to_bytes},
    http::{StatusCode, request::Parts},
    response::{AppendHeaders, IntoResponseParts},
};
use indexmap::IndexMap;
use tokio::time::timeout;
use url::{Url, form_urlencoded};

use crate::{config::Config, console::Console, endpoint::auth::Authenticator, gateway::Gateway};

pub(crate) const MAX_FORM_BYTES: usize = 2 << 20;
const FORM_READ_TIMEOUT: Duration = Duration::from_secs(60);

/// What the console's routes share.
pub(crate) type RouterState = (Arc<Console>, Arc<Authenticator>);

/// A request from anyone, signed in or not. The body has been read, and a clone is cheap.
#[derive(Clone)]
pub(crate) struct PageRequest {
    pub console: Arc<Console>,
    pub auth: Arc<Authenticator>,
    /// The config that was in force when the request arrived.
    pub config: Arc<Config>,
    pub head: Arc<Parts>,
    /// The fields of the query string, and of the form if one was posted.
    fields: Arc<IndexMap<String, String>>,
    prefers_chinese: bool,
}

impl PageRequest {
    pub(crate) async fn read(
        state: &RouterState,
        head: Parts,
        body: Body,
    ) -> Result<Self, StatusCode> {
        let (console, auth) = state.clone();
        let body = timeout(FORM_READ_TIMEOUT, to_bytes(body, MAX_FORM_BYTES)).await;
        let body =
            body.or(Err(StatusCode::REQUEST_TIMEOUT))?.or(Err(StatusCode::PAYLOAD_TOO_LARGE))?;
        let query = head.uri.query().unwrap_or_default().as_bytes();
        let fields = form_urlencoded::parse(query).chain(form_urlencoded::parse(&body));
        let fields = fields.map(|(name, value)| (name.into(), value.into())).collect();
        let config = console.app.gateway.config.get().clone();
        let (head, fields) = (Arc::new(head), Arc::new(fields));
        let mut req = Self { console, auth, config, head, fields, prefers_chinese: false };

        // Browsers list languages in the order of preference.
        let languages = req.header("accept-language").unwrap_or_default().split(',');
        let mut languages = languages.filter_map(|tag| tag.trim().split(['-', ';']).next());
        req.prefers_chinese = languages.find(|it| matches!(*it, "en" | "zh")) == Some("zh");
        Ok(req)
    }

    pub(crate) fn gateway(&self) -> &Arc<Gateway> {
        &self.console.app.gateway
    }

    /// The part of the path after `/console/`.
    pub(crate) fn page_name(&self) -> &str {
        self.head.uri.path().trim_start_matches("/console/")
    }

    /// Translates: returns the one of the two that is in the browser's language.
    pub(crate) fn t<T>(&self, english: T, chinese: T) -> T {
        if self.prefers_chinese { chinese } else { english }
    }

    /// Returns a field exactly as it was sent, or the empty string if it is missing.
    pub(crate) fn field(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", String::as_str)
    }

    /// Returns a field without the spaces around it, or `None` if that leaves nothing.
    pub(crate) fn non_empty(&self, name: &str) -> Option<&str> {
        Some(self.field(name).trim()).filter(|value| !value.is_empty())
    }

    /// Builds a link to `page` with the `kept` fields of this request, followed by those in `more`.
    pub(crate) fn link(&self, page: &str, kept: &[&str], more: &[(&str, &str)]) -> String {
        let kept = kept.iter().filter_map(|&name| Some((name, self.non_empty(name)?)));
        let mut query = form_urlencoded::Serializer::new(String::new());
        let query = query.extend_pairs(kept).extend_pairs(more).finish();
        if query.is_empty() { page.to_owned() } else { format!("{page}?{query}") }
    }

    /// The gateway's URL as this browser sees it, without a slash at the end.
    pub(crate) fn base_url(&self) -> String {
        self.console.base_url(self.header("host"))
    }

    pub(crate) fn peer_ip(&self) -> String {
        let peer = self.head.extensions.get::<SocketAddr>();
        peer.map(|peer| peer.ip().to_string()).unwrap_or_default()
    }

    /// Whether the request comes from one of the console's own pages.
    ///
    /// SameSite cookies are not enough, since another port or subdomain is the same site. Browsers
    /// send `Sec-Fetch-Site` only to a secure address, and `Origin` with every form.
    pub(crate) fn is_same_origin(&self) -> bool {
        match (self.header("sec-fetch-site"), self.header("origin")) {
            (Some(site), _) => site == "same-origin",
            (None, Some(origin)) => (self.base_url() + "/").starts_with(&format!("{origin}/")),
            (None, None) => false,
        }
    }

    pub(crate) fn cookie(&self, name: &str) -> Option<&str> {
        let prefix = self.cookie_prefix(name);
        self.header("cookie")?.split(';').find_map(|cookie| cookie.trim().strip_prefix(&prefix))
    }

    /// Returns the header that sets a cookie. The cookie has no path, so it applies to the
    /// console's folder. It is `Lax` because a login ends with a redirect from another site.
    pub(crate) fn set_cookie(
        &self,
        name: &str,
        value: &str,
        ttl: Duration,
    ) -> impl IntoResponseParts {
        let (prefix, seconds) = (self.cookie_prefix(name), ttl.as_secs());
        let secure = if self.base_url().starts_with("https:") { "; Secure" } else { "" };
        let cookie = format!("{prefix}{value}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}");
        AppendHeaders([("set-cookie", cookie)])
    }

    /// The full name of a cookie, with the `=`. The name includes the port, because all ports of a
    /// host share their cookies and each may have a console. The port is the one that the browser
    /// sees, since replicas listen on different ports.
    fn cookie_prefix(&self, name: &str) -> String {
        let port = Url::parse(&self.base_url()).ok().and_then(|base| base.port_or_known_default());
        format!("mcpbay_{name}_{}=", port.unwrap_or_default())
    }

    fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.head.headers.get(name)?.as_bytes()).ok()
    }
}
