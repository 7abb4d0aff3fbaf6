//! TLS, reverse proxies and web pages.

use super::*;

#[tokio::test]
async fn tls_is_served_from_files_and_renewed_on_reload() {
    let sandbox = Sandbox::new();
    let issue = || {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        fs::write(sandbox.path("cert.pem"), issued.cert.pem()).unwrap();
        fs::write(sandbox.path("key.pem"), issued.signing_key.serialize_pem()).unwrap();
        let root = reqwest::Certificate::from_der(issued.cert.der()).unwrap();
        reqwest::Client::builder().no_proxy().tls_certs_only([root]).build().unwrap()
    };
    let first = issue();
    sandbox.configure(
        &("[http]\ntls = { cert = 'cert.pem', key = 'key.pem' }".to_owned() + &account("ada", "")),
    );
    let endpoint = sandbox.http().await;
    let url = endpoint.url("/sse");
    let open =
        async |client: &reqwest::Client| client.get(&url).bearer_auth("ada").send().await.ok();
    assert!(url.starts_with("https://"));
    assert_eq!(open(&first).await.unwrap().status(), 200);
    assert!(Client::plain_http().get(url.replace("https", "http")).send().await.is_err());

    let second = issue();
    assert!(open(&second).await.is_none());
    sandbox.amend("[http]", "[http] # renewed").await;
    eventually("the new certificate was served", async || open(&second).await).await;

    fs::write(sandbox.path("key.pem"), rcgen::KeyPair::generate().unwrap().serialize_pem())
        .unwrap();
    assert_contains(sandbox.run(&["check"]).await.stdout, "is not the key of");
    sandbox.amend("tls = ", "# tls = ").await;
    assert_eq!(open(&second).await.unwrap().status(), 200);
}

#[tokio::test]
async fn beyond_loopback_tokens_need_protection() {
    let sandbox = Sandbox::new();
    for (setting, is_safe) in [
        ("", false),
        ("public_url = 'http://mcp.test'", false),
        ("public_url = 'https://mcp.test'", true),
        ("insecure_http = true", true),
    ] {
        // `check` opens no socket.
        sandbox.configure(&format!("[http]\nlisten = '0.0.0.0:0'\n{setting}"));
        let ran = sandbox.run(&["check"]).await;
        assert_eq!((ran.code == Some(0), !ran.stdout.contains("in the clear")), (is_safe, is_safe));
    }
}

#[tokio::test]
async fn a_proxy_cannot_publish_a_gateway_that_asks_nobody_who_they_are() {
    let sandbox = Sandbox::new();
    sandbox.configure("[http]\n");
    let endpoint = sandbox.http().await;
    let url = endpoint.url("/mcp");
    for header in
        [("x-forwarded-for", "127.0.0.1"), ("forwarded", "for=unknown"), ("host", "mcp.test")]
    {
        assert_eq!(knock_with(&url, &[header]).await.status(), 403);
    }
    sandbox.amend("[http]\n", "[http]\npublic_url = 'https://mcp.test/team/mcp'\n").await;
    assert_eq!(knock_with(&url, &[]).await.status(), 401);

    sandbox.amend("[sysmon]", &(account("ada", "") + "[sysmon]")).await;
    let proxied = [
        ("authorization", "bearer ada"),
        ("host", "any.test"),
        ("x-forwarded-for", "127.0.0.1"),
        ("origin", "https://mcp.test"),
    ];
    assert_eq!(knock_with(&url, &proxied).await.status(), 200);
    assert_eq!(knock_with(&format!("{url}?access_token=ada"), &[]).await.status(), 401);
    let stream = Client::plain_http().get(endpoint.url("/sse")).bearer_auth("ada").send().await;
    let first = stream.unwrap().chunk().await.unwrap().unwrap();
    assert_contains(String::from_utf8_lossy(&first), "data: /team/sse?sessionId=");
}

#[tokio::test]
async fn only_allowed_origins_get_cors() {
    let sandbox = Sandbox::new();
    sandbox.configure(
        &("[http]\nallowed_origins = ['https://app.test']".to_owned() + &account("ada", "")),
    );
    let endpoint = sandbox.http().await;
    let url = endpoint.url("/mcp");
    let preflight = async |origin| {
        let request = Client::plain_http().request(Method::OPTIONS, &url).header("origin", origin);
        request.header("access-control-request-headers", "authorization").send().await.unwrap()
    };
    let allowed = preflight("https://app.test").await;
    assert_eq!(allowed.status(), 204);
    assert_eq!(allowed.headers()["access-control-allow-headers"], "authorization");
    let challenged = knock_with(&url, &[("origin", "https://app.test")]).await;
    assert_eq!(challenged.status(), 401);
    assert_eq!(challenged.headers()["access-control-allow-origin"], "https://app.test");

    let rebound =
        [("authorization", "Bearer ada"), ("host", "other.test"), ("origin", "http://other.test")];
    for refused in [
        preflight("https://other.test").await,
        preflight("null").await,
        knock_with(&url, &rebound).await,
    ] {
        assert_eq!(refused.status(), 403);
        assert!(!refused.headers().contains_key("access-control-allow-origin"));
    }
}
