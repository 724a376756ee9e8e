//! A PostgreSQL server of one test's own, whose certificate the test chooses.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use crate::harness::lines;

/// The superuser `secure` gets in only over TLS, and `plain` only without.
const ACCESS: &str = "hostssl all secure 127.0.0.1/32 scram-sha-256
hostnossl all plain 127.0.0.1/32 scram-sha-256
hostnossl all postgres 127.0.0.1/32 md5
";

/// A certificate and its key, in PEM.
pub(crate) struct Identity {
    pub(crate) certificate: String,
    pub(crate) key: String,
}

pub(crate) struct Authority {
    pub(crate) own: Identity,
    pub(crate) issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// Its own certificate is good for the host `name` too, as one from `openssl req -x509` is.
    pub(crate) fn new(name: &str) -> Self {
        let (mut params, key) = (params(name), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let certificate = params.self_signed(&key).unwrap().pem();
        let own = Identity { certificate, key: key.serialize_pem() };
        Self { own, issuer: Issuer::new(params, key) }
    }

    /// Each has the serial number 7.
    pub(crate) fn issue(&self, name: &str) -> Identity {
        let (mut params, key) = (params(name), KeyPair::generate().unwrap());
        params.serial_number = Some(7.into());
        let certificate = params.signed_by(&key, &self.issuer).unwrap().pem();
        Identity { certificate, key: key.serialize_pem() }
    }
}

fn params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// It has no TLS until it is told what to [`present`](Self::present).
pub(crate) struct Server {
    script: Child,
    admin_url: url::Url,
    data: PathBuf,
}

impl Server {
    pub(crate) fn start() -> Self {
        let mut script =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/with-postgres"));
        script
            .args(["sh", "-c", "echo $AQ_TEST_POSTGRES_URL; cat"])
            .env_remove("AQ_TEST_POSTGRES_URL");
        let mut script = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let url = BufReader::new(script.stdout.take().unwrap()).lines().next();
        let url = url.expect("PostgreSQL starts").unwrap() + "?sslmode=disable";
        let mut server = Self { script, admin_url: url.parse().unwrap(), data: PathBuf::new() };
        server.data = server.sql("SHOW data_directory").into();
        server.sql(
            "SET password_encryption = 'scram-sha-256';
             CREATE ROLE secure SUPERUSER LOGIN PASSWORD 's3cret';
             CREATE ROLE plain SUPERUSER LOGIN PASSWORD 's3cret'",
        );
        server.reload(ACCESS, "");
        server
    }

    pub(crate) fn url(&self, user: &str, host: &str, query: &str) -> String {
        let port = self.admin_url.port().unwrap();
        let url = format!("postgres://{user}:s3cret@{host}:{port}/postgres?{query}");
        url.trim_end_matches('?').to_owned()
    }

    pub(crate) fn present(&self, identity: &Identity) {
        self.write("server.crt", &identity.certificate);
        self.write("server.key", &identity.key);
        self.reload(ACCESS, "ssl = on");
    }

    /// From now on `secure` also needs a certificate from this authority.
    pub(crate) fn ask_for_certificates(&self, of: &Authority) {
        self.write("clients.crt", &of.own.certificate);
        let access = ACCESS.replacen('\n', " clientcert=verify-full\n", 1);
        self.reload(&access, "ssl = on\nssl_ca_file = 'clients.crt'");
    }

    pub(crate) fn sql(&self, statement: &str) -> String {
        let mut psql = Command::new("psql");
        lines(psql.args([self.admin_url.as_str(), "-XAtc", statement]).output().unwrap()).concat()
    }

    fn write(&self, name: &str, content: &str) {
        let (path, owner) = (self.data.join(name), self.data.metadata().unwrap());
        std::fs::write(&path, content).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        chown(path, Some(owner.uid()), None).unwrap();
    }

    /// Returns once new sessions have these rules and settings.
    fn reload(&self, access: &str, settings: &str) {
        let (mark, began) = (uuid::Uuid::new_v4().to_string(), Instant::now());
        self.write("pg_hba.conf", access);
        self.write("postgresql.auto.conf", &format!("{settings}\ntest.mark = '{mark}'\n"));
        self.sql("SELECT pg_reload_conf()");
        while self.sql("SELECT current_setting('test.mark', true)") != mark {
            assert!(began.elapsed() < Duration::from_secs(60), "PostgreSQL does not reload");
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This closes the script's standard input, which ends it.
        self.script.wait().ok();
    }
}
