//! Delays in other brokers' spellings, and correlation ids of every type.

use std::time::{Duration, SystemTime};

use aq::{Received, State};
use futures::TryStreamExt;
use serde_amqp::Value;

use crate::client::*;
use crate::harness::{Db, lines};
use crate::server::Server;

on_both_databases! {
    a_delay_holds_a_message_back_in_every_spelling,
    a_schedule_that_cannot_be_honoured_is_rejected_and_the_link_goes_on,
    long_and_binary_correlation_ids_are_stored_and_delivered,
    a_copy_by_aqctl_reaches_a_receiver_with_its_labels_and_a_new_id,
}

const HOUR: i64 = 3_600_000;

fn section(number: u8, content: Value) -> Vec<u8> {
    [vec![0, 0x53, number], serde_amqp::to_vec(&content).unwrap()].concat()
}

/// A name with `x-` is an annotation, and any other an application property.
fn asking(name: &str, value: Value, body: &str) -> Vec<u8> {
    let (number, key) = match name.starts_with("x-") {
        true => (0x72, Value::Symbol(name.into())),
        false => (0x74, Value::String(name.into())),
    };
    [section(number, Value::Map([(key, value)].into_iter().collect())), text(body)].concat()
}

fn stored(server: &Server, state: State) -> Vec<Received> {
    server.wait(server.aq.queue("q").browse().states([state]).try_collect()).unwrap()
}

fn a_delay_holds_a_message_back_in_every_spelling(db: &Db) {
    let server = Server::on(db);
    let mut client = server.client();
    client.attach(&sender(0, "q"));
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis();
    let then = i64::try_from(now).unwrap() + HOUR;
    let asked = [
        ("x-opt-delivery-delay", Value::Long(HOUR)),
        ("x-opt-delivery-time", Value::Timestamp(then.into())),
        ("x-opt-scheduled-enqueue-time", Value::Timestamp(then.into())),
        ("x-delay", Value::Uint(3_600_000)),
        ("AMQ_SCHEDULED_DELAY", Value::String(HOUR.to_string())),
        ("_AMQ_SCHED_DELIVERY", Value::Long(then)),
        ("JMS_OracleDelay", Value::Double(3600.0.into())),
    ];
    for (name, value) in &asked {
        assert!(client.send(0, &asking(name, value.clone(), name)).is_accepted(), "{name}");
    }
    assert!(
        client.send(0, &asking("x-opt-delivery-delay", Value::Ubyte(50), "soon")).is_accepted()
    );

    client.attach(&receiver(1, "q"));
    client.allow(1, 10, false);
    assert_eq!(client.receive(1).1, ["soon"]);
    let waiting = stored(&server, State::Waiting);
    assert_eq!(waiting.len(), asked.len());
    let about_an_hour = Duration::from_secs(3000)..=Duration::from_secs(3600);
    assert!(waiting.iter().all(|message| about_an_hour.contains(&message.delay())), "{waiting:?}");
}

fn a_schedule_that_cannot_be_honoured_is_rejected_and_the_link_goes_on(db: &Db) {
    let server = Server::on(db);
    let mut client = server.client();
    client.attach(&sender(0, "q"));
    for (name, value) in [
        ("AMQ_SCHEDULED_CRON", Value::String("0 * * * *".into())),
        ("x-opt-delivery-repeat", Value::Int(3)),
        ("x-opt-delivery-delay", Value::String("soon".into())),
    ] {
        assert_rejected(client.send(0, &asking(name, value, "no")), "amqp:invalid-field", name);
    }
    assert!(client.send(0, &asking("AMQ_SCHEDULED_REPEAT", Value::Int(0), "once")).is_accepted());
    assert_eq!(server.contents("q"), ["once"]);
    assert!(stored(&server, State::Waiting).is_empty());
}

fn long_and_binary_correlation_ids_are_stored_and_delivered(db: &Db) {
    let server = Server::on(db);
    let mut client = server.client();
    client.attach(&sender(0, "q"));
    let with_id = |id: &Value| {
        let fields = [vec![Value::Null; 5], vec![id.clone()]].concat();
        [section(0x73, Value::List(fields)), text("a")].concat()
    };
    let bytes = |length| Value::Binary((0..=255).cycle().take(length).collect::<Vec<u8>>().into());
    let looks_typed = Value::String(format!("{:x<1024}", "ID:AMQP_UUID:"));
    let ids = [bytes(1024), bytes(0), Value::String("🦀".repeat(1024)), looks_typed];
    assert!(ids.iter().all(|id| client.send(0, &with_id(id)).is_accepted()));
    assert_rejected(client.send(0, &with_id(&bytes(1025))), "amqp:invalid-field", "1025 bytes");
    assert_eq!(stored(&server, State::Ready)[0].correlation_bytes().unwrap().len(), 1024);

    client.attach(&receiver(1, "q"));
    client.allow(1, 4, false);
    for id in ids {
        let mut payloads = std::iter::repeat_with(|| client.next().1);
        let payload = payloads.find(|payload| !payload.is_empty()).unwrap();
        let encoded = serde_amqp::to_vec(&id).unwrap();
        assert!(payload.windows(encoded.len()).any(|part| part == encoded), "{id:?}");
    }
}

fn a_copy_by_aqctl_reaches_a_receiver_with_its_labels_and_a_new_id(db: &Db) {
    let server = Server::on(db);
    let mut client = server.client();
    client.attach(&sender(0, "q"));
    let labelled = |labels: &[&str]| {
        let mut fields = vec![Value::Null; 6];
        fields[0] = Value::String("ID:first".into());
        fields.extend(labels.iter().map(|label| Value::Symbol((*label).into())));
        section(0x73, Value::List(fields))
    };
    let data = section(0x75, Value::Binary(vec![0xac, 0xed].into()));
    let sequences = section(0x76, Value::List(vec![Value::Uint(7)])).repeat(2);
    let sent = [
        (&["application/json", "gzip"][..], &data),
        (&["application/x-java-serialized-object"], &data),
        (&[], &sequences),
    ];
    for (labels, body) in sent {
        assert!(client.send(0, &[labelled(labels), body.clone()].concat()).is_accepted());
    }
    lines(db.feed("enqueue q --messages -", db.ok("dequeue q --all --json").join("\n")));

    client.attach(&receiver(1, "q"));
    client.allow(1, 3, false);
    for (labels, body) in sent {
        let mut payloads = std::iter::repeat_with(|| client.next().1);
        let payload = payloads.find(|payload| !payload.is_empty()).unwrap();
        let shown = String::from_utf8_lossy(&payload);
        assert!(labels.iter().all(|label| shown.contains(label)), "{shown}");
        assert!(!shown.contains("ID:first") && !shown.contains("octet-stream"), "{shown}");
        assert!(payload.ends_with(body), "{payload:?}");
    }
}
