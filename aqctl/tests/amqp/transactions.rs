//! Transactions, beyond what a JMS client does with them.

use fe2o3_amqp_types::definitions::Role;
use fe2o3_amqp_types::messaging::{Accepted, DeliveryState};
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
        let state = TransactionalState { txn_id: id.clone(), outcome: None };
        self.post(handle, &text(body), |t| {
            t.state = Some(DeliveryState::TransactionalState(state))
        });
        let DeliveryState::TransactionalState(state) = self.outcome() else { return false };
        state.outcome.unwrap().is_accepted()
    }

    fn accept_in(&mut self, id: &TransactionId, delivery: u32, settled: bool) {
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
