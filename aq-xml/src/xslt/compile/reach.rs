//! Works out how surely each part of a stylesheet runs, so that what would fail there can be
//! reported before any document comes, and what never runs is no error.
//!
//! A *unit* is a template, a mode or a global variable. While a unit is compiled, each use of
//! another is noted with the reach that it has inside its own unit. A unit's reach is then that of
//! the best chain of uses from the start, where a chain is as sure as its weakest link.

use super::syntax::xslt_name;
use std::collections::{HashMap, HashSet};

use super::{Compiler, Element};
use crate::error::Error;
use crate::tree::{ExpandedName, Node, NodeKind};
use crate::xpath::ast::Expr;
use crate::xslt::program::{Unsupported, locate};
use crate::xslt::{Reach, library};

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) enum Unit {
    /// Keys and attribute sets, which are taken to run for some nodes.
    #[default]
    Other,
    Template(usize),
    Mode(usize),
    Global(usize),
}

/// Something that is an error only if it is reached.
struct Deferred {
    unit: Unit,
    found: Unsupported,
    function: Option<ExpandedName>,
}

#[derive(Default)]
pub(super) struct Uses {
    /// The unit that is being compiled.
    pub(super) unit: Unit,
    by_user: HashMap<Unit, Vec<(Unit, Reach)>>,
    deferred: Vec<Deferred>,
    /// The functions that `function-available()` is asked about.
    pub(super) tested: HashSet<ExpandedName>,
    /// Whether `function-available()` is also asked about a name that is not known yet.
    pub(super) tests_computed_name: bool,
    /// The unit of each of the program's `document_calls`.
    pub(super) document_units: Vec<Unit>,
}

impl Uses {
    pub(super) fn add(&mut self, used: Unit, reach: Reach) {
        self.by_user.entry(self.unit).or_default().push((used, reach));
    }
}

/// How surely `element` runs when its parent does, if the parent is no branch.
pub(super) fn within_parent(element: Node<'_>) -> Reach {
    match (element.parent().and_then(xslt_name), xslt_name(element)) {
        (Some("template"), Some("param")) => Reach::Conditional,
        (Some("for-each"), _) | (_, Some("sort")) => Reach::PerNode,
        _ => Reach::Always,
    }
}

/// How surely a branch runs, given what is known of its test.
pub(super) fn of_branch(truth: Option<bool>) -> Reach {
    truth.map_or(Reach::Conditional, |holds| if holds { Reach::Always } else { Reach::Never })
}

impl Compiler {
    /// Places an error that is raised only if `element` is reached, and keeps it for
    /// `Stylesheet::check_supported`.
    pub(super) fn defer(&mut self, element: &Element<'_>, error: Error) -> Error {
        self.defer_call(element, element.context.reach, None, error)
    }

    pub(super) fn defer_call(
        &mut self,
        element: &Element<'_>,
        reach: Reach,
        function: Option<ExpandedName>,
        error: Error,
    ) -> Error {
        let error = locate(error, element.node);
        let is_mistake =
            function.as_ref().is_some_and(|it| it.uri.is_empty() || library::is_complete(&it.uri));
        let found =
            Unsupported { error: error.clone(), reach, is_later: element.is_later(), is_mistake };
        self.uses.deferred.push(Deferred { unit: self.uses.unit, found, function });
        error
    }

    /// Turns each reach within a unit into one within the stylesheet.
    pub(super) fn settle_reach(&mut self) {
        let units = self.reach_of_units();
        let of = |unit| units.get(&unit).copied().unwrap_or(Reach::Never);
        for Deferred { unit, mut found, function } in std::mem::take(&mut self.uses.deferred) {
            found.reach = found.reach.min(of(unit));
            // The answer of function-available() may reach the test through a parameter or a tree.
            let may_be_tested = self.uses.tests_computed_name && !found.is_later;
            let is_guarded = found.reach == Reach::Conditional
                && function.is_some_and(|name| may_be_tested || self.uses.tested.contains(&name));
            if found.reach > Reach::Never && !is_guarded {
                self.program.unsupported.push(found);
            }
        }
        for (call, unit) in self.program.document_calls.iter_mut().zip(&self.uses.document_units) {
            call.reach = call.reach.min(of(*unit));
        }
    }

    fn reach_of_units(&mut self) -> HashMap<Unit, Reach> {
        let mut by_user = std::mem::take(&mut self.uses.by_user);
        for rule in &self.program.rules {
            let used = (Unit::Template(rule.template), Reach::PerNode);
            by_user.entry(Unit::Mode(rule.mode)).or_default().push(used);
        }
        let mut pending = vec![(Unit::Other, Reach::PerNode), (Unit::Mode(0), Reach::PerNode)];
        pending.extend(self.first_template().map(|(it, reach)| (Unit::Template(it), reach)));
        let mut units = HashMap::new();
        while let Some((unit, reach)) = pending.pop() {
            let known = units.entry(unit).or_insert(Reach::Never);
            if reach > *known {
                *known = reach;
                let uses = by_user.get(&unit).into_iter().flatten();
                pending.extend(uses.map(|&(used, inside)| (used, inside.min(reach))));
            }
        }
        units
    }

    /// The template for the root. Failing that, that of the stylesheet's only rule.
    fn first_template(&self) -> Option<(usize, Reach)> {
        let rules = &self.program.rules;
        if let Some(&best) = self.program.modes[0].by_kind[NodeKind::Root as usize].first() {
            let is_root = matches!(rules[best].path.anchor, Expr::Root);
            return is_root.then_some((rules[best].template, Reach::Always));
        }
        let mut templates = rules.iter().filter(|rule| rule.mode == 0).map(|rule| rule.template);
        let first = templates.next()?;
        templates.all(|other| other == first).then_some((first, Reach::OnlyRule))
    }
}
