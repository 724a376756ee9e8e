//! Location paths, predicates and unions.

use super::ast::{Expr, Path, Predicate, Step, Walk};
use super::eval::{Environment, Focus, release};
use super::number;
use super::object::{Nodes, Object, put_in_order};
use crate::error::Result;
use crate::tree::{Axis, Node};

/// Repeats are dropped from a step's result whenever it has doubled, beyond this many nodes.
const REPEATS_TOLERATED: usize = 4096;

impl Expr {
    /// The first node in document order.
    #[inline]
    pub(crate) fn first<'a>(
        &'a self,
        env: &mut impl Environment<'a>,
        at: &Focus<'a>,
    ) -> Result<Option<Node<'a>>> {
        self.find(Walk::DocumentOrder, env, at)
    }

    /// The node that comes first in the order `wanted`.
    #[inline]
    pub(super) fn find<'a>(
        &'a self,
        wanted: Walk,
        env: &mut impl Environment<'a>,
        at: &Focus<'a>,
    ) -> Result<Option<Node<'a>>> {
        let mut first = None;
        self.visit_nodes(wanted, env, at, |node| {
            first = Some(node);
            Ok(false)
        })?;
        Ok(first)
    }

    /// Passes `visit` the nodes in the order `wanted` until it returns false, building no set if
    /// that can be avoided.
    pub(super) fn visit_nodes<'a>(
        &'a self,
        wanted: Walk,
        env: &mut impl Environment<'a>,
        at: &Focus<'a>,
        mut visit: impl FnMut(Node<'a>) -> Result<bool>,
    ) -> Result<()> {
        if let Self::ContextNode = self {
            return visit(at.node).map(drop);
        }
        if let Self::Path(path) = self
            && let Some(start) = path.walk_start(wanted, at)
        {
            return descend(&path.steps, start, env, &mut visit).map(drop);
        }
        let nodes = self.nodes(env, at)?;
        for &node in nodes.iter() {
            env.budget().spend(1)?;
            if !visit(node)? {
                break;
            }
        }
        release(nodes, env);
        Ok(())
    }

    /// Appends the nodes to `out`, in document order.
    pub(crate) fn append_nodes<'a>(
        &'a self,
        env: &mut impl Environment<'a>,
        at: &Focus<'a>,
        out: &mut Vec<Node<'a>>,
    ) -> Result<()> {
        match self {
            Self::Path(path) => return path.append_nodes(env, at, out),
            Self::Union(operands) => {
                let start = out.len();
                let mut repeats = Repeats::starting_at(start);
                for operand in operands {
                    operand.append_nodes(env, at, out)?;
                    repeats.bound(out, env)?;
                }
                put_in_order(out, start);
            }
            _ => {
                let nodes = self.nodes(env, at)?;
                env.budget().spend(nodes.len())?;
                out.extend_from_slice(&nodes);
                release(nodes, env);
            }
        }
        Ok(())
    }
}

/// Keeps a list that is filled from overlapping sources in proportion to its distinct nodes.
struct Repeats {
    start: usize,
    threshold: usize,
}

impl Repeats {
    fn starting_at(start: usize) -> Self {
        Self { start, threshold: start + REPEATS_TOLERATED }
    }

    #[inline]
    fn bound<'a>(&mut self, nodes: &mut Vec<Node<'a>>, env: &impl Environment<'a>) -> Result<()> {
        if nodes.len() > self.threshold {
            env.budget().spend(nodes.len() - self.start)?;
            put_in_order(nodes, self.start);
            self.threshold = 2 * nodes.len() - self.start + REPEATS_TOLERATED;
        }
        Ok(())
    }
}

impl Path {
    /// The one node that the path starts from, if a depth-first walk from it will do.
    #[inline]
    fn walk_start<'a>(&self, wanted: Walk, at: &Focus<'a>) -> Option<Node<'a>> {
        match self.start {
            Expr::ContextNode if self.walk >= wanted => Some(at.node),
            Expr::Root if self.walk >= wanted => Some(at.node.document().root()),
            _ => None,
        }
    }

    fn append_nodes<'a>(
        &'a self,
        env: &mut impl Environment<'a>,
        at: &Focus<'a>,
        out: &mut Vec<Node<'a>>,
    ) -> Result<()> {
        if let Some(start) = self.walk_start(Walk::DocumentOrder, at) {
            let mut push = |node| {
                out.push(node);
                Ok(true)
            };
            return descend(&self.steps, start, env, &mut push).map(drop);
        }
        let mut nodes = self.start.nodes(env, at)?;
        match self.steps.split_last() {
            Some((last, earlier)) => {
                for step in earlier {
                    let mut next = env.new_list();
                    step.append_from_all(&nodes, env, &mut next)?;
                    release(std::mem::replace(&mut nodes, Nodes::Owned(next)), env);
                }
                last.append_from_all(&nodes, env, out)?;
            }
            None => {
                env.budget().spend(nodes.len())?;
                out.extend_from_slice(&nodes);
            }
        }
        release(nodes, env);
        Ok(())
    }
}

