//! From the wire to a native message.

use aq_core::ext::headers_mut;
use aq_core::{Error, ErrorKind, Message, Result, Value};
use bytes::Bytes;

use super::body::Form;
use super::guard::{check_all, has_more_than};
use super::names::{self, section, wire};
use super::reader::{Item, Items};
use super::schedule::Schedule;
use super::values::{exact, nearest};
use super::writer::Writer;
use super::{Decoded, Kind, Product, ids, malformed};

/// Far more than a queue takes by default, and few enough to decode before it has had its say.
const MAX_ENTRIES: usize = 1 << 16;

/// Reads a message that is being sent to a queue. A body of bytes shares `payload`'s memory.
pub(crate) fn decode(payload: Bytes) -> Result<Decoded> {
    let mut decoded = read(&payload, None)?.honoured()?;
    if let Some(Value::String(key)) = decoded.message.property(names::DUPLICATE_ID).cloned() {
        decoded.message = decoded.message.with_dedup_key(key);
    }
    Ok(decoded)
}

/// Reads a message that has come out of a broker's queue, and so has no deduplication key.
pub(crate) fn decode_delivery(payload: &Bytes, broker: Product) -> Result<Decoded> {
    read(payload, Some(broker))
}

fn read(payload: &Bytes, broker: Option<Product>) -> Result<Decoded> {
    let sections = Sections::read(payload)?;
    let (header, fields) =
        (Header::read(sections.header.clone())?, Fields::read(sections.properties.clone())?);
    check_entries("annotations", &sections.annotations)?;
    check_entries("delivery annotations", &sections.delivery_annotations)?;
    check_entries("properties", &sections.application_properties)?;
    let mut schedule = Schedule::new(&sections, broker, fields.created);
    // Delivery annotations are for this hop alone, so none is stored.
    for (name, item) in sections.delivery_annotations.pairs() {
        if let Some(name) = name.text() {
            schedule.take(name, item);
        }
    }
    let notes = Annotations::read(sections.annotations, &mut schedule);
    check_entries("annotations", &notes.native)?;

    let form = Form::labelled(fields.content_type, fields.content_encoding, notes.jms_type);
    let mut message = form.read(payload, sections.body, notes.type_name);
    message = read_properties(message, sections.application_properties, &mut schedule)?;
    message = schedule.apply(message, header.ttl, fields.expiry);
    message = set_labels(message, &fields, &notes);

    let priority = header.priority.map_or(0, names::native_priority);
    // A priority too low for AMQP travels as 0, with the true one beside it.
    message = message.with_priority(match notes.priority {
        Some(own) if header.priority == Some(0) && own > priority => own,
        _ => priority,
    });
    let is_plain = notes.jms_type.is_none() || notes.to_kind.is_none();
    let stored: [(&str, Option<Value>); 8] = [
        (names::MESSAGE_ID, fields.message_id.map(Value::from)),
        (names::TIMESTAMP, fields.created.map(Value::from)),
        (names::DELIVERY_MODE, (!header.is_durable).then(|| names::NON_PERSISTENT.into())),
        (names::PLAIN_TO, is_plain.then(|| fields.to.map_or(Value::Null, Value::from))),
        (names::REPLY_TO_GROUP, fields.reply_to_group.map(Value::from)),
        (names::USER_ID, fields.user.filter(|id| str::from_utf8(id).is_err()).map(bytes)),
        (names::ANNOTATIONS, notes.others.map(Value::from)),
        (names::FOOTER, sections.footer.map(bytes)),
    ];
    for (name, value) in stored.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        message = message.with_annotation(name, value);
    }
    for (name, value) in notes.native.pairs() {
        if let Some((name, value)) = name.text().zip(exact(value))
            && !names::is_reserved(name)
        {
            message = message.with_annotation(name, value);
        }
    }
    let to = fields.to.map(str::to_owned);
    let (kind, delivery_count) = (notes.to_kind, header.delivery_count);
    Ok(Decoded { message, to, kind, delivery_count, unmet: schedule.unmet })
}

fn check_entries(what: &str, map: &Items<'_>) -> Result<()> {
    if has_more_than(2 * MAX_ENTRIES, map) {
        let text = format!("a message has more than {MAX_ENTRIES} {what}");
        return Err(Error::new(ErrorKind::LimitExceeded, text));
    }
    Ok(())
}

fn bytes(data: &[u8]) -> Value {
    data.to_vec().into()
}

