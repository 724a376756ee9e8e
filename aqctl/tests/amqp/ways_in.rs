//! The same content, sent by every way in, looks the same to rules and consumers.

use aq::jms::{BytesMessage, ConnectionFactory, IntoMessage, MapMessage, MessageKind, TextMessage};
use aq::{Body, BodyKind, Mapping, QueueSpec, Subscriber};
use fe2o3_amqp_types::messaging::{Data, Properties};
use serde::Deserialize;
use serde_amqp::Value as Amqp;
use serde_json::json;
use sqlx::{Connection, PgConnection, SqliteConnection};

use crate::client::*;
use crate::harness::{Db, Running, lines};
use crate::http;
use crate::server::Server;

on_both_databases! {
    json_looks_the_same_by_every_way_in,
    xml_looks_the_same_by_every_way_in,
    an_amqp_object_has_fields_and_is_received_as_it_was_sent,
    a_jms_message_comes_out_of_a_typed_queue_as_it_went_in,
    a_broken_document_is_refused_and_nothing_is_stored,
}

const ORDER: &str = r#"{"region":"Köln","qty":3}"#;

#[derive(Debug, PartialEq, Deserialize)]
struct Order {
    region: String,
    qty: u32,
}

fn order(qty: u32) -> Order {
    Order { region: "Köln".to_owned(), qty }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Aqctl,
    Http,
    HttpWithType,
    AmqpData,
    AmqpDataWithType,
    AmqpString,
    JmsBytes,
    JmsText,
    NativeBytes,
    NativeText,
    SqlBytes,
    SqlText,
}

use Way::*;

const WAYS_FOR_BYTES: [Way; 8] =
    [Aqctl, Http, HttpWithType, AmqpData, AmqpDataWithType, JmsBytes, NativeBytes, SqlBytes];
const WAYS_FOR_TEXT: [Way; 4] = [AmqpString, JmsText, NativeText, SqlText];

/// Has the topic `t`, whose rules must judge each message, and the typed queues `json` and `xml`.
struct Senders<'a> {
    db: &'a Db,
    server: Server,
    http: http::Client,
    _http_server: Running,
}

impl<'a> Senders<'a> {
    fn on(db: &'a Db, rule: &str) -> Self {
        let server = Server::on(db);
        let admin = server.aq.admin();
        for kind in [BodyKind::Json, BodyKind::Xml] {
            server.wait(admin.create_queue(QueueSpec::new(kind.as_str()).payload(kind))).unwrap();
        }
        for (name, rule) in [("yes", rule.to_owned()), ("no", format!("NOT ({rule})"))] {
            server.wait(admin.add_subscriber("t", Subscriber::new(name).rule(rule))).unwrap();
        }
        let (_http_server, http) = http::serve(db, "");
        Self { db, server, http, _http_server }
    }

    /// Gives the cause of a refusal.
    fn send(&self, way: Way, queue: &str, data: &[u8], media_type: &str) -> Result<(), String> {
        let text = || str::from_utf8(data).unwrap();
        let post = |client: &http::Client| {
            let reply = client.send(&format!("POST /api/queues/{queue}/messages"), data);
            if reply.status == 200 { Ok(()) } else { Err(reply.text) }
        };
        let native = |body: Body| {
            let sent =
                self.server.wait(self.server.aq.queue(queue).enqueue(aq::Message::new(body)));
            sent.map(drop).map_err(|error| error.to_string())
        };
        let section = || serde_amqp::to_vec(&Data(data.to_vec().into())).unwrap();
        match way {
            Aqctl => {
                self.db.write("body", data);
                let output = self.db.run(&format!("enqueue {queue} --file body"));
                let cause = String::from_utf8(output.stderr).unwrap();
                if output.status.success() { Ok(()) } else { Err(cause) }
            }
            Http => post(&self.http),
            HttpWithType => post(&self.http.with("content-type", media_type)),
            AmqpData => self.send_amqp(queue, &section()),
            AmqpDataWithType => {
                let labels = Properties::builder().content_type(media_type).build();
                self.send_amqp(queue, &[serde_amqp::to_vec(&labels).unwrap(), section()].concat())
            }
            AmqpString => self.send_amqp(queue, &value(text())),
            JmsBytes => self.send_jms(queue, BytesMessage::new(data)),
            JmsText => self.send_jms(queue, TextMessage::new(text())),
            NativeBytes => native(Body::bytes(data.to_vec())),
            NativeText => native(Body::text(text())),
            SqlBytes | SqlText => self.send_sql(queue, data, way == SqlText),
        }
    }

