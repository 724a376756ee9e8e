//! Each limit and each malformed input ends its link or connection with a condition, and no more.

use std::time::Duration;

use fe2o3_amqp_types::messaging::ApplicationProperties;
use fe2o3_amqp_types::performatives::{Attach, Open};

use crate::client::*;
use crate::server::Server;

const TOO_MUCH: &str = "amqp:resource-limit-exceeded";

#[test]
fn a_malformed_frame_ends_its_connection_and_what_it_held_goes_back() {
    let server = Server::in_memory(|listener| listener);
    let framed = |body: &[u8]| {
        let size = u32::try_from(body.len() + 8).unwrap().to_be_bytes();
        [&size, &[2, 0, 0, 0], body].concat()
    };
    let encoded = |open: &Open| serde_amqp::to_vec(open).unwrap();
    let (framing, decode) = ("amqp:connection:framing-error", "amqp:decode-error");
    let cases = [
        (b"\xff\xff\xff\xff\x02\0\0\0".to_vec(), framing, "past the limit of 131072"),
        (b"\0\0\0\x04\x02\0\0\0".to_vec(), framing, "a frame of 4 bytes"),
        (b"\0\0\0\x08\x02\x07\0\0".to_vec(), framing, "the type 7"),
        (framed(&[0; 100_000]), decode, "nested"),
        (framed(b"\0\x53\x13\xd0\0\0\0\x04\xff\xff\xff\xff"), decode, "more elements than bytes"),
        (framed(b"\0\x53\x63\x45"), decode, "descriptor"),
        (framed(&encoded(&open("again"))), "amqp:illegal-state", "only once"),
        (framed(b"\0\x53\x16\xc0\x03\x01\x52\x09"), "amqp:session:unattached-handle", "handle 9"),
    ];
    for (bytes, condition, cause) in cases {
        server.enqueue("q", &["held"]);
        let mut client = server.client();
        client.attach(&receiver(0, "q"));
        client.allow(0, 1, false);
        client.receive(1);
        client.bytes(&bytes);
        client.gets_closed(condition, cause);
        assert_eq!(server.stats("q").waiting + server.stats("q").in_flight, 0);
        assert_eq!(server.contents("q"), ["held!"]);
        server.wait(server.aq.admin().purge("q")).unwrap();
    }
}

#[test]
fn another_protocol_is_told_which_is_spoken() {
    let server = Server::in_memory(|listener| listener);
    for greeting in [&b"GET / HTTP/1.1\r\n\r\n"[..], b"AMQP\0\0\x09\x01"] {
        let mut client = Client::connect(server.address);
        client.bytes(greeting);
        assert_eq!(client.rest(), SASL);
    }
}

#[test]
fn a_message_that_cannot_be_stored_fails_alone() {
    let server = Server::in_memory(|listener| listener);
    let mut client = server.client();
    client.attach(&sender(0, "q"));
    // Its correlation id is too long for the queue.
    let properties = b"\0\x53\x73\xd0\0\0\x04\x0f\0\0\0\x06\x40\x40\x40\x40\x40\xb1\0\0\x04\x01";
    let unfit = [properties, &[b'c'; 1025][..]].concat();
    let messages = [text("a"), b"\0\x53\x77\xa1\x09cut".to_vec(), unfit, text("b")];
    messages.iter().for_each(|message| client.post(0, message, |_| {}));
    let mut outcomes: Vec<_> = messages.iter().map(|_| next!(client, Disposition)).collect();
    outcomes.sort_by_key(|outcome| outcome.first);
    let is_accepted = outcomes.iter().map(|outcome| outcome.state.as_ref().unwrap().is_accepted());
    assert_eq!(is_accepted.collect::<Vec<_>>(), [true, false, false, true]);
    assert_rejected(outcomes[1].state.clone().unwrap(), "amqp:decode-error", "cut short");
    assert_eq!(server.contents("q"), ["a", "b"]);

    // A sender that wants no outcomes still hears of it.
    client.post(0, &messages[1], |transfer| transfer.settled = Some(true));
    client.gets_detached("amqp:decode-error", "cut short");
}

#[test]
fn an_oversized_message_ends_its_link() {
    let server = Server::in_memory(|listener| listener.max_message_bytes(1000));
    let mut client = server.client();
    assert_eq!(client.attach(&sender(0, "q")).max_message_size, Some(1000));
    (0..3).for_each(|_| client.post(0, &[0; 400], |transfer| transfer.more = true));
    client.gets_detached("amqp:link:message-size-exceeded", "1000 bytes");

    for handle in 1..4 {
        client.attach(&sender(handle, "q"));
        client.post(handle, &[0; 900], |transfer| transfer.more = true);
    }
    client.gets_detached(TOO_MUCH, "unfinished messages");

    client.post(1, &[], |transfer| transfer.aborted = true);
    assert!(client.send(1, &text("fits")).is_accepted());
    assert_eq!(server.contents("q"), ["fits"]);
}

