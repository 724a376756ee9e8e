//! A client that sends the frames it is told to, on channel 0.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use fe2o3_amqp_types::definitions::{Error, Handle, Role};
use fe2o3_amqp_types::messaging::{
    AmqpValue, DeliveryState, Source, Target, TargetArchetype, TerminusDurability,
    TerminusExpiryPolicy,
};
use fe2o3_amqp_types::performatives::{
    Attach, Begin, Close, Detach, Disposition, Flow, Open, Performative, Transfer,
};
use fe2o3_amqp_types::primitives::{Symbol, Value};
use fe2o3_amqp_types::sasl::{SaslCode, SaslInit, SaslOutcome};
use serde::Serialize;

pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
pub(crate) const AMQP: &[u8] = b"AMQP\x00\x01\x00\x00";
pub(crate) const SASL: &[u8] = b"AMQP\x03\x01\x00\x00";

pub(crate) struct Client {
    socket: TcpStream,
    next_id: u32,
}

/// The next frame, which must be of this kind. Flows that were not asked for are passed over.
macro_rules! next {
    ($client:expr, $kind:ident) => {
        loop {
            use fe2o3_amqp_types::performatives::Performative;
            match $client.next().0 {
                Performative::$kind(frame) => break frame,
                #[allow(unreachable_patterns)]
                Performative::Flow(_) => {}
                other => panic!("{other:?} came, not {}", stringify!($kind)),
            }
        }
    };
}

pub(crate) use next;

impl Client {
    pub(crate) fn connect(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        Self { socket, next_id: 0 }
    }

    /// Anonymous, with a session.
    pub(crate) fn open(address: SocketAddr) -> Self {
        Self::connect(address).greet(&open("test")).begin()
    }

    pub(crate) fn log_in(
        address: SocketAddr,
        user: &str,
        password: &str,
    ) -> Result<Self, SaslCode> {
        let mut client = Self::connect(address);
        let initial_response = Some(format!("\0{user}\0{password}").into_bytes().into());
        client.bytes(SASL);
        let init = SaslInit { mechanism: "PLAIN".into(), initial_response, hostname: None };
        client.frame(1, &serde_amqp::to_vec(&init).unwrap());
        assert_eq!(client.header(), SASL);
        client.body();
        match serde_amqp::from_slice::<SaslOutcome>(&client.body()).unwrap().code {
            SaslCode::Ok => Ok(client.greet(&open(user)).begin()),
            refusal => Err(refusal),
        }
    }

    pub(crate) fn greet(mut self, open: &Open) -> Self {
        self.bytes(AMQP);
        self.write(open);
        assert_eq!(self.header(), AMQP);
        next!(self, Open);
        self
    }

    pub(crate) fn begin(mut self) -> Self {
        self.write(&begin());
        next!(self, Begin);
        self
    }

