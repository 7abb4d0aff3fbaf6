//! A damaged store.

use super::*;
use crate::{credentials::set_secret, release::Released};

const INDEX: &str = "state/store/mcpbay.sqlite";
const VAULT: &str = "state/store/vault.sqlite";
const PAGE: usize = 4096;

type Damage = fn(&mut Vec<u8>);

fn damage(sandbox: &Sandbox, file: &str, change: Damage) -> Vec<u8> {
    let mut bytes = fs::read(sandbox.path(file)).unwrap();
    change(&mut bytes);
    fs::write(sandbox.path(file), &bytes).unwrap();
    bytes
}

/// Overwrites the start of each `text` in the `file`.
fn overwrite(file: &mut [u8], text: &str, with: u8) {
    let places: Vec<_> = memchr::memmem::find_iter(file, text).collect();
    assert!(!places.is_empty());
    places.into_iter().for_each(|at| file[at] = with);
}

/// `check` names the fix, `verify` goes on, and `rebuild` keeps the damaged file.
async fn assert_is_rebuilt(sandbox: &Sandbox) {
    assert_contains(sandbox.exits_with(1, &["check"]).await, "`mcpbay audit rebuild`");
    assert_contains(sandbox.audit(&["verify"]).await, "intact");
    let damaged = fs::read(sandbox.path(INDEX)).unwrap();
    assert_contains(sandbox.exits_with(0, &["audit", "rebuild"]).await, "damaged index is now in");
    let mut kept = files_under(sandbox.path("state/store")).into_iter();
    assert!(kept.any(|file| fs::read(file).unwrap() == damaged));
    assert!(!sandbox.run(&["check"]).await.stdout.contains("damaged"));
}

#[tokio::test]
async fn a_damaged_index_costs_no_record_secret_or_approval() {
    let sandbox = Sandbox::with_puppet(json!({}), "pin = true\nenv.KEY = '${user:KEY}'");
    set_secret(&sandbox, &["KEY"], b"kept-safe").await.unwrap();
    sandbox.exits_with(0, &["approve", "--yes"]).await;
    let damages: [Damage; 4] = [
        |file| file[..100].fill(0),
        |file| file.truncate(file.len() / 2),
        |file| file[5 * PAGE..].fill(0xa5),
        |file| *file = b"this is not a database, though it is long enough".into(),
    ];
    sandbox.audit(&[]).await;
    for (earlier_calls, change) in damages.into_iter().enumerate() {
        damage(&sandbox, INDEX, change);
        assert_contains(sandbox.exits_with(0, &["call", "p__env"]).await, "kept-safe");
        sandbox.exits_with(0, &["user", "add", &format!("u{earlier_calls}")]).await;
        assert_contains(sandbox.exits_with(1, &["audit"]).await, "`mcpbay audit rebuild`");
        assert_is_rebuilt(&sandbox).await;
        assert_eq!(column(&sandbox.audited(&[]).await, "outcome"), vec!["ok"; earlier_calls + 1]);
    }
}

#[tokio::test]
async fn secrets_logins_and_approvals_are_saved_from_a_damaged_file_of_the_release() {
    let damages: [Damage; 4] = [
        |file| file[..100].fill(0),
        |file| file[..22 * PAGE].fill(0xa5),
        |file| file.truncate(26 * PAGE),
        |file| file[27 * PAGE..].fill(0xa5),
    ];
    for change in damages {
        let released = Released::copy("sqlite").await;
        damage(&released.sandbox, INDEX, change);
        assert_is_rebuilt(&released.sandbox).await;
        released.assert_rows().await;
        released.assert_credentials_work().await;
    }
}

#[tokio::test]
async fn of_a_damaged_table_the_other_pages_are_saved_and_the_loss_is_reported() {
    let Released { sandbox, .. } = &Released::copy("sqlite").await;
    let store = rusqlite::Connection::open(sandbox.path(INDEX)).unwrap();
    for (number, letter) in ["A", "B", "C"].into_iter().enumerate() {
        let insert = "INSERT INTO pins VALUES ('q', ?1, ?2, 0, 0)";
        store.execute(insert, [number.to_string(), letter.repeat(3500)]).unwrap();
    }
    drop(store);
    damage(sandbox, INDEX, |file| {
        let is_second = |page: &&mut [u8]| page.windows(100).any(|run| run == [b'B'; 100]);
        file.chunks_mut(PAGE).filter(is_second).for_each(|page| page.fill(0));
    });
    let said = sandbox.exits_with(0, &["user", "add", "cy"]).await;
    assert_contains(said, "damaged where it held approvals: 8 could be read");
}

#[tokio::test]
async fn the_upgrade_leaves_no_secret_in_the_index() {
    let Released { sandbox, .. } = &Released::copy("sqlite").await;
    sandbox.exits_with(0, &["secret", "remove", "NOTES"]).await;
    let index = rusqlite::Connection::open(sandbox.path(INDEX)).unwrap();
    assert_eq!(index.query_row("SELECT COUNT(*) FROM vault", [], |row| row.get(0)), Ok(0));
}

#[tokio::test]
async fn a_damaged_vault_is_reported_and_no_rebuild_touches_it() {
    let sandbox = sandbox("");
    set_secret(&sandbox, &["KEY"], b"kept-safe").await.unwrap();
    let damages: [Damage; 2] = [|file| file[..100].fill(0), Vec::clear];
    for change in damages {
        let damaged = damage(&sandbox, VAULT, change);
        assert_contains(sandbox.exits_with(1, &["check"]).await, "restore it from a backup");
        sandbox.audit(&["rebuild"]).await;
        assert_eq!(fs::read(sandbox.path(VAULT)).unwrap(), damaged);
    }
    fs::remove_file(sandbox.path(VAULT)).unwrap();
    assert_contains(sandbox.exits_with(0, &["check"]).await, "vault.sqlite was missing");
}

#[tokio::test]
async fn a_few_changed_bytes_in_the_index_are_noticed_and_rebuilt() {
    let damages: [Damage; 4] = [
        |file| overwrite(file, "migrations", b'n'),
        |file| file[18] = 7,
        |file| overwrite(file, ".0001.jsonl", b'x'),
        |file| overwrite(file, "p__sleep", 0xff),
    ];
    for (change, is_upgraded) in damages.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let released = Released::copy("sqlite").await;
        let sandbox = &released.sandbox;
        if is_upgraded {
            sandbox.audit(&[]).await;
        }
        damage(sandbox, INDEX, change);
        assert_contains(sandbox.exits_with(1, &["check"]).await, "`mcpbay audit rebuild`");
        sandbox.audit(&["rebuild"]).await;
        released.assert_rows().await;
        assert_contains(sandbox.run(&["call", "p__env"]).await.stdout, "the operator's notes key");
    }
}

#[tokio::test]
async fn an_upgrade_that_was_interrupted_leaves_no_secret_in_the_index() {
    let Released { sandbox, .. } = &Released::copy("sqlite").await;
    let before = fs::read(sandbox.path(INDEX)).unwrap();
    sandbox.audit(&[]).await;
    fs::write(sandbox.path(INDEX), before).unwrap();
    sandbox.audit(&[]).await;
    let index = rusqlite::Connection::open(sandbox.path(INDEX)).unwrap();
    assert_eq!(index.query_row("SELECT COUNT(*) FROM vault", [], |row| row.get(0)), Ok(0));
}
