//! Logins and grants, also on links that are open already.

use aq::Privilege::{Dequeue, Enqueue};
use aq::{Grant, Privilege, QueueSpec, Subscriber};
use fe2o3_amqp_types::definitions::Role;
use fe2o3_amqp_types::messaging::{Properties, Source, Target};
use fe2o3_amqp_types::performatives::Attach;
use fe2o3_amqp_types::primitives::{Symbol, Value};
use fe2o3_amqp_types::sasl::SaslCode;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

use crate::client::*;
use crate::harness::Db;
use crate::server::Server;

on_both_databases! {
    the_token_lets_in_until_there_are_users,
    open_links_follow_their_grants,
    a_reply_needs_no_grant_and_only_its_owner_reads_it,
    a_subscription_is_safe_from_those_who_may_not_read_its_topic,
}

const DENIED: &str = "amqp:unauthorized-access";
const PASSWORD: &str = "correct horse";

/// All users must be added before the first login, or the listener may not have seen them yet.
fn add_user(server: &Server, name: &str, grants: &[(Privilege, &str)]) {
    let admin = server.aq.admin();
    server.wait(admin.add_user(name, PASSWORD)).unwrap();
    for (privilege, queue) in grants {
        server.wait(admin.grant_user(Grant::on_queue(*privilege, *queue, name))).unwrap();
    }
}

fn log_in(server: &Server, name: &str) -> Client {
    Client::log_in(server.address, name, PASSWORD).unwrap()
}

fn addressed(to: &str, body: &str) -> Vec<u8> {
    let properties = Properties { to: Some(to.to_owned()), ..Properties::default() };
    [serde_amqp::to_vec(&properties).unwrap(), text(body)].concat()
}

fn the_token_lets_in_until_there_are_users(db: &Db) {
    let server = Server::closed(db);
    let without_sasl = || Client::connect(server.address).greet(&open("no SASL"));
    let with_token = || Client::log_in(server.address, "any name", &server.token);
    without_sasl().gets_closed(DENIED, "the password is the server's token");
    assert!(matches!(Client::log_in(server.address, "guest", "guest"), Err(SaslCode::Auth)));
    let mut holder = with_token().unwrap();
    holder.attach(&sender(0, "q"));
    assert!(holder.send(0, &text("hello")).is_accepted());

    add_user(&server, "ann", &[]);
    holder.gets_closed(DENIED, "the token has ended");
    assert!(matches!(with_token(), Err(SaslCode::Auth)));
    without_sasl().gets_closed(DENIED, "a login is needed");
    for (user, password) in [("ann", "wrong"), ("nobody", PASSWORD), ("ann\0ann", PASSWORD)] {
        assert!(matches!(Client::log_in(server.address, user, password), Err(SaslCode::Auth)));
    }
    let mut ann = log_in(&server, "ann");
    // Whether the queue exists is no business of hers.
    ann.gets_refused(&sender(0, "q"), DENIED, "lacks the privilege enqueue");
    ann.gets_refused(&receiver(0, "missing"), DENIED, "lacks the privilege dequeue");
}

fn open_links_follow_their_grants(db: &Db) {
    let server = Server::closed(db);
    add_user(&server, "ann", &[(Dequeue, "q"), (Enqueue, "r")]);
    server.enqueue("q", &["held"]);
    let (mut ann, admin) = (log_in(&server, "ann"), server.aq.admin());
    ann.coordinate();
    ann.attach(&sender(0, ""));
    assert_rejected(ann.send(0, &addressed("q", "relayed")), DENIED, "enqueue");
    assert!(ann.send(0, &addressed("r", "relayed")).is_accepted());
    ann.attach(&receiver(1, "q"));
    ann.allow(1, 1, false);
    ann.receive(1);
    ann.attach(&sender(2, "r"));
    let id = ann.declare();
    assert!(ann.send_in(&id, 2, "uncommitted"));

    for (privilege, queue) in [(Dequeue, "q"), (Enqueue, "r")] {
        server.wait(admin.revoke_user(Grant::on_queue(privilege, queue, "ann"))).unwrap();
        ann.gets_detached(DENIED, &format!("{privilege} on {queue:?} was revoked"));
    }
    assert_eq!(server.stats("q").ready, 1);
    ann.discharge(&id, false);
    assert_rejected(ann.outcome(), DENIED, "rolled back");
    assert_eq!(server.contents("r"), ["relayed"]);

    server.wait(admin.remove_user("ann")).unwrap();
    ann.gets_closed(DENIED, "was removed");
}

fn a_reply_needs_no_grant_and_only_its_owner_reads_it(db: &Db) {
    let server = Server::on(db);
    add_user(&server, "ann", &[]);
    let (mut owner, mut other) = (log_in(&server, "ann"), log_in(&server, "ann"));
    let source = Source { dynamic: true, ..Source::default() };
    let answer = owner.attach(&link(0, Role::Receiver, Some(source), Target::default().into()));
    let inbox = answer.source.unwrap().address.unwrap();

    other.gets_refused(&receiver(0, &inbox), "amqp:not-found", "another connection's");
    other.attach(&sender(0, ""));
    assert!(other.send(0, &addressed(&inbox, "reply")).is_accepted());
    owner.allow(0, 1, false);
    assert_eq!(owner.receive(1).1, ["reply"]);

    assert_eq!(owner.detach(0, true), None);
    assert_rejected(other.send(0, &addressed(&inbox, "late")), "amqp:not-found", &inbox);
}

fn a_subscription_is_safe_from_those_who_may_not_read_its_topic(db: &Db) {
    let server = Server::on(db);
    let admin = server.aq.admin();
    server.wait(admin.create_queue(QueueSpec::new("other").multi_consumer())).unwrap();
    server.wait(admin.add_subscriber("t", Subscriber::new("audit"))).unwrap();
    add_user(&server, "ann", &[(Dequeue, "t")]);
    add_user(&server, "bob", &[(Dequeue, "other")]);
    let (mut ann, mut bob) = (log_in(&server, "ann"), log_in(&server, "bob"));
    ann.attach(&subscriber(0, "t", "billing"));
    assert_eq!(ann.detach(0, false), None);

    let taking = subscriber(0, "other", "billing");
    bob.gets_refused(&taking, DENIED, "dequeue on queue \"t\"");
    let desired_capabilities = taking.source.clone().unwrap().capabilities;
    bob.gets_refused(&Attach { source: None, desired_capabilities, ..taking }, DENIED, "dequeue");

    // Nor may a mere reader narrow or delete what an administrator has set up.
    let mut narrowing = subscriber(0, "t", "audit");
    let descriptor = Descriptor::Name("apache.org:selector-filter:string".into());
    let selector = Value::Described(Box::new(Described { descriptor, value: "a = 1".into() }));
    let filter = [(Symbol::from("selector"), selector)].into_iter().collect();
    narrowing.source.as_mut().unwrap().filter = Some(filter);
    ann.gets_refused(&narrowing, DENIED, "only an administrator");
    assert!(ann.attach(&subscriber(0, "t", "audit")).source.is_some());
    assert_eq!(ann.detach(0, true), None);

    let subscribers = server.wait(admin.queue("t")).unwrap().subscribers;
    let subscribers: Vec<_> = subscribers.iter().map(|s| (&*s.name, s.rule.is_some())).collect();
    assert_eq!(subscribers, [("audit", false), ("billing", false)]);
}
