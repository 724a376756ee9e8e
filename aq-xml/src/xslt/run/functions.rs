//! The functions that XSLT adds to XPath.

use super::Runtime;
use crate::error::{Result, error, excerpt};
use crate::tree::{ExpandedName, Node};
use crate::xpath::ast::Expr;
use crate::xpath::eval::Focus;
use crate::xpath::number::write_integer;
use crate::xpath::object::{Nodes, Object, Text};
use crate::xpath::typed::atomic::Atomic;
use crate::xslt::availability;
use crate::xslt::decimal::Picture;
use crate::xslt::later_picture::LaterPicture;
use crate::xslt::library::Function;
use crate::xslt::program::{self, Call, Prepared};

impl<'a> Runtime<'a> {
    pub(super) fn call_function(
        &mut self,
        call: &'a Call,
        arguments: &'a [Expr],
        at: &Focus<'a>,
    ) -> Result<Object<'a>> {
        Ok(match call.function {
            Function::Current => Object::Nodes(Nodes::One(self.current)),
            Function::Document => {
                let references = arguments[0].object(self, at)?;
                let base = arguments.get(1).map(|base| base.first(self, at)).transpose()?;
                Object::Nodes(self.document(call.place, references, base)?)
            }
            Function::Key => {
                let key = self.key_named(call, &arguments[0], at)?;
                let values = arguments[1].object(self, at)?;
                Object::Nodes(self.key(key, values, at.node.document())?)
            }
            Function::FormatNumber => {
                Object::Text(Text::Owned(self.format_number(call, arguments, at)?))
            }
            Function::GenerateId => {
                let node = arguments[0].first(self, at)?;
                Object::Text(node.map_or(Text::EMPTY, |node| Text::Owned(self.generate_id(node))))
            }
            Function::UnparsedEntityUri => {
                let name = arguments[0].string(self, at)?;
                let uri =
                    at.node.document().extras().and_then(|it| it.unparsed_entities.get(&*name));
                Object::Text(Text::Borrowed(uri.map_or("", String::as_str)))
            }
            Function::Ask(question) => {
                let name = self.name_argument(call, &arguments[0], at)?;
                let asker = self.program.node(call.place);
                availability::answer(self.program, question, &name, asker, call.is_later)?.into()
            }
            Function::NodeSet => {
                let value = arguments[0].object(self, at)?;
                Object::Nodes(self.node_set(value)?)
            }
            Function::ObjectType => {
                Object::Text(Text::Borrowed(match arguments[0].object(self, at)? {
                    Object::Boolean(_) => "boolean",
                    Object::Number(_) | Object::Decimal(_) => "number",
                    Object::Text(_) | Object::Untyped(_) => "string",
                    Object::Nodes(_) => "node-set",
                    Object::Fragment(_) => "RTF",
                }))
            }
            Function::Dates(function) => self.dates(function, arguments, at)?,
            Function::Math(function) => self.math(function, arguments, at)?,
            Function::Sets(function) => self.sets(function, arguments, at)?,
            Function::Strings(function) => self.strings(function, arguments, at)?,
        })
    }

    fn name_argument(
        &mut self,
        call: &Call,
        argument: &'a Expr,
        at: &Focus<'a>,
    ) -> Result<ExpandedName> {
        program::expand(&argument.string(self, at)?, self.program.node(call.place))
    }

    fn key_named(&mut self, call: &Call, argument: &'a Expr, at: &Focus<'a>) -> Result<usize> {
        if let Prepared::Key(key) = call.prepared {
            return Ok(key);
        }
        let name = self.name_argument(call, argument, at)?;
        let key = self.program.key_names.get(&name).copied();
        key.ok_or_else(|| error!(Evaluation, "there is no key named `{}`", excerpt(&name.local)))
    }

    fn format_number(
        &mut self,
        call: &Call,
        arguments: &'a [Expr],
        at: &Focus<'a>,
    ) -> Result<String> {
        let value = match call.is_later {
            true => Atomic::of(arguments[0].object(self, at)?, "", &self.budget)?,
            false => Some(Atomic::Double(arguments[0].number(self, at)?)),
        };
        let double = || value.as_ref().map_or(f64::NAN, Atomic::to_double);
        let text = match &call.prepared {
            Prepared::Picture(picture) => picture.format(double()),
            Prepared::LaterPicture(picture) => picture.format(value),
            _ => {
                let picture = arguments[1].string(self, at)?;
                let name =
                    arguments.get(2).map(|it| self.name_argument(call, it, at)).transpose()?;
                let symbols = match name {
                    None => &self.program.default_decimal_format,
                    Some(name) => self.program.decimal_formats.get(&name).ok_or_else(|| {
                        error!(
                            Evaluation,
                            "there is no decimal format named `{}`",
                            excerpt(&name.local)
                        )
                    })?,
                };
                match call.is_later {
                    true => LaterPicture::parse(&picture, symbols)?.format(value),
                    false => Picture::parse(&picture, symbols)?.format(double()),
                }
            }
        };
        self.budget.check_output(text.len()).map(|()| text)
    }

    /// The same input gives the same IDs in every run: documents are numbered as they are met.
    fn generate_id(&mut self, node: Node<'a>) -> String {
        let (index, namespace) = node.index();
        let mut id = String::with_capacity(24);
        id.push_str("id");
        write_integer(index.into(), &mut id);
        if namespace != 0 {
            id.push('n');
            write_integer(namespace.into(), &mut id);
        }
        if !std::ptr::eq(node.document(), self.source) {
            let next = self.document_numbers.len();
            id.push('d');
            let number = self.document_numbers.entry(node.document().serial()).or_insert(next);
            write_integer(*number as u64, &mut id);
        }
        id
    }
}
