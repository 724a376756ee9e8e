//! `xsl:sort`.

use std::cmp::Ordering;

use super::Runtime;
use crate::budget::Charge;
use crate::error::Result;
use crate::tree::Node;
use crate::xpath::eval::Focus;
use crate::xslt::collation::Collation;
use crate::xslt::program::Sort;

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
        let is_numeric = self.choice(&sort.data_type, ["text", "number"], at)? == Some(true);
        let is_descending =
            self.choice(&sort.order, ["ascending", "descending"], at)? == Some(true);
        let upper_first = self.choice(&sort.case_order, ["lower-first", "upper-first"], at)?;
        let lang = self.optional_text(&sort.lang, at)?;
        let mut collation =
            Collation::new(lang.as_deref().unwrap_or(""), upper_first == Some(true));
        let mut weights = Vec::with_capacity(nodes.len() * if is_numeric { 2 } else { 24 });
        let mut bounds = Vec::with_capacity(nodes.len() + 1);
        bounds.push(0);
        let current = self.current;
        for item in Focus::over(nodes) {
            self.current = item.node;
            let length = if is_numeric {
                weights.extend(number_key(sort.key.number(self, &item)?));
                0
            } else {
                let text = sort.key.string(self, &item)?;
                // A character has three weights.
                self.budget.raise(memory, 3 * size_of::<u32>() * text.len())?;
                collation.append_key(&text, &mut weights);
                text.len()
            };
            self.budget.raise(memory, 2 * size_of::<usize>())?;
            self.budget.spend(4 + length)?;
            bounds.push(weights.len());
        }
        self.current = current;
        Ok(Column { weights, bounds, is_descending })
    }
}
