//! `xsl:sort`.

use std::cmp::Ordering;

use super::Runtime;
use crate::budget::Charge;
use crate::error::Result;
use crate::tree::Node;
use crate::xpath::eval::Focus;
use crate::xpath::object::Text;
use crate::xpath::typed::atomic::Atomic;
use crate::xslt::collation::Collation;
use crate::xslt::program::Sort;

enum Key<'a> {
    Empty,
    Number(f64),
    Text(Text<'a>),
}

/// One sort key for every node, as runs of integers that compare in the wanted order.
struct Column {
    weights: Vec<u32>,
    /// Where each node's run starts, and where the last one ends.
    bounds: Vec<usize>,
    is_descending: bool,
}

impl Column {
    #[inline]
    fn compare(&self, a: usize, b: usize) -> Ordering {
        let key = |index: usize| &self.weights[self.bounds[index]..self.bounds[index + 1]];
        if self.is_descending { key(b).cmp(key(a)) } else { key(a).cmp(key(b)) }
    }
}

/// A key that orders numbers by value, with NaN before all others.
fn number_key(value: f64) -> [u32; 2] {
    // Adding zero turns -0 into 0.
    let bits = (value + 0.0).to_bits();
    let ordered = match value {
        _ if value.is_nan() => 0,
        _ if value < 0.0 => !bits,
        _ => bits | 1 << 63,
    };
    [(ordered >> 32) as u32, (ordered & 0xFFFF_FFFF) as u32]
}

impl<'a> Runtime<'a> {
    #[inline(never)]
    pub(super) fn sorted(
        &mut self,
        nodes: &[Node<'a>],
        sorts: &'a [Sort],
        at: &Focus<'a>,
    ) -> Result<Vec<Node<'a>>> {
        let mut memory = self.budget.charge(0)?;
        let mut columns = Vec::with_capacity(sorts.len());
        for sort in sorts {
            let column = self.column(nodes, sort, at, &mut memory);
            columns.push(column.map_err(|error| self.locate(error, sort.place))?);
        }
        let mut order: Vec<usize> = (0..nodes.len()).collect();
        order.sort_by(|&a, &b| {
            let mut outcomes = columns.iter().map(|column| column.compare(a, b));
            outcomes.find(|outcome| outcome.is_ne()).unwrap_or(Ordering::Equal)
        });
        Ok(order.into_iter().map(|index| nodes[index]).collect())
    }

    fn column(
        &mut self,
        nodes: &[Node<'a>],
        sort: &'a Sort,
        at: &Focus<'a>,
        memory: &mut Charge,
    ) -> Result<Column> {
        let data_type = self.choice(&sort.data_type, ["text", "number"], at)?;
        let is_numeric = data_type == Some(true);
        let is_descending =
            self.choice(&sort.order, ["ascending", "descending"], at)? == Some(true);
        let upper_first = self.choice(&sort.case_order, ["lower-first", "upper-first"], at)?;
        let lang = self.optional_text(&sort.lang, at)?;
        let mut collation =
            Collation::new(lang.as_deref().unwrap_or(""), upper_first == Some(true));
        // XSLT 2.0 sorts by code points unless a language's order is asked for.
        let by_code_points = sort.is_later && lang.is_none() && upper_first.is_none();
        let mut weights = Vec::with_capacity(nodes.len() * if is_numeric { 2 } else { 24 });
        let mut bounds = Vec::with_capacity(nodes.len() + 1);
        bounds.push(0);
        let current = self.current;
        for item in Focus::over(nodes) {
            self.current = item.node;
            let key = match sort.is_later {
                true => self.typed_key(sort, data_type, &item)?,
                false if is_numeric => Key::Number(sort.key.number(self, &item)?),
                false => Key::Text(sort.key.string(self, &item)?),
            };
            // A key that is there has a first weight, so that an empty one sorts before it.
            weights.extend((sort.is_later && !matches!(key, Key::Empty)).then_some(0));
            let length = match key {
                Key::Empty => 0,
                Key::Number(value) => {
                    weights.extend(number_key(value));
                    0
                }
                Key::Text(text) => {
                    // A character has three weights.
                    self.budget.raise(memory, 3 * size_of::<u32>() * text.len())?;
                    if by_code_points {
                        weights.extend(text.chars().map(u32::from));
                    } else {
                        collation.append_key(&text, &mut weights);
                    }
                    text.len()
                }
            };
            self.budget.raise(memory, 2 * size_of::<usize>())?;
            self.budget.spend(4 + length)?;
            bounds.push(weights.len());
        }
        self.current = current;
        Ok(Column { weights, bounds, is_descending })
    }

    /// In XSLT 2.0 a key keeps its own type, unless `data-type` says whether it is a number.
    fn typed_key(
        &mut self,
        sort: &'a Sort,
        is_numeric: Option<bool>,
        at: &Focus<'a>,
    ) -> Result<Key<'a>> {
        let value = sort.key.object(self, at)?;
        Ok(match (Atomic::of(value, "a sort key", &self.budget)?, is_numeric) {
            (None, None) => Key::Empty,
            (key, Some(true)) => Key::Number(key.map_or(f64::NAN, |key| key.to_double())),
            (Some(key @ (Atomic::Decimal(_) | Atomic::Double(_))), None) => {
                Key::Number(key.to_double())
            }
            (key, _) => Key::Text(key.map_or(Text::EMPTY, Atomic::into_text)),
        })
    }
}
