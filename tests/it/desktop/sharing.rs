//! Which hosts share an instance, and what each host keeps for itself.

use serde_json::json;

use super::*;

/// Asserts that the first two hosts use one instance of `p`, and that the third has another.
async fn assert_only_first_two_share(hosts: [Client; 3]) {
    let mut counts = Vec::new();
    for host in hosts.iter().chain(&hosts) {
        counts.push(host.ask("p__count").await);
    }
    assert_eq!(counts, ["1", "2", "1", "3", "4", "2"]);
}

#[tokio::test]
async fn hosts_share_an_instance_only_within_one_folder() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let hosts = [host(&sandbox, "a").await, host(&sandbox, "a").await, host(&sandbox, "b").await];
    gateway_pid(&sandbox);
    assert_only_first_two_share(hosts).await;
}

#[tokio::test]
async fn hosts_in_different_projects_share_a_server_that_has_its_own_folder() {
    let sandbox = Sandbox::with_puppet(json!({}), "cwd = 'logs'\n");
    let (a, b) = (host(&sandbox, "a").await, host(&sandbox, "b").await);
    assert_eq!(server_pid(&a).await, server_pid(&b).await);
}

#[tokio::test]
async fn hosts_do_not_share_an_instance_if_they_differ_in_a_variable_that_it_gets() {
    let cases =
        [("env.WHO = '${WHO}'\n", "WHO"), ("inherit_env = ['WH*']\n", "WHO"), ("", "AWS_PROFILE")];
    for (setting, name) in cases {
        let sandbox = Sandbox::with_puppet(json!({}), setting);
        let start = async |value, unrelated| {
            host_with(&sandbox, "a", &[], &[(name, value), ("UNRELATED", unrelated)]).await
        };
        let hosts = [start("ann", "1").await, start("ann", "2").await, start("bob", "1").await];
        gateway_pid(&sandbox);
        for (host, value) in hosts.iter().zip(["ann", "ann", "bob"]) {
            assert_eq!(ask_json(host, "p__env").await[name], value, "{setting}");
        }
        assert_only_first_two_share(hosts).await;
    }
}

#[tokio::test]
async fn a_variable_that_only_repeats_the_project_does_not_prevent_sharing() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let folder = project(&sandbox, "a");
    let variables = [("CLAUDE_PROJECT_DIR", folder.to_str().unwrap())];
    let (claude, other) =
        (host_with(&sandbox, "a", &[], &variables).await, host(&sandbox, "a").await);
    assert_eq!(server_pid(&claude).await, server_pid(&other).await);
}

#[tokio::test]
async fn hosts_with_different_capabilities_do_not_share_an_instance() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let start = async |capabilities| {
        Client::stdio(serve_in(&sandbox, "a"), Options::offering(LEGACY, capabilities)).await
    };
    let asking = json!({ "elicitation": {} });
    let hosts = [start(asking.clone()).await, start(asking).await, start(json!({})).await];
    assert_only_first_two_share(hosts).await;
}

#[tokio::test]
async fn session_scope_gives_each_host_its_own_instance_in_both_eras() {
    for revision in [LEGACY, MODERN] {
        let sandbox = Sandbox::with_puppet(json!({}), "scope = 'session'\n");
        let start = async || Client::stdio(serve_in(&sandbox, "a"), revision.into()).await;
        let (first, second) = (start().await, start().await);
        let (of_first, of_second) = (server_pid(&first).await, server_pid(&second).await);
        assert_ne!(of_first, of_second);
        first.close().await;
        until_exited(of_first).await;
        assert_eq!(server_pid(&second).await, of_second);
    }
}

#[tokio::test]
async fn a_private_host_starts_no_background_gateway_and_uses_none() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let private = async || host_with(&sandbox, "a", &["--private"], &[]).await;
    let early = private().await;
    assert_eq!(early.ask("p__count").await, "1");
    assert!(background_records(&sandbox.path("state")).is_empty());
    let hosts = [host(&sandbox, "a").await, host(&sandbox, "a").await, private().await];
    assert_only_first_two_share(hosts).await;
}

