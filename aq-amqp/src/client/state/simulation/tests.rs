use std::time::Instant;

use aq_core::{Error, ErrorKind};
use fe2o3_amqp_types::definitions::{Handle, Role};
use fe2o3_amqp_types::messaging::{Accepted, DeliveryState, Released};
use fe2o3_amqp_types::performatives::{Detach, Disposition, Performative, Transfer};
use futures::{FutureExt, StreamExt};
use tokio::sync::oneshot;

use super::broker::{Broker, PRODUCTS, link_state, write};
use super::{LARGEST_MESSAGE, TIMEOUT, Tally};
use crate::client::Terminus;
use crate::client::connection::{Greeting, Key};
use crate::client::errors::unavailable;
use crate::client::state::clock::LONGEST_HOLD;
use crate::client::state::inbox::{ACTIVEMQ_PATIENCE, DRAIN_REPEAT};
use crate::client::state::{Mode, Settings, State};
use crate::client::terminus::Node;
use crate::mapping::{Kind, Product};
use crate::protocol::performatives::{failed, settling, transfer};
use crate::protocol::simulation::{Dice, inputs};

#[test]
fn every_call_is_answered_and_no_commit_is_misreported() {
    let mut tally = Tally::default();
    inputs(200, 3000).for_each(|input| super::run(&input, &mut tally));
    let Tally { taken, commits, doubts } = tally;
    assert!(taken > 150 && commits > 150 && doubts > 3, "{tally:?} shows little");
}

/// Receivers in one session, whose handles count from 0, and whose messages the test sends.
struct Receiving {
    state: State,
    broker: Broker,
    session: Key,
    links: Vec<Key>,
}

impl Receiving {
    fn new(count: usize, largest_message: usize) -> Self {
        Self::at("AQ", count, largest_message)
    }

    fn at(product: &str, count: usize, largest_message: usize) -> Self {
        let product = PRODUCTS.iter().position(|it| *it == product).unwrap().try_into().unwrap();
        let settings =
            Settings { mode: Mode::Jms, client_id: None, timeout: TIMEOUT, largest_message };
        let (mut state, mut broker) = (State::new(settings, Instant::now()), Broker::default());
        let (session, source) = (state.begin_session(), Terminus::new("a", Kind::Queue));
        let open = |_| state.open_link(session, Node::Source(source.clone()), 1000, None).unwrap();
        let links = (0..count).map(open).collect();
        state.connect("broker".to_owned(), Greeting::default());
        state.receive(&broker.greet(&mut Dice(&[product])));
        let mut receiving = Self { state, broker, session, links };
        receiving.converse();
        receiving
    }

    /// Gives the client's frames, which the broker has answered.
    fn converse(&mut self) -> Vec<Performative> {
        let mut bytes = Vec::new();
        self.state.take_output(&mut bytes);
        self.broker.hear(&bytes);
        let heard = self.broker.heard.iter().map(|(_, frame, _)| frame.clone()).collect();
        self.state.receive(&self.broker.answer(&mut Dice(&[])));
        self.state.advance();
        heard
    }

    fn deliver(&mut self, transfer: &Transfer, size: usize) {
        self.say(transfer, &vec![0; size]);
    }

    fn say(&mut self, frame: &impl serde::Serialize, payload: &[u8]) {
        let mut bytes = Vec::new();
        write(&mut bytes, 0, frame, payload);
        self.state.receive(&bytes);
        self.state.advance();
    }

    /// The first and last id of each disposition that the client sends now.
    fn settled(&mut self) -> Vec<(u32, u32)> {
        let range = |frame| match frame {
            Performative::Disposition(it) => Some((it.first, it.last.unwrap_or(it.first))),
            _ => None,
        };
        self.converse().into_iter().filter_map(range).collect()
    }
}