/// Follows `steps`, which have only conditions, depth first. Returns false once `visit` has.
fn descend<'a, E: Environment<'a>>(
    steps: &'a [Step],
    from: Node<'a>,
    env: &mut E,
    visit: &mut impl FnMut(Node<'a>) -> Result<bool>,
) -> Result<bool> {
    let Some((step, rest)) = steps.split_first() else { return visit(from) };
    let mut goes_on = true;
    let seen = from.walk(step.axis, &step.test, |node| {
        if step.conditions_hold(node, env)? {
            goes_on = if rest.is_empty() { visit(node)? } else { descend(rest, node, env, visit)? };
        }
        Ok(goes_on)
    })?;
    env.budget().spend(seen)?;
    Ok(goes_on)
}

impl Step {
    #[inline]
    pub(crate) fn conditions_hold<'a>(
        &'a self,
        node: Node<'a>,
        env: &mut impl Environment<'a>,
    ) -> Result<bool> {
        for condition in &self.conditions {
            env.budget().spend(1)?;
            if !condition.boolean(env, &Focus::on(node))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn append_from_all<'a>(
        &'a self,
        sources: &[Node<'a>],
        env: &mut impl Environment<'a>,
        out: &mut Vec<Node<'a>>,
    ) -> Result<()> {
        let start = out.len();
        let mut repeats = Repeats::starting_at(start);
        let mut previous: Option<Node<'a>> = None;
        for index in 0..sources.len() {
            // Going against the axis meets first the sources that cover the others.
            let source =
                sources[if self.axis.is_reverse() { sources.len() - 1 - index } else { index }];
            if !previous.is_some_and(|previous| self.covers(previous, source)) {
                self.append_from(source, env, out)?;
                repeats.bound(out, env)?;
                previous = Some(source);
            }
        }
        if sources.len() > 1 {
            put_in_order(out, start);
        }
        Ok(())
    }

    /// Whether this step finds nothing from `later` that it did not find from `earlier`, the
    /// source that was taken before it.
    #[inline]
    fn covers(&self, earlier: Node<'_>, later: Node<'_>) -> bool {
        self.predicates.is_empty()
            && match self.axis {
                Axis::Descendant | Axis::DescendantOrSelf => earlier.contains(later),
                Axis::Following => earlier.ends_before(later),
                Axis::Preceding => std::ptr::eq(earlier.document(), later.document()),
                Axis::FollowingSibling | Axis::PrecedingSibling => {
                    earlier.parent().is_some_and(|parent| {
                        later.parent() == Some(parent) && parent.contains(earlier)
                    })
                }
                _ => false,
            }
    }

    /// Appends the nodes that this step selects from one node, in document order.
    pub(crate) fn append_from<'a>(
        &'a self,
        source: Node<'a>,
        env: &mut impl Environment<'a>,
        out: &mut Vec<Node<'a>>,
    ) -> Result<()> {
        let start = out.len();
        // `following-sibling::a[1]` need not look past the first.
        let wanted = match self.predicates.first() {
            Some(Predicate::Constant(Expr::Number(position))) => number::to_index(*position),
            _ => usize::MAX,
        };
        let seen = source.walk(self.axis, &self.test, |node| {
            if self.conditions_hold(node, env)? {
                out.push(node);
            }
            Ok(out.len() - start < wanted)
        })?;
        env.budget().spend(seen)?;
        for predicate in &self.predicates {
            predicate.retain(out, start, env)?;
        }
        if self.axis.is_reverse() {
            out[start..].reverse();
        }
        Ok(())
    }
}

/// What a predicate that is the same for every node keeps.
enum Kept<'a> {
    All,
    Only(Option<Node<'a>>),
}

fn kept_by_constant<'a>(
    constant: &'a Expr,
    nodes: &[Node<'a>],
    env: &mut impl Environment<'a>,
) -> Result<Kept<'a>> {
    let Some(at) = Focus::over(nodes).next() else { return Ok(Kept::Only(None)) };
    Ok(match constant.object(env, &at)?.decimal_as_double() {
        Object::Number(position) => {
            let index = number::to_index(position);
            let index = index.checked_sub(1).filter(|_| index as f64 == position);
            Kept::Only(index.and_then(|index| nodes.get(index).copied()))
        }
        other if other.to_boolean() => Kept::All,
        _ => Kept::Only(None),
    })
}

impl Predicate {
    /// Keeps, of the nodes from `start` on, those that pass.
    fn retain<'a>(
        &'a self,
        nodes: &mut Vec<Node<'a>>,
        start: usize,
        env: &mut impl Environment<'a>,
    ) -> Result<()> {
        if let Self::Constant(constant) = self {
            if let Kept::Only(node) = kept_by_constant(constant, &nodes[start..], env)? {
                nodes.truncate(start);
                nodes.extend(node);
            }
            return Ok(());
        }
        let size = nodes.len() - start;
        let mut end = start;
        for position in 1..=size {
            let at = Focus { node: nodes[start + position - 1], position, size };
            env.budget().spend(1)?;
            let passes = match self {
                Self::Condition(condition) => condition.boolean(env, &at)?,
                Self::Positional(test) | Self::Constant(test) => {
                    match test.object(env, &at)?.decimal_as_double() {
                        Object::Number(wanted) => wanted == position as f64,
                        other => other.to_boolean(),
                    }
                }
            };
            nodes[end] = at.node;
            end += usize::from(passes);
        }
        nodes.truncate(end);
        Ok(())
    }
}

pub(super) fn filter<'a>(
    source: &'a Expr,
    predicates: &'a [Predicate],
    env: &mut impl Environment<'a>,
    at: &Focus<'a>,
) -> Result<Nodes<'a>> {
    let mut nodes = source.nodes(env, at)?;
    for predicate in predicates {
        if let Predicate::Constant(constant) = predicate {
            // A shared set is not copied, so `key(…)[1]` takes constant time.
            if let Kept::Only(node) = kept_by_constant(constant, &nodes, env)? {
                release(std::mem::replace(&mut nodes, node.into()), env);
            }
        } else {
            let mut list = nodes.into_vec();
            predicate.retain(&mut list, 0, env)?;
            nodes = Nodes::Owned(list);
        }
    }
    Ok(nodes)
}