#[test]
fn a_message_that_the_receiver_cannot_take_stays() {
    let server = Server::in_memory(|listener| listener);
    server.enqueue("q", &[&"x".repeat(2000)]);
    let mut client = server.client();
    client.attach(&Attach { max_message_size: Some(1000), ..receiver(0, "q") });
    client.allow(0, 1, false);
    client.gets_detached("amqp:link:message-size-exceeded", "1000 bytes");
    let stats = server.stats("q");
    assert_eq!((stats.ready + stats.waiting, stats.in_flight), (1, 0));
}

#[test]
fn a_connection_past_the_limit_is_told_so_until_another_leaves() {
    let server = Server::in_memory(|listener| listener.max_connections(1));
    let first = server.client();
    Client::connect(server.address).greet(&open("second")).gets_closed(TOO_MUCH, "1 connections");
    first.close();
    server.client().close();
}

#[test]
fn sessions_and_links_have_limits() {
    let server = Server::in_memory(|listener| listener.max_sessions(1).max_links(1));
    let mut client = server.client();
    client.attach(&sender(0, "q"));
    client.gets_refused(&sender(1, "q"), TOO_MUCH, "1 links");
    assert!(client.send(0, &text("still open")).is_accepted());

    client.write_on(1, &begin());
    client.gets_closed(TOO_MUCH, "1 sessions");
}

#[test]
fn a_peer_that_never_opens_is_dropped() {
    let server =
        Server::in_memory(|listener| listener.handshake_timeout(Duration::from_millis(50)));
    assert_eq!(Client::connect(server.address).rest(), b"");
}

#[test]
fn a_silent_peer_gets_heartbeats_and_then_a_close() {
    let server = Server::in_memory(|listener| listener.idle_timeout(Duration::from_millis(500)));
    Client::connect(server.address).greet(&open("silent")).gets_closed(TOO_MUCH, "nothing came");

    let server = Server::in_memory(|listener| listener);
    let eager = Open { idle_time_out: Some(100), ..open("eager") };
    let mut client = Client::connect(server.address).greet(&eager);
    assert_eq!([client.body(), client.body()], [b""; 2]);
}

#[test]
fn a_consumer_that_does_not_read_holds_only_a_little() {
    let server = Server::in_memory(|listener| listener);
    let large = "x".repeat(300_000);
    server.enqueue("q", &[large.as_str(); 20]);
    let mut client = server.client();
    client.attach(&receiver(0, "q"));
    client.write(&fe2o3_amqp_types::performatives::Flow { incoming_window: 0, ..flow(0, 1000) });
    server.until(|server| server.stats("q").in_flight > 0);

    // This one gets all that the first has not claimed.
    let rest = server.wait(server.aq.queue("q").dequeue().batch(20)).unwrap();
    assert_eq!(rest.len(), 19);
    drop(client);
    server.until(|server| server.stats("q").ready == 1);
    assert!(server.contents("q").iter().all(|text| !text.ends_with('!')), "it was never sent");
}

#[test]
fn silent_sockets_make_way_for_a_client() {
    let server = Server::in_memory(|listener| listener.handshake_timeout(PATIENCE * 10));
    let _silent: Vec<_> = (0..256).map(|_| Client::connect(server.address)).collect();
    server.client().close();
}

/// A section that holds a list (0xd0) or a map (0xd1) of nulls.
fn nulls(section: u8, code: u8, count: u32) -> Vec<u8> {
    let sizes = [count + 4, count].map(u32::to_be_bytes).concat();
    [vec![0, 0x53, section, code], sizes, vec![0x40; count as usize]].concat()
}

#[test]
fn a_message_past_a_limit_is_not_invited_to_try_again() {
    const TOO_LARGE: &str = "amqp:link:message-size-exceeded";
    let server = Server::in_memory(|listener| listener);
    let mut client = server.client();
    client.attach(&sender(0, "q"));
    let properties = (0..2000).fold(ApplicationProperties::builder(), |all, number| {
        all.insert(format!("p{number}"), true)
    });
    let properties = serde_amqp::to_vec(&properties.build()).unwrap();
    assert_rejected(client.send(0, &[properties, text("a")].concat()), TOO_LARGE, "properties");
    for (section, what) in [(0x72, "65536 annotations"), (0x74, "65536 properties")] {
        assert_rejected(client.send_large(0, &nulls(section, 0xd1, 140_000)), TOO_LARGE, what);
    }
}

#[test]
fn a_body_of_very_many_elements_stays_encoded() {
    let server = Server::in_memory(|listener| listener);
    let mut client = server.client();
    client.attach(&sender(0, "q"));
    let body = nulls(0x76, 0xd0, (1 << 20) + 1);
    assert!(client.send_large(0, &body).is_accepted());
    let stored = server.wait(futures::StreamExt::next(&mut server.aq.queue("q").browse()));
    assert!(stored.unwrap().unwrap().body().as_bytes()[..] == body[..]);
}