#[test]
fn adjacent_outcomes_go_as_one_range() {
    let mut client = Receiving::new(1, LARGEST_MESSAGE);
    for id in 0..6 {
        client.deliver(&transfer(0, id, false), 1);
        let (_, tag) = client.state.take(client.links[0]).unwrap();
        if id != 3 {
            client.state.settle(tag, Accepted {}.into(), None);
        }
    }
    assert_eq!(client.settled(), [(0, 2), (4, 5)]);
}

#[test]
fn what_the_broker_takes_back_is_settled_and_forgotten() {
    let mut client = Receiving::new(1, LARGEST_MESSAGE);
    let link = client.links[0];
    for (id, size) in [(0, 1), (1, 1), (2, 1), (3, 2)] {
        client.deliver(&transfer(0, id, false), size);
    }
    let [held, snoozed] = [(); 2].map(|()| client.state.take(link).unwrap().1);
    let until = client.state.now + TIMEOUT / 2;
    client.state.defer(snoozed, Released {}.into(), until, false).unwrap();

    let released = settling(Role::Sender, 0, Some(Released {}.into()));
    client.say(&Disposition { last: Some(2), settled: false, ..released }, &[]);
    assert_eq!(client.settled(), [(0, 2)]);
    assert!(!client.state.is_taken(held));
    assert_eq!(client.state.take(link).unwrap().0.len(), 2);
    client.state.now = until;
    client.state.tick();
    assert_eq!(client.settled(), []);
}

#[test]
fn many_unfinished_messages_end_the_connection() {
    let mut client = Receiving::new(3, LARGEST_MESSAGE);
    for handle in 0..3 {
        assert!(client.state.has_opened().unwrap());
        client
            .deliver(&Transfer { more: true, ..transfer(handle, handle, false) }, LARGEST_MESSAGE);
    }
    let error = client.state.has_opened().unwrap_err();
    assert!(error.to_string().contains("unfinished messages are past the limit"), "{error}");
}

#[test]
fn a_message_that_is_too_large_fails_its_receiver_alone() {
    let mut client = Receiving::new(2, LARGEST_MESSAGE);
    let (reply, mut replied) = oneshot::channel();
    client.state.want(client.links[0], false, reply);
    client.deliver(&transfer(0, 0, false), LARGEST_MESSAGE + 1);
    client.deliver(&transfer(1, 1, false), LARGEST_MESSAGE);
    assert_eq!(replied.try_recv().unwrap().unwrap_err().kind(), ErrorKind::LimitExceeded);
    assert!(client.state.take(client.links[1]).is_some());
}

#[test]
fn a_full_receiver_stops_the_broker_until_another_needs_the_session() {
    const FRAME: usize = 60_000;
    const FRAMES_EACH: u32 = 16;
    let mut client = Receiving::new(2, usize::MAX / 4);
    // The broker keeps to the window, and has credit for any number after this small message.
    client.deliver(&transfer(0, 0, false), 1);
    let (mut sent, mut limit) = (1, 0);
    loop {
        for frame in client.converse() {
            if let Performative::Flow(flow) = frame {
                limit = flow.next_incoming_id.unwrap() + flow.incoming_window;
            }
        }
        if sent + FRAMES_EACH > limit {
            break;
        }
        let whole = transfer(0, sent / FRAMES_EACH + 1, false);
        for left in (0..FRAMES_EACH).rev() {
            client.deliver(&Transfer { more: left > 0, ..whole.clone() }, FRAME);
        }
        sent += FRAMES_EACH;
        assert!(sent as usize * FRAME < 100 << 20, "it takes ever more");
    }

    let (reply, _waiting) = oneshot::channel();
    client.state.want(client.links[1], false, reply);
    client.state.now += LONGEST_HOLD;
    client.state.tick();
    client.converse();
    assert_eq!(client.settled(), [(0, sent / FRAMES_EACH)]);
    for id in 0..FRAMES_EACH {
        client.deliver(&transfer(1, sent + id, false), 1);
    }
    assert!(client.state.take(client.links[1]).is_some());
}