#[tokio::test]
async fn each_host_keeps_its_own_profile_across_a_reload() {
    let sandbox = Sandbox::new();
    let configure = |of_b: &str| {
        let puppet = sandbox.puppet("p", json!({ "tools": ["count", "env", "pid"] }));
        sandbox.configure(&format!(
            "{puppet}[profiles.a]\nallow = ['p__pid']\n[profiles.b]\nallow = ['{of_b}']\n"
        ));
    };
    configure("p__count");
    let a = host_with(&sandbox, "a", &["--profile", "a"], &[]).await;
    let b = host_with(&sandbox, "a", &["--profile", "b"], &[]).await;
    let plain = host(&sandbox, "a").await;
    gateway_pid(&sandbox);
    assert_eq!(
        (a.tools().await, b.tools().await),
        (vec!["p__pid".into()], vec!["p__count".into()])
    );
    assert_failed(&b.call("p__pid", json!({})).await);
    let server = server_pid(&a).await;

    configure("p__env");
    eventually("it was reloaded", async || (b.tools().await == ["p__env"]).then_some(())).await;
    assert_eq!(a.tools().await, ["p__pid"]);
    assert_eq!(plain.tools().await, ["p__count", "p__env", "p__pid"]);
    assert_eq!(server_pid(&plain).await, server);
}

#[tokio::test]
async fn a_host_whose_profile_does_not_exist_gets_no_servers() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let plain = host(&sandbox, "a").await;
    let misspelled = host_with(&sandbox, "a", &["--profile", "b"], &[]).await;
    assert_failed(&misspelled.call("p__count", json!({})).await);
    assert_eq!(plain.ask("p__count").await, "1");
}

#[tokio::test]
async fn a_config_that_removes_a_profile_is_refused_only_while_a_host_has_that_profile() {
    let sandbox = Sandbox::with_puppet(json!({}), "[profiles.a]\nallow = ['p__pid']\n");
    let _keeps_gateway_running = host(&sandbox, "a").await;
    let narrow = host_with(&sandbox, "a", &["--profile", "a"], &[]).await;
    sandbox.configure(&(sandbox.puppet("p", json!({})) + &sandbox.puppet("q", json!({}))));
    sandbox.until_logged("there is no profile `a`").await;
    assert_eq!(narrow.tools().await, ["p__pid"]);
    // A host that starts now is served the file, and not the config that is still in force.
    assert_eq!(host(&sandbox, "a").await.ask("q__count").await, "1");

    narrow.close().await;
    assert_eq!(host(&sandbox, "a").await.ask("q__count").await, "1");
}

#[tokio::test]
async fn each_host_keeps_its_own_variables_across_a_reload() {
    let sandbox = Sandbox::new();
    let configure = |greeting: &str| {
        let p = sandbox.puppet("p", json!({})) + "env.WHO = '${WHO}'\n";
        let q = sandbox.puppet("q", json!({})) + &format!("env.GREETING = '{greeting}'\n");
        sandbox.configure(&(p + &q));
    };
    configure("hello ${WHO}");
    let mut hosts = Vec::new();
    for (who, place) in [("ann", "Oslo"), ("bob", "Lima")] {
        let host = host_with(&sandbox, "a", &[], &[("WHO", who), ("PLACE", place)]).await;
        assert_eq!(ask_json(&host, "q__env").await["GREETING"], format!("hello {who}"));
        hosts.push((server_pid(&host).await, host, format!("{who} in {place}")));
    }

    configure("${WHO} in ${PLACE}");
    for (unchanged, host, expected) in &hosts {
        let changed = async || {
            let greeting = ask_json(host, "q__env").await["GREETING"].as_str()?.to_owned();
            (!greeting.starts_with("hello")).then_some(greeting)
        };
        assert_eq!(eventually("it was reloaded", changed).await, *expected);
        assert_eq!(server_pid(host).await, *unchanged);
    }
}

#[tokio::test]
async fn a_host_that_lacks_a_variable_neither_borrows_it_nor_keeps_it_from_others() {
    let sandbox = Sandbox::with_puppet(json!({}), "env.WHO = '${WHO}'\n");
    for order in [[Some("ann"), None], [None, Some("ann")]] {
        let mut hosts = Vec::new();
        for who in order {
            let variables = Vec::from_iter(who.map(|who| ("WHO", who)));
            let host = hosts.push_mut(host_with(&sandbox, "a", &[], &variables).await);
            match who {
                Some(who) => assert_eq!(ask_json(host, "p__env").await["WHO"], who),
                None => assert_failed(&host.call("p__env", json!({})).await),
            }
        }
        for host in hosts {
            host.close().await;
        }
    }
}

#[tokio::test]
async fn hosts_of_both_eras_share_a_server_that_is_known_to_have_only_one() {
    let sandbox = Sandbox::with_puppet(json!({ "legacy": "2025-06-18" }), "");
    sandbox.run(&["check"]).await;
    let (legacy, modern) = (sandbox.stdio(LEGACY).await, sandbox.stdio(MODERN).await);
    tokio::join!(legacy.tools(), modern.tools());
    assert_eq!(server_pid(&legacy).await, server_pid(&modern).await);
}
