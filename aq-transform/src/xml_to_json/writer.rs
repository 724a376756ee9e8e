//! Writes an XML tree as JSON.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Instant;

use aq_core::Result;
use aq_xml::{Document, Node, NodeKind};

use super::{Compiled, XSI};
use crate::failure;
use crate::json::push_string;
use crate::stage::{check_bytes, check_deadline};

const XML_NAMESPACE: &str = "http://www.w3.org/XML/1998/namespace";

pub(super) fn write(step: &Compiled, document: &Document, deadline: Instant) -> Result<String> {
    let mut writer = Writer { step, json: String::new(), path: Vec::new(), deadline, elements: 0 };
    if step.spec.without_root {
        writer.path.push(writer.key(document.root_element()));
        writer.value(document.root_element(), false)?;
    } else {
        writer.json.push('{');
        writer.children(document.root(), false)?;
        writer.json.push('}');
    }
    Ok(writer.json)
}

struct Writer<'a> {
    step: &'a Compiled,
    json: String,
    /// The keys from the root to what is being written.
    path: Vec<Cow<'a, str>>,
    deadline: Instant,
    elements: usize,
}

impl<'a> Writer<'a> {
    fn key(&self, node: Node<'a>) -> Cow<'a, str> {
        let spec = &self.step.spec;
        let name: Cow<'a, str> = match node.namespace_uri() {
            Some(uri) if spec.strip_namespaces && uri != XML_NAMESPACE => {
                match spec.prefixes.get(uri).filter(|prefix| !prefix.is_empty()) {
                    Some(prefix) => format!("{prefix}:{}", node.local_name()).into(),
                    None => node.local_name().into(),
                }
            }
            _ => node.name().into(),
        };
        if node.is_element() { name } else { format!("@{name}").into() }
    }

    fn is_among(&self, places: &[String]) -> bool {
        places.iter().any(|place| self.is_at(place))
    }

    fn is_at(&self, place: &str) -> bool {
        let mut path = self.path.iter().rev();
        // The empty part before a leading slash matches only above the root.
        place.rsplit('/').all(|part| path.next().map_or("", |key| key) == part)
    }

    /// The arrays that this element is the parent of, and has no item for.
    fn empty_arrays(&self, element: Node<'a>) -> Vec<&'a str> {
        let mut keys = Vec::new();
        for (parent, key) in self.step.spec.arrays.iter().filter_map(|it| it.rsplit_once('/')) {
            let is_item = |child: Node<'a>| child.is_element() && self.key(child) == key;
            if self.is_at(parent) && !keys.contains(&key) && !element.children().any(is_item) {
                keys.push(key);
            }
        }
        keys
    }

    fn is_nil(&self, element: Node<'a>) -> Result<bool> {
        let is_content = |child: Node<'_>| child.is_element() || is_visible_text(child);
        match element.attribute_in(XSI, "nil").map(str::trim_ascii) {
            None | Some("false" | "0") => Ok(false),
            Some("true" | "1") if !element.children().any(is_content) => Ok(true),
            Some("true" | "1") => Err(self.fault("it is xsi:nil, but has content".to_owned())),
            Some(other) => Err(self.fault(format!("xsi:nil is '{other:.40}', not true or false"))),
        }
    }

    fn begin_field(&mut self, key: &str) {
        if !self.json.ends_with('{') {
            self.json.push(',');
        }
        push_string(&mut self.json, key);
        self.json.push(':');
    }

    fn value(&mut self, element: Node<'a>, keeps_space: bool) -> Result<()> {
        self.elements += 1;
        if self.elements.is_multiple_of(1024) {
            check_deadline(self.deadline)?;
            check_bytes(self.json.len(), self.step.most_bytes)?;
        }
        let keeps_space =
            element.attribute_in(XML_NAMESPACE, "space").map_or(keeps_space, |it| it == "preserve");
        let has_elements = element.children().any(Node::is_element);
        let spec = &self.step.spec;
        let is_typed = self.is_among(&spec.numbers) || self.is_among(&spec.booleans);
        if has_elements && is_typed {
            return Err(self.fault("it has elements, so it is no number or boolean".to_owned()));
        }
        let is_nil = self.is_nil(element)?;
        if is_nil && element.attributes().all(|it| it.namespace_uri() == Some(XSI)) {
            self.json.push_str("null");
            return Ok(());
        }
        let is_content = |child: Node<'_>| {
            is_visible_text(child) || (keeps_space && child.kind() == NodeKind::Text)
        };
        let is_value = is_nil || is_typed || (!has_elements && element.children().any(is_content));
        let empty_arrays = if is_value { Vec::new() } else { self.empty_arrays(element) };
        let start = self.json.len();
        self.json.push('{');
        self.attributes(element, has_elements)?;
        if !has_elements && empty_arrays.is_empty() && self.json.len() == start + 1 {
            self.json.pop();
            return self.text(&element.string_value());
        }
        if is_nil {
            self.begin_field("#text");
            self.json.push_str("null");
        } else if !has_elements {
            // In an empty list, white space only indents the end tag.
            let text = element.string_value();
            if !text.is_empty() && empty_arrays.is_empty() {
                self.begin_field("#text");
                self.text(&text)?;
            }
        } else if element.children().any(is_content) {
            stacker::maybe_grow(64 << 10, 1 << 20, || self.mixed(element, keeps_space))?;
        } else {
            stacker::maybe_grow(64 << 10, 1 << 20, || self.children(element, keeps_space))?;
        }
        for key in empty_arrays {
            self.begin_field(key);
            self.json.push_str("[]");
        }
        self.json.push('}');
        Ok(())
    }