    pub(crate) fn bytes(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).unwrap();
    }

    pub(crate) fn frame(&mut self, kind: u8, body: &[u8]) {
        let size = u32::try_from(body.len() + 8).unwrap().to_be_bytes();
        self.bytes(&[&size, &[2, kind, 0, 0], body].concat());
    }

    pub(crate) fn write_on(&mut self, channel: u8, performative: &impl Serialize) {
        let body = serde_amqp::to_vec(performative).unwrap();
        let size = u32::try_from(body.len() + 8).unwrap().to_be_bytes();
        self.bytes(&[&size, &[2, 0, 0, channel], &body[..]].concat());
    }

    /// In as many frames as it takes.
    pub(crate) fn send_large(&mut self, handle: u32, payload: &[u8]) -> DeliveryState {
        payload.chunks(100_000).for_each(|part| self.post(handle, part, |t| t.more = true));
        self.send(handle, &[])
    }

    pub(crate) fn write(&mut self, performative: &impl Serialize) {
        self.frame(0, &serde_amqp::to_vec(performative).unwrap());
    }

    pub(crate) fn header(&mut self) -> [u8; 8] {
        let mut header = [0; 8];
        self.socket.read_exact(&mut header).unwrap();
        header
    }

    /// It is empty in a heartbeat.
    pub(crate) fn body(&mut self) -> Vec<u8> {
        let size = u32::from_be_bytes(*self.header().first_chunk().unwrap());
        let mut body = vec![0; size as usize - 8];
        self.socket.read_exact(&mut body).unwrap();
        body
    }

    /// With its payload.
    pub(crate) fn next(&mut self) -> (Performative, Vec<u8>) {
        let body = std::iter::repeat_with(|| self.body()).find(|body| !body.is_empty()).unwrap();
        let mut rest = &body[..];
        (serde_amqp::from_reader(&mut rest).unwrap(), rest.to_vec())
    }

    /// All that comes until the listener hangs up.
    pub(crate) fn rest(mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        self.socket.read_to_end(&mut rest).unwrap();
        rest
    }

    /// Gives the answer. A refusal has no source and no target, and a detach follows.
    pub(crate) fn attach(&mut self, attach: &Attach) -> Attach {
        self.write(attach);
        next!(self, Attach)
    }

    #[track_caller]
    pub(crate) fn gets_refused(&mut self, attach: &Attach, condition: &str, cause: &str) {
        let answer = self.attach(attach);
        assert_eq!((answer.source, answer.target), (None, None));
        self.gets_detached(condition, cause);
    }

    #[track_caller]
    pub(crate) fn gets_detached(&mut self, condition: &str, cause: &str) {
        let detach = next!(self, Detach);
        assert_error(detach.error, condition, cause);
        self.write(&Detach { error: None, ..detach });
    }

    #[track_caller]
    pub(crate) fn gets_closed(mut self, condition: &str, cause: &str) {
        assert_error(next!(self, Close).error, condition, cause);
        assert_eq!(self.rest(), b"");
    }

    pub(crate) fn detach(&mut self, handle: u32, closed: bool) -> Option<Error> {
        self.write(&Detach { handle: Handle(handle), closed, error: None });
        next!(self, Detach).error
    }

    pub(crate) fn close(mut self) {
        self.write(&Close { error: None });
        assert_eq!(next!(self, Close).error, None);
    }

    /// Does not wait for the outcome.
    pub(crate) fn post(&mut self, handle: u32, payload: &[u8], change: impl FnOnce(&mut Transfer)) {
        let mut transfer = Transfer {
            handle: Handle(handle),
            delivery_id: Some(self.next_id),
            delivery_tag: Some(vec![1].into()),
            message_format: Some(0),
            settled: None,
            more: false,
            rcv_settle_mode: None,
            state: None,
            resume: false,
            aborted: false,
            batchable: false,
        };
        change(&mut transfer);
        self.next_id += u32::from(!transfer.more);
        self.frame(0, &[&serde_amqp::to_vec(&transfer).unwrap(), payload].concat());
    }

    pub(crate) fn outcome(&mut self) -> DeliveryState {
        next!(self, Disposition).state.unwrap()
    }

    pub(crate) fn send(&mut self, handle: u32, payload: &[u8]) -> DeliveryState {
        self.post(handle, payload, |_| {});
        self.outcome()
    }

    /// Lets the link have had `total` messages since it was attached.
    pub(crate) fn allow(&mut self, handle: u32, total: u32, drain: bool) {
        self.write(&Flow { drain, ..flow(handle, total) });
    }

    /// The delivery ids and the texts of the next messages.
    pub(crate) fn receive(&mut self, count: usize) -> (Vec<u32>, Vec<String>) {
        let transfers = std::iter::repeat_with(|| self.next());
        let transfers = transfers.filter_map(|frame| match frame {
            (Performative::Transfer(head), payload) => Some((head.delivery_id?, text_of(&payload))),
            (Performative::Flow(flow), _) if !flow.drain => None,
            other => panic!("{other:?} came, not a message"),
        });
        transfers.take(count).unzip()
    }

    pub(crate) fn dispose(&mut self, id: u32, settled: bool, state: impl Into<DeliveryState>) {
        let (role, state) = (Role::Receiver, Some(state.into()));
        self.write(&Disposition { role, first: id, last: None, settled, state, batchable: false });
    }
}