    fn send_amqp(&self, queue: &str, payload: &[u8]) -> Result<(), String> {
        let mut client = self.server.client();
        client.attach(&sender(0, queue));
        let outcome = client.send(0, payload);
        if outcome.is_accepted() { Ok(()) } else { Err(format!("{outcome:?}")) }
    }

    fn send_jms(&self, queue: &str, message: impl IntoMessage) -> Result<(), String> {
        let sent = self.server.wait(async {
            let context = ConnectionFactory::new(self.server.aq.clone()).create_context().await?;
            match queue {
                "t" => context.create_producer().send(&aq::jms::Topic::new(queue), message).await?,
                _ => context.create_producer().send(&aq::jms::Queue::new(queue), message).await?,
            };
            context.close().await
        });
        sent.map_err(|error| error.to_string())
    }

    fn is_sqlite(&self) -> bool {
        self.db.url.starts_with("sqlite")
    }

    fn send_sql(&self, queue: &str, data: &[u8], as_text: bool) -> Result<(), String> {
        let url = self.db.absolute_url();
        let sent = self.server.wait(async {
            if self.is_sqlite() {
                let insert = "INSERT INTO aq_enqueue (queue, payload) \
                              VALUES (?1, iif(?3, CAST(?2 AS TEXT), ?2))";
                let insert = sqlx::query(insert).bind(queue).bind(data).bind(as_text);
                return insert.execute(&mut SqliteConnection::connect(&url).await?).await.map(drop);
            }
            let call = sqlx::query(match as_text {
                true => "SELECT aq.enqueue($1, convert_from($2, 'UTF8'))",
                false => "SELECT aq.enqueue($1, $2)",
            });
            let mut connection = PgConnection::connect(&url).await?;
            call.bind(queue).bind(data).execute(&mut connection).await.map(drop)
        });
        sent.map_err(|error| error.to_string())
    }

    /// The field `region` as the views of SQL show it, for each copy that a subscriber has.
    fn regions_in_sql(&self, consumer: &str) -> Vec<Option<String>> {
        let url = self.db.absolute_url();
        let query =
            "SELECT payload ->> 'region' FROM aq.messages WHERE consumer = $1 AND NOT unchecked";
        let regions = self.server.wait(async {
            let mut connection = PgConnection::connect(&url).await?;
            sqlx::query_scalar(query).bind(consumer).fetch_all(&mut connection).await
        });
        regions.unwrap()
    }

    fn take(&self, queue: &str, consumer: Option<&str>) -> Option<aq::Received> {
        self.server.wait(async {
            let delivery =
                self.server.aq.queue(queue).dequeue().consumer(consumer).await.unwrap()?;
            let received = (*delivery).clone();
            delivery.ack().await.unwrap();
            Some(received)
        })
    }

    /// Each way that can carry these bytes. SQLite's SQL decodes only UTF-8.
    fn ways_for(&self, data: &[u8]) -> Vec<Way> {
        let is_utf8 = str::from_utf8(data).is_ok();
        let mut ways = WAYS_FOR_BYTES.to_vec();
        ways.retain(|way| is_utf8 || *way != SqlBytes || !self.is_sqlite());
        ways.extend(WAYS_FOR_TEXT.into_iter().filter(|_| is_utf8));
        ways
    }
}

