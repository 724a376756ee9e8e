//! Delays in every spelling and type, as clients send them and as brokers deliver them.

use std::time::{Duration, SystemTime};

use aq_core::ext::jms::to_millis;
use aq_core::{ErrorKind, Message, MessageId};
use serde_amqp::Value as Amqp;

use super::names::section::*;
use super::tests::{deliver, fields, map, part, sections, stored, symbol, text, wire};
use super::*;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: i64 = 3_600_000;
const DELAY: &str = "x-opt-delivery-delay";
const TIME: &str = "x-opt-delivery-time";
const ENQUEUE_TIME: &str = "x-opt-scheduled-enqueue-time";

fn now() -> i64 {
    to_millis(SystemTime::now())
}

fn annotation(name: &str, value: Amqp) -> (u8, Amqp) {
    (ANNOTATIONS, map([(symbol(name), value)]))
}

fn delivery_annotation(name: &str, value: Amqp) -> (u8, Amqp) {
    (DELIVERY_ANNOTATIONS, map([(symbol(name), value)]))
}

fn property(name: &str, value: Amqp) -> (u8, Amqp) {
    (APPLICATION_PROPERTIES, map([(text(name), value)]))
}

/// To the nearest ten, since the clock runs meanwhile.
fn minutes(message: &Message) -> u64 {
    (message.delay().as_secs() + 300) / 600 * 10
}

#[test]
fn a_delay_is_read_in_every_numeric_type_and_as_digits() {
    let decimals = [
        Amqp::Decimal32(0x3300_000A_u32.to_be_bytes().into()),
        Amqp::Decimal64(0x31C0_0000_0000_0064_u64.to_be_bytes().into()),
        Amqp::Decimal128((0x303E_u128 << 112 | 1000).to_be_bytes().into()),
    ];
    let others = [
        Amqp::Byte(100),
        Amqp::Ubyte(100),
        Amqp::Short(100),
        Amqp::Ushort(100),
        Amqp::Int(100),
        Amqp::Uint(100),
        Amqp::Long(100),
        Amqp::Ulong(100),
        Amqp::Float(100.0.into()),
        Amqp::Double(99.5.into()),
        Amqp::Timestamp(100.into()),
        text("100"),
        text("99.5"),
        symbol("100"),
    ];
    for value in others.into_iter().chain(decimals) {
        for name in [DELAY, "AMQ_SCHEDULED_DELAY", "x-delay"] {
            for place in [annotation, delivery_annotation, property] {
                let message = stored(&[place(name, value.clone())]);
                assert_eq!(message.delay(), MINUTE / 600, "{name} {value:?}");
                assert!(message.properties().is_empty());
                assert!(!message.annotations().contains_key("amqp.annotations"));
            }
        }
    }
    let widest = Amqp::Decimal32(0x6CB8_967F_u32.to_be_bytes().into());
    assert_eq!(stored(&[annotation(DELAY, widest)]).delay().as_millis(), 9_999_999);
    assert_eq!(stored(&[property("JMS_OracleDelay", Amqp::Uint(60))]).delay(), MINUTE);
    assert_eq!(stored(&[property("JMS_OracleDelay", text("1.5"))]).delay().as_millis(), 1500);
}

#[test]
fn a_time_is_read_in_every_spelling_and_the_latest_wish_wins() {
    let then = now() + HOUR;
    let float = Amqp::Double(then.to_string().parse::<f64>().unwrap().into());
    let whole = [Amqp::Long(then), Amqp::Ulong(then.cast_unsigned()), Amqp::Timestamp(then.into())];
    for value in whole.into_iter().chain([float, text(&then.to_string())]) {
        for name in [TIME, ENQUEUE_TIME, "_AMQ_SCHED_DELIVERY"] {
            for place in [annotation, delivery_annotation, property] {
                assert_eq!(minutes(&stored(&[place(name, value.clone())])), 60, "{name} {value:?}");
            }
        }
    }
    for (time, expected) in [(1, 30), (then, 60)] {
        let both = [annotation(TIME, Amqp::Long(time)), property("x-delay", Amqp::Long(HOUR / 2))];
        let message = stored(&both);
        assert_eq!(minutes(&message), expected);
        assert_eq!(minutes(&stored(&deliver(message))), expected);
    }
}

