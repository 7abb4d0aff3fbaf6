//! Tokens from an identity provider. `tests/interop/test_team.py` logs in through a real one.

use std::sync::Arc;

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use axum::{Json, Router, routing::get};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp, jwk::Jwk};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::*;

const RESOURCE: &str = "https://mcp.test/mcp";

struct Provider {
    issuer: String,
    published: Arc<Mutex<Published>>,
    key: (String, EncodingKey),
    _server: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Published {
    keys: Value,
    fetches: usize,
}

fn new_key(id: &str) -> (String, EncodingKey) {
    let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
    (id.into(), EncodingKey::from_ec_der(key.to_pkcs8v1().unwrap().as_ref()))
}

impl Provider {
    async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let issuer = format!("http://{}", listener.local_addr().unwrap());
        let published = Arc::new(Mutex::new(Published::default()));
        let (metadata, shared) =
            (json!({ "issuer": issuer, "jwks_uri": format!("{issuer}/keys") }), published.clone());
        let keys = async move || {
            let mut published = shared.lock();
            published.fetches += 1;
            Json(published.keys.clone())
        };
        let router = Router::new()
            .route("/.well-known/oauth-authorization-server", get(Json(metadata)))
            .route("/keys", get(keys));
        let server = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        let provider = Self {
            issuer,
            published,
            key: new_key("one"),
            _server: AbortOnDropHandle::new(server),
        };
        provider.publish();
        provider
    }

    fn publish(&self) {
        let mut key = Jwk::from_encoding_key(&self.key.1, Algorithm::ES256).unwrap();
        key.common.key_id = Some(self.key.0.clone());
        let shared_secret =
            json!({ "kty": "oct", "kid": "shared", "k": BASE64_URL_SAFE_NO_PAD.encode("shared") });
        self.published.lock().keys = json!({ "keys": [{ "kty": "novel" }, shared_secret, key] });
    }

    /// Those of a good token, but for `changes`. A null takes a claim away.
    fn claims(&self, changes: Value) -> Value {
        let expiry = get_current_timestamp() + 3600;
        let mut claims = json!({ "iss": self.issuer, "sub": "ada", "aud": RESOURCE, "exp": expiry, "scope": "openid mcp", "realm": { "roles": ["staff"] } });
        let all = claims.as_object_mut().unwrap();
        all.extend(changes.as_object().unwrap().clone());
        all.retain(|_, value| !value.is_null());
        claims
    }

    fn token(&self, changes: Value) -> String {
        sign(Algorithm::ES256, &self.key, &self.claims(changes))
    }

    fn sandbox(&self) -> Sandbox {
        let settings = format!(
            "[profiles.all]\n[profiles.little]\nallow = ['p__pid']\n[http]\npublic_url = 'https://mcp.test'\n\
             [http.oidc]\nissuer = '{}'\nscopes = ['mcp']\nclaim = 'realm.roles'\n\
             profiles = {{ staff = ['all'], 'the guests' = ['little'] }}\n",
            self.issuer
        );
        Sandbox::with_puppet(json!({}), &(settings + &account("ada", "")))
    }
}

fn sign(algorithm: Algorithm, (id, key): &(String, EncodingKey), claims: &Value) -> String {
    let mut header = Header::new(algorithm);
    header.kid = Some(id.clone());
    jsonwebtoken::encode(&header, claims, key).unwrap()
}

#[tokio::test]
async fn only_a_good_token_gets_in() {
    let provider = Provider::start().await;
    let sandbox = provider.sandbox();
    let endpoint = sandbox.http().await;
    let (url, now, good) =
        (endpoint.url("/mcp"), get_current_timestamp(), provider.claims(json!({})));
    let cases = [
        (json!({}), 200),
        (json!({ "aud": ["other", RESOURCE], "scope": null, "scp": ["mcp"] }), 200),
        (json!({ "exp": now - 1 }), 401),
        (json!({ "exp": null }), 401),
        (json!({ "nbf": now + 3000 }), 401),
        (json!({ "iss": "https://other.test" }), 401),
        (json!({ "iss": null }), 401),
        (json!({ "aud": "https://mcp.test.other.test/mcp" }), 401),
        (json!({ "aud": [] }), 401),
        (json!({ "aud": null }), 401),
        (json!({ "sub": null }), 401),
        (json!({ "scope": "mcp2" }), 403),
        (json!({ "realm": { "roles": "former staff" } }), 403),
        (json!({ "realm": null }), 403),
    ];
    for (changes, status) in cases {
        assert_eq!(knock(&url, &provider.token(changes.clone())).await, status, "{changes}");
    }
    assert_eq!(provider.published.lock().fetches, 1);

    let part = |value: &Value| BASE64_URL_SAFE_NO_PAD.encode(value.to_string());
    let forgeries = [
        format!("{}.{}.", part(&json!({ "alg": "none" })), part(&good)),
        format!("{}.{}.", part(&json!({ "alg": "ES256", "kid": "one" })), part(&good)),
        sign(Algorithm::ES256, &new_key("one"), &good),
        sign(
            Algorithm::HS256,
            &("shared".into(), EncodingKey::from_secret(b"shared").unwrap()),
            &good,
        ),
        "a.b.c".into(),
    ];
    for forgery in forgeries {
        assert_eq!(knock(&url, &forgery).await, 401, "{forgery}");
    }
}

