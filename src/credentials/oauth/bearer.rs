//! Adds the bearer token to an instance's requests, and renews it. While the token is valid, a
//! request takes no lock and does not use the database.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use axum::http::{HeaderValue, StatusCode, header};
use reqwest::{Request, Response};
use tokio::{sync::Mutex, time::Instant};
use tokio_util::task::TaskTracker;

use super::{
    Login, OAuthAccount,
    challenge::{Challenge, Requirements},
    login::Tokens,
};

/// How many times one request is retried with a new token.
const MAX_RETRIES: usize = 2;
/// How long after a failed renewal further renewals fail with the same error, without a request.
const FAILED_RENEWAL_WAIT: Duration = Duration::from_secs(2);
/// How long no token is renewed after the server has refused a new token.
const REFUSED_TOKEN_WAIT: Duration = Duration::from_secs(60);

pub(crate) struct BearerAuth {
    account: OAuthAccount,
    login_id: Option<String>,
    token: ArcSwapOption<Token>,
    /// The lock is held during a renewal.
    source: Mutex<Source>,
    /// The last challenge that was saved in the vault.
    saved_challenge: parking_lot::Mutex<Option<Challenge>>,
    tasks: TaskTracker,
}

/// The server has refused a request because of its token, and no newer token has helped.
pub(crate) struct Unauthorized {
    pub status: StatusCode,
    /// What the user should do. In a sentence, it follows the status.
    pub advice: String,
}

/// The reason why no new token could be fetched, with secrets masked.
#[derive(Clone)]
struct RenewalError(String);

struct Token {
    header: HeaderValue,
    tokens: Tokens,
    /// When the server refused this token although it was new.
    refused_at: parking_lot::Mutex<Option<Instant>>,
}

impl Token {
    fn was_recently_refused(&self) -> bool {
        self.refused_at.lock().is_some_and(|at| at.elapsed() < REFUSED_TOKEN_WAIT)
    }
}

/// The state from which the next token is fetched.
#[derive(Default)]
struct Source {
    login: Option<Login>,
    requirements: Requirements,
    failed: Option<(Instant, RenewalError)>,
}

impl BearerAuth {
    pub(crate) fn new(
        account: OAuthAccount,
        login: Option<Login>,
        tasks: TaskTracker,
    ) -> Arc<Self> {
        let tokens = login.as_ref().and_then(|login| login.tokens.clone());
        let bearer = Self {
            account,
            login_id: login.as_ref().map(|login| login.id.clone()),
            token: ArcSwapOption::empty(),
            source: Mutex::new(Source { login, ..Source::default() }),
            saved_challenge: parking_lot::Mutex::default(),
            tasks,
        };
        bearer.set_tokens(tokens);
        Arc::new(bearer)
    }

    /// Identifies the credentials in use. Users may share lists and failures only if this is equal.
    /// A refresh does not change it.
    pub(crate) fn identity(&self) -> (Option<&str>, &str) {
        (self.login_id.as_deref(), self.account.user_in_advice(self.login_id.is_some()))
    }

    /// Sends a request. If the server refuses the token, the request is retried with a new one.
    pub(crate) async fn send<E: From<Unauthorized>, F: Future<Output = Result<Response, E>>>(
        self: &Arc<Self>,
        request: Request,
        execute: impl Fn(Request) -> F,
    ) -> Result<Response, E> {
        if self.login_id.is_some() || self.account.is_machine() {
            return Box::pin(self.send_with_token(request, execute)).await;
        }
        let response = execute(request).await?;
        match Challenge::of(&response).filter(|challenge| challenge.header.is_some()) {
            Some(challenge) => Err(Box::pin(self.refusal(challenge, None)).await.into()),
            None => Ok(response),
        }
    }

    async fn send_with_token<E: From<Unauthorized>, F: Future<Output = Result<Response, E>>>(
        self: &Arc<Self>,
        request: Request,
        execute: impl Fn(Request) -> F,
    ) -> Result<Response, E> {
        let mut token = self.best_token().await;
        let mut retries = 0;
        loop {
            let mut copy = request.try_clone().expect("its body is in memory");
            if let Some(token) = &token {
                copy.headers_mut().insert(header::AUTHORIZATION, token.header.clone());
            }
            let response = execute(copy).await?;
            let Some(challenge) = Challenge::of(&response) else { return Ok(response) };

            // Only a person can agree to more scopes for a login.
            let needs_person = challenge.lacks_scope() && !self.account.is_machine();
            if let Some(token) = token.as_ref().filter(|_| retries == MAX_RETRIES) {
                *token.refused_at.lock() = Some(Instant::now());
            }
            if needs_person || token.as_deref().is_some_and(Token::was_recently_refused) {
                return Err(self.refusal(challenge, None).await.into());
            }
            token = match self.renew(token, Some(challenge.clone())).await {
                Ok(Some(newer)) => Some(newer),
                ended => return Err(self.refusal(challenge, ended.err()).await.into()),
            };
            retries += 1;
        }
    }

