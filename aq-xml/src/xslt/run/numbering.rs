//! `xsl:number`: finds the numbers of a node.

use super::Runtime;
use crate::error::{Result, excerpt};
use crate::tree::Node;
use crate::xpath::eval::Focus;
use crate::xpath::number;
use crate::xpath::object::Object;
use crate::xpath::typed::atomic::Atomic;
use crate::xpath::typed::type_error;
use crate::xslt::compile::check_number_format;
use crate::xslt::numerals::Format;
use crate::xslt::program::{Level, Numbering};

impl<'a> Runtime<'a> {
    #[inline(never)]
    pub(super) fn number(&mut self, numbering: &'a Numbering, at: &Focus<'a>) -> Result<()> {
        let numbers = match &numbering.value {
            Some(value) if numbering.is_later => {
                let value = value.object(self, at)?;
                self.given_numbers(value)?
            }
            Some(value) => {
                let value = value.number(self, at)?;
                if !(0.0..number::EXACT_LIMIT).contains(&number::round(value)) {
                    return self.out.text(&number::to_string(value), false);
                }
                vec![number::to_integer(number::round(value))]
            }
            None => self.place_of(numbering, at.node)?,
        };
        if numbers.is_empty() && !numbering.is_later {
            return Ok(());
        }
        let picture = self.optional_text(&numbering.format, at)?;
        if numbering.is_later {
            check_number_format(picture.as_deref().unwrap_or(""))?;
        }
        let lang = self.optional_text(&numbering.lang, at)?;
        let separator = self.optional_text(&numbering.grouping_separator, at)?;
        let size = self.optional_text(&numbering.grouping_size, at)?;
        let format = Format {
            picture: picture.as_deref().unwrap_or("1"),
            lang: lang.as_deref().unwrap_or(""),
            is_alphabetic: self.choice(
                &numbering.letter_value,
                ["traditional", "alphabetic"],
                at,
            )?,
            grouping: (
                size.map_or(0, |size| number::to_index(number::parse(&size))),
                separator.as_deref().unwrap_or(""),
            ),
        };
        self.budget
            .check_output((format.picture.len() + 20).saturating_mul(format.grouping.1.len()))?;
        format.write(&numbers, |piece| self.out.text(piece, false))
    }

    /// XSLT 2.0 writes every item of `value`, and fails on one that is no number.
    fn given_numbers(&self, value: Object<'a>) -> Result<Vec<u64>> {
        let items: Vec<Atomic<'a>> = match value {
            Object::Nodes(nodes) => nodes
                .iter()
                .map(|&node| Atomic::of_node(node, &self.budget))
                .collect::<Result<_>>()?,
            other => Atomic::of(other, "", &self.budget)?.into_iter().collect(),
        };
        let whole = |item: Atomic<'a>| match number::round(item.to_double()) {
            whole if (0.0..number::EXACT_LIMIT).contains(&whole) => Ok(number::to_integer(whole)),
            _ => {
                let problem = format!("xsl:number cannot write `{}`", excerpt(&item.into_text()));
                Err(type_error(problem, "use xsl:value-of"))
            }
        };
        items.into_iter().map(whole).collect()
    }

    /// From XSLT 2.0 on, the node that `from` matches can itself be counted.
    fn place_of(&mut self, numbering: &'a Numbering, node: Node<'a>) -> Result<Vec<u64>> {
        if numbering.level == Level::Any {
            let count = self.count_back(numbering, node, node)?;
            return Ok(if count == 0 && numbering.is_later { Vec::new() } else { vec![count] });
        }
        let mut numbers = Vec::new();
        for ancestor in node.ancestors_or_self() {
            let may_bound =
                ancestor != node || numbering.level == Level::Multiple || numbering.is_later;
            let is_last = may_bound && self.is_boundary(numbering, ancestor)?;
            if is_last && !numbering.is_later {
                break;
            }
            if self.is_counted(numbering, ancestor, node)? {
                numbers.push(self.count_back(numbering, ancestor, node)?);
                if numbering.level == Level::Single {
                    break;
                }
            }
            if is_last {
                break;
            }
        }
        numbers.reverse();
        Ok(numbers)
    }

    fn is_boundary(&mut self, numbering: &'a Numbering, node: Node<'a>) -> Result<bool> {
        numbering.from.as_ref().map_or(Ok(false), |from| self.matches(from, node))
    }

    fn is_counted(
        &mut self,
        numbering: &'a Numbering,
        node: Node<'a>,
        model: Node<'a>,
    ) -> Result<bool> {
        self.budget.spend(1)?;
        match &numbering.count {
            Some(count) => self.matches(count, node),
            None => Ok(node.is_like(model)),
        }
    }

    /// Counts `start` and the nodes before it. Going back only as far as a node that has been
    /// numbered keeps the numbering of a whole list linear.
    fn count_back(
        &mut self,
        numbering: &'a Numbering,
        start: Node<'a>,
        model: Node<'a>,
    ) -> Result<u64> {
        let is_any = numbering.level == Level::Any;
        let mut patterns = numbering.count.iter().chain(&numbering.from).flatten();
        let is_stable = patterns.all(|path| path.is_stable);
        let address = std::ptr::from_ref(numbering).addr();
        let (mut count, mut next) = (0, Some(start));
        while let Some(node) = next {
            if is_any && self.is_boundary(numbering, node)? {
                count += u64::from(
                    (node == start || numbering.is_later)
                        && self.is_counted(numbering, node, model)?,
                );
                break;
            }
            let is_counted = self.is_counted(numbering, node, model)?;
            if (is_counted || numbering.count.is_some())
                && let Some(known) = self.counts.get(&(address, node))
            {
                count += known;
                break;
            }
            count += u64::from(is_counted);
            next = if is_any { node.previous_in_document() } else { node.previous_sibling() };
        }
        if is_stable && self.counts.insert((address, start), count).is_none() {
            self.remember(2 * size_of_val(&(address, start, count)))?;
        }
        Ok(count)
    }
}
