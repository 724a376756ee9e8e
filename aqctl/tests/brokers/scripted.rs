//! Peers that no real broker can be made to play.

use std::io::{Read, Write};
use std::time::Duration;

use aq::amqp::Broker;
use aq::jms::Queue;
use aq::{ErrorKind, MessageConsumer, MessageProducer, Wait};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::PATIENCE;

const HEARTBEAT: &[u8] = b"\0\0\0\x08\x02\0\0\0";

/// Plays a script to each client, whatever that says, and tells of its heartbeats.
fn scripted(script: impl Into<Vec<u8>>) -> (Broker, UnboundedReceiver<()>) {
    let (script, (beat, beats)) = (script.into(), unbounded_channel());
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("amqp://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut buffer = [0; 4096];
            client.write_all(&script).ok();
            while let Ok(length @ 1..) = client.read(&mut buffer) {
                if buffer[..length].ends_with(HEARTBEAT) {
                    client.write_all(HEARTBEAT).ok();
                    beat.send(()).ok();
                }
            }
        }
    });
    (Broker::new(&url).unwrap().timeout(PATIENCE), beats)
}

fn frame(layer: u8, descriptor: u8, count: u8, fields: &[u8]) -> Vec<u8> {
    let size = u8::try_from(fields.len()).unwrap();
    [&[0, 0, 0, size + 14, 2, layer, 0, 0, 0, 0x53, descriptor, 0xc0, size + 1, count], fields]
        .concat()
}

/// It wants a heartbeat every 40 ms, and grants a link with no filter and no credit.
fn handshake() -> Vec<u8> {
    [
        b"AMQP\x03\x01\0\0".to_vec(),
        frame(1, 0x40, 1, b"\xa3\x09ANONYMOUS"),
        frame(1, 0x44, 1, b"\x50\0"),
        b"AMQP\0\x01\0\0".to_vec(),
        frame(0, 0x10, 5, b"\xa1\x01b\x40\x40\x40\x52\x28"),
        frame(0, 0x11, 4, b"\x60\0\0\x43\x52\x64\x52\x64"),
        frame(0, 0x12, 7, b"\xa1\x01l\x43\x41\x40\x40\0\x53\x28\x45\0\x53\x29\x45"),
    ]
    .concat()
}

fn orders() -> Queue {
    Queue::new("orders")
}

#[tokio::test]
async fn what_is_not_a_broker_gets_a_clear_error() {
    for (broker, cause) in [
        (scripted(b"").0.timeout(Duration::from_millis(100)), "no answer"),
        (scripted(b"HTTP/1.1 400 Bad Request\r\n").0, "it answered \"HTTP/1.1\""),
        (scripted(b"AMQP\x03\x01\0\0\xff\xff\xff\xff\x02\x01\0\0").0, "past the limit"),
        (scripted(b"AMQP\x03\x01\0\0\0\0\0\x0d\x02\x01\0\0\xd0\xff\xff\xff\xff").0, "cut short"),
    ] {
        let error = broker.producer(orders()).await.unwrap_err();
        assert!(error.is_retryable() && error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn an_idle_connection_sends_heartbeats() {
    let (broker, mut beats) = scripted(handshake());
    let _producer = broker.producer(orders()).await.unwrap();
    tokio::time::timeout(PATIENCE, beats.recv()).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_send_that_gets_no_credit_fails_and_can_be_repeated() {
    let broker = scripted(handshake()).0.timeout(Duration::from_millis(500));
    // On a busy machine, the short timeout may pass somewhere else first.
    crate::until(async || {
        let sending = async { broker.producer(orders()).await?.send("a".into()).await };
        let error = sending.await.unwrap_err();
        assert!(error.is_retryable(), "{error}");
        error.kind() == ErrorKind::FlowControl
    })
    .await;
}

#[tokio::test]
async fn a_selector_that_would_be_ignored_is_an_error() {
    let error = scripted(handshake()).0.consumer(orders()).selector("a = 1").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
}

#[tokio::test]
async fn a_message_that_cannot_be_read_does_not_hold_up_the_next() {
    let transfer = |id: u8, payload: &[u8]| {
        let mut frame = frame(0, 0x14, 3, &[0x43, 0x52, id, 0xa0, 1, id]);
        frame[3] += u8::try_from(payload.len()).unwrap();
        [&frame, payload].concat()
    };
    let script =
        [handshake(), transfer(0, b"\0\x53\x77\xa1\x09a"), transfer(1, b"\0\x53\x77\xa1\x01b")];
    let mut consumer = scripted(script.concat()).0.consumer(orders()).await.unwrap();
    let error = consumer.receive(Wait::Forever).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidPayload, "{error}");
    assert_eq!(crate::texts(&mut consumer, 1).await, ["b"]);
}
