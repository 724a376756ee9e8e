//! Gives psql and aqctl the same URL, variables and files, and compares who gets in.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use rcgen::{CertificateRevocationListParams, KeyIdMethod, RevokedCertParams, date_time_ymd};
use serde_json::json;

use crate::harness::{Db, lines};
use crate::server::{Authority, Server};
use Outcome::{BothConnect, BothRefuse, OnlyAqConnects, OnlyAqRefuses};

/// A refusal comes with what aqctl must say.
#[derive(Clone, Copy)]
enum Outcome {
    BothConnect,
    BothRefuse(&'static str),
    OnlyAqRefuses(&'static str),
    OnlyAqConnects,
}

const NO_TLS: Outcome = BothRefuse("does not support TLS");
const STRANGER: Outcome = BothRefuse("invalid peer certificate: UnknownIssuer");
const WRONG_NAME: Outcome = BothRefuse("not valid for name");

struct Peers {
    server: Server,
    /// Its folder is both clients' home and working folder.
    db: Db,
    ours: Authority,
    user: &'static str,
}

impl Peers {
    fn without_tls() -> Self {
        let (db, ours) = (Db::sqlite(), Authority::new("ours"));
        db.write("ours.pem", &ours.own.certificate);
        db.write("other.pem", Authority::new("other").own.certificate);
        std::fs::create_dir(db.path(".postgresql")).unwrap();
        Self { server: Server::start(), db, ours, user: "plain" }
    }

    /// The user gets in only over TLS, and the certificate is for `localhost`.
    fn with_tls() -> Self {
        let peers = Self { user: "secure", ..Self::without_tls() };
        peers.server.present(&peers.ours.issue("localhost"));
        peers
    }

    /// A case is any variables and then the URL's parameters, as in `PGSSLMODE=require ?a=b`.
    #[track_caller]
    fn check(&self, host: &str, cases: &[(&str, Outcome)]) {
        for (case, outcome) in cases {
            let (variables, query) = case.split_once('?').unwrap();
            let url = self.server.url(self.user, host, query);
            let psql = self.run("psql", &[&url, "-Xwc", "SELECT"], variables);
            let aqctl =
                self.run(env!("CARGO_BIN_EXE_aqctl"), &["--url", &url, "queue", "list"], variables);
            let [psql_says, aqctl_says] =
                [&psql, &aqctl].map(|of| String::from_utf8_lossy(&of.stderr));
            let (expected, cause) = match *outcome {
                BothConnect => ((true, true), ""),
                BothRefuse(cause) => ((false, false), cause),
                OnlyAqRefuses(cause) => ((true, false), cause),
                OnlyAqConnects => ((false, true), ""),
            };
            let found = (psql.status.success(), aqctl.status.success());
            assert_eq!(found, expected, "{case}\n{psql_says}{aqctl_says}");
            assert!(
                aqctl_says.contains(cause) && !aqctl_says.contains("s3cret"),
                "{case}\n{aqctl_says}"
            );
        }
    }

    fn run(&self, program: &str, arguments: &[&str], variables: &str) -> Output {
        let (mut command, home) = (Command::new(program), self.db.path(""));
        command.args(arguments).current_dir(&home).env_clear().env("HOME", home);
        command.env("PATH", std::env::var_os("PATH").unwrap());
        command.envs(variables.split_whitespace().map(|pair| pair.split_once('=').unwrap()));
        command.output().unwrap()
    }

    fn psql_version(&self) -> u32 {
        let version = lines(self.run("psql", &["--version"], "")).concat();
        let mut numbers = version.split(|c: char| !c.is_ascii_digit());
        numbers.find_map(|number| number.parse().ok()).unwrap()
    }
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn nothing_goes_in_plain_text_where_psql_refuses() {
    Peers::without_tls().check(
        "127.0.0.1",
        &[
            ("?", BothConnect),
            ("?sslmode=allow", BothConnect),
            ("?sslmode=prefer&channel_binding=prefer&gssencmode=disable&sslsni=1", BothConnect),
            ("?application_name=till&client_encoding=UTF8&options=-cgeqo%3Doff", BothConnect),
            ("PGSSLMODE=require ?sslmode=disable", BothConnect),
            ("PGCHANNELBINDING=require ?channel_binding=disable", BothConnect),
            ("PGSSLROOTCERT=ours.pem ?", BothConnect),
            ("?sslmode=require", NO_TLS),
            ("?ssl=true", NO_TLS),
            ("?requiressl=1", NO_TLS),
            ("?ssl-mode=require", NO_TLS),
            ("?sslmode=verify-full&sslrootcert=ours.pem", NO_TLS),
            ("PGSSLMODE=require ?", NO_TLS),
            ("PGREQUIRESSL=1 ?", NO_TLS),
            ("?sslrootcert=ours.pem", OnlyAqRefuses("does not support TLS")),
            ("?sslmode=", BothRefuse("sslmode must be")),
            ("?sslmode=verify_full", BothRefuse("sslmode must be")),
            ("PGSSLMODE=required ?", BothRefuse("PGSSLMODE must be")),
            ("?ssl=1", BothRefuse("write sslmode instead")),
            ("?ssl_mode=verify-full", BothRefuse("\"ssl_mode\"; write sslmode instead")),
            ("?SSLMODE=require", BothRefuse("write sslmode instead")),
            ("?tls=s3cret", BothRefuse("unknown parameter \"tls\"")),
            ("?password=a&s3cret", BothRefuse("as %26")),
            ("?channel_binding=require", BothRefuse("write sslmode=verify-full")),
            ("PGCHANNELBINDING=require ?", BothRefuse("PGCHANNELBINDING")),
            (
                "?gssencmode=require",
                BothRefuse("gssencmode is supported only as disable or prefer"),
            ),
            ("PGGSSENCMODE=require ?", BothRefuse("PGGSSENCMODE")),
            ("?require_auth=gss", BothRefuse("require_auth")),
            ("?sslnegotiation=direct", BothRefuse("sslnegotiation")),
            ("?sslcertmode=require", BothRefuse("sslcertmode")),
            ("?service=shop", BothRefuse("service")),
            ("PGSERVICE=shop ?", BothRefuse("PGSERVICE")),
            ("?pgbouncer=true", BothRefuse("write aq_pooler instead")),
            ("?keepalives_idle=5", OnlyAqRefuses("aq_answer_timeout_ms")),
        ],
    );
}

/// `SSL_CERT_FILE` sets what the system trusts.
#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn only_the_named_authorities_are_trusted() {
    let peers = Peers::with_tls();
    peers.db.write("empty.pem", "");
    peers.check(
        "localhost",
        &[
            ("?", BothConnect),
            ("?sslmode=allow", BothConnect),
            ("?ssl=true&ssl_min_protocol_version=TLSv1.2", BothConnect),
            ("?sslmode=disable", BothRefuse("no pg_hba.conf entry")),
            ("?sslmode=require&sslrootcert=ours.pem", BothConnect),
            ("?sslmode=verify-full&sslrootcert=ours.pem", BothConnect),
            ("PGSSLROOTCERT=other.pem ?sslmode=verify-ca&sslrootcert=ours.pem", BothConnect),
            ("SSL_CERT_FILE=ours.pem ?sslrootcert=other.pem", STRANGER),
            ("SSL_CERT_FILE=ours.pem ?sslmode=require&sslrootcert=other.pem", STRANGER),
            ("SSL_CERT_FILE=ours.pem ?sslmode=verify-ca&sslrootcert=other.pem", STRANGER),
            ("SSL_CERT_FILE=ours.pem ?sslmode=verify-full&sslrootcert=other.pem", STRANGER),
            ("SSL_CERT_FILE=ours.pem PGSSLROOTCERT=other.pem ?sslmode=require", STRANGER),
            ("SSL_CERT_FILE=ours.pem ?sslmode=verify-ca", BothRefuse("needs sslrootcert=FILE")),
            ("SSL_CERT_FILE=ours.pem ?sslmode=verify-full", OnlyAqConnects),
            ("SSL_CERT_FILE=other.pem ?sslmode=verify-full", STRANGER),
            ("?sslmode=verify-ca&sslrootcert=empty.pem", BothRefuse("sslrootcert \"empty.pem\"")),
            ("?sslmode=require&sslrootcert=lost.pem", OnlyAqRefuses("sslrootcert \"lost.pem\"")),
            ("?sslmode=require&channel_binding=require", OnlyAqRefuses("channel_binding")),
            ("?ssl_min_protocol_version=TLSv1.3", OnlyAqRefuses("set it on the server")),
        ],
    );
    peers.check(
        "127.0.0.1",
        &[
            ("?sslmode=verify-ca&sslrootcert=ours.pem", BothConnect),
            ("?sslmode=verify-full&sslrootcert=ours.pem", WRONG_NAME),
            (
                "?sslmode=verify-full&sslrootcert=ours.pem&ssl=true",
                OnlyAqRefuses("not valid for name"),
            ),
            ("?sslmode=disable&ssl=true", BothConnect),
            (
                &format!(
                    "?sslmode=require&hostaddr=127.0.0.1&host={}",
                    peers.db.path("").display()
                ),
                OnlyAqRefuses("with hostaddr"),
            ),
            ("SSL_CERT_FILE=ours.pem ?sslmode=verify-full", WRONG_NAME),
        ],
    );

    // An older psql takes `system` for the name of a file.
    if peers.psql_version() >= 16 {
        let weak = BothRefuse("needs sslmode=verify-full");
        peers.check(
            "localhost",
            &[
                ("SSL_CERT_FILE=ours.pem ?sslrootcert=system", BothConnect),
                ("SSL_CERT_FILE=other.pem ?sslrootcert=system", STRANGER),
                ("SSL_CERT_FILE=ours.pem ?sslrootcert=system&sslmode=require", weak),
            ],
        );
    }
    let trusted = if peers.psql_version() >= 16 { BothConnect } else { OnlyAqConnects };
    peers.check("localhost", &[
        ("SSL_CERT_FILE=ours.pem PGSSLROOTCERT=system ?sslmode=verify-full", trusted),
        ("SSL_CERT_FILE=other.pem PGSSLROOTCERT=ours.pem ?sslmode=verify-full&sslrootcert=system", STRANGER),
    ]);

    for (file, outcome) in [("ours.pem", BothConnect), ("other.pem", STRANGER)] {
        std::fs::copy(peers.db.path(file), peers.db.path(".postgresql/root.crt")).unwrap();
        peers.check(
            "localhost",
            &[
                ("?sslmode=require", outcome),
                ("SSL_CERT_FILE=ours.pem ?sslmode=verify-full", outcome),
            ],
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn revoked_self_signed_and_client_certificates() {
    let peers = Peers::with_tls();
    for (file, serial) in [("revoked.crl", 7), ("fine.crl", 8)] {
        let revoked = RevokedCertParams {
            serial_number: serial.into(),
            revocation_time: date_time_ymd(2020, 1, 1),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: date_time_ymd(2020, 1, 1),
            next_update: date_time_ymd(2999, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![revoked],
            key_identifier_method: KeyIdMethod::Sha256,
        };
        peers.db.write(file, list.signed_by(&peers.ours.issuer).unwrap().pem().unwrap());
    }
    peers.check(
        "localhost",
        &[
            ("?sslmode=require&sslrootcert=ours.pem&sslcrl=fine.crl", BothConnect),
            ("?sslmode=require&sslrootcert=ours.pem&sslcrl=revoked.crl", BothRefuse("Revoked")),
            ("PGSSLCRL=revoked.crl ?sslmode=require&sslrootcert=ours.pem", BothRefuse("Revoked")),
            ("?sslmode=require&sslcrl=revoked.crl", OnlyAqRefuses("sslcrl needs sslrootcert")),
        ],
    );

    let own = Authority::new("localhost").own;
    peers.db.write("own.pem", &own.certificate);
    peers.db.write("namesake.pem", Authority::new("localhost").own.certificate);
    peers.server.present(&own);
    let pinned = "?sslmode=verify-full&sslrootcert=own.pem";
    peers.check(
        "127.0.0.1",
        &[
            (pinned, WRONG_NAME),
            (&format!("{pinned}&host=localhost&hostaddr=127.0.0.1"), BothConnect),
            ("?sslmode=verify-ca&sslrootcert=namesake.pem", BothRefuse("invalid peer certificate")),
        ],
    );

    peers.server.ask_for_certificates(&peers.ours);
    peers.db.write("flat.key", peers.ours.issue("secure").key.replace('\n', " "));
    for (name, issuer) in [("good", &peers.ours), ("bad", &Authority::new("other"))] {
        let (identity, key) = (issuer.issue("secure"), format!("{name}.key"));
        peers.db.write(&format!("{name}.crt"), identity.certificate);
        peers.db.write(&key, identity.key);
        std::fs::set_permissions(peers.db.path(&key), PermissionsExt::from_mode(0o600)).unwrap();
    }
    peers.check(
        "localhost",
        &[
            ("?sslmode=require&sslcert=good.crt&sslkey=good.key", BothConnect),
            (&format!("{pinned}&sslcert=good.crt&sslkey=good.key"), BothConnect),
            (
                &format!("{pinned}&sslcert=bad.crt&sslkey=bad.key"),
                BothRefuse("cannot connect to localhost"),
            ),
            (
                &format!("{pinned}&sslcert=good.crt&sslkey=flat.key"),
                BothRefuse("\"flat.key\": it is not valid PEM"),
            ),
            (&format!("{pinned}&sslcert=good.crt"), BothRefuse("given together")),
            (pinned, BothRefuse("requires a valid client certificate")),
        ],
    );
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn messages_wait_while_a_links_url_is_refused() {
    let Peers { server, db, .. } = Peers::with_tls();
    let far = |query| server.url("secure", "localhost", query);
    let good = far("sslmode=verify-full&sslrootcert=ours.pem");
    db.ok(&format!("--url {good} queue create inbox"));
    db.ok("queue create orders --multi-consumer --max-retries 0");
    db.ok(&format!("link add far {}", far("channel_binding=require")));
    db.ok("subscriber add orders out --forward-to inbox@far");
    db.ok("enqueue orders first");

    let mut serve = db.spawn("--lease-time 2s serve");
    while !serve.next_error_line().contains("channel_binding") {}
    assert_eq!(db.column("propagation status", "pending"), json!([1]));
    db.ok(&format!("link alter far {good}"));
    assert_eq!(db.ok(&format!("--url {good} dequeue inbox --wait 60s")), ["first"]);
}
