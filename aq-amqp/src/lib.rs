//! AMQP 1.0: a listener for outside clients, and an adapter to outside brokers.

mod adapter;
mod listener;
mod mapping;
mod protocol;

pub use adapter::{Broker, BrokerConnector, BrokerConsumer, BrokerProducer, OpenConsumer};
pub use listener::Listener;
#[doc(no_inline)]
pub use rustls;

#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
