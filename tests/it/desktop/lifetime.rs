//! When the background gateway and its instances start and stop, and how hosts reach it.

use futures_util::future::join_all;
use serde_json::json;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::*;

/// Returns this process and all its descendants.
fn process_tree(root: u32) -> Vec<u32> {
    let (mut system, details) =
        (System::new().unwrap(), ProcessRefreshKind::nothing().without_tasks());
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
    let descends = |pid: &&Pid| {
        std::iter::successors(Some(**pid), |pid| system.process(*pid)?.parent())
            .any(|pid| pid.as_u32() == root)
    };
    system.processes().keys().filter(descends).map(|pid| pid.as_u32()).collect()
}

#[tokio::test]
async fn twenty_hosts_that_start_at_once_get_one_gateway_and_one_child() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let hosts = join_all((0..20).map(|_| host(&sandbox, "a"))).await;
    let mut counts = join_all(hosts.iter().map(|host| host.ask("p__count"))).await;
    counts.sort_by_key(|count| count.parse::<u32>().unwrap());
    assert_eq!(counts, Vec::from_iter((1..=20).map(|count| count.to_string())));
    assert_eq!(sandbox.starts("p").len(), 1);
    assert_eq!(run_files(&sandbox.path("state"), "json").len(), 1);

    let processes = process_tree(gateway_pid(&sandbox));
    assert!(processes.contains(&sandbox.starts("p")[0]));
    join_all(hosts.into_iter().map(Client::close)).await;
    join_all(processes.into_iter().map(until_exited)).await;
}

#[tokio::test]
async fn an_instance_stops_when_the_last_host_that_used_it_leaves() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let [first, second, idle] = [(); 3].map(|()| host(&sandbox, "a"));
    let (first, second, idle) = tokio::join!(first, second, idle);
    let (server, tools) = (server_pid(&first).await, idle.tools().await);
    assert_eq!(server_pid(&second).await, server);

    first.close().await;
    assert_eq!(server_pid(&second).await, server);
    second.close().await;
    until_exited(server).await;
    assert_eq!(idle.tools().await, tools);
    assert_ne!(server_pid(&idle).await, server);
}

#[tokio::test]
async fn no_process_record_or_socket_is_left_after_the_last_host() {
    let sandbox = Sandbox::with_puppet(json!({ "stubborn": true }), "");
    let (a, b) = (host(&sandbox, "a").await, host(&sandbox, "b").await);
    let servers = [server_pid(&a).await, server_pid(&b).await];
    let processes = process_tree(gateway_pid(&sandbox));
    assert!(servers.iter().all(|server| processes.contains(server)));
    a.close().await;
    b.close().await;
    join_all(processes.into_iter().map(until_exited)).await;
    let left = ["json", "sock"].map(|extension| run_files(&sandbox.path("state"), extension));
    assert_eq!(left.concat(), Vec::<PathBuf>::new());
}

#[tokio::test]
async fn a_host_that_starts_as_the_last_one_leaves_is_served() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let mut last = host(&sandbox, "a").await;
    for _ in 0..10 {
        last = tokio::join!(host(&sandbox, "a"), last.close()).0;
        let server = server_pid(&last).await;
        assert!(process_tree(gateway_pid(&sandbox)).contains(&server));
    }
}

#[tokio::test]
async fn a_host_gets_a_private_gateway_where_the_background_one_cannot_start() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    fs::create_dir(sandbox.path("state")).unwrap();
    fs::write(sandbox.path("state/run"), "a file in place of the folder").unwrap();
    let (first, second) = (host(&sandbox, "a").await, host(&sandbox, "a").await);
    assert_ne!(server_pid(&first).await, server_pid(&second).await);
    sandbox.until_logged("private gateway").await;
}

#[tokio::test]
async fn hosts_with_different_configs_get_different_gateways() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let other = sandbox.path("other.toml");
    fs::write(&other, sandbox.puppet("q", json!({}))).unwrap();
    let first = host(&sandbox, "a").await;
    let second = host_with(&sandbox, "a", &["--config", other.to_str().unwrap()], &[]).await;
    assert_eq!([first.ask("p__count").await, second.ask("q__count").await], ["1", "1"]);
    assert_eq!(background_records(&sandbox.path("state")).len(), 2);
}

#[cfg(unix)]
#[tokio::test]
async fn another_build_of_the_program_gets_its_own_gateway() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    // The copy differs only in its modification time. If this process wrote it, a child that another
    // test is starting could hold it open, and it could not be run.
    let (serve, copy) = (serve_in(&sandbox, "a"), sandbox.path("mcpbay"));
    let serve = serve.as_std();
    assert!(
        Command::new("cp").arg(serve.get_program()).arg(&copy).status().await.unwrap().success()
    );
    let mut upgraded = Command::new(&copy);
    upgraded.args(serve.get_args()).current_dir(project(&sandbox, "a")).kill_on_drop(true);
    upgraded.env_clear().envs(serve.get_envs().filter_map(|(name, value)| Some((name, value?))));
    upgraded.stderr(std::process::Stdio::null());

    let old = host(&sandbox, "a").await;
    let (of_old, old_gateway) = (server_pid(&old).await, gateway_pid(&sandbox));
    let new = Client::stdio(upgraded, LEGACY.into()).await;
    assert_ne!(server_pid(&new).await, of_old);
    assert_eq!(background_records(&sandbox.path("state")).len(), 2);

    // A host whose program has been removed can still start a gateway.
    if cfg!(target_os = "linux") {
        let is_new = |it: &Value| it["pid"] != old_gateway;
        let record = background_records(&sandbox.path("state")).into_iter().find(is_new).unwrap();
        fs::remove_file(&copy).unwrap();
        signal(record["pid"].as_u64().unwrap() as u32, rustix::process::Signal::KILL);
        new.request("ping", json!({})).await;
        assert_eq!(new.ask("p__count").await, "1");
    }
    new.close().await;
    assert_eq!(server_pid(&old).await, of_old);
}

#[cfg(unix)]
#[tokio::test]
async fn the_socket_is_in_a_private_folder_however_long_the_state_path_is() {
    use std::os::unix::fs::PermissionsExt;

    for name in ["state".into(), "long".repeat(50)] {
        let mut sandbox = Sandbox::with_puppet(json!({}), "");
        let state = sandbox.path(&name);
        sandbox.env("MCPBAY_STATE_DIR", state.to_str().unwrap());
        // The user may have made the state folder, and left it open.
        fs::create_dir(&state).unwrap();
        fs::set_permissions(&state, fs::Permissions::from_mode(0o755)).unwrap();
        let (first, second) = (host(&sandbox, "a").await, host(&sandbox, "a").await);
        assert_eq!(server_pid(&first).await, server_pid(&second).await);

        let socket = PathBuf::from(background_records(&state)[0]["address"].as_str().unwrap());
        for folder in [socket.parent().unwrap(), &state.join("run")] {
            assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
        }
        first.close().await;
        second.close().await;
        eventually("the socket was removed", async || (!socket.exists()).then_some(())).await;
    }
}
