//! A remote server with its own strict authorization server. Codes and refresh tokens are good for
//! one use, a refresh ends the access token before it, and a spent refresh token ends the login.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    extract::{Query, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use oauth2::{PkceCodeChallenge, PkceCodeVerifier};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::RwLock};
use tokio_util::task::AbortOnDropHandle;
use url::{Url, form_urlencoded};

type Fields = HashMap<String, String>;

pub struct Provider {
    pub shared: Arc<Shared>,
    _serving: AbortOnDropHandle<()>,
}

pub struct Shared {
    origin: String,
    books: Mutex<Books>,
    /// While a test holds this for writing, token requests take effect and their answers wait.
    pub gate: RwLock<()>,
}

#[derive(Default)]
pub struct Books {
    /// In seconds. By default, tokens do not expire.
    pub life: Option<u64>,
    pub token_endpoint_is_down: bool,
    pub refuses_all: bool,
    /// Replaces members of the authorization server's metadata.
    pub metadata: Vec<(&'static str, Value)>,
    pub grants: Vec<Grant>,
    pub refreshes: usize,
    pub reuses: usize,
    pub calls: usize,
    /// Every token there has been.
    pub issued: Vec<String>,
    codes: HashMap<String, Fields>,
}

#[derive(Default)]
pub struct Grant {
    pub scope: String,
    pub access: String,
    pub refresh: String,
    person: String,
    expires: Option<Instant>,
}

impl Provider {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let shared = Arc::new(Shared { origin, books: Mutex::default(), gate: RwLock::default() });
        let client = json!({ "client_id": "registered", "redirect_uris": [] });
        let router = Router::new()
            .route("/mcp", post(mcp))
            .route("/.well-known/oauth-protected-resource", get(resource_metadata))
            .route("/.well-known/oauth-authorization-server", get(metadata))
            .route("/register", post(async || Json(client)))
            .route("/authorize", get(authorize))
            .route("/token", post(token))
            .route("/s/{key}/mcp", get(async || StatusCode::SERVICE_UNAVAILABLE))
            .with_state(shared.clone());
        let serving = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { shared, _serving: AbortOnDropHandle::new(serving) }
    }

    /// Its `[servers.t]` table.
    pub fn table(&self) -> String {
        format!("[servers.t]\nurl = '{}/mcp'\n", self.shared.origin)
    }

    pub fn origin(&self) -> &str {
        &self.shared.origin
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.shared.books.lock()
    }
}

/// The resource has no trailing slash, so a client that normalizes it names another.
async fn resource_metadata(State(shared): State<Arc<Shared>>) -> Json<Value> {
    let origin = &shared.origin;
    Json(
        json!({ "resource": origin, "authorization_servers": [origin], "scopes_supported": ["read"] }),
    )
}

async fn metadata(State(shared): State<Arc<Shared>>) -> Json<Value> {
    let origin = &shared.origin;
    let mut metadata = json!({
        "issuer": origin,
        "authorization_endpoint": format!("{origin}/authorize"),
        "token_endpoint": format!("{origin}/token"),
        "registration_endpoint": format!("{origin}/register"),
        "code_challenge_methods_supported": ["S256"],
    });
    for (key, value) in &shared.books.lock().metadata {
        metadata[key] = value.clone();
    }
    Json(metadata)
}

/// Whoever is named in `person` agrees at once, except `nobody`.
async fn authorize(State(shared): State<Arc<Shared>>, Query(asked): Query<Fields>) -> Redirect {
    let mut books = shared.books.lock();
    let code = format!("code-{}", books.issued.len());
    let answer =
        if asked["person"] == "nobody" { ("error", "access_denied") } else { ("code", &*code) };
    let back = Url::parse_with_params(&asked["redirect_uri"], [answer, ("state", &asked["state"])]);
    books.codes.insert(code, asked);
    Redirect::to(back.unwrap().as_str())
}

async fn token(State(shared): State<Arc<Shared>>, body: String) -> Response {
    let form: Fields = form_urlencoded::parse(body.as_bytes()).into_owned().collect();
    let answer = shared.books.lock().exchange(&form, &shared.origin);
    let _open = shared.gate.read().await;
    match answer {
        Ok(tokens) => Json(tokens).into_response(),
        Err(error) => {
            let echo = json!({ "error": error, "error_description": format!("you sent {body}") });
            (StatusCode::BAD_REQUEST, Json(echo)).into_response()
        }
    }
}

