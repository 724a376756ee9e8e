//! Reliable messaging on SQLite or PostgreSQL, after the model of Oracle Advanced Queuing: a
//! message is sent or consumed in the same transaction as the application's own data.
//!
//! Start from [`connect`] or [`Aq::new`]. [`Admin`] defines queues, a [`Queue`] sends and takes
//! messages, and a [`Worker`] runs a handler for each. The manual is in the repository's `docs/`.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> aq::Result<()> {
//! let aq = aq::connect("memory:").await?; // or sqlite:shop.db, or postgres://…
//! aq.admin().ensure_queue("jobs").await?;
//! aq.queue("jobs").enqueue("sweep the yard").await?;
//!
//! if let Some(job) = aq.queue("jobs").dequeue().await? {
//!     println!("{}", job.body().as_text()?);
//!     job.ack().await?;
//! }
//! # Ok(()) }
//! ```
//!
//! [`Aq`](Aq#cancelling) says what dropping a future does. The crates below version 1 that appear in
//! this API are re-exported: the methods of streams, for one, are in [`futures::TryStreamExt`].
//! Whatever is hidden from this documentation may change in any release.

#[cfg(feature = "postgres")]
pub mod drivers;
#[cfg(feature = "opentelemetry")]
mod opentelemetry;
#[cfg(all(feature = "testing", any(feature = "postgres", feature = "sqlite")))]
mod test_database;

#[cfg(feature = "amqp")]
pub use aq_amqp as amqp;
#[cfg(feature = "tower")]
#[doc(inline)]
pub use aq_core::layers;
#[cfg(not(feature = "transform"))]
pub use aq_core::transform;
pub use aq_core::{
    Acknowledge, Admin, AnyConnection, Aq, AttemptError, Batch, Body, BodyKind, Browser, CatchUp,
    Config, Consumer, ContentType, DeadLetter, DeadReason, Delivery, DeliveryModes, Direction,
    Enqueued, Error, ErrorKind, Failure, FailureStream, Forward, FoundCopies, FoundCopy, FromBody,
    FromReceived, Grant, HandlerError, Heard, Incoming, IntoBody, Limits, Link, LinkInfo, Listener,
    Losses, MemoryConnection, MemoryStore, Message, MessageConsumer, MessageId, MessageProducer,
    Missing, Privilege, PropagationState, PropagationStatus, Queue, QueueInfo, QueueSpec,
    QueueStats, RateLimit, Received, Recurring, RecurringInfo, Removal, Reservation,
    ReservationSpec, Result, Retention, RetryDelay, Runner, Schedule, ScheduleInfo, Scope, Secret,
    SortOrder, Source, SourceStatus, State, Stats, StoreConnection, Subscriber, SubscriberInfo,
    TableInfo, TableSpec, Traffic, Transaction, Transfer, TransformInfo, Value, Wait, When, Which,
    Worker, calls, expr, monitoring, notify, trace,
};
#[cfg(feature = "users")]
pub use aq_core::{Authenticator, Identity, Rights, UserInfo};
#[doc(no_inline)]
pub use aq_core::{async_trait, futures, tracing};
#[doc(inline)]
pub use aq_core::{connector, store};
#[cfg(feature = "kafka")]
pub use aq_kafka as kafka;
#[cfg(feature = "postgres")]
pub use aq_postgres::{self as postgres, PostgresStore};
#[cfg(feature = "server")]
pub use aq_server as server;
#[cfg(feature = "sqlite")]
pub use aq_sqlite::SqliteStore;
#[cfg(feature = "transform")]
pub use aq_transform::Mapping;
#[cfg(feature = "xml")]
pub use aq_xml as xml;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
#[doc(no_inline)]
pub use sqlx;

/// The Jakarta Messaging (JMS) API in Rust shapes, on the same queues. Start from
/// [`ConnectionFactory`](jms::ConnectionFactory).
#[cfg(feature = "jms")]
pub mod jms {
    pub use aq_jms::{
        Adt, AdtMessage, AnyBody, Browser, BytesMessage, BytesReader, Completion, Connection,
        ConnectionFactory, Consumer, Context, ContextProducer, DeliveryMode, Destination, Error,
        ErrorKind, FromMessage, FromValue, IntoBody, IntoMessage, IntoProperty, JavaObject,
        JavaObjectMessage, Listener, MapMessage, Message, MessageKind, MetaData, Object,
        ObjectMessage, Primitive, Producer, Queue, ReceivedMessage, Requestor, Result, Sent,
        Session, SessionMode, StreamMessage, StreamReader, TemporaryQueue, TemporaryTopic,
        TextMessage, Topic, Value, calls,
    };
}

/// Transformations: pipelines and their steps, and the means to run them apart from a queue.
#[cfg(feature = "transform")]
pub mod transform {
    pub use aq_core::transform::{
        Context, Definition, Transform, TransformKind, Transformed, Transformer, XsltFunction,
    };
    pub use aq_transform::{
        Convert, Function, Headers, JsonSchema, JsonToXml, Mapping, Pipeline, Step, ValueType,
        XmlToJson, Xslt,
    };
}

