//! A wrong key, a lost key, and `mcpbay key repair`.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::*;
use crate::{credentials::set_secret, release::Released};

const KEY: &str = "the gateway's key, of thirty-two characters";
const OTHER_KEY: &str = "another key, also of thirty-two characters";

fn with_key(key: Option<&str>) -> Sandbox {
    let mut sandbox = sandbox("env = { A = '${user:A}' }\n");
    key.inspect(|key| sandbox.env("MCPBAY_KEY", key));
    sandbox
}

/// Another shell on the same config and state folder.
fn shell_of(sandbox: &Sandbox, key: Option<&str>) -> Sandbox {
    let mut shell = with_key(key);
    shell.env("MCPBAY_CONFIG", sandbox.path("gateway.toml").to_str().unwrap());
    shell.env("MCPBAY_STATE_DIR", sandbox.path("state").to_str().unwrap());
    shell
}

async fn use_it(sandbox: &Sandbox) {
    set_secret(sandbox, &["A"], b"first-secret").await.unwrap();
    assert_contains(sandbox.exits_with(0, &["call", "p__env"]).await, "first-secret");
}

fn contents(sandbox: &Sandbox) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = files_under(sandbox.path("state"))
        .into_iter()
        .filter(|file| file.is_file())
        .chain([sandbox.path("gateway.toml")]);
    files.map(|file| (file.clone(), fs::read(file).unwrap())).collect()
}

/// Each command fails in the `shell` with this `cause`, and changes no file of the `sandbox`.
async fn assert_commands_refused(sandbox: &Sandbox, shell: &Sandbox, cause: &str) {
    let before = contents(sandbox);
    for command in
        ["check", "call p__env", "secret set A", "user add cy", "remove p", "audit verify"]
    {
        let said = shell.exits_with(1, &command.split(' ').collect::<Vec<_>>()).await;
        assert_contains(&said, cause);
        assert_contains(&said, "MCPBAY_KEY");
    }
    assert!(contents(sandbox) == before);
}

/// The same, and a gateway refuses calls.
async fn assert_refused(sandbox: &Sandbox, shell: &Sandbox, cause: &str) {
    assert_commands_refused(sandbox, shell, cause).await;
    let before = contents(sandbox);
    let client = shell.stdio(LEGACY).await;
    assert_contains(client.call("p__count", json!({})).await, cause);
    client.close().await;
    let gateway = shell.http().await;
    let readiness = Client::plain_http().get(gateway.url("/readyz")).send().await.unwrap();
    assert_eq!(readiness.status(), 503);
    assert_contains(shell.stderr(), cause);
    assert!(contents(sandbox) == before);
}

/// As release 0.1.0 left a folder when commands ran without the gateway's `MCPBAY_KEY`: a key file,
/// and one secret and one segment under it.
async fn with_two_keys() -> Sandbox {
    let mut sandbox = with_key(None);
    set_secret(&sandbox, &["B"], b"second-secret").await.unwrap();
    fs::remove_file(sandbox.path("state/key.id")).unwrap();
    sandbox.env("MCPBAY_KEY", KEY);
    assert_serves_with_a_warning(&sandbox, Some(KEY)).await;
    use_it(&sandbox).await;
    sandbox
}

/// Runs a gateway with this `key` on the state folder of `owner`.
async fn assert_serves_with_a_warning(owner: &Sandbox, key: Option<&str>) {
    let mut gateway = sandbox("");
    gateway.env("MCPBAY_STATE_DIR", owner.path("state").to_str().unwrap());
    key.inspect(|key| gateway.env("MCPBAY_KEY", key));
    let client = gateway.stdio(LEGACY).await;
    assert_eq!(client.ask("p__count").await, "1");
    client.close().await;
    assert_contains(gateway.stderr(), "run `mcpbay key repair`");
}

async fn secret_states(sandbox: &Sandbox) -> Vec<String> {
    let listed = sandbox.run(&["secret", "list", "--json"]).await.stdout;
    column(&serde_json::from_str(&listed).unwrap(), "state")
}

#[tokio::test]
async fn a_command_without_the_gateways_key_is_refused_before_it_writes() {
    let sandbox = with_key(Some(KEY));
    // It has stored nothing yet.
    let _gateway = sandbox.http().await;
    assert_refused(&sandbox, &shell_of(&sandbox, None), "is missing").await;
    assert_refused(&sandbox, &shell_of(&sandbox, Some(OTHER_KEY)), "another key").await;
}

#[tokio::test]
async fn a_folder_of_the_release_is_judged_by_its_records_or_by_its_secrets() {
    for other_evidence in ["state/audit", "state/store"] {
        let mut released = Released::copy("sqlite").await;
        let sandbox = &mut released.sandbox;
        fs::remove_dir_all(sandbox.path(other_evidence)).unwrap();
        fs::remove_file(sandbox.path("state/key")).unwrap();
        assert_refused(sandbox, sandbox, "is missing").await;
        sandbox.env("MCPBAY_KEY", OTHER_KEY);
        assert_refused(sandbox, sandbox, "another key").await;
    }
}

