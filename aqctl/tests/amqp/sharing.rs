//! Listeners and the JMS API on one database have the same client ids and subscriptions.

use aq::jms::{ConnectionFactory, ErrorKind, Topic};
use fe2o3_amqp_types::messaging::Accepted;
use fe2o3_amqp_types::performatives::Open;

use crate::client::*;
use crate::harness::Db;
use crate::server::Server;

on_both_databases!(a_client_id_is_one_for_all, a_durable_subscription_is_one_for_all);

fn greet_as(server: &Server, client_id: &str) -> Client {
    let desired_capabilities = Some(vec!["sole-connection-for-container".into()].into());
    Client::connect(server.address).greet(&Open { desired_capabilities, ..open(client_id) })
}

fn a_client_id_is_one_for_all(db: &Db) {
    let (first, second) = (Server::on(db), Server::on(db));
    let holder = greet_as(&first, "till 7").begin();
    greet_as(&second, "till 7").gets_closed("amqp:invalid-field", "till 7");
    let factory = ConnectionFactory::new(second.aq.clone()).with_client_id("till 7");
    let refusal = second.wait(factory.create_connection()).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidClientId);

    holder.close();
    greet_as(&second, "till 7").begin().close();
}

fn a_durable_subscription_is_one_for_all(db: &Db) {
    let (first, second) = (Server::on(db), Server::on(db));
    let factory = ConnectionFactory::new(first.aq.clone());
    let context = first.wait(factory.create_context()).unwrap();
    let opening = context.create_shared_durable_consumer(&Topic::new("t"), "all orders");
    let mut in_rust = first.wait(opening).unwrap();
    first.enqueue("t", &["one", "two"]);

    let mut client = second.client();
    client.attach(&subscriber(0, "t", "all orders"));
    client.allow(0, 1, false);
    let (ids, texts) = client.receive(1);
    assert_eq!(texts, ["one"]);
    client.dispose(ids[0], true, Accepted {});
    assert_eq!(first.wait(in_rust.receive()).unwrap().unwrap().text().unwrap(), "two");
    assert_error(client.detach(0, true), "amqp:resource-locked", "in use");

    first.wait(context.close()).unwrap();
    client.attach(&subscriber(0, "t", "all orders"));
    assert_eq!(client.detach(0, true), None);
    assert!(first.wait(first.aq.admin().queue("t")).unwrap().subscribers.is_empty());
}
