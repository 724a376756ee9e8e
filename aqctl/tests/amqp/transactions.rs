//! Transactions, beyond what a JMS client does with them.

use fe2o3_amqp_types::definitions::Role;
use fe2o3_amqp_types::messaging::{Accepted, DeliveryState};
use fe2o3_amqp_types::performatives::{Attach, Disposition, Transfer};
use fe2o3_amqp_types::transaction::{
    Coordinator, Declare, Discharge, TransactionId, TransactionalState,
};

use crate::client::*;
use crate::harness::Db;
use crate::server::Server;

on_both_databases! {
    a_commit_that_fails_at_its_last_queue_does_nothing,
    a_rollback_leaves_the_client_what_it_has_not_settled,
    losing_the_coordinator_rolls_back,
    a_subscription_outlasts_its_link_until_the_commit,
}

const COORDINATOR: u32 = 9;

impl Client {
    pub(crate) fn coordinate(&mut self) {
        self.attach(&link(
            COORDINATOR,
            Role::Sender,
            None,
            Coordinator { capabilities: None }.into(),
        ));
    }

    pub(crate) fn declare(&mut self) -> TransactionId {
        match self.send(COORDINATOR, &value(Declare { global_id: None })) {
            DeliveryState::Declared(declared) => declared.txn_id,
            other => panic!("{other:?} declares nothing"),
        }
    }

    pub(crate) fn discharge(&mut self, id: &TransactionId, fail: bool) {
        self.post(COORDINATOR, &value(Discharge { txn_id: id.clone(), fail: Some(fail) }), |_| {});
    }

    /// Gives whether it was accepted.
    pub(crate) fn send_in(&mut self, id: &TransactionId, handle: u32, body: &str) -> bool {
        self.post(handle, &text(body), within(id));
        let DeliveryState::TransactionalState(state) = self.outcome() else { return false };
        state.outcome.unwrap().is_accepted()
    }

    pub(crate) fn accept_in(&mut self, id: &TransactionId, delivery: u32, settled: bool) {
        let state = TransactionalState { txn_id: id.clone(), outcome: Some(Accepted {}.into()) };
        self.dispose(delivery, settled, DeliveryState::TransactionalState(state));
    }
}

/// A client with a coordinator that has received `order` from `q`, on handle 0.
fn holding_an_order(server: &Server) -> (Client, u32) {
    server.enqueue("q", &["order"]);
    let mut client = server.client();
    client.coordinate();
    client.attach(&receiver(0, "q"));
    client.allow(0, 1, false);
    let (ids, _) = client.receive(1);
    (client, ids[0])
}

fn a_commit_that_fails_at_its_last_queue_does_nothing(db: &Db) {
    let server = Server::on(db);
    let (mut client, order) = holding_an_order(&server);
    client.attach(&sender(1, "q"));
    client.attach(&sender(2, "r"));
    let id = client.declare();
    client.accept_in(&id, order, true);
    assert!(client.send_in(&id, 1, "first") && client.send_in(&id, 2, "second"));
    db.ok("queue stop r");
    client.discharge(&id, false);
    assert_rejected(client.outcome(), "amqp:not-allowed", "rolled back");
    assert_eq!(server.stats("q").ready, 1);
    assert_eq!((server.contents("q"), server.contents("r").len()), (vec!["order!".into()], 0));

    client.discharge(&id, false);
    assert_rejected(client.outcome(), "amqp:transaction:unknown-id", "no such transaction");
    assert!(!client.send_in(&id, 1, "late"));
}

fn a_rollback_leaves_the_client_what_it_has_not_settled(db: &Db) {
    let server = Server::on(db);
    let (mut client, order) = holding_an_order(&server);
    let (first, second) = (client.declare(), client.declare());
    client.accept_in(&first, order, false);
    client.discharge(&first, true);
    assert!(client.outcome().is_accepted());
    assert_eq!(server.stats("q").in_flight, 1);

    client.accept_in(&second, order, false);
    client.discharge(&second, false);
    let settled = next!(client, Disposition);
    assert_eq!((settled.role, settled.first, settled.settled), (Role::Sender, order, true));
    assert!(client.outcome().is_accepted());
    assert!(server.contents("q").is_empty());
}

fn losing_the_coordinator_rolls_back(db: &Db) {
    let server = Server::on(db);
    let (mut client, order) = holding_an_order(&server);
    client.attach(&sender(1, "r"));
    let id = client.declare();
    client.accept_in(&id, order, true);
    assert!(client.send_in(&id, 1, "shipment"));
    assert_eq!(client.detach(COORDINATOR, true), None);
    assert_eq!((server.stats("q").ready, server.contents("r").len()), (1, 0));
    assert_eq!(server.contents("q"), ["order!"]);
}

#[test]
fn a_transaction_past_the_limit_cannot_commit_and_frees_its_room() {
    let server = Server::in_memory(|listener| listener.max_transaction_bytes(10_000));
    let mut client = server.client();
    client.coordinate();
    client.attach(&sender(0, "q"));
    let (large, id) = ("x".repeat(6000), client.declare());
    assert!(client.send_in(&id, 0, &large) && !client.send_in(&id, 0, &large));
    client.discharge(&id, false);
    assert_rejected(client.outcome(), "amqp:resource-limit-exceeded", "commit more often");

    let id = client.declare();
    assert!(client.send_in(&id, 0, &large));
    client.discharge(&id, false);
    assert!(client.outcome().is_accepted());
    assert_eq!(server.contents("q"), [large]);
}

fn within(id: &TransactionId) -> impl FnOnce(&mut Transfer) {
    let state = TransactionalState { txn_id: id.clone(), outcome: None };
    |transfer| transfer.state = Some(DeliveryState::TransactionalState(state))
}

