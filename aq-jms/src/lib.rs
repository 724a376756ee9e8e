//! The Jakarta Messaging (JMS) API in Rust shapes, on AQ's queues.
//!
//! A [`Queue`] is a single-consumer queue, a [`Topic`] is a multi-consumer queue, and a durable
//! subscription is one of its subscribers. Messages cross freely between this API and the native one.
//!
//! ```
//! # use aq_core::{Aq, MemoryStore};
//! use aq_jms::{ConnectionFactory, Queue, TextMessage};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> aq_jms::Result<()> {
//! # let aq = Aq::new(MemoryStore::new()).await?;
//! let jobs = Queue::new("jobs");
//!
//! let context = ConnectionFactory::new(aq).create_context().await?;
//! context.create_producer().send(&jobs, TextMessage::new("sweep the yard")).await?;
//!
//! let mut consumer = context.create_consumer(&jobs).await?;
//! let job = consumer.receive().await?.expect("the context is open");
//! assert_eq!(job.text()?, "sweep the yard");
//! context.close().await?;
//! # Ok(()) }
//! ```

mod browser;
mod client_id;
mod connection;
mod connection_state;
mod consumer;
mod context;
mod create;
mod destination;
mod error;
mod exceptions;
mod filter;
#[doc(hidden)]
pub mod gateway;
mod listener;
mod message;
mod metadata;
mod outgoing;
mod producer;
mod remote;
mod requestor;
mod route;
mod schedule;
mod session;
mod settlements;
mod source;
mod subscription;
mod temporary;
mod work;

#[doc(no_inline)]
pub use aq_core::Value;
pub use browser::Browser;
pub use connection::{Connection, ConnectionFactory};
pub use consumer::Consumer;
pub use context::Context;
pub use destination::{Destination, Queue, Topic};
pub use error::{Error, ErrorKind, Result};
pub use listener::Listener;
pub use message::{
    Adt, AdtMessage, AnyBody, BytesMessage, BytesReader, FromMessage, FromValue, IntoBody,
    IntoMessage, IntoProperty, JavaObject, JavaObjectMessage, MapMessage, Message, MessageKind,
    Object, ObjectMessage, Primitive, ReceivedMessage, StreamMessage, StreamReader, TextMessage,
};
pub use metadata::MetaData;
pub use outgoing::{DeliveryMode, Sent};
pub use producer::{ContextProducer, Producer};
pub use requestor::Requestor;
pub use session::{Session, SessionMode};
pub use temporary::{TemporaryQueue, TemporaryTopic};
pub use work::Completion;

/// The calls that take options before they are awaited. They are seldom named.
pub mod calls {
    pub use crate::browser::CreateBrowser;
    pub use crate::create::{CreateConsumer, Shared, Unshared};
    pub use crate::remote::CreateRemoteSubscriber;
}

/// `Debug` for a handle whose insides say nothing to its user.
macro_rules! opaque_debug {
    ($name:ident $(<$connection:ident>)?) => {
        impl$(<$connection: ?Sized>)? std::fmt::Debug for $name$(<$connection>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

use opaque_debug;