/// A text as editors save it: in UTF-8 with and without a byte order mark, and in UTF-16.
fn savings(text: &str) -> Vec<Vec<u8>> {
    let marked = format!("\u{feff}{text}");
    vec![
        text.into(),
        marked.clone().into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ]
}

fn json_looks_the_same_by_every_way_in(db: &Db) {
    let rule = "tab.user_data.region = 'Köln' AND tab.user_data.qty = 3";
    let senders = Senders::on(db, rule);
    let admin = senders.server.aq.admin();
    let doubling = Mapping::new().set("qty", "source.user_data.qty * 2");
    senders.server.wait(admin.create_transform("double", doubling)).unwrap();
    let mapped = Subscriber::new("mapped").transform("double");
    senders.server.wait(admin.add_subscriber("t", mapped)).unwrap();

    for data in savings(ORDER) {
        for way in senders.ways_for(&data) {
            let case = format!("{way:?} with {}", data.escape_ascii());
            for queue in ["t", "json"] {
                senders.send(way, queue, &data, "application/json").expect(&case);
            }
            if !senders.is_sqlite() {
                assert_eq!(senders.regions_in_sql("yes"), [Some("Köln".to_owned())], "{case}");
            }
            let read = |name| Some(senders.take("t", Some(name))?.body().decode().expect(&case));
            assert_eq!(
                ["yes", "mapped", "no"].map(read),
                [Some(order(3)), Some(order(6)), None],
                "{case}"
            );
            let stored = senders.take("json", None).expect(&case);
            assert_eq!(*stored.body(), Body::json_text(ORDER).unwrap(), "{case}");
        }
    }
}

fn xml_looks_the_same_by_every_way_in(db: &Db) {
    let senders = Senders::on(db, "extractValue(tab.user_data, '/o/@region') = 'Köln'");
    let declared = |label| format!("<?xml version='1.0' encoding='{label}'?><o region='Köln'/>");
    let latin =
        declared("ISO-8859-1").chars().map(|symbol| u8::try_from(symbol).unwrap()).collect();
    // The first two are UTF-8 whatever they declare, as when .NET writes a document to a string.
    for data in savings(&declared("utf-16")).into_iter().chain([latin]) {
        for way in senders.ways_for(&data) {
            let case = format!("{way:?} with {}", data.escape_ascii());
            for queue in ["t", "xml"] {
                senders.send(way, queue, &data, "application/xml").expect(&case);
            }
            let has_copy = |name| senders.take("t", Some(name)).is_some();
            assert_eq!(["yes", "no"].map(has_copy), [true, false], "{case}");
            let stored = senders.take("xml", None).expect(&case);
            let stored = (stored.body().kind(), stored.body().as_text().unwrap());
            assert_eq!(stored, (BodyKind::Xml, &*declared("UTF-8")), "{case}");
        }
    }
}

fn an_amqp_object_has_fields_and_is_received_as_it_was_sent(db: &Db) {
    let senders = Senders::on(db, "tab.user_data.region = 'Köln' AND tab.user_data.qty = 3");
    let object = |more: Option<Amqp>| {
        let entries = [("region", Amqp::String("Köln".into())), ("qty", Amqp::Uint(3))];
        let entries = entries.into_iter().chain(more.map(|value| ("more", value)));
        Amqp::Map(entries.map(|(name, value)| (Amqp::String(name.into()), value)).collect())
    };
    let bodies = [None, Some(Amqp::List(vec![Amqp::Long(1)])), Some(object(None))].map(object);
    for body in bodies.into_iter().chain([Amqp::String(ORDER.into())]) {
        let sent = value(&body);
        for queue in ["t", "json"] {
            senders.send_amqp(queue, &sent).unwrap();
        }
        if !senders.is_sqlite() {
            assert_eq!(senders.regions_in_sql("yes"), [Some("Köln".to_owned())], "{body:?}");
        }
        let routed = senders.take("t", Some("yes")).unwrap();
        let as_jms = aq::jms::Message::from_native(&routed);
        assert_eq!(as_jms.body_as().unwrap(), Some(order(3)), "{body:?}");
        assert_eq!(db.column("browse json", "body_type"), json!(["json"]));

        senders.server.wait(senders.server.aq.queue("q").enqueue((*routed).clone())).unwrap();
        for queue in ["q", "json"] {
            let mut client = senders.server.client();
            client.attach(&receiver(0, queue));
            client.allow(0, 1, false);
            assert!(client.next().1.ends_with(&sent), "{body:?} from {queue}");
            client.dispose(0, true, fe2o3_amqp_types::messaging::Accepted {});
            client.close();
        }
    }
}

