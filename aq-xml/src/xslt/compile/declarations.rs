//! Top-level elements that hold expressions: templates, variables, keys and attribute sets.

use std::collections::hash_map::{Entry, HashMap};

use super::modules::TopLevel;
use super::reach::Unit;
use super::syntax::{Child, qualified_name};
use super::{Compiler, Element, index_of, later};
use crate::error::Result;
use crate::tree::{Axis, Document, ExpandedName, NodeKind, NodeTest};
use crate::xpath::ast::Expr;
use crate::xpath::number;
use crate::xslt::program::{
    Argument, AttributeSet, Global, KeyDefinition, Mode, PathPattern, Place, Precedence, Rule,
    Template,
};

/// A top-level element with its import precedence.
pub(super) type Declaration<'d> = (Element<'d>, Precedence);

/// For each name, the declaration with the highest precedence, by its index in a list.
type Winners = HashMap<ExpandedName, usize>;

impl Compiler {
    pub(super) fn declarations(&mut self, modules: &[Document], all: &[TopLevel]) -> Result<()> {
        let (mut templates, mut variables, mut keys, mut sets) = (vec![], vec![], vec![], vec![]);
        let mut properties = Vec::new();
        let mut stylesheets: HashMap<Place, Element<'_>> = HashMap::new();
        for &TopLevel { place, is_whole_stylesheet, precedence } in all {
            let node = modules[place.module].node(place.node);
            let Some(parent) = node.parent().filter(|_| !is_whole_stylesheet) else {
                templates.push((Element::outermost(node, place.module)?, precedence));
                continue;
            };
            let outer = Place { node: parent.index().0, ..place };
            let stylesheet = match stylesheets.entry(outer) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(Element::outermost(parent, place.module)?),
            };
            let element = Element::within(node, &stylesheet.context)?;
            self.program.is_later |= stylesheet.is_later() || element.is_later();
            let list = match element.xslt_name() {
                Some("template") => &mut templates,
                Some("variable" | "param") => &mut variables,
                Some("key") => &mut keys,
                Some("attribute-set") => &mut sets,
                Some(
                    "output" | "strip-space" | "preserve-space" | "decimal-format"
                    | "namespace-alias",
                ) => &mut properties,
                None if node.namespace_uri().is_some() => continue,
                // These do nothing until they are used, which is refused.
                Some("character-map") if element.is_later() => continue,
                Some("function") if element.is_later() => {
                    self.program.declared_functions.insert(element.name()?);
                    continue;
                }
                _ if element.ignores_faults() => continue,
                _ => return Err(element.misplaced()),
            };
            element.check_attributes()?;
            self.account(64)?;
            list.push((element, precedence));
        }

        // Anything may refer to anything, so all names are known before any body is compiled.
        self.properties(&properties)?;
        self.program.output.is_later = Element::outermost(modules[0].root_element(), 0)?.is_later();
        self.named_templates = winners(&templates)?;
        self.template_params = templates.iter().map(|it| later::declared_params(&it.0)).collect();
        let mut globals: Vec<_> = winners(&variables)?.into_iter().collect();
        globals.sort_by_key(|&(_, index)| index);
        self.globals =
            globals.iter().zip(0..).map(|((name, _), slot)| (name.clone(), slot)).collect();
        for (element, _) in &keys {
            index_of(&mut self.program.key_names, element.name()?);
        }
        for (element, _) in &sets {
            index_of(&mut self.attribute_sets, element.name()?);
        }

