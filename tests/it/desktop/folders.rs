//! Where a server runs, which hosts are offered it, and which variables it inherits.

use serde_json::json;

use super::*;

/// Returns the table of a puppet that has more arguments after its script.
fn puppet_with_args(sandbox: &Sandbox, name: &str, args: &str) -> String {
    sandbox.puppet(name, json!({})).replace(".json']", &format!(".json', {args}]"))
}

async fn working_folder(client: &Client, server: &str) -> PathBuf {
    ask_json(client, &format!("{server}__argv")).await["cwd"].as_str().unwrap().into()
}

#[tokio::test]
async fn a_server_runs_in_the_folder_of_each_host_whatever_pwd_says() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let mut hosts = Vec::new();
    for name in ["a", "项目 b"] {
        let host = hosts.push_mut(host_with(&sandbox, name, &[], &[("PWD", "/")]).await);
        assert_eq!(working_folder(host, "p").await, project(&sandbox, name));
    }
    assert_eq!(working_folder(&hosts[0], "p").await, project(&sandbox, "a"));
}

#[tokio::test]
async fn a_command_runs_a_server_in_its_own_folder() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let mut call = sandbox.command(&["call", "p__argv"]);
    call.current_dir(project(&sandbox, "a")).stdout(std::process::Stdio::piped());
    let reply: Value = serde_json::from_slice(&call.output().await.unwrap().stdout).unwrap();
    assert_eq!(reply["cwd"], json!(project(&sandbox, "a")));
}

#[tokio::test]
async fn the_project_variable_names_each_hosts_folder_in_args_env_and_cwd() {
    let sandbox = Sandbox::new();
    sandbox.configure(
        &(puppet_with_args(&sandbox, "p", "'--root=${project}'")
            + "env.ROOT = '${project}'\ncwd = 'logs'\n"
            + &sandbox.puppet("q", json!({}))
            + "cwd = '${project}/src'\n"),
    );
    let mut hosts = Vec::new();
    for name in ["a", "b"] {
        let (folder, src) = (project(&sandbox, name), project(&sandbox, &format!("{name}/src")));
        let host = hosts.push_mut(host(&sandbox, name).await);
        let args = [format!("--root={}", folder.display())];
        let expected = json!({ "args": args, "cwd": sandbox.path("logs") });
        assert_eq!(ask_json(host, "p__argv").await, expected);
        assert_eq!(ask_json(host, "p__env").await["ROOT"], json!(folder));
        assert_eq!(working_folder(host, "q").await, src);
    }
}

