//! The database of release 0.1.0 still opens.

use std::fs;

use super::programs::Postgres;
use crate::release::Released;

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