#[tokio::test]
async fn gateways_that_start_at_once_agree_on_a_new_key() {
    let sandbox = sandbox("");
    join_all((0..8).map(|_| sandbox.exits_with(0, &["call", "p__count"]))).await;
    assert_contains(sandbox.audit(&["verify"]).await, "segments: 8");
}

#[tokio::test]
async fn a_user_is_revoked_without_the_key() {
    let sandbox = with_key(Some(KEY));
    let old = sandbox.run(&["user", "add", "ann"]).await.stdout;
    let shell = shell_of(&sandbox, None);
    let rotated = shell.run(&["user", "rotate", "ann"]).await;
    assert!(
        rotated.code == Some(0) && rotated.stdout.starts_with("mcpbay_") && rotated.stdout != old
    );
    assert_contains(shell.exits_with(0, &["user", "remove", "ann"]).await, "not in the audit log");
    assert_eq!(shell.run(&["user", "list", "--json"]).await.stdout, "[]\n");
    assert!(!sandbox.path("state/key").exists());
    sandbox.audit(&["verify"]).await;
}

#[tokio::test]
async fn a_folder_with_two_keys_is_repaired_without_loss() {
    let sandbox = with_two_keys().await;
    let without_key = shell_of(&sandbox, None);
    assert_commands_refused(&sandbox, &without_key, "another key").await;
    assert_contains(without_key.exits_with(1, &["key", "repair"]).await, "nothing was changed");

    assert_contains(sandbox.exits_with(0, &["check"]).await, "run `mcpbay key repair`");
    let said = sandbox.exits_with(1, &["audit", "verify"]).await;
    assert!(said.contains("under another key") && !said.contains("changed"), "{said}");
    assert_eq!(secret_states(&sandbox).await, ["set", "unreadable"]);

    let before = sandbox.segments().into_iter().map(|file| (fs::read(&file).unwrap(), file));
    let before: Vec<_> = before.collect();
    assert_contains(sandbox.exits_with(0, &["key", "repair"]).await, "1 checked, 0 unchecked");
    assert!(before.iter().all(|(bytes, file)| fs::read(file).unwrap() == *bytes));
    assert_eq!(secret_states(&sandbox).await, ["set", "set"]);
    let said = sandbox.audit(&["verify"]).await;
    assert!(said.contains("adopted them, last at 20") && said.ends_with(": 1.\n"), "{said}");
    assert!(!sandbox.exits_with(0, &["check"]).await.contains("key repair"));
    assert_refused(&sandbox, &without_key, "another key").await;
}