#[derive(Default)]
pub(super) struct Sections<'a> {
    header: Items<'a>,
    pub(super) delivery_annotations: Items<'a>,
    pub(super) annotations: Items<'a>,
    pub(super) properties: Items<'a>,
    pub(super) application_properties: Items<'a>,
    pub(super) body: &'a [u8],
    footer: Option<&'a [u8]>,
}

impl<'a> Sections<'a> {
    pub(super) fn read(payload: &'a [u8]) -> Result<Self> {
        check_all(payload)?;
        let (mut sections, mut last, mut end) = (Self::default(), 0, 0);
        for item in Items(payload) {
            let (number, value) = item.section().ok_or_else(|| malformed("unknown section"))?;
            let name = section::SYMBOLS[usize::from(number - section::HEADER)];
            let may_repeat = matches!(number, section::DATA | section::SEQUENCE);
            let is_body = |number| (section::DATA..=section::VALUE).contains(&number);
            let follows = number > last && !(is_body(number) && is_body(last));
            if !(follows || may_repeat && number == last) {
                return Err(malformed(format_args!("the section {name} is out of place")));
            }
            (last, end) = (number, end + item.raw.len());
            let holding = |items: Option<Items<'a>>| {
                let items = items.or_else(|| value.is_null().then(Items::default));
                items
                    .ok_or_else(|| malformed(format_args!("the section {name} holds another type")))
            };
            match number {
                section::HEADER => sections.header = holding(value.list())?,
                section::DELIVERY_ANNOTATIONS => {
                    sections.delivery_annotations = value.map().unwrap_or_default();
                }
                section::ANNOTATIONS => sections.annotations = holding(value.map())?,
                section::PROPERTIES => sections.properties = holding(value.list())?,
                section::APPLICATION_PROPERTIES => {
                    sections.application_properties = holding(value.map())?;
                }
                section::FOOTER => {
                    sections.footer = holding(value.map()).map(|_| Some(value.raw))?
                }
                _ => sections.body = &payload[end - item.raw.len() - sections.body.len()..end],
            }
        }
        Ok(sections)
    }
}

/// The next field of a list; `None` if it is null or left out.
fn field<'a, T>(
    list: &mut Items<'a>,
    name: &str,
    read: impl FnOnce(Item<'a>) -> Option<T>,
) -> Result<Option<T>> {
    let wrong_type = || malformed(format_args!("the field {name} is of the wrong type"));
    let item = list.next().filter(|item| !item.is_null());
    item.map(|item| read(item).ok_or_else(wrong_type)).transpose()
}

fn unsigned<T: TryFrom<u64>>(item: Item<'_>) -> Option<T> {
    item.unsigned()?.try_into().ok()
}

struct Header {
    is_durable: bool,
    priority: Option<u8>,
    ttl: Option<u32>,
    delivery_count: u32,
}

impl Header {
    fn read(mut list: Items<'_>) -> Result<Self> {
        let is_durable = field(&mut list, "durable", Item::boolean)?.unwrap_or(false);
        let priority = field(&mut list, "priority", unsigned)?;
        let ttl = field(&mut list, "ttl", unsigned)?.filter(|ttl| *ttl > 0);
        field(&mut list, "first-acquirer", Item::boolean)?;
        let delivery_count = field(&mut list, "delivery-count", unsigned)?.unwrap_or(0);
        Ok(Self { is_durable, priority, ttl, delivery_count })
    }
}

/// The section that AMQP calls the properties.
struct Fields<'a> {
    message_id: Option<String>,
    user: Option<&'a [u8]>,
    to: Option<&'a str>,
    subject: Option<&'a str>,
    reply_to: Option<&'a str>,
    correlation_id: Option<String>,
    content_type: Option<&'a str>,
    content_encoding: Option<&'a str>,
    expiry: Option<i64>,
    created: Option<i64>,
    group: Option<&'a str>,
    group_sequence: Option<u32>,
    reply_to_group: Option<&'a str>,
}

