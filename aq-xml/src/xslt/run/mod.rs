//! Executes a `Program`. The methods of `Runtime` are spread over this module's files by topic.

mod dates;
mod documents;
mod exslt;
mod functions;
mod instructions;
mod keys;
mod numbering;
mod patterns;
mod result_nodes;
mod sorting;
mod templates;

use std::collections::HashSet;
use std::rc::Rc;
use std::time::SystemTime;

use typed_arena::Arena;

use super::program::{Binding, Body, Global, Place, Program, Rule, Source, locate};
use crate::budget::{Budget, Charge, Held};
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::output::Emitter;
use crate::tree::{Document, ExpandedName, Node};
use crate::xpath::ast::{Expr, Variable};
use crate::xpath::eval::{Environment, Focus};
use crate::xpath::later_versions::NEEDS_2_0;
use crate::xpath::number;
use crate::xpath::object::{Nodes, Object, Text};
use crate::xpath::typed::{atomic, type_error};
use crate::{Output, Value};

type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;

pub(super) fn run(
    program: &Program,
    limits: crate::Limits,
    source: &Document,
    params: Vec<(String, Value<'_>)>,
    on_message: &mut dyn FnMut(&str),
) -> Result<Output> {
    let budget = Budget::new(limits);
    let stripped = documents::stripped(program, source);
    let source = stripped.as_ref().unwrap_or(source);
    let trees = Arena::new();
    let capacity = source.text_len().min(budget.limits().output_bytes);
    let mut runtime = Runtime {
        program,
        source,
        out: Box::new(Emitter::serializing(&program.output, &budget, capacity)),
        memory: budget.charge(0)?,
        budget,
        on_message,
        warned: HashSet::default(),
        current: source.root(),
        rule: None,
        depth: 0,
        now: None,
        globals: program.globals.iter().map(|_| Lazy::Waiting).collect(),
        slots: Vec::new(),
        frame: 0,
        arguments: Vec::new(),
        spare_lists: Vec::new(),
        trees: &trees,
        kept_trees: Map::default(),
        loaded: Map::default(),
        document_numbers: Map::default(),
        indexes: Map::default(),
        sibling_matches: Map::default(),
        counts: Map::default(),
    };
    let outermost = program.modules[0].root_element();
    params
        .into_iter()
        .try_for_each(|(name, value)| runtime.set_param(&name, value))
        .and_then(|()| runtime.deeper(|this| this.apply(&Focus::on(source.root()), 0, 0..0)))
        .and_then(|()| runtime.out.into_output())
        .map_err(|error| locate(error, outermost))
}

/// Something that is worked out when it is first needed, and must not need itself.
enum Lazy<T> {
    Waiting,
    Running,
    Ready(T),
}

struct Runtime<'a> {
    program: &'a Program,
    source: &'a Document,
    out: Box<Emitter<'a>>,
    budget: Budget,
    /// The charge for the caches below, which last as long as the transformation.
    memory: Charge,
    on_message: &'a mut dyn FnMut(&str),
    warned: HashSet<Place, foldhash::fast::RandomState>,

    /// XSLT's current node and current template rule.
    current: Node<'a>,
    rule: Option<&'a Rule>,
    /// How many templates are running.
    depth: usize,
    /// The time, once it has been asked for. It stands still during a transformation.
    now: Option<SystemTime>,
    globals: Vec<Lazy<Object<'a>>>,
    /// The local variables of all running templates. Those of the innermost start at `frame`.
    slots: Vec<Object<'a>>,
    frame: usize,
    /// The `xsl:with-param` values of all running calls, each with the index of its name.
    arguments: Vec<(usize, Object<'a>)>,
    spare_lists: Vec<Vec<Node<'a>>>,

    /// Keeps alive the trees, other than the source, whose nodes have become values.
    trees: &'a Arena<Rc<Held<Document>>>,
    kept_trees: Map<u64, &'a Document>,
    loaded: Map<String, Option<&'a Document>>,
    document_numbers: Map<u64, usize>,
    /// By key and document.
    indexes: Map<(usize, u64), Lazy<keys::Index<'a>>>,
    /// What a pattern's step with positional predicates selects, by its address and the parent.
    sibling_matches: Map<(usize, Node<'a>), Nodes<'a>>,
    /// The numbers that an `xsl:number` has found, by its address and the node.
    counts: Map<(usize, Node<'a>), u64>,
}

impl<'a> Environment<'a> for Runtime<'a> {
    #[inline]
    fn budget(&self) -> &Budget {
        &self.budget
    }

    #[inline]
    fn variable(&mut self, variable: Variable) -> Result<Object<'a>> {
        match variable {
            Variable::Local(slot) => Ok(self.slots[self.frame + slot].clone()),
            Variable::Global(index) => match &self.globals[index] {
                Lazy::Ready(value) => Ok(value.clone()),
                _ => self.evaluate_global(index),
            },
        }
    }

    fn call(
        &mut self,
        function: usize,
        arguments: &'a [Expr],
        at: &Focus<'a>,
    ) -> Result<Object<'a>> {
        self.budget.spend(1)?;
        self.call_function(&self.program.calls[function], arguments, at)
    }

    /// In XSLT 2.0 the content of a variable is a tree like any other.
    #[inline]
    fn nodes_of(&mut self, value: Object<'a>) -> Result<Nodes<'a>> {
        match value {
            Object::Nodes(nodes) => Ok(nodes),
            _ if !self.program.is_later => value.into_nodes(),
            Object::Fragment(_) => self.node_set(value),
            _ => value
                .into_nodes()
                .map_err(|error| error.note(NEEDS_2_0).with_kind(ErrorKind::Unsupported)),
        }
    }

    #[inline]
    fn spare_lists(&mut self) -> &mut Vec<Vec<Node<'a>>> {
        &mut self.spare_lists
    }
}

