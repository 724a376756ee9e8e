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
//! aq.admin().ensure_queue("jobs").await?;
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

mod connection;
mod consumer;
mod context;
mod destination;
mod error;
mod message;
mod outgoing;
mod producer;
mod property;
mod received;
mod session;
mod subscription;
mod work;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use connection::{Connection, ConnectionFactory};
pub use consumer::Consumer;
pub use context::Context;
pub use destination::{Destination, Queue, Topic};
pub use error::{Error, ErrorKind, Result};
pub use message::{DeliveryMode, IntoMessage, Message, Object, ObjectMessage, TextMessage};
pub use producer::{ContextProducer, Producer, Sent};
pub use property::{FromProperty, IntoProperty};
pub use received::ReceivedMessage;
pub use session::{Session, SessionMode};
pub use subscription::CreateConsumer;

/// No lock here is held across a call that can panic, so poisoning carries no news.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