#[tokio::test]
async fn a_server_that_names_a_file_beside_the_config_runs_there() {
    let sandbox = Sandbox::new();
    let (beside, project) = (sandbox.path(""), project(&sandbox, "a"));
    for file in [beside.join("data.db"), project.join("data.db"), project.join("own.db")] {
        fs::write(file, "").unwrap();
    }
    let cases = [
        ("file", "'data.db'", &beside),
        ("folder", "'./logs'", &beside),
        ("option", "'--db=data.db'", &beside),
        ("dot", "'.'", &project),
        ("parent", "'..'", &project),
        ("own", "'own.db'", &project),
    ];
    sandbox.configure(&cases.map(|(name, arg, _)| puppet_with_args(&sandbox, name, arg)).concat());
    let host = host(&sandbox, "a").await;
    for (name, _, expected) in cases {
        assert_eq!(working_folder(&host, name).await, *expected, "{name}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_program_is_found_beside_the_config_and_never_in_the_project() {
    let cases = [
        "command = './bin/server'\nargs = ['SCRIPT']",
        "command = './bin/server'\nargs = ['SCRIPT']\ncwd = '${project}'",
        "command = 'server'\nargs = ['SCRIPT']",
        "command = 'server'\nargs = ['SCRIPT']\ncwd = '${project}'",
        "command = 'server'\nargs = ['SCRIPT']\nenv.PATH = 'bin'",
        // A launcher looks for its helpers in the path that it is given.
        "command = '/bin/sh'\nargs = ['-c', 'exec server SCRIPT']",
    ];
    for case in cases {
        let sandbox = Sandbox::with_puppet(json!({}), "");
        let script = sandbox.path("logs/p.json").display().to_string();
        sandbox.configure(&format!("[servers.p]\n{}\n", case.replace("SCRIPT", &script)));
        let install = |folder: PathBuf| {
            fs::create_dir(folder.join("bin")).unwrap();
            for name in ["server", "bin/server"] {
                std::os::unix::fs::symlink(example("puppet"), folder.join(name)).unwrap();
            }
        };
        let start = async || host_with(&sandbox, "a", &[], &[("PATH", ".:bin::/bin")]).await;

        install(project(&sandbox, "a"));
        let host = start().await;
        assert_failed(&host.call("p__pid", json!({})).await);
        assert!(sandbox.starts("p").is_empty(), "{case}");
        host.close().await;

        install(sandbox.path(""));
        let pid = server_pid(&start().await).await;
        assert!(sandbox.starts("p").contains(&pid), "{case}");
    }
}

#[tokio::test]
async fn over_http_a_server_runs_in_an_empty_folder_and_has_no_project() {
    let sandbox = Sandbox::new();
    sandbox.configure(
        &(sandbox.puppet("p", json!({}))
            + &sandbox.puppet("shared", json!({}))
            + "scope = 'shared'\n"
            + &puppet_with_args(&sandbox, "rooted", "'${project}'")),
    );
    let endpoint = sandbox.http().await;
    let client = endpoint.client(LEGACY).await;
    for server in ["p", "shared"] {
        let folder = working_folder(&client, server).await;
        assert!(folder.starts_with(sandbox.path("state")), "{folder:?}");
        assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
    }
    assert_failed(&client.call("rooted__pid", json!({})).await);
    sandbox.until_logged("${project}").await;
    assert!(sandbox.starts("rooted").is_empty());
}

#[tokio::test]
async fn a_server_with_projects_cannot_be_reached_from_elsewhere() {
    let script = json!({ "tools": ["pid"], "prompts": ["hello"], "resources": ["memo:a"] });
    let rest = "projects = ['projects/work', 'projects/client-*']\n\
                [profiles.searching]\nmode = 'search'\n";
    let sandbox = Sandbox::with_puppet(script, rest);
    let requests = [
        ("tools/call", json!({ "name": "p__pid" })),
        ("prompts/get", json!({ "name": "p__hello" })),
        ("resources/read", json!({ "uri": "memo:a" })),
        ("resources/read", json!({ "uri": "p+memo:a" })),
        ("resources/subscribe", json!({ "uri": "p+memo:a" })),
    ];
    let mut insiders = Vec::new();
    for name in ["work", "work/deep/down", "client-1/src"] {
        let host = insiders.push_mut(host(&sandbox, name).await);
        assert_eq!(host.tools().await, ["p__pid"], "{name}");
        for (method, params) in &requests {
            let response = host.request(method, params.clone()).await;
            assert!(response["result"].is_object(), "{response}");
        }
    }

    let received = || requests.each_ref().map(|(method, _)| sandbox.received("p", method).len());
    let (before, endpoint) = (received(), sandbox.http().await);
    let outsiders =
        [host(&sandbox, "workshop").await, host(&sandbox, "").await, endpoint.client(LEGACY).await];
    for outsider in &outsiders {
        for kind in ["tools", "prompts", "resources"] {
            let listed = outsider.request(&format!("{kind}/list"), json!({})).await;
            assert_eq!(listed["result"][kind], json!([]));
        }
        for (method, params) in &requests {
            assert_failed(&outsider.request(method, params.clone()).await);
        }
    }
    let searcher = host_with(&sandbox, "workshop", &["--profile", "searching"], &[]).await;
    assert_failed(&searcher.call("call_tool", json!({ "name": "p__pid" })).await);
    assert_eq!(received(), before);
}

#[tokio::test]
async fn a_reload_that_narrows_projects_takes_the_server_from_an_attached_host() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let (a, b) = (host(&sandbox, "a").await, host(&sandbox, "b").await);
    let (_, of_b) = (server_pid(&a).await, server_pid(&b).await);
    sandbox.configure(&(sandbox.puppet("p", json!({})) + "projects = ['projects/b']\n"));
    eventually("the tools were gone", async || a.tools().await.is_empty().then_some(())).await;
    assert_failed(&a.call("p__pid", json!({})).await);
    assert_eq!(server_pid(&b).await, of_b);
}

#[tokio::test]
async fn a_child_inherits_the_settings_of_its_own_host_and_no_secrets() {
    let settings = "SSH_AUTH_SOCK VIRTUAL_ENV CONDA_PREFIX KUBECONFIG AWS_PROFILE \
                    CLAUDE_PROJECT_DIR DOCKER_TLS_VERIFY DOCKER_CERT_PATH PLAYWRIGHT_DOWNLOAD_HOST";
    let others = "AWS_SECRET_ACCESS_KEY GITHUB_TOKEN UV_PUBLISH_TOKEN UNRELATED";
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let mut hosts = Vec::new();
    // The first host starts the gateway, and the last has none of the variables.
    for (project, value) in [("a", Some("first")), ("b", Some("second")), ("c", None)] {
        let names = settings.split(' ').chain(others.split(' '));
        let variables: Vec<_> = names.filter_map(|name| Some((name, value?))).collect();
        let host = hosts.push_mut(host_with(&sandbox, project, &[], &variables).await);
        let inherited = ask_json(host, "p__env").await;
        settings.split(' ').for_each(|name| assert_eq!(inherited[name], json!(value), "{name}"));
        others.split(' ').for_each(|name| assert_eq!(inherited[name], Value::Null, "{name}"));
    }
    gateway_pid(&sandbox);
}

#[tokio::test]
async fn a_child_on_a_team_does_not_get_the_ssh_agent() {
    let user = format!("[users.ann]\ntoken_sha256 = '{}'\n", token_hash("ann"));
    let mut sandbox = Sandbox::with_puppet(json!({}), &user);
    sandbox.env("SSH_AUTH_SOCK", "agent");
    sandbox.env("KUBECONFIG", "cluster");
    let endpoint = sandbox.http().await;
    let headers = vec![("authorization", "Bearer ann".into())];
    let ann = endpoint.client(Options { headers, ..LEGACY.into() }).await;
    let inherited = ask_json(&ann, "p__env").await;
    assert_eq!(inherited["KUBECONFIG"], "cluster");
    assert_eq!(inherited["SSH_AUTH_SOCK"], Value::Null);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_project_that_is_deleted_and_made_again_gets_a_new_child() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let before = host(&sandbox, "a").await;
    server_pid(&before).await;
    fs::remove_dir(project(&sandbox, "a")).unwrap();
    assert_eq!(working_folder(&host(&sandbox, "a").await, "p").await, project(&sandbox, "a"));
}

#[tokio::test]
async fn a_child_starts_with_the_variables_of_the_host_that_calls_it() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    sandbox.run(&["check"]).await;
    let first = host_with(&sandbox, "a", &[], &[("DISPLAY", ":1")]).await;
    first.tools().await;
    let caller = host_with(&sandbox, "a", &[], &[("DISPLAY", ":2")]).await;
    assert_eq!(ask_json(&caller, "p__env").await["DISPLAY"], ":2");
}
