//! Credit, outcomes, and what becomes of messages that nobody settles.

use fe2o3_amqp_types::definitions::AmqpError::DecodeError;
use fe2o3_amqp_types::definitions::Error;
use fe2o3_amqp_types::messaging::{Accepted, Modified, Rejected, Released};
use fe2o3_amqp_types::performatives::{Close, End, Flow};

use crate::client::*;
use crate::harness::Db;
use crate::server::Server;

on_both_databases! {
    pipelined_sends_keep_their_order,
    a_publication_that_nobody_wants_is_accepted_and_counted,
    no_more_is_claimed_than_the_credit,
    each_outcome_is_stored_before_it_is_confirmed,
    what_is_unsettled_counts_only_if_the_client_is_lost,
    a_client_that_keeps_crashing_on_one_message_kills_no_other,
    stopping_stores_what_came_and_hands_back_what_is_unsettled,
    a_link_ends_with_its_queue,
    leaving_tells_of_an_outcome_that_was_not_stored,
    an_acknowledgement_that_nobody_awaits_is_stored_by_itself,
    what_is_undeliverable_here_is_left_to_others,
}

fn modified(undeliverable_here: bool) -> Modified {
    let undeliverable_here = Some(undeliverable_here);
    Modified { delivery_failed: Some(true), undeliverable_here, message_annotations: None }
}

fn pipelined_sends_keep_their_order(db: &Db) {
    let server = Server::on(db);
    let mut client = server.client();
    client.attach(&sender(0, "q"));
    client.attach(&sender(1, "Q"));
    let texts: Vec<_> = (0..300).map(|number| number.to_string()).collect();
    (0..).zip(&texts).for_each(|(n, body)| client.post(n % 2, &text(body), |_| {}));
    assert!(texts.iter().all(|_| client.outcome().is_accepted()));
    assert_eq!(server.contents("q"), texts);

    client.attach(&receiver(2, "q"));
    client.allow(2, 1000, false);
    assert_eq!(client.receive(300).1, texts);
}

fn a_publication_that_nobody_wants_is_accepted_and_counted(db: &Db) {
    db.ok("queue create t --multi-consumer");
    db.ok("subscriber add t big --rule 'tab.user_data > 100'");
    let server = Server::on(db);
    let mut client = server.client();
    client.attach(&sender(0, "t"));
    assert!(client.send(0, &text("1,500")).is_accepted());
    let total = server.wait(server.aq.admin().stats("t")).unwrap().routing.total;
    assert_eq!((total.unrouted_dropped, total.rule_errors), (1, 1));
}

fn no_more_is_claimed_than_the_credit(db: &Db) {
    let server = Server::on(db);
    server.enqueue("q", &["a", "b", "c", "d", "e"]);
    let mut client = server.client();
    client.attach(&receiver(0, "q"));
    client.allow(0, 3, true);
    assert_eq!(client.receive(3).1, ["a", "b", "c"]);
    assert_eq!(next!(client, Flow).delivery_count, Some(3));
    assert_eq!(server.stats("q").in_flight, 3);

    client.allow(0, 10, true);
    assert_eq!(client.receive(2).1, ["d", "e"]);
    let drained = next!(client, Flow);
    assert_eq!(
        (drained.delivery_count, drained.link_credit, drained.drain),
        (Some(10), Some(0), true)
    );
}

fn each_outcome_is_stored_before_it_is_confirmed(db: &Db) {
    let server = Server::on(db);
    server.enqueue("q", &["accepted", "released", "failed", "rejected"]);
    let mut client = server.client();
    client.attach(&receiver(0, "q"));
    client.allow(0, 4, false);
    let (ids, _) = client.receive(4);
    client.dispose(ids[0], false, Accepted {});
    client.dispose(ids[1], false, Released {});
    client.dispose(ids[2], false, modified(false));
    let error = Some(Error::new(DecodeError, "no such order".to_owned(), None));
    client.dispose(ids[3], false, Rejected { error });
    assert!(ids.iter().all(|_| next!(client, Disposition).settled));

    assert_eq!(server.contents("q"), ["released", "failed!"]);
    let dead = server.wait(futures::StreamExt::next(&mut server.aq.queue("q").browse().dead()));
    assert!(dead.unwrap().unwrap().last_error().unwrap().ends_with("no such order"));
}

fn what_is_undeliverable_here_is_left_to_others(db: &Db) {
    let server = Server::on(db);
    server.enqueue("q", &["refused"]);
    let mut client = server.client();
    client.attach(&receiver(0, "q"));
    client.allow(0, 10, false);
    let (ids, _) = client.receive(1);
    client.dispose(ids[0], false, modified(true));
    client.outcome();
    server.enqueue("q", &["next"]);
    assert_eq!(client.receive(1).1, ["next"]);
    client.allow(0, 10, true);
    assert!(next!(client, Flow).drain);
    assert_eq!((server.stats("q").ready, server.contents("q")[0].as_str()), (1, "refused!"));
}

fn what_is_unsettled_counts_only_if_the_client_is_lost(db: &Db) {
    let server = Server::on(db);
    server.enqueue("q", &["a", "b"]);
    let holding = || {
        let mut client = server.client();
        client.attach(&receiver(0, "q"));
        client.allow(0, 10, false);
        let (ids, _) = client.receive(2);
        (client, ids)
    };
    assert_eq!(holding().0.detach(0, true), None);
    holding().0.close();
    assert_eq!(server.stats("q").ready, 2);
    assert_eq!(server.contents("q"), ["a", "b"]);

    // What it said just before it went still counts.
    let (mut client, ids) = holding();
    client.dispose(ids[0], true, Accepted {});
    drop(client);
    server.until(|server| server.stats("q").in_flight == 0);
    assert_eq!(server.contents("q"), ["b!"]);
}

