//! Logins and grants, also on links that are open already.

use aq::Privilege::{Dequeue, Enqueue};
use aq::{Grant, Mapping, Message, Privilege, QueueSpec, Subscriber};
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
    a_subscriber_s_user_gets_only_its_copies_as_transformed,
    a_subscriber_s_user_deletes_nothing_and_follows_its_grant,
    a_subscriber_that_has_just_been_removed_gives_its_user_nothing,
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

fn with_selector(mut attach: Attach, text: &str) -> Attach {
    let descriptor = Descriptor::Name("apache.org:selector-filter:string".into());
    let selector = Value::Described(Box::new(Described { descriptor, value: text.into() }));
    let filter = [(Symbol::from("selector"), selector)].into_iter().collect();
    attach.source.as_mut().unwrap().filter = Some(filter);
    attach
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
    let narrowing = with_selector(subscriber(0, "t", "audit"), "a = 1");
    ann.gets_refused(&narrowing, DENIED, "only an administrator");
    assert!(ann.attach(&subscriber(0, "t", "audit")).source.is_some());
    assert_eq!(ann.detach(0, true), None);

    let subscribers = server.wait(admin.queue("t")).unwrap().subscribers;
    let subscribers: Vec<_> = subscribers.iter().map(|s| (&*s.name, s.rule.is_some())).collect();
    assert_eq!(subscribers, [("audit", false), ("billing", false)]);
}

/// All the sections of the next message on handle 0.
fn next_delivery(client: &mut Client) -> String {
    client.allow(0, 1, false);
    let mut payloads = std::iter::repeat_with(|| client.next().1);
    String::from_utf8_lossy(&payloads.find(|payload| !payload.is_empty()).unwrap()).into_owned()
}

fn a_subscriber_s_user_gets_only_its_copies_as_transformed(db: &Db) {
    let server = Server::closed(db);
    let admin = server.aq.admin();
    server.wait(admin.create_transform("no_card", Mapping::new().remove("card"))).unwrap();
    let shipping = Subscriber::new("shipping").selector("a IS NULL").transform("no_card");
    for subscriber in [Subscriber::new("billing"), shipping] {
        server.wait(admin.add_subscriber("t", subscriber)).unwrap();
    }
    add_user(&server, "courier", &[]);
    add_user(&server, "clerk", &[(Dequeue, "t")]);
    server
        .wait(admin.grant_user(Grant::on_subscriber(Dequeue, "t", "shipping", "courier")))
        .unwrap();
    let order = Message::new(aq::Body::json_text(r#"{"order":7,"card":"4111-1111"}"#).unwrap());
    server.wait(server.aq.queue("t").enqueue(order)).unwrap();

    let mut courier = log_in(&server, "courier");
    let mut scoped = subscriber(0, "t", "shipping");
    scoped.source.as_mut().unwrap().capabilities = None;
    for other in
        [receiver(0, "t"), subscriber(0, "t", "billing"), subscriber(0, "t", "new"), scoped]
    {
        courier.gets_refused(&other, DENIED, "it has that on subscriber \"shipping\"");
    }
    let selecting = |text| with_selector(subscriber(0, "t", "shipping"), text);
    courier.gets_refused(&selecting("card = '4111'"), DENIED, "only as it is");
    courier.attach(&selecting("a IS NULL"));
    let delivery = next_delivery(&mut courier);
    assert!(delivery.contains(r#"{"order":7}"#) && !delivery.contains("4111-1111"), "{delivery}");

    let mut clerk = log_in(&server, "clerk");
    clerk.attach(&subscriber(0, "t", "billing"));
    assert!(next_delivery(&mut clerk).contains("4111-1111"));
    assert_eq!(server.wait(admin.queue("t")).unwrap().subscribers.len(), 2);
}

fn a_subscriber_that_has_just_been_removed_gives_its_user_nothing(db: &Db) {
    let server = Server::closed(db);
    let admin = server.aq.admin();
    add_user(&server, "bob", &[]);
    server.wait(admin.add_subscriber("t", "audit")).unwrap();
    server.wait(admin.grant_user(Grant::on_subscriber(Dequeue, "t", "audit", "bob"))).unwrap();
    let mut bob = log_in(&server, "bob");
    assert!(bob.attach(&subscriber(0, "t", "audit")).source.is_some());
    server.wait(admin.remove_subscriber("t", "audit")).unwrap();
    server
        .wait(server.aq.queue("t").enqueue(Message::text("raw").with_recipient("audit")))
        .unwrap();
    bob.allow(0, 1, false);
    bob.gets_detached(DENIED, "dequeue");
}

fn a_subscriber_s_user_deletes_nothing_and_follows_its_grant(db: &Db) {
    let server = Server::closed(db);
    add_user(&server, "ann", &[(Dequeue, "t")]);
    add_user(&server, "bob", &[]);
    let (mut ann, mut bob) = (log_in(&server, "ann"), log_in(&server, "bob"));
    let (admin, reading) = (server.aq.admin(), subscriber(0, "t", "audit"));
    ann.attach(&reading);
    assert_eq!(ann.detach(0, false), None);
    let grant = Grant::on_subscriber(Dequeue, "t", "audit", "bob");
    server.wait(admin.grant_user(grant.clone())).unwrap();
    server.enqueue("t", &["first", "second"]);

    // Either of these would delete the subscription if ann did it.
    assert!(bob.attach(&reading).source.is_some());
    assert_eq!(bob.detach(0, true), None);
    let desired_capabilities = reading.source.clone().unwrap().capabilities;
    bob.gets_refused(
        &Attach { source: None, desired_capabilities, ..reading.clone() },
        DENIED,
        "dequeue",
    );

    bob.coordinate();
    bob.attach(&reading);
    bob.allow(0, 2, false);
    let (ids, texts) = bob.receive(2);
    assert_eq!(texts, ["first", "second"]);
    let committed = bob.declare();
    bob.accept_in(&committed, ids[0], true);
    bob.discharge(&committed, false);
    assert!(bob.outcome().is_accepted());

    let late = bob.declare();
    bob.accept_in(&late, ids[1], true);
    server.wait(admin.revoke_user(grant)).unwrap();
    bob.gets_detached(DENIED, "was revoked");
    bob.discharge(&late, false);
    assert_rejected(bob.outcome(), DENIED, "rolled back");
    assert_eq!(server.contents("t"), ["second!"]);
}
