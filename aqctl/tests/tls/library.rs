//! The library in a program that sets nothing up for TLS. No test in this binary installs a provider.

use std::time::Duration;

use aq::amqp::Broker;
use aq::server::{Mailer, Webhooks, email, webhook};
use aq::{Aq, PostgresStore, Secret};
use rustls::crypto::CryptoProvider;
use tempfile::NamedTempFile;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use crate::server::{Authority, Server};

const PATIENCE: Duration = Duration::from_secs(60);

/// Wakes a waiting consumer with a message of many TLS records, which it takes in a transaction.
async fn send_and_take(url: &str) {
    let aq = Aq::new(PostgresStore::from_url(url).unwrap()).await.unwrap();
    aq.admin().ensure_queue("jobs").await.unwrap();
    let (jobs, text) = (aq.queue("jobs"), "long ".repeat(200_000));
    let mut tx = aq.begin().await.unwrap();
    let taking = jobs.dequeue().wait(PATIENCE).in_tx(&mut tx).into_future();
    let (taken, sent) = tokio::join!(taking, jobs.enqueue(text.as_str()).into_future());
    sent.unwrap();
    assert!(taken.unwrap().unwrap().body().as_text().unwrap() == text);
    tx.commit().await.unwrap();
    assert!(jobs.dequeue().await.unwrap().is_none());
    aq.close().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn postgres_is_reached_over_tls() {
    let server = Server::start();
    let refused = aq::connect(&server.url("plain", "127.0.0.1", "sslmode=require")).await;
    assert!(refused.unwrap_err().to_string().contains("does not support TLS"));
    send_and_take(&server.url("plain", "127.0.0.1", "")).await;

    let (_ca, pinned) = with_a_certificate(&server);
    for query in ["", "sslmode=require", &pinned] {
        send_and_take(&server.url("secure", "127.0.0.1", query)).await;
    }
    assert!(CryptoProvider::get_default().is_none());
}

/// Gives the authority's file, and the parameters that trust only that.
fn with_a_certificate(server: &Server) -> (NamedTempFile, String) {
    let (ours, file) = (Authority::new("ours"), NamedTempFile::new().unwrap());
    server.present(&ours.issue("localhost"));
    std::fs::write(&file, ours.own.certificate).unwrap();
    let query = format!("sslmode=verify-ca&sslrootcert={}", file.path().display());
    (file, query)
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_pool_outlives_its_store_and_reads_the_authorities_for_each_connection() {
    let server = Server::start();
    let (ca, pinned) = with_a_certificate(&server);
    let store = PostgresStore::from_url(&server.url("secure", "127.0.0.1", &pinned)).unwrap();
    let pool = store.pool().clone();
    drop(store);
    let first = pool.acquire().await.unwrap().detach();

    let renewed = Authority::new("renewed");
    server.present(&renewed.issue("localhost"));
    assert!(pool.acquire().await.unwrap_err().to_string().contains("UnknownIssuer"));
    std::fs::write(&ca, renewed.own.certificate).unwrap();
    let second = pool.acquire().await.unwrap().detach();

    let sessions = || server.sql("SELECT count(*) FROM pg_stat_activity WHERE usename = 'secure'");
    assert_eq!(sessions(), "2");
    drop((first, second));
    let ending = async {
        while sessions() != "0" {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(PATIENCE, ending).await.expect("a dropped connection ends its session");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn each_host_and_the_listener_are_checked_and_a_failure_names_the_server() {
    let server = Server::start();
    let (_ca, pinned) = with_a_certificate(&server);
    // It is bound and does not listen, so it refuses connections and stays this test's.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let down = socket.local_addr().unwrap();

    let direct = server.url("secure", "127.0.0.1", &pinned);
    let direct: String = url::form_urlencoded::byte_serialize(direct.as_bytes()).collect();
    let hosts = format!("{down},127.0.0.1");
    send_and_take(&server.url("secure", &hosts, &format!("{pinned}&aq_listen_url={direct}"))).await;

    let error = aq::connect(&format!("postgres://secure@{down}/x?{pinned}")).await.unwrap_err();
    let text = error.to_string();
    assert!(
        text.contains(&format!("cannot connect to {down}")) && text.contains("refused"),
        "{text}"
    );
    assert_eq!(error.kind(), aq::ErrorKind::Unavailable);
}

/// A restored backup is told from the original by the address that its clients use.
#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_database_is_known_by_its_servers_address_with_a_root_file_too() {
    let server = Server::start();
    let (_ca, pinned) = with_a_certificate(&server);
    for query in ["sslmode=require", &pinned] {
        let url = server.url("secure", "db.invalid", &format!("hostaddr=127.0.0.1&{query}"));
        let aq = aq::connect(&url).await.unwrap();
        assert!(!aq.admin().is_copy().await.unwrap());
        aq.close().await;
        let hosts = server.sql("SELECT split_part(unnest(addresses), ':', 1) FROM aq.home");
        assert_eq!(hosts, "db.invalid", "{query}");
    }
}

#[tokio::test]
async fn brokers_webhooks_and_e_mail_start_tls() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let expect_a_handshake = async || {
        let accepted = tokio::time::timeout(PATIENCE, listener.accept()).await;
        let mut peer = accepted.expect("the client connects").unwrap().0;
        assert_eq!(peer.read_u8().await.unwrap(), 22);
        // It stays open, so that the client does not come again.
        peer
    };

    let ca = NamedTempFile::new().unwrap();
    std::fs::write(&ca, Authority::new("ours").own.certificate).unwrap();
    let broker = Broker::new(&format!("amqps://{address}?ca={}", ca.path().display())).unwrap();
    tokio::select! {
        ended = broker.producer(aq::jms::Queue::new("jobs")) => panic!("{:?}", ended.err()),
        _ = expect_a_handshake() => {}
    }

    let aq = aq::connect("memory:").await.unwrap();
    let mailer = Mailer::new(&format!("smtps://{address}"), "aq@example.com").unwrap();
    tokio::spawn(aq.runner().notifier(Webhooks::new().unwrap()).notifier(mailer).run());
    let hook = webhook(&format!("https://{address}"), Secret::text("key")).unwrap();
    let mut peers = Vec::new();
    for (name, endpoint) in [("hook", hook), ("mail", email("ops@example.com").unwrap())] {
        aq.admin().create_queue(name).await.unwrap();
        aq.admin().register(name, name, endpoint.with_time_limit(PATIENCE * 10)).await.unwrap();
        aq.queue(name).enqueue("a").await.unwrap();
        peers.push(expect_a_handshake().await);
    }
    assert!(CryptoProvider::get_default().is_none());
}
