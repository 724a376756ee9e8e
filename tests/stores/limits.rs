//! Each default limit, at it and far past it, in a process with a cap on memory and on CPU time.

use std::time::Duration;

use aq::transform::{Function, Pipeline, Step, XmlToJson, Xslt};
use aq::{Aq, Body, Config, Limits, Mapping, Message, QueueSpec, Result, Subscriber};
use aq_testkit::Fixture;

use crate::fixtures::Sqlite;

const MIB: usize = 1 << 20;
const MAX_KIB: usize = 2 << 20;
const MAX_CPU_SECONDS: u32 = 600;
/// For input far past a limit, so that a refusal which first does the work fails.
const REFUSAL_CPU_SECONDS: u32 = 15;
const CAPPED_PART: &str = "AQ_TEST_CAPPED_PART";

/// Runs this part of the current test in a process of its own, under the caps.
fn capped(part: &str, cpu_seconds: u32, test: impl Future<Output = ()>) {
    if let Some(wanted) = std::env::var_os(CAPPED_PART) {
        if wanted == part {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(test);
        }
        return;
    }
    // The cap is on data, since the address space counts what threads merely reserve.
    let script = format!(r#"ulimit -d {MAX_KIB} && ulimit -t {cpu_seconds} && exec "$@""#);
    let mut command = std::process::Command::new("sh");
    command.args(["-c", &script, "sh"]).args(crate::this_test::this_test_again());
    let output = command.env(CAPPED_PART, part).output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(
        output.status.success() && said.contains(" 1 passed"),
        "{part}: {}: {said}",
        output.status
    );
}

/// `attempt` works at the size `most`, is refused by the limit's name just past it and far past
/// it, and works just past it once the limit is raised.
fn probe(
    name: &str,
    (most, [just_past, far_past]): (usize, [usize; 2]),
    raise: fn(&mut Limits),
    attempt: impl AsyncFn(&Aq, usize) -> Result<()>,
) {
    let run = async |mut limits: Limits, size| {
        if name != "transform_time" {
            // A debug build on a busy machine would meet that limit first.
            limits.transform_time = Duration::from_secs(3600);
        }
        let sleep = Function::new_async(async |millis: u64| {
            tokio::time::sleep(Duration::from_millis(millis)).await;
            Ok::<_, aq::Error>(millis)
        });
        let config = Config::default().limits(limits).transform_function("sleep", sleep);
        let database = Sqlite::create().await;
        let aq = config.connect(&database.url()).await.unwrap();
        aq.admin().create_queue(QueueSpec::new("q").multi_consumer()).await.unwrap();
        let result = attempt(&aq, size).await;
        aq.close().await;
        result
    };
    let is_refused = async |size| {
        let refusal = run(Limits::default(), size).await.unwrap_err().to_string();
        assert!(
            refusal.contains(&format!("Limits::{name})")) && refusal.len() < 500,
            "{size}: {refusal:.500}"
        );
    };
    capped("at the limit", MAX_CPU_SECONDS, async {
        run(Limits::default(), most).await.unwrap();
        is_refused(just_past).await;
        let mut raised = Limits::default();
        raise(&mut raised);
        run(raised, just_past).await.unwrap();
    });
    // Output can be refused only once that much of it has been made.
    let seconds = if name == "transform_bytes" { MAX_CPU_SECONDS } else { REFUSAL_CPU_SECONDS };
    capped("far past the limit", seconds, is_refused(far_past));
}

/// Has a subscriber take the message, and gives it as delivered.
async fn deliver(aq: &Aq, to: Subscriber, message: Message) -> Result<Message> {
    aq.admin().add_subscriber("q", to).await?;
    aq.queue("q").enqueue(message).await?;
    let mut tx = aq.begin().await?;
    let taken = aq.queue("q").dequeue().consumer("s").in_tx(&mut tx).await?;
    tx.commit().await.map(|()| taken.expect("it is routed").into_message())
}

async fn round_trip(aq: &Aq, message: Message) -> Result<()> {
    let taken = deliver(aq, Subscriber::new("s"), message.clone()).await?;
    assert!(taken.body() == message.body() && taken.properties() == message.properties());
    Ok(())
}

/// Tries an expression that is TRUE as a rule, a selector and a mapping, which must fare alike.
async fn in_each_dialect(aq: &Aq, text: String) -> Result<()> {
    let mapping = aq.compile_transform(Mapping::reshape().set("a", &text));
    let selector = aq.admin().add_subscriber("q", Subscriber::new("jms").selector(&text)).await;
    let rule = deliver(aq, Subscriber::new("s").rule(text), Message::empty()).await;
    assert_eq!([mapping.is_ok(), selector.is_ok()], [rule.is_ok(); 2]);
    rule.map(drop)
}

/// An XML body is checked, routed by a rule and transformed, each of which parses it.
async fn through_xml(aq: &Aq, xml: String) -> Result<()> {
    let body = Body::xml_within(xml, aq.limits())?;
    aq.admin().create_transform("t", XmlToJson::new()).await?;
    let reader = Subscriber::new("s").rule("tab.user_data.existsNode('/a') = 1").transform("t");
    let json = deliver(aq, reader, Message::new(body)).await?;
    assert!(json.body().as_text()?.starts_with(r#"{"a":"#));
    Ok(())
}

/// Runs a stylesheet with one template `t`, which calls itself `times` times in all.
async fn recurse(aq: &Aq, times: usize, output: &str) -> Result<String> {
    let sheet = format!(
        r#"<stylesheet version="1.0" xmlns="http://www.w3.org/1999/XSL/Transform"><output method="text"/>
           <template match="/" name="t"><param name="n" select="1"/>{output}
           <if test="$n &lt; {times}"><call-template name="t"><with-param name="n" select="$n + 1"/></call-template></if>
           </template></stylesheet>"#
    );
    let made = aq.compile_transform(Xslt::new(sheet))?.apply(Message::xml("<a/>")?).await?;
    Ok(made.body().as_text()?.to_owned())
}

#[test]
fn body_bytes() {
    let sizes = (64 * MIB, [64 * MIB + 1, 1024 * MIB]);
    probe(
        "body_bytes",
        sizes,
        |it| it.body_bytes *= 2,
        async |aq, size| round_trip(aq, Message::bytes(vec![0; size])).await,
    );
}

#[test]
fn properties() {
    probe(
        "properties",
        (1024, [1025, 100_000]),
        |it| it.properties *= 2,
        async |aq, count| {
            let message =
                (0..count).fold(Message::empty(), |m, n| m.with_property(format!("p{n}"), 1));
            round_trip(aq, message).await
        },
    );
}

#[test]
fn property_bytes() {
    let sizes = (MIB, [MIB + 1, 100 * MIB]);
    probe(
        "property_bytes",
        sizes,
        |it| it.property_bytes *= 2,
        async |aq, size| {
            round_trip(aq, Message::empty().with_property("p", "x".repeat(size - 1))).await
        },
    );
}

#[test]
fn expression_bytes() {
    let sizes = (64 << 10, [(64 << 10) + 1, 64 * MIB]);
    probe(
        "expression_bytes",
        sizes,
        |it| it.expression_bytes *= 2,
        async |aq, size| {
            let text = "1 = 2 OR ".repeat(size / 9 - 1) + "1 = 1";
            in_each_dialect(aq, " ".repeat(size - text.len()) + &text).await
        },
    );
}

#[test]
fn expression_depth() {
    probe(
        "expression_depth",
        (200, [201, 30_000]),
        |it| it.expression_depth = 300,
        async |aq, depth| {
            in_each_dialect(aq, "(".repeat(depth) + "1 = 1" + &")".repeat(depth)).await
        },
    );
}

#[test]
fn recipients() {
    probe(
        "subscribers",
        (10_000, [10_001, 1_000_000]),
        |it| it.subscribers *= 2,
        async |aq, count| {
            let message =
                (0..count).fold(Message::empty(), |m, n| m.with_recipient(format!("r{n}")));
            aq.queue("q").enqueue(message).await?;
            aq.queue("q")
                .dequeue()
                .consumer(&*format!("r{}", count - 1))
                .await?
                .unwrap()
                .ack()
                .await
        },
    );
}

#[test]
fn subscribers() {
    capped("all", MAX_CPU_SECONDS, async {
        let database = Sqlite::create().await;
        let aq = aq::connect(&database.url()).await.unwrap();
        aq.admin().create_queue(QueueSpec::new("q").multi_consumer()).await.unwrap();
        aq.admin().add_subscriber("q", "first").await.unwrap();
        // One at a time they would take minutes, since each addition reads all the others.
        let copies = "WITH RECURSIVE numbers (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < 9999)
                      INSERT INTO aq_subscriber SELECT queue_id, 's' || n, settings FROM aq_subscriber, numbers";
        let pool = sqlx::SqlitePool::connect(&database.url()).await.unwrap();
        sqlx::query(copies).execute(&pool).await.unwrap();
        round_trip(&aq, Message::text("to all")).await.unwrap();
        let refusal = aq.admin().add_subscriber("q", "more").await.unwrap_err().to_string();
        assert!(refusal.contains("Limits::subscribers"), "{refusal}");

        let mut limits = Limits::default();
        limits.subscribers += 1;
        let raised = Config::default().limits(limits).connect(&database.url()).await.unwrap();
        raised.admin().add_subscriber("q", "more").await.unwrap();
    });
}

#[test]
fn element_depth() {
    probe(
        "element_depth",
        (1000, [1001, 5_000_000]),
        |it| it.element_depth *= 2,
        async |aq, depth| through_xml(aq, "<a>".repeat(depth) + &"</a>".repeat(depth)).await,
    );
}

#[test]
fn entity_expansion() {
    // The entities of level n expand to 2^n KiB.
    probe(
        "entity_expansion",
        (9, [11, 60]),
        |it| it.entity_expansion *= 4,
        async |aq, levels| {
            let doubling = |n| format!("<!ENTITY e{} '&e{n};&e{n};'>", n + 1);
            let entities = format!("<!ENTITY e0 '{}'>", "x".repeat(1024))
                + &String::from_iter((0..levels).map(doubling));
            through_xml(aq, format!("<!DOCTYPE a [{entities}]><a>&e{levels};</a>")).await
        },
    );
}

#[test]
fn entity_expansion_of_a_large_input() {
    // Each reference adds 1,000 bytes to an input of 200,000.
    probe(
        "entity_expansion",
        (2000, [2001, 60_000]),
        |it| it.entity_expansion *= 4,
        async |aq, references| {
            let (text, references) = ("x".repeat(1000), "&e;".repeat(references));
            let start = format!("<!DOCTYPE a [<!ENTITY e '{text}'>]><a>{references}");
            let padding = "y".repeat(200_000 - start.len() - "</a>".len());
            through_xml(aq, start + &padding + "</a>").await
        },
    );
}

#[test]
fn call_depth() {
    probe(
        "call_depth",
        (3000, [3001, 1_000_000_000]),
        |it| it.call_depth *= 2,
        async |aq, calls| {
            recurse(aq, calls, "<text>x</text>").await.map(|made| assert_eq!(made.len(), calls))
        },
    );
}

#[tokio::test]
async fn xml_reads_no_file() -> Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "<secret/>").unwrap();
    let path = file.path().display();
    let entity = Body::xml(format!("<!DOCTYPE a [<!ENTITY e SYSTEM '{path}'>]><a>&e;</a>"));
    assert!(entity.unwrap_err().to_string().contains("resolver"));
    let read = format!(r#"<copy-of select="document(concat('{path}', ''))"/>"#);
    let refusal = recurse(&aq::connect("memory:").await?, 1, &read).await.unwrap_err();
    assert!(refusal.to_string().contains("not stored with the stylesheet"), "{refusal}");
    Ok(())
}

/// These take minutes in a debug build.
mod on_request {
    use super::*;

    #[test]
    #[ignore = "slow: AQ_SLOW_TESTS=1 scripts/test limits::"]
    fn transform_bytes() {
        probe(
            "transform_bytes",
            (256, [257, 2900]),
            |it| it.transform_bytes *= 2,
            async |aq, mib| {
                recurse(aq, mib, &format!("<text>{}</text>", "x".repeat(MIB)))
                    .await
                    .map(|made| assert_eq!(made.len(), mib * MIB))
            },
        );
    }

    #[test]
    #[ignore = "slow: AQ_SLOW_TESTS=1 scripts/test limits::"]
    fn transform_time() {
        let times = (8000, [11_000, 1_000_000_000]);
        probe(
            "transform_time",
            times,
            |it| it.transform_time *= 6,
            async |aq, millis| {
                let sleep = aq.compile_transform(Pipeline::new().then(Step::function("sleep")))?;
                sleep.apply(Message::json(&millis)?).await.map(drop)
            },
        );
    }
}