pub(crate) fn text(text: &str) -> Vec<u8> {
    value(text)
}

pub(crate) fn value(body: impl Serialize) -> Vec<u8> {
    serde_amqp::to_vec(&AmqpValue(body)).unwrap()
}

fn text_of(mut payload: &[u8]) -> String {
    loop {
        let Value::Described(section) = serde_amqp::from_reader(&mut payload).unwrap() else {
            panic!("a section has no descriptor");
        };
        if let Value::String(text) = section.value {
            return text;
        }
    }
}

#[track_caller]
pub(crate) fn assert_error(error: Option<Error>, condition: &str, cause: &str) {
    let error = error.expect("there is no error");
    let symbol = serde_amqp::to_vec(&error.condition).unwrap();
    assert_eq!(serde_amqp::from_slice::<Symbol>(&symbol).unwrap().as_str(), condition, "{error}");
    assert!(error.description.as_ref().unwrap().contains(cause), "{error}");
}

#[track_caller]
pub(crate) fn assert_rejected(state: DeliveryState, condition: &str, cause: &str) {
    let DeliveryState::Rejected(rejected) = state else { panic!("{state:?} is no rejection") };
    assert_error(rejected.error, condition, cause);
}

pub(crate) fn open(container: &str) -> Open {
    Open {
        container_id: container.to_owned(),
        hostname: None,
        max_frame_size: Default::default(),
        channel_max: Default::default(),
        idle_time_out: None,
        outgoing_locales: None,
        incoming_locales: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}

pub(crate) fn begin() -> Begin {
    Begin {
        remote_channel: None,
        next_outgoing_id: 0,
        incoming_window: 1 << 30,
        outgoing_window: 1 << 30,
        handle_max: Handle::default(),
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}

pub(crate) fn flow(handle: u32, total: u32) -> Flow {
    Flow {
        next_incoming_id: Some(0),
        incoming_window: 1 << 30,
        next_outgoing_id: 0,
        outgoing_window: 1 << 30,
        handle: Some(Handle(handle)),
        delivery_count: Some(0),
        link_credit: Some(total),
        available: None,
        drain: false,
        echo: false,
        properties: None,
    }
}

/// With an empty address, it is the anonymous relay.
pub(crate) fn sender(handle: u32, address: &str) -> Attach {
    let address = Some(address.to_owned()).filter(|address| !address.is_empty());
    link(handle, Role::Sender, None, Target { address, ..Target::default() }.into())
}

pub(crate) fn receiver(handle: u32, address: &str) -> Attach {
    let source = Source { address: Some(address.to_owned()), ..Source::default() };
    link(handle, Role::Receiver, Some(source), Target::default().into())
}

/// A shared durable subscription that no client id scopes.
pub(crate) fn subscriber(handle: u32, topic: &str, name: &str) -> Attach {
    let source = Source {
        address: Some(topic.to_owned()),
        durable: TerminusDurability::UnsettledState,
        expiry_policy: TerminusExpiryPolicy::Never,
        capabilities: Some(["shared", "global"].map(Symbol::from).into_iter().collect()),
        ..Source::default()
    };
    let attach = link(handle, Role::Receiver, Some(source), Target::default().into());
    Attach { name: format!("{name}|global"), ..attach }
}

pub(crate) fn link(handle: u32, role: Role, source: Option<Source>, to: TargetArchetype) -> Attach {
    Attach {
        name: format!("link {handle}"),
        handle: Handle(handle),
        role,
        snd_settle_mode: Default::default(),
        rcv_settle_mode: Default::default(),
        source: source.map(Box::new),
        target: Some(Box::new(to)),
        unsettled: None,
        incomplete_unsettled: false,
        initial_delivery_count: Some(0),
        max_message_size: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}
