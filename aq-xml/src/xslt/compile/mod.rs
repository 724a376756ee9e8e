//! Turns the files of a stylesheet into a `Program`.

mod constants;
mod declarations;
mod expressions;
mod instructions;
mod later;
mod literals;
mod modules;
mod properties;
mod reach;
mod syntax;

use std::collections::HashMap;

pub(super) use later::check_number_format;
use syntax::Element;
pub(super) use syntax::{is_instruction, is_standard_element};

use super::document_calls::Constant;
use super::program::{Place, Program};
use crate::Parser;
use crate::budget::{Budget, Charge};
use crate::error::Result;
use crate::tree::{Document, ExpandedName};
use crate::xpath::extension::Extensions;

pub(super) fn compile(main: Document, parser: Parser, extensions: &Extensions) -> Result<Program> {
    let budget = Budget::new(parser.limits);
    let (modules, top_level) = modules::load(main, &parser, &budget)?;
    let mut compiler = Compiler {
        program: Program { parser, extensions: extensions.clone(), ..Program::default() },
        memory: budget.charge(0)?,
        budget,
        named_templates: HashMap::new(),
        template_params: Vec::new(),
        globals: HashMap::new(),
        attribute_sets: HashMap::new(),
        modes: HashMap::new(),
        param_names: HashMap::new(),
        aliases: HashMap::new(),
        namespace_sets: HashMap::new(),
        locals: Vec::new(),
        local_constants: Vec::new(),
        values: constants::Values::default(),
        uses: reach::Uses::default(),
        frame_size: 0,
    };
    compiler.declarations(&modules, &top_level)?;
    compiler.settle_reach();
    Ok(Program { modules, ..compiler.program })
}

struct Compiler {
    program: Program,
    budget: Budget,
    /// An estimate of the program's size, which repeated includes could make huge.
    memory: Charge,
    named_templates: HashMap<ExpandedName, usize>,
    /// For each template, the names of its parameters, and whether each is required.
    template_params: Vec<HashMap<ExpandedName, bool>>,
    globals: HashMap<ExpandedName, usize>,
    attribute_sets: HashMap<ExpandedName, usize>,
    /// The modes after the default one, counted from 0.
    modes: HashMap<ExpandedName, usize>,
    param_names: HashMap<ExpandedName, usize>,
    /// What each aliased namespace stands for in the result.
    aliases: HashMap<String, literals::Alias>,
    namespace_sets: HashMap<Vec<(String, String)>, usize>,
    /// The local variables in scope. Each one's index is its slot in the frame.
    locals: Vec<ExpandedName>,
    /// The text of each slot for `document()`, where literals and parameters decide it.
    local_constants: Vec<Constant>,
    values: constants::Values,
    frame_size: usize,
    uses: reach::Uses,
}

impl Compiler {
    /// Compiles something that has local variables of its own. Also returns how many slots they
    /// need.
    fn in_frame<T>(&mut self, compile: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, usize)> {
        self.locals.clear();
        self.frame_size = 0;
        let compiled = compile(self)?;
        self.locals.clear();
        Ok((compiled, self.frame_size))
    }

    /// Counts the time and memory that compiling `bytes` of the stylesheet takes.
    fn account(&mut self, bytes: usize) -> Result<()> {
        self.budget.spend(bytes + self.locals.len())?;
        self.budget.raise(&mut self.memory, 128 + 8 * bytes)
    }
}

/// The index of `key`, which is the next free one if it is new.
fn index_of<K: Eq + std::hash::Hash>(indexes: &mut HashMap<K, usize>, key: K) -> usize {
    let next = indexes.len();
    *indexes.entry(key).or_insert(next)
}

impl Element<'_> {
    fn place(&self) -> Place {
        Place { module: self.context.module, node: self.node.index().0 }
    }
}
