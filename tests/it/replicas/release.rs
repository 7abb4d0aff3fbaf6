//! The database of release 0.1.0 still opens.

use std::fs;

use super::programs::Postgres;
use crate::{release::Released, support::assert_contains};

async fn restored() -> (Released, Postgres) {
    let (mut released, postgres) = (Released::copy("postgres").await, Postgres::create().await);
    postgres.ask(&released.file("dump.sql")).await.unwrap();
    released.sandbox.env("STORE", &postgres.url());
    released.sandbox.env("MCPBAY_KEY", "the key that the released replicas were given");
    (released, postgres)
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn its_database_opens_whole() {
    let (released, _postgres) = restored().await;
    released.assert_log_is_whole().await;
    released.assert_credentials_work().await;
    released.sandbox.audit(&["verify"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn its_database_alone_has_the_whole_log() {
    let (released, _postgres) = restored().await;
    fs::remove_dir_all(released.sandbox.path("state")).unwrap();
    released.assert_log_is_whole().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn a_command_with_the_wrong_key_leaves_the_schema_as_it_was() {
    let (mut released, postgres) = restored().await;
    fs::remove_dir_all(released.sandbox.path("state")).unwrap();
    released.sandbox.env("MCPBAY_KEY", "another key, also of thirty-two characters");
    assert_contains(released.sandbox.exits_with(1, &["audit"]).await, "another key");
    let said = released.sandbox.exits_with(1, &["key", "repair"]).await;
    assert_contains(said, "nothing was changed");
    assert_eq!(postgres.ask("SELECT MAX(version) FROM migrations").await.unwrap(), "4");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn days_that_it_expired_are_not_shipped_again() {
    let (released, postgres) = restored().await;
    // As another replica leaves the database after it has expired 2 January 2027.
    let end = "2027-01-03T00:00Z".parse::<jiff::Timestamp>().unwrap().as_microsecond();
    let expire = format!(
        "INSERT INTO audit_horizon VALUES ({end});
         DELETE FROM audit_segments WHERE name < '2027-01-03';
         DELETE FROM audit_journal WHERE segment < '2027-01-03'"
    );
    postgres.ask(&expire).await.unwrap();
    released.sandbox.with_own_clock().audit(&[]).await;
    assert_eq!(postgres.ask("SELECT COUNT(*) FROM audit_segments").await.unwrap(), "3");
}