#[test]
fn a_transaction_cannot_commit_without_a_send_that_was_dropped() {
    const TOO_LARGE: &str = "amqp:link:message-size-exceeded";
    const ENDED: &str = "amqp:link:detach-forced";
    type Sending = fn(&mut Client, &TransactionId);
    let too_large: Sending = |client, id| client.post(1, &[0; 2000], within(id));
    let grows_too_large: Sending = |client, id| {
        client.post(1, &[0; 600], |transfer| {
            within(id)(transfer);
            transfer.more = true;
        });
        client.post(1, &[0; 600], |_| {});
    };
    let follows_the_detach: Sending = |client, id| {
        client.post(1, &[0; 2000], |_| {});
        client.post(1, &text("shipment"), within(id));
    };
    for (send, condition) in
        [(too_large, TOO_LARGE), (grows_too_large, TOO_LARGE), (follows_the_detach, ENDED)]
    {
        let server = Server::in_memory(|listener| listener.max_message_bytes(1000));
        let (mut client, order) = holding_an_order(&server);
        client.attach(&sender(1, "r"));
        let id = client.declare();
        client.accept_in(&id, order, true);
        send(&mut client, &id);
        client.gets_detached(TOO_LARGE, "1000 bytes");
        client.discharge(&id, false);
        assert_rejected(client.outcome(), condition, "rolled back");
        assert_eq!(server.contents("q"), ["order!"]);
    }
}

#[test]
fn a_transaction_cannot_commit_without_a_send_whose_link_ended_halfway() {
    let server = Server::in_memory(|listener| listener);
    let (mut client, order) = holding_an_order(&server);
    client.attach(&sender(1, "r"));
    let id = client.declare();
    client.accept_in(&id, order, true);
    client.post(1, &[0; 10], |transfer| {
        within(&id)(transfer);
        transfer.more = true;
    });
    assert_eq!(client.detach(1, true), None);
    client.discharge(&id, false);
    assert_rejected(client.outcome(), "amqp:link:detach-forced", "a link ended");
    assert_eq!(server.contents("q"), ["order!"]);
}

#[test]
fn a_transaction_cannot_commit_without_an_acknowledgement_that_came_too_late() {
    let server = Server::in_memory(|listener| listener);
    server.enqueue("q", &["order", &"x".repeat(2000)]);
    let mut client = server.client();
    client.coordinate();
    client.attach(&sender(1, "r"));
    client.attach(&Attach { max_message_size: Some(1000), ..receiver(0, "q") });
    client.allow(0, 1, false);
    let order = client.receive(1).0[0];
    let id = client.declare();
    assert!(client.send_in(&id, 1, "shipment"));
    client.allow(0, 2, false);
    client.gets_detached("amqp:link:message-size-exceeded", "1000 bytes");
    client.accept_in(&id, order, true);
    client.discharge(&id, false);
    assert_rejected(client.outcome(), "amqp:link:detach-forced", "had gone back");
    assert!(server.contents("r").is_empty());
}

#[test]
fn only_the_first_transaction_to_acknowledge_a_message_can_commit() {
    let server = Server::in_memory(|listener| listener);
    let (mut client, order) = holding_an_order(&server);
    let (first, second) = (client.declare(), client.declare());
    client.accept_in(&first, order, false);
    client.accept_in(&second, order, false);
    client.accept_in(&first, order, true);
    client.discharge(&second, false);
    assert_rejected(client.outcome(), "amqp:link:detach-forced", "settled already");
    client.discharge(&first, false);
    // The outcome that was left unsettled is confirmed first.
    assert_eq!(next!(client, Disposition).role, Role::Sender);
    assert!(client.outcome().is_accepted());
    assert!(server.contents("q").is_empty());
}

#[test]
fn a_transaction_cannot_commit_without_an_acknowledgement_on_another_session() {
    let server = Server::in_memory(|listener| listener);
    server.enqueue("q", &["order"]);
    let mut client = server.client();
    client.coordinate();
    client.attach(&sender(1, "r"));
    let id = client.declare();
    assert!(client.send_in(&id, 1, "shipment"));
    client.write_on(1, &begin());
    next!(client, Begin);
    client.write_on(1, &receiver(0, "q"));
    next!(client, Attach);
    client.write_on(1, &flow(0, 1));
    let first = client.receive(1).0[0];
    let state = TransactionalState { txn_id: id.clone(), outcome: Some(Accepted {}.into()) };
    let (role, state) = (Role::Receiver, Some(DeliveryState::TransactionalState(state)));
    let accepting = Disposition { role, first, last: None, settled: true, state, batchable: false };
    client.write_on(1, &accepting);
    next!(client, Detach);
    client.discharge(&id, false);
    assert_rejected(client.outcome(), "amqp:transaction:unknown-id", "another session");
    assert!(server.contents("r").is_empty());
}

fn a_subscription_outlasts_its_link_until_the_commit(db: &Db) {
    let server = Server::on(db);
    let mut client = server.client();
    client.coordinate();
    client.attach(&sender(1, "r"));
    client.attach(&receiver(0, "t"));
    server.enqueue("t", &["news"]);
    client.allow(0, 1, false);
    let news = client.receive(1).0[0];
    let id = client.declare();
    client.accept_in(&id, news, true);
    assert!(client.send_in(&id, 1, "digest"));
    assert_eq!(client.detach(0, true), None);
    client.discharge(&id, false);
    assert!(client.outcome().is_accepted());
    assert_eq!(server.contents("r"), ["digest"]);
    server
        .until(|server| server.wait(server.aq.admin().queue("t")).unwrap().subscribers.is_empty());
}
