//! Opens what each release wrote, and keeps this code from storing anything differently unawares.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use aq::{Result, Traffic};
use aq_testkit::Fixture;

use super::Origin;
use super::databases::{is_sqlite, pg_dump, pipe, restore, schema, sql};
use super::formats::{self, CURRENT, check_and_use, fill, open};
use crate::fixtures::{Postgres, Sqlite};

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released");
const SQLITE: &str = "sqlite.db.gz";
pub(super) const POSTGRES: &str = "postgres.sql.gz";
const EXPORT: &str = "export.jsonl";

/// All that is stored as text in a form of AQ's own.
const ENCODED: &str = "
    SELECT settings FROM aq_queue_table UNION SELECT settings FROM aq_queue
    UNION SELECT settings FROM aq_subscriber UNION SELECT concat_ws(' ', category, kind, source) FROM aq_definition
    UNION SELECT concat_ws(' ', kind, attributes, iif(kind IN ('map', 'stream'), body, NULL)) FROM aq_message
    UNION SELECT concat_ws(' ', rank, dead_reason, unchecked, errors, shared_losses, is_suspect, postponements) FROM aq_copy
    UNION SELECT concat_ws(' ', consumer, kind, is_mistake) FROM aq_miss
    UNION SELECT 'turned down ' || key FROM aq_turned_down, json_tree(misses) WHERE typeof(key) = 'text'
    UNION SELECT key FROM aq_dedup_key
    UNION SELECT name || ' ' || key FROM aq_checkpoint, json_each(state)
    UNION SELECT 'pause ' || key FROM aq_checkpoint, json_each(state, '$.memory.pause') WHERE key IS NOT NULL";

/// Oldest first.
pub(super) fn releases() -> Vec<PathBuf> {
    let mut folders: Vec<_> =
        std::fs::read_dir(RELEASED).unwrap().map(|entry| entry.unwrap().path()).collect();
    folders.sort_by_key(|folder| {
        let version = folder.file_name().unwrap().to_str().unwrap();
        version.split(['.', '-']).map(|part| part.parse::<u32>().ok()).collect::<Vec<_>>()
    });
    assert!(!folders.is_empty());
    folders
}

pub(super) async fn unpacked(file: PathBuf) -> Vec<u8> {
    pipe("gzip", &["-d"], &std::fs::read(file).unwrap()).await
}

pub(super) async fn sqlite_of(release: &Path) -> Sqlite {
    let database = Sqlite::create().await;
    let file = unpacked(release.join(SQLITE)).await;
    std::fs::write(&database.url()["sqlite:".len()..], file).unwrap();
    database
}

pub(super) async fn postgres_of(release: &Path) -> Postgres {
    let database = Postgres::create().await;
    restore(database.url.as_str(), &unpacked(release.join(POSTGRES)).await).await;
    database
}

/// These are gone once a client has run, so they are looked for in the tables.
async fn assert_has_passing_states(url: &str) {
    let copies =
        if is_sqlite(url) { "aq_copy" } else { "(TABLE aq.t1_copy UNION ALL TABLE aq.t2_copy) c" };
    for condition in ["state = 'in_flight' AND consumer = ''", "unchecked IS NOT NULL"] {
        let found = sql(url, &format!("SELECT consumer FROM {copies} WHERE {condition}")).await;
        assert!(!found.is_empty(), "no copy has {condition}");
    }
}

async fn import_and_use(release: &Path, url: &str) -> Result<()> {
    let aq = open(url).await;
    let imported = aq.admin().import(&std::fs::read(release.join(EXPORT)).unwrap()[..]).await?;
    assert_eq!((imported.queues, imported.messages), formats::exported(formats::of(release)));
    aq.close().await;
    check_and_use(url, formats::of(release), Origin::Export).await
}

#[track_caller]
fn assert_same(released: Vec<String>, current: Vec<String>, remedy: &str) {
    let (released, current) = (BTreeSet::from_iter(released), BTreeSet::from_iter(current));
    let first = |of: &BTreeSet<String>, not| of.difference(not).next().cloned().unwrap_or_default();
    assert!(
        released == current,
        "{remedy} If this version is not released yet, run scripts/write-samples.\n\nin the sample: {}\n\nnow: {}",
        first(&released, &current),
        first(&current, &released)
    );
}

async fn assert_upgrades_to_the_schema_of(fresh: &str, sample: &str) {
    open(sample).await.close().await;
    let remedy = "An upgraded database differs from a new one. Tables change only by a new \
                  migration, and functions and views only with a new EDITION.";
    assert_same(schema(sample).await, schema(fresh).await, remedy);
}