/// A caller's value for a parameter. To XSLT 2.0 its text has no type yet, as on a command line,
/// and its number is exact.
fn supplied<'a>(param: &Global, value: Value<'a>) -> Object<'a> {
    let is_cast = param.value.declared.as_ref().is_some_and(|declared| declared.is_atomic());
    match Object::from(value) {
        value if !param.is_later => value,
        Object::Text(text) => Object::Untyped(text),
        Object::Number(value) if is_cast => Object::Untyped(Text::Owned(number::to_string(value))),
        Object::Number(value) => atomic::parse_decimal(&number::to_string(value))
            .map_or(Object::Number(value), Object::Decimal),
        other => other,
    }
}

impl<'a> Runtime<'a> {
    fn set_param(&mut self, name: &str, value: Value<'a>) -> Result<()> {
        let wanted = ExpandedName::from_braced(name);
        match self.program.globals.iter().position(|it| it.is_param && it.name == wanted) {
            Some(index) => {
                let global = &self.program.globals[index];
                self.globals[index] =
                    Lazy::Ready(self.accept(&global.value, supplied(global, value))?);
            }
            None => {
                (self.on_message)(&format!("warning: the stylesheet has no parameter `{name}`"))
            }
        }
        Ok(())
    }

    #[cold]
    fn evaluate_global(&mut self, index: usize) -> Result<Object<'a>> {
        let global = &self.program.globals[index];
        if let Lazy::Running = std::mem::replace(&mut self.globals[index], Lazy::Running) {
            bail!(Stylesheet, "the value of ${} depends on itself", global.name);
        }
        let at = Focus::on(self.source.root());
        let outer = (std::mem::replace(&mut self.current, at.node), self.rule.take());
        let value =
            self.deeper(|this| this.in_frame(global.frame_size, |it| it.bind(&global.value, &at)))?;
        (self.current, self.rule) = outer;
        self.globals[index] = Lazy::Ready(value.clone());
        Ok(value)
    }

    /// Runs `work` with `size` local variables of its own.
    #[inline]
    fn in_frame<T>(&mut self, size: usize, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if size == 0 {
            return work(self);
        }
        let _memory = self.budget.charge(size * size_of::<Object<'_>>())?;
        let outer = std::mem::replace(&mut self.frame, self.slots.len());
        self.slots.resize(self.frame + size, Object::Boolean(false));
        let result = work(self);
        self.slots.truncate(self.frame);
        self.frame = outer;
        result
    }

    /// The value of a variable or a parameter.
    fn bind(&mut self, binding: &'a Binding, at: &Focus<'a>) -> Result<Object<'a>> {
        let value = match &binding.source {
            Source::Select(select) => select.object(self, at),
            Source::Content(body) => {
                self.fragment(body, at).and_then(|tree| self.hold(tree)).map(Object::Fragment)
            }
        };
        self.accept(binding, value.map_err(|error| self.locate(error, binding.place))?)
    }

    /// Converts a value to the type that its variable declares, and makes it fit to be kept.
    #[inline]
    fn accept(&self, binding: &Binding, value: Object<'a>) -> Result<Object<'a>> {
        match &binding.declared {
            Some(declared) => declared.convert(value, &self.budget),
            None => Ok(value),
        }
        .and_then(|value| value.share(&self.budget))
        .map_err(|error| self.locate(error, binding.place))
    }

    fn fragment(&mut self, body: &'a Body, at: &Focus<'a>) -> Result<Document> {
        Ok(self.capture(Emitter::building_tree(&self.budget).into(), body, at)?.into_tree())
    }

    /// The value of an attribute, a comment or a processing instruction. XSLT 2.0 puts
    /// `separator` between the items of its content.
    fn text_content(
        &mut self,
        source: &'a Source,
        separator: &'static str,
        at: &Focus<'a>,
    ) -> Result<Text<'a>> {
        match source {
            Source::Select(select) => select.string(self, at),
            Source::Content(body) => {
                let emitter = match self.program.is_later {
                    true => Emitter::joining_items(separator, &self.budget),
                    false => Emitter::collecting_text(&self.budget),
                };
                Ok(Text::Owned(self.capture(emitter.into(), body, at)?.into_text()))
            }
        }
    }

    /// Runs `body` with its result going to `emitter`.
    fn capture(
        &mut self,
        emitter: Box<Emitter<'a>>,
        body: &'a Body,
        at: &Focus<'a>,
    ) -> Result<Box<Emitter<'a>>> {
        let _suspended = self.budget.charge(self.out.size())?;
        let outer = std::mem::replace(&mut self.out, emitter);
        let result = self.execute(body, at);
        let inner = std::mem::replace(&mut self.out, outer);
        result.map(|()| inner)
    }

    fn hold(&self, tree: Document) -> Result<Rc<Held<Document>>> {
        let bytes = size_of::<Document>() + tree.size();
        self.budget.hold(tree, bytes)
    }

    /// Counts memory that a cache keeps until the end.
    fn remember(&mut self, bytes: usize) -> Result<()> {
        self.budget.raise(&mut self.memory, bytes)
    }

    #[cold]
    fn locate(&self, error: Error, place: Place) -> Error {
        locate(error, self.program.node(place))
    }

    /// An error that XSLT 1.0 lets a processor recover from, and XSLT 2.0 does not.
    /// `outcome` says how it recovers.
    #[cold]
    fn recover(
        &mut self,
        place: Place,
        problem: impl std::fmt::Display,
        outcome: &str,
    ) -> Result<()> {
        if self.program.is_later {
            return Err(self.locate(type_error(problem, "avoid that"), place));
        }
        self.warn(place, format_args!("{problem}; {outcome}"));
        Ok(())
    }

    /// Reports an error that was recovered from, once for each instruction.
    #[cold]
    fn warn(&mut self, place: Place, problem: impl std::fmt::Display) {
        if self.warned.insert(place) {
            let warning = self.locate(error!(Evaluation, "warning: {problem}"), place);
            (self.on_message)(&warning.to_string());
        }
    }

    /// The string value of an optional attribute value template.
    fn optional_text(
        &mut self,
        value: &'a Option<Expr>,
        at: &Focus<'a>,
    ) -> Result<Option<Text<'a>>> {
        value.as_ref().map(|value| value.string(self, at)).transpose()
    }

    /// Whether an optional attribute value template has the second of its two values.
    fn choice(
        &mut self,
        value: &'a Option<Expr>,
        [first, second]: [&str; 2],
        at: &Focus<'a>,
    ) -> Result<Option<bool>> {
        match self.optional_text(value, at)?.as_deref() {
            Some(text) if text == first || text == second => Ok(Some(text == second)),
            // XSLT leaves a prefixed data type to the processor.
            Some(text) if first == "text" && text.contains(':') => Ok(Some(false)),
            Some(other) => {
                let other = crate::error::excerpt(other);
                bail!(Evaluation, "expected `{first}` or `{second}`, not `{other}`")
            }
            None => Ok(None),
        }
    }
}