impl<'a> Fields<'a> {
    fn read(mut list: Items<'a>) -> Result<Self> {
        let list = &mut list;
        Ok(Self {
            message_id: field(list, "message-id", ids::read_message_id)?,
            user: field(list, "user-id", Item::binary)?.filter(|id| !id.is_empty()),
            to: field(list, "to", Item::text)?,
            subject: field(list, "subject", Item::text)?,
            reply_to: field(list, "reply-to", Item::text)?,
            correlation_id: field(list, "correlation-id", ids::read_correlation_id)?,
            content_type: field(list, "content-type", Item::text)?,
            content_encoding: field(list, "content-encoding", Item::text)?,
            expiry: field(list, "absolute-expiry-time", Item::signed)?.filter(|at| *at != 0),
            created: field(list, "creation-time", Item::signed)?,
            group: field(list, "group-id", Item::text)?,
            group_sequence: field(list, "group-sequence", unsigned)?,
            reply_to_group: field(list, "reply-to-group-id", Item::text)?,
        })
    }
}

#[derive(Default)]
struct Annotations<'a> {
    jms_type: Option<i8>,
    to_kind: Option<Kind>,
    reply_to_kind: Option<Kind>,
    priority: Option<i32>,
    sender: Option<&'a str>,
    type_name: Option<&'a str>,
    native: Items<'a>,
    /// An encoded map of those that mean nothing here.
    others: Option<Vec<u8>>,
}

impl<'a> Annotations<'a> {
    fn read(map: Items<'a>, schedule: &mut Schedule) -> Self {
        let mut known = Self::default();
        let unspent = map.pairs().filter(|(k, v)| !k.text().is_some_and(|k| schedule.take(k, *v)));
        let others: Vec<_> = unspent.filter(|(k, v)| known.take(*k, *v).is_none()).collect();
        if !others.is_empty() {
            let mut out = Writer::default();
            out.map(|out| others.iter().flat_map(|(k, v)| [k, v]).for_each(|v| out.raw(v.raw)));
            known.others = Some(out.bytes);
        }
        known
    }

    fn take(&mut self, key: Item<'a>, value: Item<'a>) -> Option<()> {
        match key.text()? {
            wire::JMS_TYPE => self.jms_type = Some(value.byte()?),
            wire::TO_KIND => self.to_kind = Some(Kind::from_code(value.byte()?)?),
            wire::REPLY_TO_KIND => self.reply_to_kind = Some(Kind::from_code(value.byte()?)?),
            wire::PRIORITY => self.priority = Some(value.signed()?.try_into().ok()?),
            wire::SENDER => self.sender = Some(value.string()?),
            wire::TYPE_NAME => self.type_name = Some(value.string()?),
            wire::ANNOTATIONS => self.native = value.map()?,
            _ => return None,
        }
        Some(())
    }
}

fn read_properties(
    mut message: Message,
    map: Items<'_>,
    schedule: &mut Schedule,
) -> Result<Message> {
    for (name, item) in map.pairs() {
        let name = name.text().ok_or_else(|| malformed("a property's name is not a string"))?;
        if message.property(name).is_some() {
            return Err(malformed(format_args!("the property {name:.100} is there twice")));
        }
        if schedule.take(name, item) {
            continue;
        }
        message = match (name, exact(item)) {
            (names::EXCEPTION_QUEUE, Some(Value::String(queue))) => {
                message.with_exception_queue(queue)
            }
            (_, Some(value)) => message.with_property(name, value),
            (_, None) => message
                .with_property(name, nearest(item))
                .with_annotation([names::ENCODED_PROPERTY, name].concat(), bytes(item.raw)),
        };
    }
    Ok(message)
}

fn set_labels(mut message: Message, fields: &Fields<'_>, notes: &Annotations<'_>) -> Message {
    let (headers, owned) = (headers_mut(&mut message), |text: Option<&str>| text.map(String::from));
    (headers.message_type, headers.reply_to) = (owned(fields.subject), owned(fields.reply_to));
    (headers.group_key, headers.sender) = (owned(fields.group), owned(notes.sender));
    if let Some(id) = &fields.correlation_id {
        message = message.with_correlation(id);
    }
    if let Some(user) = fields.user.and_then(|id| str::from_utf8(id).ok()) {
        message = message.with_property(names::USER, user);
    }
    if let Some(number) = fields.group_sequence {
        message = message.with_property(names::GROUP_SEQUENCE, number.cast_signed());
    }
    if let Some((address, kind)) = fields.reply_to.zip(notes.reply_to_kind) {
        if kind.is_topic() {
            message = message.with_annotation(names::REPLY_TO_TOPIC, true);
        }
        if matches!(kind, Kind::TemporaryQueue | Kind::TemporaryTopic)
            && names::temporary_kind(address).is_none()
        {
            message = message.with_annotation(names::REPLY_TO_TEMPORARY, true);
        }
    }
    message
}
