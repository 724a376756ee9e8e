//! A PostgreSQL server that a test may crash.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub(crate) const PASSWORD: &str = "p@ss w/rd%41&";

pub(crate) struct Server {
    bin: PathBuf,
    folder: TempDir,
    pub(crate) port: u16,
}

impl Server {
    pub(crate) fn create() -> Self {
        let find = || {
            let finder = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/find-program");
            let found = Command::new(finder).args(["pg_ctl", "postgresql"]).output().unwrap();
            Path::new(String::from_utf8(found.stdout).unwrap().trim()).parent().unwrap().to_owned()
        };
        let bin = std::env::var_os("AQ_POSTGRES_BIN").map_or_else(find, PathBuf::from);
        let mut server = Self { bin, folder: TempDir::new().unwrap(), port: 0 };
        let path = server.folder.path();
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o777)).unwrap();
        std::fs::write(path.join("password"), PASSWORD).unwrap();
        let options = "-D data -U postgres -A md5 --pwfile password -E UTF8 --no-locale --no-sync";
        assert!(server.run("initdb", &options.split(' ').collect::<Vec<_>>()));
        // Below the ports that the system hands out, so that it is still free after a crash.
        let started = (0..5).any(|_| {
            server.port = 10_000 + u16::try_from(uuid::Uuid::new_v4().as_u128() % 10_000).unwrap();
            server.start()
        });
        assert!(started, "PostgreSQL does not start");
        server
    }

    pub(crate) fn url(&self) -> String {
        let mut url = url::Url::parse(&address(self.port)).unwrap();
        url.query_pairs_mut().append_pair("password", PASSWORD);
        url.into()
    }

    /// Commits that were not flushed are lost.
    pub(crate) fn crash_and_restart(&self) {
        assert!(self.crash() && self.start());
    }

    fn crash(&self) -> bool {
        self.run("pg_ctl", &["stop", "-D", "data", "-m", "immediate"])
    }

    fn start(&self) -> bool {
        let options = format!(
            "-p {} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off \
             -c wal_writer_delay=10s",
            self.port
        );
        self.run("pg_ctl", &["start", "-D", "data", "-l", "log", "-w", "-o", &options])
    }

    fn run(&self, program: &str, arguments: &[&str]) -> bool {
        // PostgreSQL refuses to run as root.
        let is_root = self.folder.path().metadata().unwrap().uid() == 0;
        let mut command = Command::new(if is_root { "runuser" } else { "env" });
        command.args(if is_root { &["-u", "nobody", "--"][..] } else { &[] });
        command.arg(self.bin.join(program)).args(arguments).current_dir(self.folder.path());
        command.output().unwrap().status.success()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash();
    }
}

pub(crate) fn address(port: u16) -> String {
    format!("postgres://postgres@127.0.0.1:{port}/postgres")
}
