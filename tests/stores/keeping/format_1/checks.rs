//! What a sample must hold, read without changing it.

use std::fmt::Debug;
use std::time::{Duration, SystemTime};

use aq::{Admin, Aq, Grant, Received, Result, Retention, State};

use crate::keeping::lines::{line_of, lines, not_named};
use crate::keeping::{AGES, Origin, all, text};

const HOUR: Duration = Duration::from_secs(3600);

const VALUES: &str = r#"[Null, Bool(true), Byte(-128), Short(32767), Int(-2147483648), Long(9223372036854775807), Float(0.1), Double(2.0), Double(-inf), Char('é'), String("a\0\""), Bytes([0, 255])]"#;

/// Leaves out what later formats have added to a listing.
fn own<T: Debug>(items: Vec<T>) -> Vec<T> {
    not_named("v2_", items)
}

pub(crate) async fn everything(aq: &Aq, origin: Origin) -> Result<()> {
    let admin = aq.admin();
    queues(&admin).await?;
    subscribers(&admin).await?;
    for_runners(&admin, origin).await?;
    access(&admin, origin).await?;
    kinds(aq, origin).await?;
    states(aq).await?;
    outbox(aq).await?;
    history(&admin, origin).await
}

async fn queues(admin: &Admin) -> Result<()> {
    let tables = lines(own(admin.tables().await?), |t| {
        line_of!(
            t.name,
            t.multi_consumer,
            t.payload,
            t.schema,
            t.sort_order,
            t.group_by_transaction,
            t.comment
        )
    });
    assert_eq!(
        tables,
        [
            r#"ledger | false | Json | {"type":"integer"} | PriorityCommitTime | true | -"#,
            "plain | false | - | - | Priority | false | -",
            "topics | true | - | - | Arrival | false | for many",
        ]
    );
    let queues = lines(own(admin.queues().await?), |q| {
        line_of!(q.name, q.table.name, q.exception_queue, q.enqueue_enabled, q.dequeue_enabled)
    });
    assert_eq!(
        queues,
        [
            "alerts | topics | AQ$_topics_E | true | true",
            "AQ$_ledger_E | ledger | - | false | true",
            "AQ$_plain_E | plain | - | false | true",
            "AQ$_topics_E | topics | - | false | true",
            "archive | plain | AQ$_plain_E | true | true",
            "inbox | plain | AQ$_plain_E | true | true",
            "kinds | plain | AQ$_plain_E | true | true",
            "leased | plain | AQ$_plain_E | true | true",
            "ledger | ledger | AQ$_ledger_E | true | true",
            "letters | plain | AQ$_plain_E | true | true",
            "morgue | plain | - | false | true",
            "orders | topics | AQ$_topics_E | true | true",
            "outbox | topics | AQ$_topics_E | true | true",
            "rejects | plain | AQ$_plain_E | true | true",
            "States | plain | morgue | true | true",
            "stopped | plain | AQ$_plain_E | false | false",
        ]
    );
    let states = admin.queue("states").await?;
    assert_eq!(
        line_of!(states.max_retries, states.buffered_limit, states.comment),
        "1 | 7 | one of each"
    );
    assert_eq!(states.retry_delay.as_steps(), [AGES, HOUR]);
    assert_eq!((states.retention, states.dedup_window), (Retention::Forever, AGES));
    assert_eq!(admin.queue("stopped").await?.retention, Retention::For(HOUR));
    assert!(admin.queue("morgue").await?.is_exception);
    Ok(())
}

async fn subscribers(admin: &Admin) -> Result<()> {
    let subscribers = lines(admin.queue("orders").await?.subscribers, |s| {
        line_of!(s.name, s.rule, s.is_selector, s.transform, s.modes)
    });
    assert_eq!(
        subscribers,
        [
            "All | - | false | - | Both",
            "europe | region = 'EU' | false | in_euros | Both",
            "fast | - | false | - | Buffered",
            "picky | region = 'EU' | true | - | Both",
            "to_archive | - | false | - | Persistent",
            "uk | upper(region) = 'UK' | false | - | Both",
        ]
    );
    let mut rules =
        lines(admin.queue("alerts").await?.subscribers, |s| line_of!(s.rule, s.is_selector));
    rules.sort();
    assert_eq!(rules, ["- | false", "FALSE | false", "level > 2 | true"]);
    Ok(())
}

