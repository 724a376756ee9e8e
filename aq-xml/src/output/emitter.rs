//! Takes the nodes of a result one by one, and passes them to where they are going.

use super::elements::{Elements, NamespaceSet};
use super::serializer::Serializer;
use super::{Output, Settings};
use crate::budget::Budget;
use crate::error::{Result, bail};
use crate::tree::{Builder, Document, MAX_BYTES, QName};

enum Sink<'a> {
    Serializer(Serializer<'a>),
    Tree(Builder),
    /// The value of an attribute, comment or processing instruction: only text outside elements.
    Text(String),
    /// The same in XSLT 2.0: the text of every item.
    Items(Items),
}

struct Items {
    text: String,
    separator: &'static str,
    /// Whether the item before was a text node, once there has been one.
    previous_is_text: Option<bool>,
}

impl Items {
    fn add(&mut self, text: &str, is_text: bool) {
        if self.previous_is_text.replace(is_text).is_some_and(|was_text| !(was_text && is_text)) {
            self.text.push_str(self.separator);
        }
        self.text.push_str(text);
    }
}

pub(crate) struct Emitter<'a> {
    pub(super) budget: Budget,
    pub(super) elements: Elements,
    /// Whether the innermost element can still take attributes and namespaces.
    tag_is_open: bool,
    sink: Sink<'a>,
    /// Whether a node was dropped because it could not stand where it was put.
    dropped: Option<&'static str>,
    /// Whether the last thing written was an atomic value of XSLT 2.0.
    follows_atomic: bool,
}

impl<'a> Emitter<'a> {
    fn new(sink: Sink<'a>, budget: &Budget) -> Self {
        Self {
            budget: budget.clone(),
            elements: Elements::default(),
            tag_is_open: false,
            sink,
            dropped: None,
            follows_atomic: false,
        }
    }

    pub(crate) fn serializing(settings: &'a Settings, budget: &Budget, capacity: usize) -> Self {
        Self::new(Sink::Serializer(Serializer::new(settings, capacity)), budget)
    }

    pub(crate) fn building_tree(budget: &Budget) -> Self {
        Self::new(Sink::Tree(Builder::new()), budget)
    }

    pub(crate) fn collecting_text(budget: &Budget) -> Self {
        Self::new(Sink::Text(String::new()), budget)
    }

    pub(crate) fn joining_items(separator: &'static str, budget: &Budget) -> Self {
        let items = Items { text: String::new(), separator, previous_is_text: None };
        Self::new(Sink::Items(items), budget)
    }

    pub(crate) fn is_serializing(&self) -> bool {
        matches!(self.sink, Sink::Serializer(_))
    }

    /// Whether what comes next is an item of which only the text counts.
    pub(crate) fn wants_item(&self) -> bool {
        matches!(self.sink, Sink::Items(_)) && self.elements.depth() == 0
    }

    /// Writes an atomic value of XSLT 2.0, with a space between two that follow one another.
    pub(crate) fn atomic(&mut self, text: &str) -> Result<()> {
        if self.wants_item() {
            return self.item(text);
        }
        if self.follows_atomic {
            self.text(" ", false)?;
        }
        self.text(text, false)?;
        self.follows_atomic = true;
        Ok(())
    }

    /// Adds an item that is no text node, where [`Self::wants_item`].
    pub(crate) fn item(&mut self, text: &str) -> Result<()> {
        self.admit(text)?;
        if let Sink::Items(items) = &mut self.sink {
            items.add(text, false);
        }
        Ok(())
    }

    pub(crate) fn into_output(self) -> Result<Output> {
        match self.sink {
            Sink::Serializer(serializer) => {
                let output = serializer.finish()?;
                self.budget.check_output(output.as_str().len()).map(|()| output)
            }
            _ => bail!(Evaluation, "the result was not being serialised"),
        }
    }

    pub(crate) fn into_tree(self) -> Document {
        match self.sink {
            Sink::Tree(builder) => builder.finish(),
            _ => Builder::new().finish(),
        }
    }

    pub(crate) fn into_text(self) -> String {
        match self.sink {
            Sink::Text(text) | Sink::Items(Items { text, .. }) => text,
            _ => String::new(),
        }
    }