#[tokio::test]
async fn neither_another_key_nor_an_earlier_one_lets_a_forger_pass() {
    let sandbox = with_two_keys().await;
    let is_foreign = |file: &PathBuf| fs::read_to_string(file).unwrap().contains(r#""detail":"B""#);
    let foreign = sandbox.segments().into_iter().find(is_foreign).unwrap();
    let original = fs::read_to_string(&foreign).unwrap();
    let forge = || fs::write(&foreign, original.replace(r#""B""#, r#""C""#)).unwrap();
    forge();
    let said = sandbox.exits_with(1, &["key", "repair", "--lost"]).await;
    assert_contains(said, "not adopted, because record 2 was changed");
    sandbox.exits_with(1, &["audit", "verify"]).await;

    fs::write(&foreign, &original).unwrap();
    let earlier = sandbox.path("state/key");
    sandbox.exits_with(0, &["key", "repair", "--earlier", earlier.to_str().unwrap()]).await;
    forge();
    sandbox.exits_with(0, &["key", "repair", "--lost"]).await;
    assert_contains(sandbox.exits_with(1, &["audit", "verify"]).await, "was changed after");
    fs::write(&foreign, &original).unwrap();

    // Whoever has read the key file can write whole segments under it.
    let forger = with_key(Some(&fs::read_to_string(sandbox.path("state/key")).unwrap()));
    use_it(&forger).await;
    let forged = forger.segments().remove(0);
    fs::copy(&forged, foreign.with_file_name(forged.file_name().unwrap())).unwrap();
    assert_contains(sandbox.exits_with(1, &["key", "repair", "--lost"]).await, "as forged");
    assert_contains(sandbox.exits_with(1, &["audit", "verify"]).await, "as forged");
}

#[tokio::test]
async fn there_is_a_way_on_without_a_lost_key_and_back_if_it_is_found() {
    let sandbox = with_key(None);
    use_it(&sandbox).await;
    let found = sandbox.path("found");
    fs::rename(sandbox.path("state/key"), &found).unwrap();
    assert_refused(&sandbox, &sandbox, "key repair --lost").await;
    sandbox.exits_with(1, &["key", "repair"]).await;
    assert!(!sandbox.path("state/key").exists());

    sandbox.exits_with(0, &["key", "repair", "--lost"]).await;
    assert_contains(sandbox.exits_with(0, &["audit", "verify"]).await, "its key was lost");
    assert_eq!(column(&sandbox.audited(&[]).await, "tool"), ["p__env"]);
    assert_eq!(secret_states(&sandbox).await, ["unreadable"]);

    sandbox.exits_with(0, &["key", "repair", "--earlier", found.to_str().unwrap()]).await;
    assert_contains(sandbox.exits_with(0, &["call", "p__env"]).await, "first-secret");
}

#[tokio::test]
async fn the_key_can_be_changed_again_and_again() {
    let mut released = Released::copy("sqlite").await;
    let earlier = released.sandbox.path("earlier");
    fs::write(&earlier, KEY).unwrap();
    released.sandbox.env("MCPBAY_KEY", KEY);
    released.sandbox.exits_with(0, &["key", "repair"]).await;
    fs::remove_file(released.sandbox.path("state/key")).unwrap();
    released.sandbox.env("MCPBAY_KEY", OTHER_KEY);
    released
        .sandbox
        .exits_with(0, &["key", "repair", "--earlier", earlier.to_str().unwrap()])
        .await;
    assert_eq!(released.sandbox.run(&["audit", "verify"]).await.stderr, "");
    released.sandbox.audit(&["verify"]).await;
    released.assert_credentials_work().await;
}

#[tokio::test]
async fn a_gateway_of_the_release_that_has_recorded_nothing_serves_under_its_variable() {
    let Released { sandbox, .. } = &mut Released::copy("sqlite").await;
    // A command without the variable comes first, and must not settle which key the folder has.
    sandbox.exits_with(0, &["user", "add", "ci"]).await;
    sandbox.env("MCPBAY_KEY", KEY);
    assert_serves_with_a_warning(sandbox, Some(KEY)).await;
    let mut shell = Sandbox::new();
    shell.env("MCPBAY_STATE_DIR", sandbox.path("state").to_str().unwrap());
    assert_contains(shell.exits_with(1, &["audit"]).await, "`mcpbay key repair`");
    sandbox.exits_with(0, &["key", "repair"]).await;
    sandbox.audit(&["verify"]).await;
}

#[tokio::test]
async fn a_gateway_on_the_key_file_serves_though_a_command_once_had_the_variable() {
    let sandbox = with_key(None);
    shell_of(&sandbox, Some(KEY)).exits_with(0, &["user", "add", "ann"]).await;
    fs::remove_file(sandbox.path("state/key.id")).unwrap();
    fs::write(sandbox.path("state/key"), OTHER_KEY).unwrap();
    assert_serves_with_a_warning(&sandbox, None).await;
    sandbox.exits_with(0, &["key", "repair", "--lost"]).await;
    use_it(&sandbox).await;
}

#[tokio::test]
async fn no_repair_adopts_what_was_added_to_a_folder_that_had_one_key() {
    let (sandbox, released) = (with_key(Some(KEY)), Released::copy("sqlite").await);
    use_it(&sandbox).await;
    // It looks just like what release 0.1.0 left after commands without the variable.
    let segment = released.sandbox.segments().remove(0);
    fs::copy(&segment, sandbox.path("state/audit").join(segment.file_name().unwrap())).unwrap();
    fs::copy(released.sandbox.path("state/key"), sandbox.path("state/key")).unwrap();
    fs::remove_file(sandbox.path("state/key.id")).unwrap();
    for command in ["audit verify", "key repair", "key repair --lost", "audit verify"] {
        let said = sandbox.exits_with(1, &command.split(' ').collect::<Vec<_>>()).await;
        assert!(said.contains("as forged") && !said.contains("--earlier"), "{said}");
    }
}

#[tokio::test]
async fn a_segment_that_is_longer_than_the_index_saw_it_is_not_adopted() {
    let Released { sandbox, .. } = &mut Released::copy("sqlite").await;
    sandbox.audit(&[]).await;
    let segment = sandbox.segments().remove(0);
    fs::write(&segment, fs::read(&segment).unwrap().repeat(2)).unwrap();
    fs::remove_file(sandbox.path("state/key")).unwrap();
    assert_contains(sandbox.exits_with(1, &["key", "repair", "--lost"]).await, "size has changed");
}

#[tokio::test]
async fn a_wrong_key_is_refused_also_with_the_audit_log_off() {
    let sandbox = sandbox("[audit]\nenabled = false\n");
    set_secret(&sandbox, &["A"], b"first-secret").await.unwrap();
    assert_refused(&sandbox, &shell_of(&sandbox, Some(OTHER_KEY)), "another key").await;
}

#[cfg(unix)]
#[tokio::test]
async fn a_key_repair_that_cannot_be_recorded_says_so() {
    let sandbox = Sandbox::new();
    std::fs::create_dir_all(sandbox.path("state")).unwrap();
    // A link to nowhere reads as an empty journal, and cannot be written even by root.
    std::os::unix::fs::symlink("missing/audit", sandbox.path("state/audit")).unwrap();
    assert_contains(sandbox.exits_with(0, &["key", "repair"]).await, "not in the audit log");
}
