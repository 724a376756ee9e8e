//! Builds a tree from events in document order.

use super::{
    Atom, Declaration, Document, Extras, Names, NodeKind, QName, Record, Span, narrow, next_serial,
    tag,
};

pub(crate) struct Builder {
    document: Document,
    /// The innermost element that is still open, or the root.
    open: u32,
    /// The scope that the next element gets.
    scope: u32,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self::starting_with(String::new(), Names::default(), Vec::new())
    }

    /// Starts with a copy of `source` as the text buffer, so that most values need no copy of
    /// their own.
    pub(crate) fn for_source(name: &str, source: &str) -> Self {
        let mut text = String::with_capacity(source.len() + source.len() / 8);
        text.push_str(source);
        let records = Vec::with_capacity(source.len() / 10 + 2);
        let mut builder = Self::starting_with(text, Names::with_capacity(48), records);
        builder.document.name = name.to_owned();
        builder
    }

    fn starting_with(text: String, names: Names, mut records: Vec<Record>) -> Self {
        let content = Span { start: 1, end: 1 };
        records.push(Record { tag: tag(NodeKind::Root, 0), name: 0, parent: 0, content, scope: 0 });
        let document = Document {
            serial: next_serial(),
            name: String::new(),
            records,
            text,
            names,
            declarations: Vec::new(),
            extras: None,
        };
        Self { document, open: 0, scope: 0 }
    }

    #[inline]
    pub(crate) fn names(&mut self) -> &mut Names {
        &mut self.document.names
    }

    pub(crate) fn extras(&mut self) -> &mut Extras {
        self.document.extras.get_or_insert_default()
    }

    /// The index that the next node gets.
    #[inline]
    pub(crate) fn next_id(&self) -> u32 {
        narrow(self.document.records.len())
    }

    pub(crate) fn size(&self) -> usize {
        self.document.size()
    }

    #[inline]
    pub(crate) fn store(&mut self, text: &str) -> Span {
        Span::append(&mut self.document.text, text)
    }

    #[inline]
    fn push(&mut self, kind: NodeKind, name: Option<u32>, content: Span) {
        let expanded = name.map_or(0, |name| self.document.names.entry(name).expanded);
        self.document.records.push(Record {
            tag: tag(kind, expanded),
            name: name.unwrap_or(0),
            parent: self.open,
            content,
            scope: self.scope,
        });
    }

    /// Declares a namespace on the element that starts next.
    pub(crate) fn declare(&mut self, prefix: Atom, uri: Atom) {
        self.document.declarations.push(Declaration { prefix, uri, outer: self.scope });
        self.scope = narrow(self.document.declarations.len());
    }

    #[inline]
    pub(crate) fn start_element(&mut self, name: u32) {
        let id = self.next_id();
        self.push(NodeKind::Element, Some(name), Span { start: id + 1, end: id + 1 });
        self.open = id;
    }

    /// Adds an attribute to the element that has just started.
    #[inline]
    pub(crate) fn attribute(&mut self, name: u32, value: Span) {
        self.push(NodeKind::Attribute, Some(name), value);
        self.document.records[self.open as usize].content.start += 1;
    }

    /// Makes `id` an ID of the open element, unless an earlier one has it.
    pub(crate) fn identify(&mut self, id: &str) {
        let element = self.open;
        self.extras().ids.entry(id.into()).or_insert(element);
    }

    #[inline]
    pub(crate) fn end_element(&mut self) {
        let end = self.next_id();
        let record = &mut self.document.records[self.open as usize];
        record.content.end = end;
        self.open = record.parent;
        self.scope = self.document.record(self.open).scope;
    }

    /// Adds text, joining it to any just before. `stored` is its place if the buffer has it.
    #[inline]
    pub(crate) fn text(&mut self, text: &str, stored: Option<Span>) {
        let Document { records, text: buffer, .. } = &mut self.document;
        match records.last_mut() {
            _ if text.is_empty() => {}
            Some(last) if last.tag == tag(NodeKind::Text, 0) && last.parent == self.open => {
                if last.content.end as usize != buffer.len() {
                    let start = narrow(buffer.len());
                    buffer.extend_from_within(last.content.range());
                    last.content.start = start;
                }
                last.content.end = Span::append(buffer, text).end;
            }
            _ => {
                let content = stored.unwrap_or_else(|| self.store(text));
                self.push(NodeKind::Text, None, content);
            }
        }
    }

    /// Adds text that is written without escaping when it is copied to the output.
    pub(crate) fn unescaped_text(&mut self, text: &str) {
        self.text(text, None);
        let end = self.document.text.len();
        self.extras().unescaped.push(Span::new(end - text.len(), end));
    }

    pub(crate) fn comment(&mut self, text: &str) {
        let content = self.store(text);
        self.push(NodeKind::Comment, None, content);
    }

    pub(crate) fn processing_instruction(&mut self, target: &str, data: &str) {
        let name = self.names().intern(QName::new(target, ""));
        let content = self.store(data);
        self.push(NodeKind::ProcessingInstruction, Some(name), content);
    }

    pub(crate) fn finish(mut self) -> Document {
        self.document.records[0].content.end = self.next_id();
        self.document
    }
}
