//! A file of selector cases, each run through a real send and receive.

use std::collections::BTreeMap;
use std::io::Write;

use aq_core::ext::EnqueueExt;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::support::*;

#[derive(Deserialize)]
struct Case {
    id: String,
    selector: String,
    headers: Headers,
    properties: BTreeMap<String, Property>,
    expect: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Headers {
    #[serde(rename = "JMSDeliveryMode")]
    delivery_mode: Option<String>,
    #[serde(rename = "JMSPriority")]
    priority: Option<u8>,
    #[serde(rename = "JMSTimestamp")]
    timestamp: Option<i64>,
    #[serde(rename = "JMSMessageID")]
    message_id: Option<String>,
    #[serde(rename = "JMSCorrelationID")]
    correlation_id: Option<String>,
    #[serde(rename = "JMSType")]
    message_type: Option<String>,
}

#[derive(Deserialize)]
struct Property {
    r#type: String,
    value: Box<RawValue>,
}

impl Case {
    fn message(&self) -> Result<Message> {
        let mut message = Message::empty();
        for (name, Property { r#type, value }) in &self.properties {
            let json = value.get();
            match r#type.as_str() {
                "boolean" => message.set_property(name, json.parse::<bool>().unwrap()),
                "byte" => message.set_property(name, json.parse::<i8>().unwrap()),
                "short" => message.set_property(name, json.parse::<i16>().unwrap()),
                "int" => message.set_property(name, json.parse::<i32>().unwrap()),
                "long" => message.set_property(name, json.parse::<i64>().unwrap()),
                "float" => message.set_property(name, json.parse::<f32>().unwrap()),
                "double" => message.set_property(name, json.parse::<f64>().unwrap()),
                _ => message.set_property(name, serde_json::from_str::<String>(json).unwrap()),
            }?;
        }
        message = self.headers.correlation_id.iter().fold(message, Message::with_correlation_id);
        Ok(self.headers.message_type.iter().fold(message, Message::with_message_type))
    }

    async fn send(&self, mut producer: Producer, db: &Db) -> Result<()> {
        let Headers { delivery_mode, priority, timestamp, message_id, .. } = &self.headers;
        producer = priority.iter().copied().fold(producer, Producer::with_priority);
        if delivery_mode.as_deref() == Some("NON_PERSISTENT") {
            producer = producer.with_delivery_mode(DeliveryMode::NonPersistent);
        }
        if timestamp.is_none() && message_id.is_none() {
            return producer.send(self.message()?).await.map(drop);
        }
        // A JMS send chooses these two itself, so they are given as a remote client gives them.
        let mut native = self.message()?.into_native()?;
        native = priority.iter().fold(native, |m, p| m.with_priority(4 - i32::from(*p)));
        native = delivery_mode
            .iter()
            .fold(native, |m, mode| m.with_annotation("jms.delivery_mode", &**mode));
        native = timestamp.iter().fold(native, |m, at| m.with_annotation("jms.timestamp", *at));
        native = message_id.iter().fold(native, |m, id| m.with_annotation("jms.message_id", &**id));
        let send = db.aq.queue(producer.destination().name()).enqueue(native);
        Ok(send.relayed().allow_no_recipients().await.map(drop)?)
    }

    /// `match`, `no-match` or `invalid`.
    async fn outcome(&self, session: &Session, producer: &Producer, db: &Db) -> Result<&str> {
        let destination = producer.destination();
        let mut consumer = match session.create_consumer(destination).selector(&self.selector).await
        {
            Err(error) if error.kind() == InvalidSelector => return Ok("invalid"),
            consumer => consumer?,
        };
        self.send(producer.clone(), db).await?;
        let is_match = consumer.receive_no_wait().await?.is_some();
        consumer.close().await?;
        if !is_match && matches!(destination, Destination::Queue(_)) {
            assert_eq!(db.aq.admin().purge(destination.name()).await?, 1, "{}", self.id);
        }
        Ok(if is_match { "match" } else { "no-match" })
    }
}

/// What went wrong, by the index of the case.
fn failures_in(store: &str, destination: &Destination, cases: &[Case]) -> Vec<(usize, String)> {
    let mut failures = Vec::new();
    run(store, async |db| {
        let context = db.context(AutoAcknowledge).await?;
        let producer = Session::create_producer(&context, destination).await?;
        for (index, case) in cases.iter().enumerate() {
            let outcome = case.outcome(&context, &producer, db).await;
            if outcome.as_deref().ok() != Some(&case.expect) {
                let Case { id, selector, expect, .. } = case;
                let text = format!("{id} in {store}: {selector:?} is {outcome:?}, not {expect}\n");
                failures.push((index, text));
            }
        }
        Ok(())
    });
    failures
}

/// A case passes if it does on a queue in every store, and as a subscription's selector in memory.
#[test]
#[ignore = "needs PostgreSQL and the file that AQ_SELECTOR_CORPUS names"]
fn selector_corpus() {
    let path = std::env::var("AQ_SELECTOR_CORPUS");
    let path = path.expect("NOT RUN: set AQ_SELECTOR_CORPUS to a file of selector cases");
    let lines = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
    let cases: Vec<Case> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(!cases.is_empty(), "{path} has no cases");

    let mut runs = vec![("memory", Destination::from(news()))];
    runs.extend(["memory", "sqlite"].map(|store| (store, jobs().into())));
    let mut report = String::new();
    match std::env::var("AQ_TEST_POSTGRES_URL") {
        Ok(_) => runs.push(("postgres", jobs().into())),
        Err(_) => report += "NOT RUN on PostgreSQL: AQ_TEST_POSTGRES_URL is not set\n",
    }
    let failures: BTreeMap<usize, String> = std::thread::scope(|scope| {
        let start = |(store, destination)| {
            let cases = &cases;
            scope.spawn(move || failures_in(store, destination, cases))
        };
        let threads: Vec<_> = runs.iter().map(|(store, to)| (*store, to)).map(start).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    report.extend(failures.values().cloned());
    report += &format!("{} passed, {} failed\n", cases.len() - failures.len(), failures.len());
    // Unlike `println!`, this is not captured.
    std::io::stdout().write_all(format!("\n{report}").as_bytes()).unwrap();
    assert!(failures.is_empty());
}