        for (name, index) in globals {
            let element = &variables[index].0;
            self.uses.unit = Unit::Global(self.program.globals.len());
            let (value, frame_size) = self.in_frame(|this| this.binding(element))?;
            let known = self.bound_value(&value, element.node).filter(|_| !element.is("param"));
            self.values.globals.push(known);
            self.program.globals.push(Global {
                name,
                is_param: element.is("param"),
                is_later: element.is_later(),
                value,
                frame_size,
            });
        }
        self.uses.unit = Unit::Other;
        self.keys(&keys)?;
        self.attribute_set_definitions(&sets)?;
        for (element, precedence) in &templates {
            self.template(element, *precedence)?;
        }
        self.index_rules();
        Ok(())
    }

    fn keys(&mut self, keys: &[Declaration<'_>]) -> Result<()> {
        self.program.keys.resize_with(self.program.key_names.len(), Vec::new);
        for (element, _) in keys {
            element.expect_empty()?;
            let pattern = self.pattern(element, element.required("match")?)?;
            let value = self.required_expression(element, "use")?;
            let key = self.program.key_names[&element.name()?];
            self.program.keys[key].push(KeyDefinition {
                place: element.place(),
                pattern,
                value,
                is_later: element.is_later(),
            });
        }
        Ok(())
    }

    fn attribute_set_definitions(&mut self, sets: &[Declaration<'_>]) -> Result<()> {
        self.program.attribute_sets.resize_with(self.attribute_sets.len(), Vec::new);
        for (element, _) in sets {
            let children = element.child_elements()?;
            if let Some(other) = children.iter().find(|child| !child.is("attribute")) {
                return Err(other.misplaced());
            }
            let children = children.into_iter().map(Child::Element).collect();
            let (body, frame_size) = self.in_frame(|this| this.sequence(element, children))?;
            let uses = self.used_attribute_sets(element, "")?;
            let set = self.attribute_sets[&element.name()?];
            self.program.attribute_sets[set].push(AttributeSet { uses, body, frame_size });
        }
        // Sets are settled once all that they use are. Those on a cycle never are.
        let all = &self.program.attribute_sets;
        let mut is_settled = vec![false; all.len()];
        let can_settle = |set: usize, is_settled: &[bool]| {
            !is_settled[set]
                && all[set].iter().flat_map(|it| &it.uses).all(|&used| is_settled[used])
        };
        while let Some(set) = (0..all.len()).find(|&set| can_settle(set, &is_settled)) {
            self.budget.spend(all.len())?;
            is_settled[set] = true;
        }
        for (element, _) in sets {
            if !is_settled[self.attribute_sets[&element.name()?]] {
                return Err(element.error("uses attribute sets that use each other"));
            }
        }
        Ok(())
    }

    fn template(&mut self, element: &Element<'_>, precedence: Precedence) -> Result<()> {
        let (place, template) = (element.place(), self.program.templates.len());
        self.uses.unit = Unit::Template(template);
        let (params, children) = if element.is("template") {
            self.rules(element, precedence)?;
            element.split_leading("param")?
        } else {
            let path = PathPattern { anchor: Expr::Root, segments: vec![vec![]], is_stable: true };
            self.program.rules.push(Rule {
                place,
                path,
                is_one_test: false,
                template,
                mode: 0,
                priority: if element.is_later() { -0.5 } else { 0.5 },
                precedence,
            });
            (Vec::new(), vec![Child::Element(element.clone())])
        };
        let ((params, body), frame_size) = self.in_frame(|this| {
            let compile_param = |param: &Element<'_>| {
                let name = index_of(&mut this.param_names, param.name()?);
                let value = this.binding(param)?;
                this.declare_local(param, None).map(|_| Argument { name, value })
            };
            let params = params.iter().map(compile_param).collect::<Result<_>>()?;
            Ok((params, this.sequence(element, children)?))
        })?;
        self.program.templates.push(Template { params, body, frame_size });
        Ok(())
    }

    fn rules(&mut self, element: &Element<'_>, precedence: Precedence) -> Result<()> {
        let Some(pattern) = element.attribute("match") else {
            let unnamed = || element.error("needs the attribute `match` or `name`");
            return element.attribute("name").map(drop).ok_or_else(unnamed);
        };
        let priority = element.optional("priority", "a number", |value| {
            // Adding zero makes -0 equal to 0 in the total order.
            Some(number::parse(value) + 0.0).filter(|priority| !priority.is_nan())
        })?;
        let (place, template) = (element.place(), self.program.templates.len());
        let mode = self.mode(element)?;
        for path in self.pattern(element, pattern)? {
            let default = path.only_step().map(|step| priority_of_test(&step.test));
            let is_root = matches!(path.anchor, Expr::Root) && path.last_step().is_none();
            let otherwise = if is_root && element.is_later() { -0.5 } else { 0.5 };
            let (priority, is_one_test) =
                (priority.or(default).unwrap_or(otherwise), default.is_some());
            self.program.rules.push(Rule {
                place,
                path,
                is_one_test,
                template,
                mode,
                priority,
                precedence,
            });
        }
        Ok(())
    }

    pub(super) fn mode(&mut self, element: &Element<'_>) -> Result<usize> {
        Ok(element.mode()?.map_or(0, |name| 1 + index_of(&mut self.modes, name)))
    }

    fn index_rules(&mut self) {
        use NodeKind::{Attribute, Comment, Element, ProcessingInstruction, Root, Text};
        let program = &mut self.program;
        // Of rules that tie, the last in the stylesheet wins.
        program.rules.sort_by(|a, b| {
            a.precedence.own.cmp(&b.precedence.own).then(a.priority.total_cmp(&b.priority))
        });
        program.rules.reverse();
        program.modes.resize_with(1 + self.modes.len(), Mode::default);
        for (index, rule) in program.rules.iter().enumerate() {
            let mode = &mut program.modes[rule.mode];
            let kinds: &[NodeKind] = match rule.path.last_step().map(|step| (step.axis, &step.test))
            {
                // `@text()` and the like match nothing.
                Some((Axis::Attribute, NodeTest::Kind(kind) | NodeTest::Named(kind, _)))
                    if *kind != Attribute =>
                {
                    &[]
                }
                Some((_, NodeTest::Named(_, name))) => {
                    let entry = mode.by_name.entry(name.hash, |it| it.0 == *name, |it| it.0.hash);
                    entry.or_insert_with(|| (name.clone(), Vec::new())).get_mut().1.push(index);
                    continue;
                }
                Some((_, NodeTest::Kind(kind) | NodeTest::InNamespace(kind, _))) => &[*kind],
                Some((Axis::Attribute, NodeTest::Any)) => &[Attribute],
                Some((_, NodeTest::Any)) => &[Element, Text, Comment, ProcessingInstruction],
                None if matches!(rule.path.anchor, Expr::Root) => &[Root],
                None => &[Root, Element, Attribute, Text, Comment, ProcessingInstruction],
            };
            kinds.iter().for_each(|&kind| mode.by_kind[kind as usize].push(index));
        }
    }
}

fn winners(declarations: &[Declaration<'_>]) -> Result<Winners> {
    let mut winners = Winners::new();
    for (index, (element, precedence)) in declarations.iter().enumerate() {
        let name = match element.xslt_name() {
            Some("template") => element.attribute("name"),
            Some(_) => Some(element.required("name")?),
            None => None,
        };
        if let Some(name) = name
            && let Some(earlier) = winners.insert(qualified_name(name)?, index)
            && declarations[earlier].1.own == precedence.own
        {
            return Err(element.error(format_args!("declares `{}` a second time", name.value())));
        }
    }
    Ok(winners)
}

pub(super) fn priority_of_test(test: &NodeTest) -> f64 {
    match test {
        NodeTest::Named(..) => 0.0,
        NodeTest::InNamespace(..) => -0.25,
        NodeTest::Kind(_) | NodeTest::Any => -0.5,
    }
}
