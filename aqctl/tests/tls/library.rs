//! The library in a program that sets nothing up for TLS. No test in this binary installs a provider.

use std::time::Duration;

use aq::amqp::Broker;
use aq::server::{Mailer, Webhooks, email, webhook};
use aq::{Aq, PostgresStore, Secret};
use rustls::crypto::CryptoProvider;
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

    server.present(&Authority::new("ours").issue("localhost"));
    for query in ["", "sslmode=require"] {
        send_and_take(&server.url("secure", "127.0.0.1", query)).await;
    }
    assert!(CryptoProvider::get_default().is_none());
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

    let ca = tempfile::NamedTempFile::new().unwrap();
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