/// Without what differs from run to run: ids, times, and a password's salt and hash.
async fn encodings(url: &str) -> Vec<String> {
    let steady = |text: &String| {
        let unhashed = text.split('"').filter(|part| !part.starts_with("$argon2"));
        let text = unhashed.collect::<Vec<_>>().join("\"");
        let words = text.split_inclusive(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        let varies = |word: &str| word.len() > 9 && word.contains(|c: char| c.is_ascii_digit());
        words.map(|word| if varies(word) { "#" } else { word }).collect()
    };
    sql(url, ENCODED).await.iter().map(steady).collect()
}

#[tokio::test]
async fn each_released_sqlite_file_opens_whole_and_works() -> Result<()> {
    for release in releases() {
        let database = sqlite_of(&release).await;
        assert_has_passing_states(&database.url()).await;
        check_and_use(&database.url(), formats::of(&release), Origin::Sqlite).await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn each_released_postgres_dump_opens_whole_and_works() -> Result<()> {
    for release in releases() {
        let database = postgres_of(&release).await;
        assert_has_passing_states(database.url.as_str()).await;
        check_and_use(database.url.as_str(), formats::of(&release), Origin::Postgres).await?;
        database.destroy().await;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn each_released_export_imports_whole_into_both_databases() -> Result<()> {
    for release in releases() {
        let (file, database) = (Sqlite::create().await, Postgres::create().await);
        import_and_use(&release, &file.url()).await?;
        import_and_use(&release, database.url.as_str()).await?;
        database.destroy().await;
    }
    Ok(())
}

#[tokio::test]
async fn sqlite_s_schema_and_the_encodings_are_as_released() -> Result<()> {
    let fresh = Sqlite::create().await;
    fill(&fresh.url(), CURRENT).await?;
    let latest = sqlite_of(&releases().pop().unwrap()).await;
    let current = encodings(&fresh.url()).await;
    let format = sql(&fresh.url(), "SELECT format || '' FROM aq_state").await;
    assert_eq!(format, [CURRENT.to_string()], "a new format needs its records in the samples");
    let remedy =
        "Something is stored in another form, which needs a new migration and new samples.";
    assert_same(encodings(&latest.url()).await, current.clone(), remedy);
    for release in releases() {
        let sample = sqlite_of(&release).await;
        // New samples do not excuse a change: within a format, there are only additions.
        if formats::of(&release) == CURRENT {
            for encoding in encodings(&sample.url()).await {
                assert!(current.contains(&encoding), "{remedy}\n\nin {release:?}: {encoding}");
            }
        }
        assert_upgrades_to_the_schema_of(&fresh.url(), &sample.url()).await;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn postgres_s_schema_is_as_released() -> Result<()> {
    for release in releases() {
        // Each queue table is part of the schema, so both must have the same.
        let (fresh, sample) = (Postgres::create().await, postgres_of(&release).await);
        fill(fresh.url.as_str(), formats::of(&release)).await?;
        assert_upgrades_to_the_schema_of(fresh.url.as_str(), sample.url.as_str()).await;
        tokio::join!(fresh.destroy(), sample.destroy());
    }
    Ok(())
}

#[tokio::test]
#[ignore = "it writes to the repository: run scripts/write-samples"]
async fn write_on_request() -> Result<()> {
    assert!(std::env::var_os("AQ_WRITE_SAMPLES").is_some(), "run scripts/write-samples");
    let folder = Path::new(RELEASED).join(env!("CARGO_PKG_VERSION"));
    std::fs::create_dir_all(&folder).unwrap();
    let pack = async |name, bytes: &[u8]| {
        std::fs::write(folder.join(name), pipe("gzip", &["-9n"], bytes).await).unwrap();
    };

    let database = Postgres::create().await;
    fill(database.url.as_str(), CURRENT).await?;
    assert_has_passing_states(database.url.as_str()).await;
    pack(POSTGRES, pg_dump(database.url.as_str()).await.as_bytes()).await;
    database.destroy().await;

    let file = Sqlite::create().await;
    fill(&file.url(), CURRENT).await?;
    assert_has_passing_states(&file.url()).await;
    let copy = format!("{}.copy", &file.url()["sqlite:".len()..]);
    sql(&file.url(), &format!("VACUUM INTO '{copy}'")).await;
    pack(SQLITE, &std::fs::read(copy).unwrap()).await;

    let (aq, mut export) = (open(&file.url()).await, Vec::new());
    aq.admin().export(&mut export, Traffic::Stop).await?;
    std::fs::write(folder.join(EXPORT), export).unwrap();
    aq.close().await;
    Ok(())
}
