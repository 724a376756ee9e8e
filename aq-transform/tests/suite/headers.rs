use aq_core::{Message, Value};
use aq_transform::Headers;

use crate::support::*;

#[test]
fn properties_and_headers_are_set_from_the_unchanged_message() {
    let body = json(r#"{"id": 12345678901234567890123, "price": 19.90, "rush": true}"#);
    let message = Message::new(body).with_message_type("order").with_property("old", 7_i16);
    let step = Headers::new()
        .remove_property("old")
        .property("copy", "old")
        .property("id", "source.user_data.id")
        .property("price", "source.user_data.price")
        .property("absent", "source.user_data.missing")
        .correlation("source.user_data.id")
        .group_key("'g' || old")
        .message_type("source.user_data.missing")
        .priority("CASE WHEN source.user_data.rush THEN -1 ELSE 0 END");
    let expected = Message::new(message.body().clone())
        .with_property("copy", Value::Short(7))
        .with_property("id", "12345678901234567890123")
        .with_property("price", 19.9)
        .with_correlation("12345678901234567890123")
        .with_group_key("g7")
        .with_message_type("order")
        .with_priority(-1);
    assert_eq!(run(step, message).unwrap(), expected);
}

#[test]
fn they_can_come_from_xml() {
    let step = Headers::new().correlation("extractValue(source.user_data, '/a/@id')");
    assert_eq!(run(step, Message::new(xml("<a id='007'/>"))).unwrap().correlation(), Some("007"));
}

#[test]
fn a_value_that_does_not_fit_names_its_target() {
    for (step, cause) in [
        (Headers::new().property("p", "source.user_data"), "property `p`: an array"),
        (Headers::new().priority("1.5"), "the priority: 1.5 is not a whole number"),
        (Headers::new().correlation("1 +"), "the expression for the correlation: at position 4"),
    ] {
        assert_fails(apply(step, json("[]")), cause);
    }
}

#[test]
fn a_property_that_is_removed_or_masked_leaves_no_amqp_encoding_behind() {
    let message = ["card", "pin", "kept"].into_iter().fold(Message::new(json("{}")), |it, name| {
        it.with_property(name, "1234").with_annotation(format!("amqp.property.{name}"), "1234")
    });
    let step = Headers::new().remove_property("pin").property("card", "'****'");
    let made = run(step, message).unwrap();
    assert_eq!(made.annotations().keys().collect::<Vec<_>>(), ["amqp.property.kept"]);
}