#[test]
fn what_asks_for_no_wait_goes_at_once() {
    for (name, value) in [
        (DELAY, Amqp::Null),
        (DELAY, Amqp::Int(0)),
        ("x-delay", Amqp::Int(-5000)),
        (ENQUEUE_TIME, Amqp::Timestamp((-62_135_596_800_000).into())),
        (TIME, Amqp::Long((now() - HOUR) / 1000)),
        ("AMQ_SCHEDULED_PERIOD", Amqp::Long(0)),
        ("AMQ_SCHEDULED_CRON", text("")),
    ] {
        assert_eq!(stored(&[property(name, value)]).delay(), Duration::ZERO, "{name}");
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_with_its_name_and_cause() {
    for (name, value, cause) in [
        ("x-opt-delivery-cron", text("* * * * *"), "no cron"),
        ("x-opt-delivery-period", Amqp::Long(500), "no cron"),
        ("x-opt-delivery-repeat", Amqp::Int(1), "no cron"),
        ("AMQ_SCHEDULED_CRON", text("* * * * *"), "no cron"),
        ("AMQ_SCHEDULED_PERIOD", text("500"), "no cron"),
        ("AMQ_SCHEDULED_REPEAT", Amqp::Int(-1), "no cron"),
        (DELAY, text("10s"), "milliseconds"),
        (DELAY, Amqp::Bool(true), "milliseconds"),
        (DELAY, Amqp::Double(f64::NAN.into()), "milliseconds"),
        (DELAY, Amqp::Decimal32([0x78, 0, 0, 0].into()), "milliseconds"),
        (DELAY, Amqp::Timestamp(now().into()), "a point in time"),
        ("x-delay", Amqp::Ulong(u64::MAX), "milliseconds"),
        (TIME, Amqp::List(vec![]), "since 1970"),
        (ENQUEUE_TIME, text("tomorrow"), "since 1970"),
        ("JMS_OracleDelay", Amqp::Long(i64::MAX), "seconds"),
        ("JMS_OracleDelay", Amqp::Long(now() / 1000), "a point in time"),
        (TIME, Amqp::Long(now() * 1000), "micro- or nanoseconds"),
        (ENQUEUE_TIME, Amqp::Long(now() * 1_000_000), "micro- or nanoseconds"),
        (TIME, Amqp::Long((now() + HOUR) / 1000), "looks like seconds"),
        (
            "_AMQ_SCHED_DELIVERY",
            text(&format!("{}.5", (now() + HOUR) / 1000)),
            "looks like seconds",
        ),
        (DELAY, text("inf"), r#"is "inf", which"#),
        (DELAY, Amqp::Bool(true), "is true, which"),
        (DELAY, Amqp::Binary(b"50".to_vec().into()), "is neither a number nor a string, which"),
    ] {
        for place in [annotation, delivery_annotation, property] {
            let error = decode(wire(&[place(name, value.clone())])).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!([name, cause].iter().all(|part| error.to_string().contains(part)), "{error}");
        }
    }
}

#[test]
fn a_period_with_no_repeats_is_one_delivery_after_the_delay_or_else_the_period() {
    let activemq = ["AMQ_SCHEDULED_PERIOD", "AMQ_SCHEDULED_REPEAT", "AMQ_SCHEDULED_DELAY"];
    for names in [activemq, ["x-opt-delivery-period", "x-opt-delivery-repeat", DELAY]] {
        let asking = |values: [i64; 3]| {
            [(APPLICATION_PROPERTIES, map(names.map(text).into_iter().zip(values.map(Amqp::Long))))]
        };
        for (delay, expected) in [(HOUR / 2, 30), (0, 60)] {
            let message = stored(&asking([HOUR, 0, delay]));
            assert_eq!((minutes(&message), message.properties().len()), (expected, 0));
        }
        assert!(decode(wire(&asking([HOUR, 1, HOUR]))).is_err());
    }
}

#[test]
fn a_message_that_is_received_and_sent_on_has_served_its_delay() {
    let message = stored(&[annotation(DELAY, Amqp::Long(HOUR))]);
    let long_ago = SystemTime::now() - MINUTE * 61;
    let received = aq_core::Received::new(message, MessageId::default(), long_ago);
    let delivered = encode(&received, "q", Kind::Queue).unwrap();
    assert_eq!(decode(delivered).unwrap().message.delay(), Duration::ZERO);
}

#[test]
fn the_time_to_live_counts_as_it_does_at_the_broker_of_the_spelling() {
    let ttl = (HEADER, Amqp::List(vec![Amqp::Null, Amqp::Null, Amqp::Uint(60_000)]));
    for (asked, expected) in [
        (property("AMQ_SCHEDULED_DELAY", Amqp::Long(HOUR)), (60, MINUTE)),
        (annotation(ENQUEUE_TIME, Amqp::Long(now() + HOUR)), (60, MINUTE)),
        (annotation(DELAY, Amqp::Long(HOUR)), (0, Duration::ZERO)),
    ] {
        let message = stored(&[ttl.clone(), asked]);
        assert_eq!((minutes(&message), message.expiration().unwrap()), expected);
    }
}

#[test]
fn a_delivery_waits_only_for_what_its_broker_has_not_served() {
    use Product::*;
    let made = |ago: i64| fields([(9, Amqp::Timestamp((now() - ago).into()))]);
    let (delay, job) = (annotation(DELAY, Amqp::Long(HOUR)), property("scheduledJobId", text("j")));
    let activemq = property("AMQ_SCHEDULED_DELAY", Amqp::Long(HOUR));
    let rabbitmq = annotation("x-delay", Amqp::Long(HOUR));
    for (broker, sent, expected) in [
        (Artemis, vec![delay.clone(), made(0)], 0),
        (Artemis, vec![activemq.clone()], 60),
        (Artemis, vec![annotation(TIME, Amqp::Long(1)), activemq.clone()], 0),
        (Other, vec![delay.clone()], 0),
        (Other, vec![delay.clone(), made(0), job.clone()], 0),
        (Other, vec![annotation("x-opt-delivery-repeat", Amqp::Int(3)), job], 0),
        (Other, vec![delay.clone(), made(HOUR / 2)], 30),
        (Other, vec![activemq], 60),
        (RabbitMq, vec![delay.clone()], 60),
        (RabbitMq, vec![delay.clone(), made(-HOUR)], 60),
        (RabbitMq, vec![delay, made(2 * HOUR)], 0),
        (RabbitMq, vec![annotation("x-delay", Amqp::Long(-HOUR))], 0),
        (RabbitMq, vec![rabbitmq.clone()], 0),
        (RabbitMq, vec![rabbitmq.clone(), made(HOUR)], 0),
        (RabbitMq, vec![rabbitmq.clone(), made(-999 * now())], 0),
        (RabbitMq, vec![rabbitmq.clone(), made(HOUR / 2)], 30),
        (Artemis, vec![rabbitmq], 60),
        (RabbitMq, vec![annotation(TIME, Amqp::Long(now() + HOUR))], 60),
    ] {
        let message = decode_delivery(&wire(&sent), broker).unwrap().honoured().unwrap().message;
        assert_eq!(minutes(&message), expected, "{broker:?} {sent:?}");
        assert!(!message.annotations().contains_key("amqp.annotations"), "{sent:?}");
    }
    let hourly = wire(&[property("AMQ_SCHEDULED_CRON", text("0 * * * *"))]);
    let delivered = decode_delivery(&hourly, RabbitMq).unwrap();
    assert!(delivered.message.property("AMQ_SCHEDULED_CRON").is_some());
    assert!(delivered.honoured().is_err());
}

#[test]
fn an_unknown_broker_is_asked_in_the_spellings_of_activemq_and_service_bus() {
    let old = [annotation(ENQUEUE_TIME, Amqp::Long(1)), property("scheduledJobId", text("j"))];
    let message = stored(&old).with_delay(MINUTE);
    let to = Recipient { address: "q".into(), kind: Kind::Queue, product: Product::Other };
    let sent = sections(&encode_message(&message, MessageId::default(), None, &to).unwrap());
    let Amqp::Map(annotations) = part(&sent, ANNOTATIONS) else { panic!("{sent:?}") };
    let Some(&Amqp::Long(due)) = annotations.get(&symbol(TIME)) else { panic!("{sent:?}") };
    assert_eq!(annotations.get(&symbol(ENQUEUE_TIME)), Some(&Amqp::Timestamp(due.into())));
    assert_eq!(part(&sent, APPLICATION_PROPERTIES), Amqp::Null);
}
