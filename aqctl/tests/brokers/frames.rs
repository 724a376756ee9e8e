//! Two AMQP peers that share no code with the adapter: a sender that chooses its own headers, and a
//! broker that is sometimes busy.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use fe2o3_amqp_types::definitions::{self, ErrorCondition, Handle, Role};
use fe2o3_amqp_types::messaging::message::__private::Serializable;
use fe2o3_amqp_types::messaging::{
    Accepted, AmqpValue, DeliveryState, Message, Properties, Rejected, Source, Target,
};
use fe2o3_amqp_types::performatives::{Attach, Disposition, Performative};
use serde::Serialize;
use serde_amqp::Value;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;
use serde_amqp::primitives::{Array, Symbol};

use crate::peer::PASSWORD;

const SASL_HEADER: &[u8] = b"AMQP\x03\x01\0\0";
const AMQP_HEADER: &[u8] = b"AMQP\0\x01\0\0";
const ANY_NUMBER: Value = Value::Uint(1 << 30);

pub(crate) type Foreign = Message<AmqpValue<String>>;

/// A text that is not durable, as AMQP has it by default.
pub(crate) fn foreign(id: Option<u64>, text: &str) -> Foreign {
    let properties = Properties { message_id: id.map(Into::into), ..Properties::default() };
    Message::builder().properties(properties).value(text.to_owned()).build()
}

struct Socket(TcpStream);

impl Socket {
    fn write(&mut self, is_sasl: bool, body: &impl Serialize, payload: &[u8]) {
        let body = serde_amqp::to_vec(body).unwrap();
        let size = u32::try_from(8 + body.len() + payload.len()).unwrap().to_be_bytes();
        self.0.write_all(&[&size[..], &[2, is_sasl.into(), 0, 0], &body, payload].concat()).ok();
    }

    /// Writes the frame that has this descriptor and these first fields.
    fn write_list(&mut self, code: u64, fields: Vec<Value>, payload: &[u8]) {
        let list = Described { descriptor: Descriptor::Code(code), value: Value::List(fields) };
        self.write(code >= 0x40, &list, payload);
    }

    /// The body of the next frame, which is empty for a protocol header or a heartbeat.
    fn read(&mut self) -> Option<Vec<u8>> {
        let mut head = [0; 8];
        self.0.read_exact(&mut head).ok()?;
        let size = u32::from_be_bytes(*head.first_chunk().unwrap()) as usize;
        let mut body = vec![0; if head.starts_with(b"AMQP") { 0 } else { size - 8 }];
        self.0.read_exact(&mut body).ok().map(|()| body)
    }

    fn performative(&mut self) -> Option<(Performative, Vec<u8>)> {
        let body = std::iter::from_fn(|| self.read()).find(|body| !body.is_empty())?;
        Some((serde_amqp::from_slice(&body).unwrap(), body))
    }

    /// Skips frames of SASL.
    fn skip(&mut self, count: usize) {
        (0..count).for_each(|_| drop(self.read()));
    }
}