#[test]
fn a_commit_is_in_doubt_if_a_consumer_of_it_is_ended_meanwhile() {
    let mut client = Receiving::at("artemis", 1, LARGEST_MESSAGE);
    let transaction = client.state.declare(client.session, oneshot::channel().0).unwrap();
    client.converse();
    client.say(&link_state(1, 0, 10), &[]);
    client.converse();
    client.deliver(&transfer(0, 0, false), 1);
    let (_, tag) = client.state.take(client.links[0]).unwrap();
    client.state.accept_in(tag, transaction).unwrap();
    let (reply, mut replied) = oneshot::channel();
    client.state.commit(transaction, reply);
    client.state.advance();
    client.say(&Detach { handle: Handle(0), closed: true, error: None }, &[]);
    client.broker.links.remove(&(0, 0));
    client.converse();
    assert_eq!(replied.try_recv().unwrap().unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    assert!(client.state.has_opened().unwrap());
}

#[test]
fn activemq_is_not_told_to_drop_a_message_that_cannot_be_read() {
    for (product, settled) in [("ActiveMQ", &[][..]), ("artemis", &[(0, 0)])] {
        let mut client = Receiving::at(product, 1, LARGEST_MESSAGE);
        client.deliver(&transfer(0, 0, false), 1);
        let (_, tag) = client.state.take(client.links[0]).unwrap();
        client.state.settle(tag, DeliveryState::Modified(failed(Some(true))), None);
        assert_eq!(client.settled(), settled);
    }
}

#[test]
fn a_released_message_goes_back_first_and_soon_though_others_trickle_in() {
    const STEPS: u32 = 20;
    let mut client = Receiving::at("ActiveMQ", 1, LARGEST_MESSAGE);
    client.deliver(&transfer(0, 0, false), 1);
    let (_, tag) = client.state.take(client.links[0]).unwrap();
    client.state.settle(tag, Released {}.into(), None);
    for id in 1..=STEPS {
        assert_eq!(client.settled(), []);
        client.state.now += ACTIVEMQ_PATIENCE / STEPS;
        client.deliver(&transfer(0, id, false), 1);
    }
    client.converse();
    assert_eq!(client.settled(), [(0, STEPS)]);
}

#[test]
fn a_message_that_artemis_stranded_in_a_drain_does_not_overtake_one_that_goes_back() {
    for snooze in [None, Some(TIMEOUT / 2)] {
        let mut client = Receiving::at("artemis", 1, LARGEST_MESSAGE);
        let (link, (reply, _waiting)) = (client.links[0], oneshot::channel());
        client.deliver(&transfer(0, 0, false), 1);
        let (_, tag) = client.state.take(link).unwrap();
        match snooze.map(|delay| client.state.now + delay) {
            None => client.state.settle(tag, Released {}.into(), None),
            Some(until) => client.state.defer(tag, Released {}.into(), until, true).unwrap(),
        }
        client.state.want(link, false, reply);
        client.converse();
        client.state.now += snooze.unwrap_or_default();
        client.state.tick();
        client.state.advance();

        client.deliver(&transfer(0, 1, false), 1);
        assert!(client.state.take(link).is_none());
        assert_eq!(client.settled(), [(0, 0), (1, 1)]);
        client.deliver(&transfer(0, 2, false), 1);
        assert!(client.state.take(link).is_some());
    }
}

#[test]
fn two_sweeps_follow_if_artemis_has_given_up_credit_and_sends_nothing() {
    let mut client = Receiving::at("artemis", 1, LARGEST_MESSAGE);
    let link = client.links[0];
    client.deliver(&transfer(0, 0, false), 1);
    let (_, tag) = client.state.take(link).unwrap();
    client.state.recall(link, None);
    client.state.advance();
    client.converse();

    client.state.settle(tag, Released {}.into(), None);
    client.state.advance();
    let frames = (0..5).flat_map(|_| client.converse());
    assert_eq!(
        frames.filter(|frame| matches!(frame, Performative::Flow(it) if it.drain)).count(),
        2
    );
}

#[test]
fn on_rabbitmq_what_has_arrived_goes_back_after_every_member_that_waits() {
    for closes in [false, true] {
        // Set late, since a link to RabbitMQ is attached only after requests to its management node.
        let mut client = Receiving::new(1, LARGEST_MESSAGE);
        client.state.peer.product = Product::RabbitMq;
        let link = client.links[0];
        (0..4).for_each(|id| client.deliver(&transfer(0, 2 * id, false), 1));
        let members = [(); 2].map(|()| client.state.take(link).unwrap().1);
        let (mut until, mut settled) = (client.state.now, Vec::new());
        for member in members {
            until += TIMEOUT / 4;
            client.state.defer(member, Released {}.into(), until, true).unwrap();
            client.state.advance();
            settled.extend(client.settled());
        }
        if closes {
            client.state.close_link(link, None);
        } else {
            client.state.now = until;
            client.state.tick();
        }
        client.state.advance();
        settled.extend(client.settled());
        assert_eq!(settled, [(0, 0), (2, 2), (4, 4), (6, 6)]);
    }
}

#[test]
fn a_drain_that_artemis_ignores_is_repeated() {
    let mut client = Receiving::at("artemis", 1, LARGEST_MESSAGE);
    let (reply, mut replied) = oneshot::channel();
    client.state.want(client.links[0], true, reply);
    client.state.advance();
    client.state.take_output(&mut Vec::new());
    client.converse();
    assert!(replied.try_recv().is_err());

    client.state.now += DRAIN_REPEAT;
    client.state.tick();
    client.converse();
    replied.try_recv().unwrap().unwrap();
}

#[test]
fn a_client_id_is_claimed_again_at_once_and_its_loss_is_told() {
    let Receiving { mut state, links, .. } = Receiving::new(1, LARGEST_MESSAGE);
    let ((watcher, mut told), (reply, mut replied)) =
        (futures::channel::mpsc::unbounded(), oneshot::channel());
    state.lose_connection(unavailable("the cable was cut"));
    state.watchers.push(watcher);
    state.want(links[0], false, reply);
    let taken = Error::new(ErrorKind::InUse, "the client id is in use");
    state.note_outage(taken.clone());
    assert!(told.next().now_or_never().is_none() && replied.try_recv().is_err());

    state.now += TIMEOUT;
    (0..2).for_each(|_| state.note_outage(taken.clone()));
    assert_eq!(replied.try_recv().unwrap().unwrap_err().kind(), ErrorKind::InUse);
    assert_eq!(std::iter::from_fn(|| told.next().now_or_never()).count(), 1);

    state.close_link(links[0], None);
    assert!(!state.wants_connection());
    state.settings.client_id = Some("id".to_owned());
    assert!(state.wants_connection());
}

#[test]
fn a_request_may_wait_behind_earlier_sends_but_not_behind_later_ones() {
    const EARLIER: u32 = 6;
    let mut client = Receiving::new(0, LARGEST_MESSAGE);
    let target = Node::Target(Terminus::new("a", Kind::Queue));
    let open = |state: &mut State, session| {
        state.open_link(session, target.clone(), 0, Some(oneshot::channel().0)).unwrap()
    };
    let (sender, mut waiting) = (open(&mut client.state, client.session), Vec::new());
    client.converse();
    client.say(&link_state(0, 0, 100), &[]);
    let mut send = |state: &mut State| {
        state.send(sender, "a".into(), None, super::call(&mut waiting));
        state.take_output(&mut Vec::new());
    };
    (0..EARLIER).for_each(|_| send(&mut client.state));
    // The broker never answers this attach.
    open(&mut client.state, client.session);
    client.state.advance();
    let is_cut_off = |id: &u32| {
        client.state.now += TIMEOUT / 2;
        send(&mut client.state);
        client.say(&settling(Role::Receiver, *id, Some(Accepted {}.into())), &[]);
        client.state.tick();
        client.state.has_opened().is_err()
    };
    assert_eq!((0..2 * EARLIER).find(is_cut_off), Some(EARLIER + 1));
}
