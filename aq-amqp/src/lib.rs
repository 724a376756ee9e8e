//! AMQP 1.0: a listener for outside clients, and an adapter to outside brokers.

mod adapter;
mod mapping;

pub use adapter::{Broker, BrokerConsumer, BrokerProducer, OpenConsumer};
