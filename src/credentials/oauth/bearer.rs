//! The token on an instance's requests. While it is good, that costs no lock and no database.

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

/// How often one request is sent again with a newer token.
const MOST_RETRIES: usize = 2;
/// How long a failed renewal stands for those that would follow it.
const RESPITE: Duration = Duration::from_secs(2);
/// How long a server that refuses new tokens is offered no newer one.
const FUTILITY: Duration = Duration::from_secs(60);

pub struct BearerAuth {
    account: OAuthAccount,
    login_id: Option<String>,
    token: ArcSwapOption<Token>,
    /// Locked for as long as a renewal lasts.
    source: Mutex<Source>,
    /// The last one that was left in the vault.
    noted: parking_lot::Mutex<Option<Challenge>>,
    tasks: TaskTracker,
}

/// The server has refused a request because of its token, and no newer token has helped.
pub struct Unauthorized {
    pub status: StatusCode,
    /// What the user should do. In a sentence, it follows the status.
    pub advice: String,
}

/// Why no new token could be had, with secrets masked.
#[derive(Clone)]
struct RenewalError(String);

struct Token {
    header: HeaderValue,
    tokens: Tokens,
    refused_when_new: parking_lot::Mutex<Option<Instant>>,
}

impl Token {
    fn is_futile_to_renew(&self) -> bool {
        self.refused_when_new.lock().is_some_and(|at| at.elapsed() < FUTILITY)
    }
}

/// Where the next token comes from.
struct Source {
    login: Option<Login>,
    requirements: Requirements,
    failed: Option<(Instant, RenewalError)>,
}

impl BearerAuth {
    pub fn new(account: OAuthAccount, login: Option<Login>, tasks: TaskTracker) -> Arc<Self> {
        let tokens = login.as_ref().and_then(|login| login.tokens.clone());
        let bearer = Self {
            account,
            login_id: login.as_ref().map(|login| login.id.clone()),
            token: ArcSwapOption::empty(),
            source: Mutex::new(Source {
                login,
                requirements: Requirements::default(),
                failed: None,
            }),
            noted: parking_lot::Mutex::default(),
            tasks,
        };
        bearer.hold(tokens);
        Arc::new(bearer)
    }

    pub fn login_id(&self) -> Option<&str> {
        self.login_id.as_deref()
    }

    /// Users may share lists and failures only where this is the same. A refresh does not change it.
    pub fn identity(&self) -> (Option<&str>, &str) {
        (self.login_id(), self.account.addressee(self.login_id.is_some()))
    }

    /// Sends a request, and again with a newer token if it was refused for its token.
    pub async fn send<E: From<Unauthorized>, F: Future<Output = Result<Response, E>>>(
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
            let needs_person = challenge.wants_more() && !self.account.is_machine();
            if let Some(token) = token.as_ref().filter(|_| retries == MOST_RETRIES) {
                *token.refused_when_new.lock() = Some(Instant::now());
            }
            if needs_person || token.as_deref().is_some_and(Token::is_futile_to_renew) {
                return Err(self.refusal(challenge, None).await.into());
            }
            token = match self.renew(token, Some(challenge.clone())).await {
                Ok(Some(newer)) => Some(newer),
                ended => return Err(self.refusal(challenge, ended.err()).await.into()),
            };
            retries += 1;
        }
    }

    /// If an expired token cannot be renewed it is sent all the same, and the server is the judge.
    async fn best_token(self: &Arc<Self>) -> Option<Arc<Token>> {
        let token = self.token.load_full()?;
        let can_be_renewed = self.account.is_machine() || token.tokens.can_be_refreshed();
        if can_be_renewed && token.tokens.is_due() {
            if token.tokens.has_expired() {
                return self.renew(Some(token.clone()), None).await.unwrap_or(Some(token));
            }
            if self.source.try_lock().is_ok() {
                drop(self.renew(Some(token.clone()), None));
            }
        }
        Some(token)
    }

    /// Replaces `stale`, unless another request has. Neither a cancelled call nor a stopping
    /// gateway interrupts that, since the only good refresh token may be on its way.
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
            if let Some((_, why)) = source.failed.as_ref().filter(|it| it.0.elapsed() < RESPITE) {
                return Err(why.clone());
            }
            challenge.into_iter().for_each(|challenge| source.requirements.add(challenge));
            let fetched = source.fetch(&bearer.account).await;
            let fetched = fetched.map_err(|error| RenewalError(bearer.account.explain(&error)));
            source.failed = fetched.as_ref().err().map(|why| (Instant::now(), why.clone()));
            fetched.map(|tokens| bearer.hold(tokens))
        });
        async { renewal.await.map_err(|error| RenewalError(error.to_string()))? }
    }

    fn hold(&self, tokens: Option<Tokens>) -> Option<Arc<Token>> {
        self.account.secrets.tokens.set(tokens.iter().flat_map(Tokens::secrets));
        let token = tokens.and_then(|tokens| {
            let mut header = HeaderValue::try_from(format!("Bearer {}", tokens.access())).ok()?;
            header.set_sensitive(true);
            Some(Arc::new(Token {
                header,
                tokens,
                refused_when_new: parking_lot::Mutex::default(),
            }))
        });
        self.token.store(token.clone());
        token
    }

    /// Says what to do about a challenge, and leaves it for the next login to meet.
    async fn refusal(&self, challenge: Challenge, mishap: Option<RenewalError>) -> Unauthorized {
        let OAuthAccount { server, keyring, slot, .. } = &self.account;
        let mishap = mishap.map(|RenewalError(why)| why);
        let advice = self.account.advice(&challenge, self.login_id.is_some(), mishap);
        let status = challenge.status;
        let is_news = self.noted.lock().replace(challenge.clone()).as_ref() != Some(&challenge);
        if is_news && !self.account.is_machine() {
            let add = |held: &mut Option<Requirements>| held.get_or_insert_default().add(challenge);
            if let Err(error) = keyring.vault.update(slot, add).await {
                self.noted.lock().take();
                tracing::warn!("cannot keep what `{server}` asks of a login: {error:#}");
            }
        }
        Unauthorized { status, advice }
    }
}

impl Source {
    /// `None` if it takes a person to get any.
    async fn fetch(&mut self, account: &OAuthAccount) -> anyhow::Result<Option<Tokens>> {
        match &mut self.login {
            None => account.machine_tokens(&mut self.requirements).await.map(Some),
            Some(login) => {
                // A token that cannot be refreshed is kept, in case the refusal was a passing fault.
                if login.tokens.as_ref().is_some_and(Tokens::can_be_refreshed) {
                    *login = account.refresh(login).await?;
                }
                Ok(login.tokens.clone())
            }
        }
    }
}