async fn for_runners(admin: &Admin, origin: Origin) -> Result<()> {
    let links = lines(own(admin.links().await?), |link| line_of!(link.name, link.address));
    assert_eq!(
        links,
        ["legacy | amqp://hub@legacy.invalid", "paris | postgres://hub@paris.invalid/shop"]
    );
    let schedules = admin.schedules().await?;
    assert_eq!(schedules[0].start, Some(SystemTime::UNIX_EPOCH + HOUR));
    let schedules =
        lines(schedules, |s| line_of!(s.queue, s.link, s.enabled, s.window, s.every, s.latency));
    assert_eq!(schedules, ["- | paris | false | 3600s | 86400s | 60s"]);
    let sources = lines(own(admin.sources().await?), |s| {
        line_of!(s.name, s.address, s.link, s.queue, s.selector, s.rule, s.transform, s.rejects)
    });
    assert_eq!(
        sources,
        ["intake | topic://news | legacy | letters | a = 1 | b = 2 | in_euros | rejects"]
    );

    let (routes, registrations) =
        (own(admin.propagations().await?), own(admin.registrations().await?));
    let targets = lines(&routes, |r| {
        line_of!(
            r.subscriber,
            r.forward_to.queue(),
            r.forward_to.consumer(),
            r.forward_to.link(),
            r.pending
        )
    });
    assert_eq!(
        targets,
        [
            "to_paris | inbox | billing | paris | 0",
            "to_archive | archive | - | - | 1",
            "to_inbox | inbox | - | - | 1"
        ]
    );
    let terms = lines(&registrations, |r| {
        line_of!(
            r.name,
            r.queue,
            r.consumer,
            r.event,
            r.context,
            r.kind,
            r.address,
            r.is_once,
            r.expires_at.is_some()
        )
    });
    assert_eq!(
        terms,
        [
            "alarm | States | - | Failure | - | test | ear | false | false",
            "arrivals | archive | - | Ready | desk 4 | test | ear | false | false",
            "hook | orders | fast | Push | - | webhook | https://hook.invalid | true | true",
        ]
    );
    if origin != Origin::Export {
        assert_eq!([routes[1].forwarded, registrations[0].sent, registrations[1].sent], [1, 4, 1]);
    }
    Ok(())
}

async fn access(admin: &Admin, origin: Origin) -> Result<()> {
    let sorted = |mut grants: Vec<Grant>| {
        grants.sort();
        lines(grants, |grant| line_of!(grant.grantee, grant.privilege, grant.queue))
    };
    let [user] = own(admin.users().await?).try_into().unwrap();
    assert_eq!(sorted(user.grants), ["shop | Dequeue | -", "shop | Enqueue | orders"]);
    if origin == Origin::Postgres {
        let expected = ["aq_user | Enqueue | orders", "public | Dequeue | kinds"];
        assert_eq!(sorted(own(admin.grants().await?)), expected);
    }
    Ok(())
}