impl Books {
    fn exchange(&mut self, form: &Fields, resource: &str) -> Result<Value, &'static str> {
        if self.token_endpoint_is_down {
            return Err("temporarily_unavailable");
        }
        let index = match &*form["grant_type"] {
            "client_credentials" if form["client_secret"] == "machine-secret" => {
                self.grant("machine", &form["scope"])
            }
            "client_credentials" => return Err("invalid_client"),
            _ if form["resource"] != resource => return Err("invalid_target"),
            "authorization_code" => {
                let asked = self.codes.remove(&form["code"]).ok_or("invalid_grant")?;
                let verifier = PkceCodeVerifier::new(form["code_verifier"].clone());
                let proof = PkceCodeChallenge::from_code_verifier_sha256(&verifier);
                if proof.as_str() != asked["code_challenge"] {
                    return Err("invalid_grant");
                }
                self.grant(&asked["person"], &asked["scope"])
            }
            _ => {
                self.refreshes += 1;
                let found = self.grants.iter().position(|it| it.refresh == form["refresh_token"]);
                found.ok_or_else(|| {
                    self.reuses += 1;
                    self.grants.clear();
                    "invalid_grant"
                })?
            }
        };
        let (grant, serial) = (&mut self.grants[index], self.issued.len());
        grant.access = format!("access-token-{serial:06}");
        grant.refresh = format!("refresh-token-{serial:06}");
        grant.expires = self.life.map(|life| Instant::now() + Duration::from_secs(life));
        self.issued.extend([grant.access.clone(), grant.refresh.clone()]);
        Ok(json!({
            "token_type": "Bearer",
            "access_token": grant.access,
            "refresh_token": grant.refresh,
            "expires_in": self.life,
        }))
    }

    fn grant(&mut self, person: &str, scope: &str) -> usize {
        self.grants.push(Grant { person: person.into(), scope: scope.into(), ..Grant::default() });
        self.grants.len() - 1
    }

    pub fn expire_tokens(&mut self) {
        self.grants.iter_mut().for_each(|grant| grant.expires = Some(Instant::now()));
    }
}

/// Lists a tool named after the person. `write` needs the scope of that name, and `leak` fails
/// with the token in its answer.
async fn mcp(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Response {
    let challenge = |status, header: &str| (status, [("www-authenticate", header)]).into_response();
    let token =
        headers.get("authorization").and_then(|it| it.to_str().ok()?.strip_prefix("Bearer "));
    let books = &mut *shared.books.lock();
    let is_live =
        |grant: &&Grant| !books.refuses_all && grant.expires.is_none_or(|at| Instant::now() < at);
    let Some(grant) = books.grants.iter().filter(is_live).find(|it| Some(&*it.access) == token)
    else {
        return challenge(StatusCode::UNAUTHORIZED, "Bearer");
    };
    let result = match (request["method"].as_str().unwrap(), request["params"]["name"].as_str()) {
        ("initialize", _) => {
            json!({ "protocolVersion": "2025-11-25", "capabilities": { "tools": {} } })
        }
        ("tools/list", _) => {
            let names = ["whoami", "write", "leak", &format!("for_{}", grant.person)];
            json!({ "tools": names.map(|name| json!({ "name": name, "inputSchema": { "type": "object" } })) })
        }
        (_, Some("write")) if !grant.scope.contains("write") => {
            let wanted = r#"Bearer error="insufficient_scope", scope="write""#;
            return challenge(StatusCode::FORBIDDEN, wanted);
        }
        (_, Some("leak")) => {
            return (StatusCode::BAD_GATEWAY, format!("{token:?}")).into_response();
        }
        ("tools/call", _) => {
            books.calls += 1;
            json!({ "content": [{ "type": "text", "text": grant.person }] })
        }
        _ => return StatusCode::ACCEPTED.into_response(),
    };
    Json(json!({ "jsonrpc": "2.0", "id": request["id"], "result": result })).into_response()
}