fn a_jms_message_comes_out_of_a_typed_queue_as_it_went_in(db: &Db) {
    let senders = Senders::on(db, "true");
    let through = |queue: &str, message: aq::jms::Message| {
        senders.send_jms(queue, message).unwrap();
        aq::jms::Message::from_native(&senders.take(queue, None).unwrap())
    };
    let xml = "<?xml version='1.0' encoding='ISO-8859-1'?><o region='Köln'/>";
    for (queue, text) in [("json", ORDER), ("xml", xml)] {
        let got = through(queue, TextMessage::new(text).into_message().unwrap());
        assert_eq!((got.kind(), got.text().unwrap()), (MessageKind::Text, text));
    }
    let wide = savings(ORDER).remove(2);
    let got = through("json", BytesMessage::new(wide.clone()).into_message().unwrap());
    assert_eq!((got.kind(), got.bytes().unwrap()), (MessageKind::Bytes, &wide[..]));
    assert_eq!(got.body_as().unwrap(), Some(order(3)));

    let map = MapMessage::new().with("region", "Köln").with("qty", 3_i16);
    let got = through("json", map.clone().into_message().unwrap());
    assert_eq!(got.to::<MapMessage>().unwrap().body(), map.body());
}

fn a_broken_document_is_refused_and_nothing_is_stored(db: &Db) {
    let senders = Senders::on(db, "true");
    for (queue, data, cause) in [
        ("json", &br#"{"qty": 3,}"#[..], "valid JSON"),
        ("json", b"{\"region\": \"K\xf6ln\"}", "UTF-8"),
        ("json", b"{\"price\": \"\xa35\"}", "UTF-8"),
        ("json", b"{\"a\": \"caf\xe9\xa0!\"}", "UTF-8"),
        ("xml", b"<o region='K\xf6ln'/>", "UTF-8"),
    ] {
        for way in senders.ways_for(data).into_iter().chain([SqlBytes]) {
            let refusal = senders.send(way, queue, data, &format!("application/{queue}"));
            assert!(refusal.as_ref().is_err_and(|it| it.contains(cause)), "{way:?}: {refusal:?}");
        }
        for way in [Aqctl, Http] {
            let refusal = senders.send(way, "q", data, "").unwrap_err();
            assert!(refusal.contains(cause), "{way:?}: {refusal}");
        }
    }
    db.write("array", "[\n  {\n    \"id\": 1\n  },\n  2\n]\n");
    db.write("markup", "<orders>\r  <order id='1'/>\r</orders>\r");
    db.write("cut", "<orders>\n  <order id='1'/>\n");
    db.write("remarks", "{\"id\": 1}\n# the end\n");
    db.fails("enqueue q --lines remarks", 1, "line 2 of remarks");
    db.write("named.json", "id: 1");
    db.fails("enqueue q --lines array", 1, "one JSON document on several lines");
    db.fails("enqueue json --lines array", 1, "jq -c");
    db.fails("enqueue q --lines markup", 1, "one XML document on several lines");
    db.fails("enqueue q --lines cut", 1, "not well-formed XML");
    db.fails("enqueue q --file named.json", 1, "--type text sends it as it is");
    assert_eq!(["q", "json", "xml"].map(|queue| db.counts(queue)), [[0; 5]; 3]);
    assert_eq!(lines(db.run("enqueue q --lines array --type text")).len(), 6);
}
