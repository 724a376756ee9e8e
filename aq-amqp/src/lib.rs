//! AMQP 1.0: a listener for outside clients, and an adapter to outside brokers.

mod mapping;