    /// Leaves out `xsi:nil`, and a declaration that only it needs.
    fn attributes(&mut self, element: Node<'a>, has_elements: bool) -> Result<()> {
        let is_xsi = |attribute: &Node<'a>| attribute.namespace_uri() == Some(XSI);
        let kept = element.attributes().filter(move |it| !(is_xsi(it) && it.local_name() == "nil"));
        let needs_xsi = has_elements
            || element.attribute_in(XSI, "nil").is_none()
            || kept.clone().any(|it| is_xsi(&it));
        if !self.step.spec.strip_namespaces {
            for (prefix, uri) in
                element.namespace_declarations().filter(|it| needs_xsi || it.1 != XSI)
            {
                self.begin_field(&if prefix.is_empty() {
                    "@xmlns".into()
                } else {
                    format!("@xmlns:{prefix}")
                });
                push_string(&mut self.json, uri);
            }
        }
        for (key, same) in self.by_key(kept)? {
            self.begin_field(&key);
            self.path.push(key);
            self.text(&same[0].string_value())?;
            self.path.pop();
        }
        Ok(())
    }

    fn children(&mut self, parent: Node<'a>, keeps_space: bool) -> Result<()> {
        for (key, elements) in self.by_key(parent.children().filter(|child| child.is_element()))? {
            self.begin_field(&key);
            self.path.push(key);
            let is_array = elements.len() > 1 || self.is_among(&self.step.spec.arrays);
            self.json.extend(is_array.then_some('['));
            for (index, element) in elements.into_iter().enumerate() {
                self.json.extend((index > 0).then_some(','));
                self.value(element, keeps_space)?;
            }
            self.json.extend(is_array.then_some(']'));
            self.path.pop();
        }
        Ok(())
    }

    /// Text between elements has a place, so the content is a list.
    fn mixed(&mut self, parent: Node<'a>, keeps_space: bool) -> Result<()> {
        self.begin_field("#content");
        self.json.push('[');
        let mut text = String::new();
        let flush = |json: &mut String, text: &mut String| {
            if !text.is_empty() {
                push_string(json, &std::mem::take(text));
                json.push(',');
            }
        };
        for child in parent.children() {
            if child.kind() == NodeKind::Text {
                text.push_str(&child.string_value());
            } else if child.is_element() {
                flush(&mut self.json, &mut text);
                let key = self.key(child);
                self.json.push('{');
                self.begin_field(&key);
                self.path.push(key);
                self.value(child, keeps_space)?;
                self.path.pop();
                self.json.push_str("},");
            }
        }
        flush(&mut self.json, &mut text);
        self.json.pop();
        self.json.push(']');
        Ok(())
    }

    /// Groups nodes by their key, in the order in which the keys first appear.
    fn by_key(
        &self,
        nodes: impl Iterator<Item = Node<'a>>,
    ) -> Result<Vec<(Cow<'a, str>, Vec<Node<'a>>)>> {
        let (mut groups, mut indexes) = (Vec::<(_, Vec<Node<'a>>)>::new(), HashMap::new());
        for node in nodes {
            let key = self.key(node);
            let index = *indexes.entry(key.clone()).or_insert(groups.len());
            let Some((_, same)) = groups.get_mut(index) else {
                groups.push((key, vec![node]));
                continue;
            };
            let [first, this] =
                [same[0], node].map(|node| node.namespace_uri().unwrap_or_default());
            if self.step.spec.strip_namespaces && first != this {
                return Err(self.fault(format!(
                    "`{key}` is in both the namespaces {first:?} and {this:?}; give one of them a prefix"
                )));
            }
            same.push(node);
        }
        Ok(groups)
    }

    fn text(&mut self, text: &str) -> Result<()> {
        let (spec, word) = (&self.step.spec, text.trim_ascii());
        let (literal, wanted) = if self.is_among(&spec.numbers) {
            (number(word), "a number")
        } else if self.is_among(&spec.booleans) {
            let truth =
                [("true", "1"), ("false", "0")].into_iter().find(|it| word == it.0 || word == it.1);
            (truth.map(|(name, _)| name.to_owned()), "true, false, 1 or 0")
        } else {
            push_string(&mut self.json, text);
            return Ok(());
        };
        let literal = literal.or_else(|| word.is_empty().then(|| "null".to_owned()));
        let literal = literal.ok_or_else(|| self.fault(format!("'{word:.40}' is not {wanted}")))?;
        self.json.push_str(&literal);
        Ok(())
    }

    fn fault(&self, cause: String) -> aq_core::Error {
        failure(format!("at /{:.200}: {cause}", self.path.join("/")))
    }
}

fn is_visible_text(node: Node<'_>) -> bool {
    node.kind() == NodeKind::Text && !node.string_value().trim_ascii().is_empty()
}

/// Writes a number of XML Schema, such as `+007.50` or `.5`, as JSON allows it.
fn number(text: &str) -> Option<String> {
    let sign = if text.starts_with('-') { "-" } else { "" };
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (mantissa, exponent) =
        unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let are_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let has_digits = !(whole.is_empty() && fraction.is_empty());
    let has_good_exponent = exponent.get(1..).is_none_or(|power| power.parse::<i32>().is_ok());
    if !(has_digits && are_digits(whole) && are_digits(fraction) && has_good_exponent) {
        return None;
    }
    let whole = Some(whole.trim_start_matches('0')).filter(|rest| !rest.is_empty()).unwrap_or("0");
    let point = if fraction.is_empty() { "" } else { "." };
    Some([sign, whole, point, fraction, exponent].concat())
}