async fn kinds(aq: &Aq, origin: Origin) -> Result<()> {
    let [empty, bytes, words, json, xml, map, stream, object] =
        all(aq.queue("kinds").browse()).await?.try_into().unwrap();
    let kinds = [&empty, &bytes, &words, &json, &xml, &map, &stream, &object]
        .map(|m| m.body().kind().to_string());
    assert_eq!(kinds, ["empty", "bytes", "text", "json", "xml", "map", "stream", "object"]);
    assert_eq!(bytes.body().as_bytes()[..], [0, 159, 255]);
    let texts = [&empty, &words, &json, &xml, &object].map(text);
    assert_eq!(texts, ["", "été\0", r#"{"b": 1.10, "a": 1e400}"#, "<a b='c'/>", "[1,2]"]);
    assert_eq!(object.body().type_name(), Some("shop.Order"));
    assert_eq!(format!("{:?}", stream.body().to_stream()?), VALUES);
    for values in [&map.body().to_map()?, empty.properties()] {
        assert_eq!(values.keys().cloned().collect::<String>(), "abcdefghijkl");
        assert_eq!(format!("{:?}", values.values()), VALUES);
    }
    let m = empty;
    let headers = line_of!(
        m.priority(),
        m.correlation(),
        m.message_type(),
        m.reply_to(),
        m.sender(),
        m.exception_queue(),
        m.annotations()
    );
    assert_eq!(headers, r#"-1 | corr | type | letters | sender | morgue | {"note": Int(1)}"#);
    assert_eq!(m.expiration(), Some(AGES));
    if origin == Origin::Postgres {
        assert_eq!(m.enqueued_by(), Some("postgres"));
    }
    let [forwarded] = all(aq.queue("archive").browse()).await?.try_into().unwrap();
    assert_eq!(
        forwarded.original_id(),
        Some(all(aq.queue("orders").browse().consumer("all")).await?[0].id())
    );
    Ok(())
}

async fn states(aq: &Aq) -> Result<()> {
    let line = |m: Received| {
        line_of!(text(&m), m.state(), m.attempts(), m.last_error(), m.group_key(), m.is_buffered())
    };
    let browse = || aq.queue("states").browse();
    let stored =
        all(browse().states([State::Ready, State::Waiting, State::InFlight, State::Processed]))
            .await?;
    assert!(stored[0].dequeued_at().is_some_and(|at| at >= stored[0].enqueued_at()));
    assert_eq!(stored[2].delay(), AGES);
    assert_eq!(
        lines(stored, line),
        [
            "retained | Processed | 0 | - | - | false",
            "retrying | Waiting | 1 | not yet | - | false",
            "delayed | Waiting | 0 | - | - | false",
            "ready | Ready | 0 | - | - | false",
            "buffered | Ready | 0 | - | - | true",
            "first | Ready | 0 | - | g | false",
            "second | Ready | 0 | - | g | false",
        ]
    );
    let dead = lines(all(aq.queue("morgue").browse()).await?, |m| {
        let letter = m.dead_letter().unwrap();
        line_of!(text(&m), letter.reason, letter.original_queue, m.attempts(), m.last_error())
    });
    assert_eq!(
        dead,
        [
            "rejected | Rejected | States | 1 | no good",
            "exhausted | MaxRetries | States | 2 | twice",
            "expired | Expired | States | 0 | -",
        ]
    );
    Ok(())
}

async fn outbox(aq: &Aq) -> Result<()> {
    let counts = aq.admin().stats("outbox").await?.total;
    assert_eq!([counts.ready, counts.in_flight, counts.dead], [0, 1, 1]);
    assert_eq!(lines(&all(aq.queue("inbox").browse()).await?, text), ["in doubt"]);
    let [dead] = all(aq.queue("AQ$_topics_E").browse()).await?.try_into().unwrap();
    let line = line_of!(text(&dead), dead.dead_letter().unwrap().original_queue, dead.last_error());
    assert_eq!(line, "in doubt | outbox | unsigned");
    Ok(())
}

async fn history(admin: &Admin, origin: Origin) -> Result<()> {
    let settings = admin.snapshot_settings().await?;
    assert_eq!((settings.interval(), settings.retention()), (HOUR, AGES));
    let counts = |s: &aq::Stats| [s.ready, s.waiting, s.in_flight, s.processed, s.dead];
    let now = admin.stats("states").await?.total;
    assert_eq!(counts(&now), [4, 2, 0, 1, 3]);
    if origin != Origin::Export {
        assert_eq!((now.enqueued, now.dequeued), (10, 1));
        let [then] = admin.history("states", AGES, 10).await?.try_into().unwrap();
        assert_eq!(counts(&then.stats.total), [4, 2, 0, 1, 3]);
    }
    Ok(())
}