/// Helpers for testing an application. Start from [`Harness`](testing::Harness).
#[cfg(feature = "testing")]
pub mod testing {
    pub use aq_core::testing::Harness;

    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub use crate::test_database::TestDatabase;
}

/// Opens the database that `url` names, and installs AQ's schema there if need be.
///
/// The URL is `sqlite:FILE`, `postgres://…` or `memory:`. For other settings, use
/// [`Config::connect`]; to share the application's pool, use [`Aq::new`]. For handlers that run
/// statements, name the connection's type with [`Aq::typed`].
///
/// ```no_run
/// # async fn example() -> aq::Result<()> {
/// let aq = aq::connect("postgres://shop@localhost/shop").await?;
/// # Ok(()) }
/// ```
pub async fn connect(url: &str) -> Result<Aq> {
    Config::default().connect(url).await
}

inventory::submit!(aq_core::ext::Defaults(with_enabled_features));

fn with_enabled_features(config: Config) -> Config {
    #[cfg(feature = "sqlite")]
    let config = config.scheme("sqlite", |url| async move { SqliteStore::from_url(&url) });
    #[cfg(feature = "postgres")]
    let config = ["postgres", "postgresql"].into_iter().fold(config, |config, scheme| {
        config.scheme(scheme, |url| async move { PostgresStore::from_url(&url) })
    });
    // A program may define links that only another one, such as `aqctl serve`, can open.
    let config = ["amqp", "amqps", "kafka", "kafkas"]
        .into_iter()
        .fold(config, aq_core::ext::with_broker_scheme);
    #[cfg(feature = "amqp")]
    let config = aq_core::ext::checking_links(config, amqp::BrokerConnector::new());
    #[cfg(feature = "kafka")]
    let config = aq_core::ext::checking_links(config, kafka::KafkaConnector::new());
    #[cfg(feature = "transform")]
    let config = aq_transform::kinds().into_iter().fold(config, Config::transform_kind);
    #[cfg(feature = "opentelemetry")]
    let config = config.trace_bridge(opentelemetry::OpenTelemetry);
    config
}

/// What is only for AQ's own crates cannot be named here.
///
/// ```compile_fail,E0432
/// use aq::ext;
/// ```
///
/// ```compile_fail
/// use aq::jms::gateway;
/// ```
#[cfg(doctest)]
struct Hidden;

/// Compiles and runs the Rust in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[cfg(feature = "amqp")]
    #[doc = include_str!("../docs/amqp.md")]
    struct Amqp;
    #[doc = include_str!("../docs/bodies.md")]
    struct Bodies;
    #[doc = include_str!("../docs/databases.md")]
    struct Databases;
    #[doc = include_str!("../docs/delivery-limits.md")]
    struct DeliveryLimits;
    #[cfg(all(feature = "diesel-async", feature = "sea-orm", feature = "tokio-postgres"))]
    #[doc = include_str!("../docs/drivers.md")]
    struct Drivers;
    #[doc = include_str!("../docs/queues.md")]
    struct Queues;
    #[cfg(feature = "amqp")]
    #[doc = include_str!("../docs/brokers.md")]
    struct Brokers;
    #[doc = include_str!("../docs/connectors.md")]
    struct Connectors;
    #[doc = include_str!("../docs/expressions.md")]
    struct Expressions;
    #[cfg(feature = "http")]
    #[doc = include_str!("../docs/http.md")]
    struct Http;
    #[doc = include_str!("../docs/jms.md")]
    struct Jms;
    #[doc = include_str!("../docs/jms-from-java.md")]
    struct JmsFromJava;
    #[cfg(feature = "kafka")]
    #[doc = include_str!("../docs/kafka.md")]
    struct Kafka;
    #[doc = include_str!("../docs/monitoring.md")]
    struct Monitoring;
    #[doc = include_str!("../docs/notifications.md")]
    struct Notifications;
    #[doc = include_str!("../docs/propagation.md")]
    struct Propagation;
    #[doc = include_str!("../docs/scaling.md")]
    struct Scaling;
    #[doc = include_str!("../docs/scheduling.md")]
    struct Scheduling;
    #[doc = include_str!("../docs/recurring.md")]
    struct Recurring;
    #[cfg(feature = "testing")]
    #[doc = include_str!("../docs/testing-your-application.md")]
    struct TestingYourApplication;
    #[doc = include_str!("../docs/transformations.md")]
    struct Transformations;
    #[cfg(feature = "testing")]
    #[doc = include_str!("../docs/tutorial.md")]
    struct Tutorial;
    #[cfg(feature = "users")]
    #[doc = include_str!("../docs/users.md")]
    struct Users;
    #[cfg(feature = "tower")]
    #[doc = include_str!("../docs/workers.md")]
    struct Workers;
    #[cfg(feature = "xml")]
    #[doc = include_str!("../docs/xml.md")]
    struct Xml;
}