#[tokio::test]
async fn an_address_that_is_not_verified_names_nobody() {
    let provider = Provider::start().await;
    let sandbox = provider.sandbox();
    let config = std::fs::read_to_string(sandbox.path("gateway.toml")).unwrap();
    sandbox.configure(&config.replace("scopes =", "user_claim = 'email'\nscopes ="));
    let endpoint = sandbox.http().await;
    for (verified, status) in [(json!(true), 200), (json!(false), 401), (json!("false"), 401)] {
        let token = provider.token(json!({ "email": "ada@mcp.test", "email_verified": verified }));
        assert_eq!(knock(&endpoint.url("/mcp"), &token).await, status, "{verified}");
    }
}

#[tokio::test]
async fn the_challenge_leads_to_the_provider() {
    let provider = Provider::start().await;
    let sandbox = provider.sandbox();
    let endpoint = sandbox.http().await;
    let path = "/.well-known/oauth-protected-resource/mcp/little";
    let challenged = knock_with(&endpoint.url("/mcp/little"), &[]).await;
    let expected = format!(
        r#"Bearer realm="mcpbay", resource_metadata="https://mcp.test{path}", scope="mcp""#
    );
    assert_eq!(challenged.headers()["www-authenticate"], expected);
    let metadata: Value =
        Client::plain_http().get(endpoint.url(path)).send().await.unwrap().json().await.unwrap();
    assert_eq!(metadata["authorization_servers"], json!([provider.issuer]));
    assert_eq!(metadata["resource"], format!("{RESOURCE}/little"));

    let guest =
        provider.token(json!({ "aud": metadata["resource"], "realm": { "roles": "the guests" } }));
    assert_eq!(endpoint.client(holding(&guest, MODERN)).await.tools().await, ["p__pid"]);
    assert_eq!(knock(&endpoint.url("/mcp/all"), &guest).await, 404);
    let narrow = format!("Bearer {}", provider.token(json!({ "scope": null })));
    let refused = knock_with(&endpoint.url("/mcp"), &[("authorization", &narrow)]).await;
    assert_contains(refused.headers()["www-authenticate"].to_str().unwrap(), "insufficient_scope");
}

#[tokio::test]
async fn keys_rotate_and_an_outage_is_not_taken_for_a_bad_token() {
    let mut provider = Provider::start().await;
    let sandbox = provider.sandbox();
    let endpoint = sandbox.http().await;
    let url = endpoint.url("/mcp");
    assert_eq!(knock(&url, &provider.token(json!({}))).await, 200);
    let unused = provider.token(json!({ "jti": 1 }));
    provider.key = new_key("two");
    provider.publish();
    assert_eq!(knock(&url, &provider.token(json!({}))).await, 200);
    assert_eq!(knock(&url, &unused).await, 401);
    assert_eq!(sandbox.run(&["check"]).await.code, Some(0));

    provider.published.lock().keys = json!("down for maintenance");
    assert_eq!(knock(&url, &unused).await, 502);
    assert_eq!(knock(&url, &provider.token(json!({ "jti": 2 }))).await, 200);
    assert_contains(sandbox.run(&["check"]).await.stdout, "failed  [http.oidc]");
}

#[tokio::test]
async fn a_subject_is_nobody_else_and_goes_when_its_mapping_does() {
    let provider = Provider::start().await;
    let sandbox = provider.sandbox();
    let endpoint = sandbox.http().await;
    let child =
        async |token: &str| endpoint.client(holding(token, MODERN)).await.ask("p__pid").await;
    let token = provider.token(json!({}));
    let own = child(&token).await;
    assert_eq!(child(&provider.token(json!({ "jti": "renewed" }))).await, own);
    let namesake = child("ada").await;
    assert_ne!(namesake, own);
    child(&provider.token(json!({ "sub": "local" }))).await;
    let calls = sandbox.run(&["audit", "--json"]).await.stdout;
    assert_contains(calls, &format!(r#""user":"{}#local""#, provider.issuer));

    let streams = open_streams(&endpoint.origin, "", &token).await;
    sandbox.amend("staff = ['all'], ", "").await;
    until_closed(streams).await;
    until_exited(own.parse().unwrap()).await;
    assert_eq!(knock(&endpoint.url("/mcp"), &token).await, 403);
    assert_eq!(child("ada").await, namesake);
}

#[tokio::test]
async fn a_token_that_was_good_stops_being_so_when_it_expires() {
    let provider = Provider::start().await;
    let sandbox = provider.sandbox();
    let endpoint = sandbox.http().await;
    let (token, stream) = eventually("a short-lived token was used in time", async || {
        let token = provider.token(json!({ "exp": get_current_timestamp() + 2 }));
        let stream =
            Client::plain_http().get(endpoint.url("/sse")).bearer_auth(&token).send().await;
        Some((token, stream.unwrap().error_for_status().ok()?))
    })
    .await;
    until_closed(vec![stream]).await;
    assert_eq!(knock(&endpoint.url("/mcp"), &token).await, 401);
}