    /// Why a node was dropped since the last call, if one was.
    #[inline]
    pub(crate) fn take_dropped(&mut self) -> Option<&'static str> {
        self.dropped.take()
    }

    /// The bytes written so far, and those waiting to be.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.elements.size()
            + match &self.sink {
                Sink::Serializer(serializer) => serializer.size(),
                Sink::Tree(builder) => builder.size(),
                Sink::Text(text) | Sink::Items(Items { text, .. }) => text.len(),
            }
    }

    /// Checks that `more` bytes may be added, and counts the work of adding them.
    #[inline]
    fn admit(&self, more: &str) -> Result<()> {
        self.budget.spend_on(more)?;
        let size = self.size() + more.len();
        if size > MAX_BYTES && !matches!(self.sink, Sink::Serializer(_)) {
            bail!(Limit, "a fragment may have at most {MAX_BYTES} bytes");
        }
        self.budget.check_output(size)
    }

    #[inline]
    fn close_tag(&mut self) -> Result<()> {
        self.follows_atomic = false;
        if self.tag_is_open { self.write_tag(false) } else { Ok(()) }
    }

    fn write_tag(&mut self, is_empty: bool) -> Result<()> {
        self.tag_is_open = false;
        self.elements.drop_replaced_attributes();
        match &mut self.sink {
            Sink::Serializer(serializer) => serializer.start_tag(&self.elements, is_empty)?,
            Sink::Tree(builder) => add_element(builder, &self.elements, is_empty),
            Sink::Text(_) => self.dropped = Some(ONLY_TEXT),
            Sink::Items(_) => {}
        }
        self.elements.clear_attributes();
        Ok(())
    }

    #[inline]
    pub(crate) fn start_element(&mut self, name: QName<'_>) -> Result<()> {
        self.close_tag()?;
        self.admit(name.qualified)?;
        if self.wants_item() {
            self.item("")?;
        }
        self.elements.open(name);
        self.tag_is_open = true;
        Ok(())
    }

    /// Gives the element that has just started the namespaces of a literal result element.
    #[inline]
    pub(crate) fn namespaces(
        &mut self,
        set: NamespaceSet,
        members: &[(String, String)],
    ) -> Result<()> {
        if members.is_empty() || self.elements.known() == set {
            return Ok(());
        }
        self.elements.declare(set, members.iter().map(|(prefix, uri)| (&**prefix, &**uri)));
        self.budget.spend(members.len())
    }

    pub(super) fn namespace(&mut self, prefix: &str, uri: &str) {
        if !self.tag_is_open || self.elements.claim(prefix, uri).is_none() {
            self.dropped = Some("a namespace node comes too late, or conflicts with another");
        }
    }

    #[inline]
    pub(crate) fn attribute(&mut self, name: QName<'_>, value: &str) -> Result<()> {
        self.admit(value)?;
        if self.tag_is_open {
            self.elements.add_attribute(name, value);
        } else if self.wants_item() {
            self.item(value)?;
        } else {
            self.dropped = Some("there is an attribute after children, or outside an element");
        }
        Ok(())
    }

    /// Stops the open element from taking more attributes.
    pub(crate) fn end_attributes(&mut self) -> Result<()> {
        self.close_tag()
    }

    #[inline]
    pub(crate) fn end_element(&mut self) -> Result<()> {
        self.follows_atomic = false;
        if self.tag_is_open {
            self.write_tag(true)?;
        } else {
            match &mut self.sink {
                Sink::Serializer(serializer) => serializer.end_tag(self.elements.name().qualified),
                Sink::Tree(builder) => builder.end_element(),
                Sink::Text(_) | Sink::Items(_) => {}
            }
        }
        self.elements.close();
        Ok(())
    }

    #[inline]
    pub(crate) fn text(&mut self, text: &str, unescaped: bool) -> Result<()> {
        if text.is_empty() {
            self.follows_atomic = false;
            return Ok(());
        }
        self.close_tag()?;
        self.admit(text)?;
        match &mut self.sink {
            Sink::Serializer(serializer) => return serializer.text(text, unescaped),
            Sink::Tree(builder) if unescaped => builder.unescaped_text(text),
            Sink::Tree(builder) => builder.text(text, None),
            Sink::Text(value) if self.elements.depth() == 0 => value.push_str(text),
            Sink::Items(items) if self.elements.depth() == 0 => items.add(text, true),
            Sink::Items(items) => items.text.push_str(text),
            Sink::Text(_) => {}
        }
        Ok(())
    }

    pub(crate) fn comment(&mut self, text: &str) -> Result<()> {
        self.aside(None, text)
    }

    pub(crate) fn processing_instruction(&mut self, target: &str, data: &str) -> Result<()> {
        self.aside(Some(target), data)
    }

    /// A processing instruction if there is a target, and else a comment.
    fn aside(&mut self, target: Option<&str>, text: &str) -> Result<()> {
        self.close_tag()?;
        self.admit(text)?;
        match (&mut self.sink, target) {
            (Sink::Serializer(serializer), _) => serializer.aside(target, text)?,
            (Sink::Tree(builder), Some(target)) => builder.processing_instruction(target, text),
            (Sink::Tree(builder), None) => builder.comment(text),
            (Sink::Items(items), _) if self.elements.depth() == 0 => items.add(text, false),
            (Sink::Items(_), _) => {}
            (Sink::Text(_), _) => self.dropped = Some(ONLY_TEXT),
        }
        Ok(())
    }
}

const ONLY_TEXT: &str = "only text may stand here, but there is another node";

fn add_element(builder: &mut Builder, tag: &Elements, is_empty: bool) {
    for (prefix, uri) in tag.declarations() {
        let atoms = &mut builder.names().atoms;
        let (prefix, uri) = (atoms.intern(prefix), atoms.intern(uri));
        builder.declare(prefix, uri);
    }
    let name = builder.names().intern(tag.name());
    builder.start_element(name);
    for (name, value) in tag.attributes() {
        let (name, value) = (builder.names().intern(name), builder.store(value));
        builder.attribute(name, value);
    }
    if is_empty {
        builder.end_element();
    }
}