    /// Returns the token to send. An expired token is renewed first, and one that expires soon is
    /// renewed in the background. If the renewal fails, the old token is sent and the server
    /// decides.
    async fn best_token(self: &Arc<Self>) -> Option<Arc<Token>> {
        let token = self.token.load_full()?;
        let can_be_renewed = self.account.is_machine() || token.tokens.can_be_refreshed();
        if can_be_renewed && token.tokens.needs_renewal() {
            if token.tokens.has_expired() {
                return self.renew(Some(token.clone()), None).await.unwrap_or(Some(token));
            }
            if self.source.try_lock().is_ok() {
                drop(self.renew(Some(token.clone()), None));
            }
        }
        Some(token)
    }

    /// Replaces `stale`, unless another request has already done so. The renewal runs in its own
    /// task, so that neither a cancelled call nor a shutdown loses the only valid refresh token.
    fn renew(
        self: &Arc<Self>,
        stale: Option<Arc<Token>>,
        challenge: Option<Challenge>,
    ) -> impl Future<Output = Result<Option<Arc<Token>>, RenewalError>> + use<> {
        let bearer = self.clone();
        let renewal = self.tasks.spawn(async move {
            let mut source = bearer.source.lock().await;
            let current = bearer.token.load_full();
            if current.as_ref().map(Arc::as_ptr) != stale.as_ref().map(Arc::as_ptr) {
                return Ok(current);
            }
            if let Some((_, why)) =
                source.failed.as_ref().filter(|it| it.0.elapsed() < FAILED_RENEWAL_WAIT)
            {
                return Err(why.clone());
            }
            challenge.into_iter().for_each(|challenge| source.requirements.add(challenge));
            let fetched = source.fetch(&bearer.account).await;
            let fetched =
                fetched.map_err(|error| RenewalError(bearer.account.format_error(&error)));
            source.failed = fetched.as_ref().err().map(|why| (Instant::now(), why.clone()));
            fetched.map(|tokens| bearer.set_tokens(tokens))
        });
        async { renewal.await.map_err(|error| RenewalError(error.to_string()))? }
    }

    /// Makes `tokens` the current ones, and registers them for masking.
    fn set_tokens(&self, tokens: Option<Tokens>) -> Option<Arc<Token>> {
        self.account.secrets.tokens.set(tokens.iter().flat_map(Tokens::secrets));
        let token = tokens.and_then(|tokens| {
            let mut header = HeaderValue::try_from(format!("Bearer {}", tokens.access())).ok()?;
            header.set_sensitive(true);
            Some(Arc::new(Token { header, tokens, refused_at: Default::default() }))
        });
        self.token.store(token.clone());
        token
    }

    /// Creates the error for a challenge, and saves the challenge for the next login.
    async fn refusal(
        &self,
        challenge: Challenge,
        renewal_error: Option<RenewalError>,
    ) -> Unauthorized {
        let OAuthAccount { server, keyring, slot, .. } = &self.account;
        let renewal_error = renewal_error.map(|RenewalError(why)| why);
        let advice = self.account.advice(&challenge, self.login_id.is_some(), renewal_error);
        let status = challenge.status;
        let is_new =
            self.saved_challenge.lock().replace(challenge.clone()).as_ref() != Some(&challenge);
        if is_new && !self.account.is_machine() {
            let add =
                |stored: &mut Option<Requirements>| stored.get_or_insert_default().add(challenge);
            if let Err(error) = keyring.vault.update(slot, add).await {
                self.saved_challenge.lock().take();
                tracing::warn!("cannot keep what `{server}` asks of a login: {error:#}");
            }
        }
        Unauthorized { status, advice }
    }
}

impl Source {
    /// Fetches new tokens. Returns `None` if a person must log in again.
    async fn fetch(&mut self, account: &OAuthAccount) -> anyhow::Result<Option<Tokens>> {
        match &mut self.login {
            None => account.fetch_client_tokens(&mut self.requirements).await.map(Some),
            Some(login) => {
                // A token that cannot be refreshed is kept, in case the refusal was temporary.
                if login.tokens.as_ref().is_some_and(Tokens::can_be_refreshed) {
                    *login = account.refresh(login).await?;
                }
                Ok(login.tokens.clone())
            }
        }
    }
}
