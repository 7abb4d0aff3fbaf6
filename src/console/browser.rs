//! A request from a browser, whoever is at it.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    body::to_bytes,
    extract::Request,
    http::{StatusCode, request::Parts},
    response::{AppendHeaders, IntoResponseParts, Response},
};
use indexmap::IndexMap;
use tokio::time::timeout;
use url::{
    Url,
    form_urlencoded::{self, Serializer},
};

use super::Console;
use crate::{config::Config, endpoint::http::auth::Authenticator, gateway::Gateway};

pub const LARGEST_FORM: usize = 2 << 20;
const FORM_TIME: Duration = Duration::from_secs(60);

pub type Page = Result<Response, Fault>;

/// What is shown in place of a page.
pub struct Fault {
    pub status: StatusCode,
    pub message: String,
}

impl Fault {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn bad_request(error: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, format!("{error:#}"))
    }
}

impl<E: Into<anyhow::Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{:#}", error.into()))
    }
}

pub struct Browser {
    pub console: Arc<Console>,
    pub auth: Arc<Authenticator>,
    pub config: Arc<Config>,
    pub head: Parts,
    /// Those of the query, and of the form if one was posted.
    fields: IndexMap<String, String>,
    prefers_chinese: bool,
}

impl Browser {
    pub async fn read(
        console: Arc<Console>,
        auth: Arc<Authenticator>,
        request: Request,
    ) -> Result<Self, StatusCode> {
        let (head, body) = request.into_parts();
        let body = timeout(FORM_TIME, to_bytes(body, LARGEST_FORM)).await;
        let body =
            body.or(Err(StatusCode::REQUEST_TIMEOUT))?.or(Err(StatusCode::PAYLOAD_TOO_LARGE))?;
        let query = head.uri.query().unwrap_or_default().as_bytes();
        let fields = [query, &body]
            .into_iter()
            .flat_map(|it| form_urlencoded::parse(it).into_owned())
            .collect();
        let config = console.gateway.catalog.config().clone();
        let mut browser = Self { console, auth, config, head, fields, prefers_chinese: false };

        // Browsers list languages in the order of preference.
        let languages = browser.header("accept-language").unwrap_or_default().split(',');
        let mut languages = languages.filter_map(|tag| tag.trim().split(['-', ';']).next());
        browser.prefers_chinese = languages.find(|it| matches!(*it, "en" | "zh")) == Some("zh");
        Ok(browser)
    }

    pub fn gateway(&self) -> &Arc<Gateway> {
        &self.console.gateway
    }

    /// The method, and the name of the page.
    pub fn request(&self) -> (&str, &str) {
        (self.head.method.as_str(), self.head.uri.path().trim_start_matches("/console/"))
    }

    /// In the browser's language.
    pub fn t<T>(&self, english: T, chinese: T) -> T {
        if self.prefers_chinese { chinese } else { english }
    }

    /// Exactly as it was sent, and empty if it was not.
    pub fn field(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", String::as_str)
    }

    /// Without the spaces around it, if that leaves anything.
    pub fn given(&self, name: &str) -> Option<&str> {
        Some(self.field(name).trim()).filter(|value| !value.is_empty())
    }

    /// A link to `page` with the `kept` fields of this request, and `more`.
    pub fn link(&self, page: &str, kept: &[&str], more: &[(&str, &str)]) -> String {
        let kept = kept.iter().filter_map(|&name| Some((name, self.given(name)?)));
        let query = Serializer::new(String::new()).extend_pairs(kept).extend_pairs(more).finish();
        if query.is_empty() { page.to_owned() } else { format!("{page}?{query}") }
    }

    pub fn base(&self) -> String {
        self.console.base(self.header("host"))
    }

    pub fn peer(&self) -> String {
        self.head
            .extensions
            .get()
            .map(|peer: &SocketAddr| peer.ip().to_string())
            .unwrap_or_default()
    }

    /// SameSite is not enough, since another port or subdomain is the same site. Browsers send the
    /// first header only to a secure address, and the second with every form.
    pub fn is_same_origin(&self) -> bool {
        match (self.header("sec-fetch-site"), self.header("origin")) {
            (Some(site), _) => site == "same-origin",
            (None, Some(origin)) => (self.base() + "/").starts_with(&format!("{origin}/")),
            (None, None) => false,
        }
    }

    pub fn cookie(&self, name: &str) -> Option<&str> {
        let start = self.cookie_start(name);
        self.header("cookie")?.split(';').find_map(|cookie| cookie.trim().strip_prefix(&start))
    }

    /// Without a path it belongs to the console's folder. It is Lax because a login ends with a
    /// redirect from another site.
    pub fn set_cookie(&self, name: &str, value: &str, life: Duration) -> impl IntoResponseParts {
        let (start, seconds) = (self.cookie_start(name), life.as_secs());
        let secure = if self.base().starts_with("https:") { "; Secure" } else { "" };
        let cookie = format!("{start}{value}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}");
        AppendHeaders([("set-cookie", cookie)])
    }

    /// All ports of a host share their cookies, and may each have a console. Replicas differ in
    /// their own ports, so it is the browser's that counts.
    fn cookie_start(&self, name: &str) -> String {
        let port = Url::parse(&self.base()).ok().and_then(|base| base.port_or_known_default());
        format!("mcpbay_{name}_{}=", port.unwrap_or_default())
    }

    fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.head.headers.get(name)?.as_bytes()).ok()
    }
}
