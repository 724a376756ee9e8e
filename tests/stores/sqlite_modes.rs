//! Who can read the SQLite files that AQ creates.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use aq::{Config, SqliteStore};
use sqlx::Executor;
use tempfile::TempDir;

fn mode(file: &Path) -> u32 {
    file.metadata().unwrap().permissions().mode() & 0o777
}

/// Those of the database and each of its side files, while a consumer has used it.
async fn modes(url: &str, file: &Path) -> [u32; 4] {
    let aq = aq::connect(url).await.unwrap();
    aq.admin().create_queue("jobs").await.unwrap();
    aq.queue("jobs").dequeue().await.unwrap();
    let of = |end| mode(format!("{}{end}", file.display()).as_ref());
    let modes = ["", "-wal", "-shm", "-aq-clients"].map(of);
    aq.close().await;
    modes
}

#[tokio::test]
async fn a_new_file_is_its_owners_alone_however_it_is_named_or_opened() {
    for form in ["sqlite:PATH", "sqlite://PATH?mode=rwc", "sqlite:file://PATH", "sqlite:PATH.link"]
    {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("shop");
        symlink(&file, file.with_extension("link")).unwrap();
        let url = form.replace("PATH", file.to_str().unwrap());
        assert_eq!(modes(&url, &file).await, [0o600; 4], "{form}");
    }
    let folder = TempDir::new().unwrap();
    let url = |name| format!("sqlite:{}/{name}", folder.path().display());
    SqliteStore::connect(&url("eager")).await.unwrap();
    let lazy = SqliteStore::from_url(&url("lazy")).unwrap();
    lazy.pool().execute("CREATE TABLE own (id)").await.unwrap();
    assert_eq!(["eager", "lazy"].map(|name| mode(&folder.path().join(name))), [0o600; 2]);
}

#[tokio::test]
async fn a_file_that_exists_keeps_its_mode_and_a_look_creates_none() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("shop");
    let url = format!("sqlite:{}", file.display());
    for url in [&url, &url.replace("sqlite:", "sqlite:file:")] {
        Config::default().connect_existing(url).await.unwrap_err();
    }
    for parameter in ["mode=ro", "mode=memory"] {
        aq::connect(&format!("{url}?{parameter}")).await.unwrap_err();
    }
    assert!(!file.exists());

    let shared = std::fs::File::create(&file).unwrap();
    shared.set_permissions(PermissionsExt::from_mode(0o660)).unwrap();
    drop(shared);
    assert_eq!(modes(&url, &file).await, [0o660; 4]);
}
