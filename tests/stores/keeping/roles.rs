//! What becomes of roles' grants in an upgrade, and in a restore into another cluster.
//!
//! Roles belong to a whole cluster, so each test has servers of its own.

use aq::Result;

use super::databases::{pg_dump, pg_dump_with, restore, sql};
use super::samples::{POSTGRES, releases, unpacked};
use crate::own_server::OwnServer;

async fn queues_seen_by(role: &str, url: &str) -> Vec<String> {
    sql(url, &format!("SET ROLE {role}; SELECT name FROM aq.queues ORDER BY 1")).await
}

async fn grants(url: &str) -> Result<Vec<String>> {
    let aq = aq::connect(url).await?;
    let grants = aq.admin().grants().await?;
    aq.close().await;
    Ok(grants.iter().map(|grant| format!("{} {}", grant.grantee, grant.privilege)).collect())
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn the_role_aq_administrator_opens_no_database_but_its_members_keep_theirs() -> Result<()> {
    let server = OwnServer::create("-c fsync=off").await;
    let url = &server.url;
    restore(url, &unpacked(releases()[0].join(POSTGRES)).await).await;
    sql(url, "CREATE ROLE veteran IN ROLE aq_administrator").await;
    assert!(grants(url).await?.contains(&"veteran manage".to_owned()));
    sql(url, "CREATE ROLE tester IN ROLE aq_administrator").await;
    sql(url, "CREATE DATABASE fresh").await;
    assert!(queues_seen_by("veteran", url).await.contains(&"orders".to_owned()));
    assert!(!queues_seen_by("tester", url).await.contains(&"orders".to_owned()));

    let fresh = format!("{}/fresh", url.rsplit_once('/').unwrap().0);
    assert_eq!(grants(&fresh).await?, [""; 0]);
    server.destroy().await;
    Ok(())
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_restore_gives_grants_to_their_own_roles_alone() -> Result<()> {
    let (old, new) =
        tokio::join!(OwnServer::create("-c fsync=off"), OwnServer::create("-c fsync=off"));
    sql(&old.url, "CREATE ROLE gone; CREATE ROLE clerk").await;
    aq::connect(&old.url).await?.close().await;
    let granting = "DO $$ BEGIN
        PERFORM aq.create_queue('vault'), aq.grant_system_privilege('manage', 'gone'),
                aq.create_queue('porch'), aq.grant_queue_privilege('dequeue', 'porch', 'clerk'); END $$;
        DROP OWNED BY gone; DROP ROLE gone";
    let number = |role| format!("SELECT '{role}'::regrole::oid::text");
    let freed = sql(&old.url, &number("gone")).await;
    sql(&old.url, granting).await;

    sql(&new.url, "CREATE ROLE clerk; CREATE ROLE gone; CREATE ROLE snoop").await;
    sql(&new.url, "CREATE DATABASE bare").await;
    assert_eq!(sql(&new.url, &number("clerk")).await, freed);
    sql(&new.url, "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO snoop").await;
    restore(&new.url, pg_dump(&old.url).await.as_bytes()).await;
    assert_eq!(queues_seen_by("clerk", &new.url).await, ["porch"]);
    assert_eq!(grants(&new.url).await?, ["clerk dequeue"]);
    let reads = "SELECT has_table_privilege('snoop', 'aq.t1_message', 'SELECT')::text";
    assert_eq!(sql(&new.url, reads).await, ["false"]);

    sql(&old.url, "CREATE ROLE absent; DO $$ BEGIN PERFORM aq.grant_system_privilege('manage', 'absent'); END $$").await;
    let bare = format!("{}/bare", new.url.rsplit_once('/').unwrap().0);
    restore(&bare, pg_dump_with(&old.url, &["--no-owner", "--no-acl"]).await.as_bytes()).await;
    assert_eq!(grants(&bare).await?, [""; 0]);
    sql(&bare, "DO $$ BEGIN PERFORM aq.grant_queue_privilege('dequeue', 'vault', 'clerk'); END $$")
        .await;
    assert_eq!(queues_seen_by("clerk", &bare).await, ["vault"]);
    tokio::join!(old.destroy(), new.destroy());
    Ok(())
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_restore_in_the_same_cluster_goes_by_names_and_opens_no_foreign_view() -> Result<()> {
    let server = OwnServer::create("-c fsync=off").await;
    let url = &server.url;
    aq::connect(url).await?.close().await;
    let setup = "CREATE ROLE clerk; CREATE VIEW aq.audit AS TABLE aq.definition;
                 DO $$ BEGIN PERFORM aq.grant_system_privilege('manage', 'clerk'); END $$";
    sql(url, setup).await;
    let dump = pg_dump(url).await;
    sql(url, "DROP SCHEMA aq CASCADE; ALTER ROLE clerk RENAME TO intern; CREATE ROLE clerk").await;
    restore(url, dump.as_bytes()).await;
    assert_eq!(grants(url).await?, ["clerk manage"]);
    let reads = "SELECT has_table_privilege('clerk', 'aq.audit', 'SELECT')::text";
    assert_eq!(sql(url, reads).await, ["false"]);
    server.destroy().await;
    Ok(())
}
