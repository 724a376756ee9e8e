//! Matches nodes against patterns, from the last step backwards.

use super::Runtime;
use crate::error::{Error, Result};
use crate::tree::{Axis, Node, NodeKind};
use crate::xpath::ast::{Expr, Step};
use crate::xpath::eval::Focus;
use crate::xpath::object::Nodes;
use crate::xpath::typed;
use crate::xslt::program::{PathPattern, Pattern, Place};

impl<'a> Runtime<'a> {
    #[inline]
    pub(super) fn matches(&mut self, pattern: &'a Pattern, node: Node<'a>) -> Result<bool> {
        let (current, mut matches) = (self.current, false);
        // In XSLT 2.0, current() in a pattern is the node that is being matched.
        if self.program.is_later {
            self.current = node;
        }
        for path in pattern {
            matches = matches || self.path_matches(path, node)?;
        }
        self.current = current;
        Ok(matches)
    }

    /// From XSLT 2.0 on, a pattern whose predicate fails for a node does not match that node. An
    /// error that has a place already comes from a variable or a key, and stands.
    #[cold]
    pub(super) fn pattern_failed(&mut self, error: Error, place: Place) -> Result<bool> {
        if self.program.is_later && typed::is_type_error(&error) && error.line().is_none() {
            self.warn(place, format_args!("the pattern does not match: {}", error.message()));
            return Ok(false);
        }
        Err(self.locate(error, place))
    }

    #[inline]
    pub(super) fn path_matches(&mut self, path: &'a PathPattern, node: Node<'a>) -> Result<bool> {
        self.budget.spend(1)?;
        let last = path.segments.len() - 1;
        let Some(mut above) = self.match_segment(path, last, node)? else { return Ok(false) };
        // The nearest ancestor that matches leaves the most room for the segments before it, so
        // there is no need to backtrack.
        'segments: for segment in (0..last).rev() {
            for candidate in above.ancestors_or_self() {
                self.budget.spend(1)?;
                if let Some(next) = self.match_segment(path, segment, candidate)? {
                    above = next;
                    continue 'segments;
                }
            }
            return Ok(false);
        }
        Ok(true)
    }

    /// If the segment's steps lead to `node`, the node that they start from.
    #[inline]
    fn match_segment(
        &mut self,
        path: &'a PathPattern,
        segment: usize,
        mut node: Node<'a>,
    ) -> Result<Option<Node<'a>>> {
        for step in path.segments[segment].iter().rev() {
            let is_on_axis = match node.kind() {
                NodeKind::Namespace => false,
                kind => (kind == NodeKind::Attribute) == (step.axis == Axis::Attribute),
            };
            let Some(parent) = node.parent().filter(|_| is_on_axis && step.test.accepts(node))
            else {
                return Ok(None);
            };
            let passes = if step.predicates.is_empty() {
                step.conditions_hold(node, self)?
            } else {
                self.selected_by(step, parent, path.is_stable)?.binary_search(&node).is_ok()
            };
            if !passes {
                return Ok(None);
            }
            node = parent;
        }
        let is_anchored = segment > 0
            || match &path.anchor {
                Expr::ContextNode => true,
                Expr::Root => node.kind() == NodeKind::Root,
                anchor => anchor.nodes(self, &Focus::on(node))?.binary_search(&node).is_ok(),
            };
        Ok(is_anchored.then_some(node))
    }

    /// What `step` selects from `parent`. Finding that anew for each child would be quadratic.
    #[inline(never)]
    fn selected_by(
        &mut self,
        step: &'a Step,
        parent: Node<'a>,
        is_stable: bool,
    ) -> Result<Nodes<'a>> {
        let key = (std::ptr::from_ref(step).addr(), parent);
        if let Some(nodes) = self.sibling_matches.get(&key) {
            return Ok(nodes.clone());
        }
        let mut selected = Vec::new();
        step.append_from(parent, self, &mut selected)?;
        let selected = Nodes::Owned(selected).share(&self.budget)?;
        if is_stable {
            self.remember(2 * size_of_val(&(key, &selected)))?;
            self.sibling_matches.insert(key, selected.clone());
        }
        Ok(selected)
    }
}