/// Returns once the broker has accepted all the messages.
pub(crate) fn send(port: u16, address: &str, messages: Vec<Foreign>) {
    let mut socket = Socket(TcpStream::connect(("127.0.0.1", port)).unwrap());
    socket.0.write_all(SASL_HEADER).unwrap();
    socket.skip(2);
    let login = Value::Binary(format!("\0app\0{PASSWORD}").into_bytes().into());
    socket.write_list(0x41, vec![Value::Symbol("PLAIN".into()), login], &[]);
    socket.skip(1);
    socket.0.write_all(AMQP_HEADER).unwrap();
    socket.write_list(0x10, vec![uuid::Uuid::new_v4().to_string().into()], &[]);
    socket.performative();
    socket.write_list(0x11, vec![Value::Null, Value::Uint(0), ANY_NUMBER, ANY_NUMBER], &[]);
    let target = Target::builder().address(address).capabilities(vec![Symbol::from("queue")]);
    let attach = Attach {
        name: "foreign".to_owned(),
        handle: Handle(0),
        role: Role::Sender,
        snd_settle_mode: Default::default(),
        rcv_settle_mode: Default::default(),
        source: Some(Source::default().into()),
        target: Some(Box::new(target.build().into())),
        unsettled: None,
        incomplete_unsettled: false,
        initial_delivery_count: Some(0),
        max_message_size: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    };
    socket.write(false, &attach, &[]);
    while !matches!(socket.performative().unwrap().0, Performative::Flow(f) if f.handle.is_some()) {
    }
    for (id, message) in (0_u32..).zip(messages) {
        let tag = Value::Binary(id.to_be_bytes().to_vec().into());
        let payload = serde_amqp::to_vec(&Serializable(message)).unwrap();
        socket.write_list(0x14, vec![Value::Uint(0), id.into(), tag, Value::Uint(0)], &payload);
        loop {
            match socket.performative().unwrap().0 {
                Performative::Flow(_) => {}
                Performative::Disposition(Disposition { state: Some(state), .. })
                    if state.is_accepted() =>
                {
                    break;
                }
                other => panic!("{other:?}"),
            }
        }
    }
}

/// A broker that rejects every twentieth message as Azure Service Bus does when it throttles. Gives
/// its port, and the numbers that it has accepted, of messages whose texts are `#NUMBER#`.
pub(crate) fn busy_broker() -> (u16, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, accepted) = (listener.local_addr().unwrap().port(), Arc::new(Mutex::default()));
    let (shared, mut offers) = (Arc::clone(&accepted), 0);
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            client.set_nodelay(true).unwrap();
            throttle(Socket(client), &mut offers, &shared);
        }
    });
    (port, accepted)
}

fn throttle(mut socket: Socket, offers: &mut u32, accepted: &Mutex<Vec<String>>) {
    socket.0.write_all(SASL_HEADER).ok();
    let mechanisms = Value::Array(Array(vec![Value::Symbol("ANONYMOUS".into())]));
    socket.write_list(0x40, vec![mechanisms], &[]);
    socket.skip(2);
    socket.write_list(0x44, vec![Value::Ubyte(0)], &[]);
    socket.0.write_all(AMQP_HEADER).ok();
    socket.write_list(0x10, vec!["busy".into()], &[]);
    while let Some((performative, body)) = socket.performative() {
        match performative {
            Performative::Begin(_) => {
                let fields = vec![Value::Ushort(0), Value::Uint(0), ANY_NUMBER, ANY_NUMBER];
                socket.write_list(0x11, fields, &[]);
            }
            Performative::Attach(attach) => {
                socket.write(false, &Attach { role: Role::Receiver, ..attach }, &[]);
                let (zero, any) = (|| Value::Uint(0), || ANY_NUMBER);
                socket.write_list(
                    0x13,
                    vec![zero(), any(), zero(), any(), zero(), zero(), any()],
                    &[],
                );
            }
            Performative::Transfer(transfer) => {
                *offers += 1;
                let state = if offers.is_multiple_of(20) {
                    let busy = ErrorCondition::Custom("com.microsoft:server-busy".into());
                    let error = Some(definitions::Error::new(busy, None, None));
                    DeliveryState::Rejected(Rejected { error })
                } else {
                    let number = body.rsplit(|byte| *byte == b'#').nth(1).unwrap();
                    accepted.lock().unwrap().push(String::from_utf8(number.to_vec()).unwrap());
                    DeliveryState::Accepted(Accepted {})
                };
                let disposition = Disposition {
                    role: Role::Receiver,
                    first: transfer.delivery_id.unwrap(),
                    last: None,
                    settled: true,
                    state: Some(state),
                    batchable: false,
                };
                socket.write(false, &disposition, &[]);
            }
            Performative::Detach(_) => return,
            _ => {}
        }
    }
}