fn a_client_that_keeps_crashing_on_one_message_kills_no_other(db: &Db) {
    let server = Server::on(db);
    let texts: Vec<_> = (0..200).map(|number| number.to_string()).collect();
    server.enqueue("q", &Vec::from_iter(texts.iter().map(String::as_str)));
    let prefetching = || {
        let mut client = server.client();
        client.attach(&receiver(0, "q"));
        client.allow(0, 1000, false);
        client
    };
    for prefetched in [200, 200, 1, 1, 1, 1] {
        assert_eq!(prefetching().receive(prefetched).1[0], "0");
        server.until(|server| server.stats("q").in_flight == 0);
    }
    assert_eq!((server.stats("q").ready, server.stats("q").dead), (199, 1));

    let mut client = prefetching();
    for text in &texts[1..] {
        let (ids, got) = client.receive(1);
        assert_eq!(got, [text.as_str()]);
        client.dispose(ids[0], true, Accepted {});
    }
    client.close();
    assert_eq!(server.stats("q").dequeued, 199);
}

fn stopping_stores_what_came_and_hands_back_what_is_unsettled(db: &Db) {
    let mut server = Server::on(db);
    server.enqueue("q", &["held"]);
    let mut client = server.client();
    client.attach(&receiver(0, "q"));
    client.allow(0, 1, false);
    client.receive(1);
    client.attach(&sender(1, "r"));
    next!(client, Flow);
    client.post(1, &text("sent"), |transfer| transfer.settled = Some(true));
    client.write(&Flow { echo: true, ..flow(0, 1) });
    next!(client, Flow);

    let closing = std::thread::spawn(|| client.gets_closed("amqp:connection:forced", "stopping"));
    server.stop();
    closing.join().unwrap();
    assert_eq!(server.stats("q").ready, 1);
    assert_eq!([server.contents("q"), server.contents("r")], [["held"], ["sent"]]);
}

fn a_link_ends_with_its_queue(db: &Db) {
    let server = Server::on(db);
    let mut client = server.client();
    client.gets_refused(&sender(0, "missing"), "amqp:not-found", "missing");
    client.attach(&sender(0, "q"));
    client.attach(&receiver(1, "q"));
    client.allow(1, 1, false);
    db.ok("queue drop q --force");
    client.gets_detached("amqp:resource-deleted", "\"q\"");
    assert_rejected(client.send(0, &text("late")), "amqp:not-found", "\"q\"");
}

fn an_acknowledgement_that_nobody_awaits_is_stored_by_itself(db: &Db) {
    let server = Server::on(db);
    server.enqueue("q", &["a"]);
    let mut client = server.client();
    client.attach(&receiver(0, "q"));
    client.allow(0, 1, false);
    let (ids, _) = client.receive(1);
    client.dispose(ids[0], true, Accepted {});
    server.until(|server| server.contents("q").is_empty());
}

#[test]
fn stopping_stores_the_acknowledgements_that_have_come() {
    let mut server = Server::in_memory(|listener| listener);
    server.enqueue("q", &["done", "held"]);
    let mut client = server.client();
    client.attach(&receiver(0, "q"));
    client.allow(0, 2, false);
    let (ids, _) = client.receive(2);
    // These keep the listener busy, so that the acknowledgement is still unread at the stop.
    let idle = Flow { handle: None, delivery_count: None, link_credit: None, ..flow(0, 0) };
    let idle = serde_amqp::to_vec(&idle).unwrap();
    let head = [0, 0, 0, 8 + u8::try_from(idle.len()).unwrap(), 2, 0, 0, 0];
    client.bytes(&[&head, &idle[..]].concat().repeat(1500));
    client.dispose(ids[0], true, Accepted {});

    let closing = std::thread::spawn(|| client.gets_closed("amqp:connection:forced", "stopping"));
    server.stop();
    closing.join().unwrap();
    assert_eq!(server.contents("q"), ["held"]);
}

fn leaving_tells_of_an_outcome_that_was_not_stored(db: &Db) {
    let server = Server::on(db);
    let [mut detaching, mut ending, mut closing] = [(); 3].map(|()| {
        server.enqueue("q", &["a"]);
        let mut client = server.client();
        client.attach(&receiver(0, "q"));
        client.allow(0, 1, false);
        assert_eq!(client.receive(1).0, [0]);
        client
    });
    db.ok("queue drop q --force");
    for client in [&mut detaching, &mut ending, &mut closing] {
        client.dispose(0, true, Accepted {});
    }
    ending.write(&End { error: None });
    closing.write(&Close { error: None });
    for answer in [detaching.detach(0, true), next!(ending, End).error, next!(closing, Close).error]
    {
        assert_error(answer, "amqp:internal-error", "an outcome was not stored");
    }
    detaching.close();
}

#[test]
fn no_default_outcome_is_promised_unasked() {
    let server = Server::in_memory(|listener| listener);
    assert!(server.client().attach(&receiver(0, "q")).source.unwrap().default_outcome.is_none());
}
