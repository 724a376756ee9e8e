//! What an e-mail says. Its headers have only names, which are plain ASCII. All else is JSON in the body.

use aq_core::notify::{Event, Notification};
use aq_core::{Error, Result};
use lettre::Message;
use lettre::message::Mailbox;
use lettre::message::header::{ContentType, HeaderName, HeaderValue};

use crate::delivery_id;

/// Past this, a digest lists only the messages' ids.
const MAX_JSON_BYTES: usize = 100_000;

pub(super) fn write(from: Mailbox, to: Mailbox, first: &Notification) -> Result<Message> {
    let all = Vec::from_iter([first].into_iter().chain(first.rest_of_digest()));
    let domain = Some(from.email.domain()).filter(|domain| domain.is_ascii());
    let id = format!("<{}@{}>", delivery_id(all.iter().copied()), domain.unwrap_or("localhost"));
    // It keeps a vacation reply from coming back.
    let automatic = HeaderName::new_from_ascii_str("Auto-Submitted");
    let subject = subject(first, &all);
    Message::builder()
        .from(from)
        .to(to)
        .message_id(Some(id))
        .subject(format!("[AQ] {subject}"))
        .raw_header(HeaderValue::new(automatic, "auto-generated".to_owned()))
        .header(ContentType::TEXT_PLAIN)
        .body(format!("{subject}.\n\n{}", details(&all)))
        .map_err(|error| Error::invalid(format!("the e-mail cannot be written: {error}")))
}

fn subject(first: &Notification, all: &[&Notification]) -> String {
    let what = match (first.event(), all.len()) {
        (Event::Ready, 1) => "A message is ready".to_owned(),
        (Event::Ready, count) => format!("{count} messages are ready"),
        (Event::Failure, 1) => "An attempt failed".to_owned(),
        (Event::Failure, count) => format!("{count} attempts failed"),
        (Event::DeadLetter, 1) => "A message is dead".to_owned(),
        (Event::DeadLetter, count) => format!("{count} messages are dead"),
        (Event::Expiry, _) => "A registration has expired".to_owned(),
        (other, _) => other.to_string(),
    };
    let consumer =
        first.consumer().filter(|name| all.iter().all(|one| one.consumer() == Some(name)));
    let consumer = consumer.map(|name| format!(" for {name}")).unwrap_or_default();
    format!("{what} in {}{consumer}", first.queue())
}

fn details(all: &[&Notification]) -> String {
    let (mut text, mut rest) = (String::new(), all.iter().peekable());
    while let Some(one) = rest.next_if(|_| text.len() < MAX_JSON_BYTES) {
        text += &(one.to_json() + "\n");
    }
    if rest.peek().is_some() {
        text += &format!("\nAnd {} more, about these messages:\n", rest.len());
        text.extend(rest.filter_map(|one| one.message_id()).map(|id| format!("{id}\n")));
    }
    text
}
