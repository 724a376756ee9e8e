//! XPath 1.0: the public API here, the compiler and the evaluator below.

pub(crate) mod ast;
mod compare;
pub(crate) mod eval;
pub(crate) mod extension;
pub(crate) mod functions;
pub(crate) mod later_versions;
mod lexer;
pub(crate) mod number;
pub(crate) mod object;
pub(crate) mod parser;
mod select;
mod strings;
pub(crate) mod typed;
mod value;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ast::{Expr, Variable};
use eval::{Environment, Focus};
use extension::Extensions;
pub use extension::FunctionResult;
use object::Object;
pub use value::Value;

use crate::budget::Budget;
use crate::error::{Position, Result, bail, error};
use crate::tree::{ExpandedName, XML_NAMESPACE};
use crate::{Limits, Node};

/// A compiled XPath 1.0 expression. It is cheap to clone, and can be shared between threads.
///
/// ```
/// use aq_xml::{Document, XPath};
///
/// let order = Document::parse("<order xmlns='urn:shop'><total>120</total></order>")?;
/// let is_large = XPath::builder()
///     .namespace("s", "urn:shop")
///     .variable("limit")
///     .compile("/s:order/s:total > $limit")?;
/// assert!(is_large.evaluate_with(order.root(), &[("limit", 100.into())])?.to_boolean());
/// # Ok::<(), aq_xml::Error>(())
/// ```
#[derive(Clone)]
pub struct XPath(Arc<Compiled>);

struct Compiled {
    text: String,
    expression: Expr,
    variables: Vec<ExpandedName>,
    limits: Limits,
}

impl XPath {
    /// Compiles an expression that uses no prefixes, variables or functions of the caller's.
    ///
    /// # Errors
    ///
    /// As [`XPathBuilder::compile`].
    pub fn compile(expression: &str) -> Result<Self> {
        Self::builder().compile(expression)
    }

    /// Starts to declare what an expression may use.
    pub fn builder() -> XPathBuilder {
        XPathBuilder::default()
    }

    /// The expression as it was written.
    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    /// Evaluates the expression with `node` as the context node.
    ///
    /// # Errors
    ///
    /// As [`Self::evaluate_with`].
    pub fn evaluate<'a>(&'a self, node: Node<'a>) -> Result<Value<'a>> {
        self.evaluate_with(node, &[])
    }

    /// Evaluates the expression with `node` as the context node, and with values for variables.
    ///
    /// # Errors
    ///
    /// If a value that is not a set of nodes is used as one, a variable that is read has no value
    /// or one that is given was not declared, a supplied function fails, or a limit is passed.
    pub fn evaluate_with<'a>(
        &'a self,
        node: Node<'a>,
        variables: &[(&str, Value<'a>)],
    ) -> Result<Value<'a>> {
        self.run(self.0.limits, variables, |env| self.value(env, node))
    }

    /// As [`Self::evaluate`], with another limit on time.
    ///
    /// # Errors
    ///
    /// As [`Self::evaluate_with`].
    pub fn evaluate_within<'a>(&'a self, node: Node<'a>, time: Duration) -> Result<Value<'a>> {
        self.run(self.0.limits.time(time), &[], |env| self.value(env, node))
    }

    fn value<'a>(&'a self, env: &mut Standalone<'a>, node: Node<'a>) -> Result<Value<'a>> {
        self.0.expression.object(env, &Focus::on(node)).map(Value::from)
    }

    /// Evaluates the expression as a condition. A path stops at the first node that it finds.
    ///
    /// # Errors
    ///
    /// As [`Self::evaluate_with`].
    pub fn matches(&self, node: Node<'_>) -> Result<bool> {
        self.run(self.0.limits, &[], |env| self.0.expression.boolean(env, &Focus::on(node)))
    }

    fn run<'a, T>(
        &'a self,
        limits: Limits,
        given: &[(&str, Value<'a>)],
        evaluate: impl FnOnce(&mut Standalone<'a>) -> Result<T>,
    ) -> Result<T> {
        let (budget, names) = (Budget::new(limits), &self.0.variables);
        let mut values = vec![None; names.len()];
        for (name, value) in given {
            let name = ExpandedName::from_braced(name);
            let Some(index) = names.iter().position(|declared| *declared == name) else {
                bail!(Evaluation, "the variable ${name} was given, but not declared");
            };
            values[index] = Some(Object::from(value.clone()).share(&budget)?);
        }
        let mut env = Standalone { budget, names, values, spare_lists: Vec::new() };
        env.deeper(evaluate)
    }
}

impl fmt::Debug for XPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("XPath").field(&self.0.text).finish()
    }
}

/// Declares the prefixes, variables and functions that expressions may use.
///
/// Variables and functions are named `local`, or `{uri}local` if they are in a namespace.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct XPathBuilder {
    namespaces: HashMap<String, String>,
    default_namespace: String,
    variables: Vec<ExpandedName>,
    functions: Extensions,
    limits: Limits,
}

impl XPathBuilder {
    /// Binds a prefix.
    pub fn namespace(mut self, prefix: impl Into<String>, uri: impl Into<String>) -> Self {
        self.namespaces.insert(prefix.into(), uri.into());
        self
    }

    /// Puts the names of elements that have no prefix in a namespace, as XPath 2.0 can. Without
    /// this they are in none.
    pub fn default_namespace(mut self, uri: impl Into<String>) -> Self {
        self.default_namespace = uri.into();
        self
    }

    /// Declares a variable, whose value is given to [`XPath::evaluate_with`].
    pub fn variable(mut self, name: &str) -> Self {
        self.variables.push(ExpandedName::from_braced(name));
        self
    }

    /// Supplies a function. It checks its own arguments.
    ///
    /// ```
    /// use aq_xml::{Document, XPath};
    ///
    /// let upper = XPath::builder()
    ///     .function("upper", |arguments| match arguments {
    ///         [text] => Ok(text.to_text().to_uppercase().into()),
    ///         _ => Err("it takes one argument".into()),
    ///     })
    ///     .compile("upper(/town)")?;
    /// let town = Document::parse("<town>Malmö</town>")?;
    /// assert_eq!(upper.evaluate(town.root())?.to_text(), "MALMÖ");
    /// # Ok::<(), aq_xml::Error>(())
    /// ```
    pub fn function(
        mut self,
        name: &str,
        function: impl for<'a> Fn(&[Value<'a>]) -> FunctionResult<'a> + Send + Sync + 'static,
    ) -> Self {
        self.functions.insert(name, Box::new(function));
        self
    }

    /// Replaces the default limits, for compiling and for evaluating.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Compiles an expression.
    ///
    /// # Errors
    ///
    /// If it is not XPath 1.0, uses a name that was not declared, or passes a limit. The line and
    /// column are those in `expression`.
    pub fn compile(&self, expression: &str) -> Result<XPath> {
        if let Some(prefix) = self.namespaces.keys().find(|it| !crate::chars::is_ncname(it)) {
            bail!(XPath, "`{prefix}` is not a prefix; XPath 1.0 has no default namespace");
        }
        let compiled = parser::parse(expression, &mut &*self, &self.limits)
            .map_err(|(error, offset)| error.at("", Position::of(expression, offset)))?;
        Ok(XPath(Arc::new(Compiled {
            text: expression.to_owned(),
            expression: compiled,
            variables: self.variables.clone(),
            limits: self.limits,
        })))
    }
}

impl parser::Scope for &XPathBuilder {
    fn namespace(&self, prefix: &str) -> Option<&str> {
        let declared = self.namespaces.get(prefix).map(String::as_str);
        declared.or((prefix == "xml").then_some(XML_NAMESPACE))
    }

    fn default_namespace(&self) -> &str {
        &self.default_namespace
    }

    fn variable(&mut self, name: &ExpandedName) -> Option<Variable> {
        self.variables.iter().position(|declared| declared == name).map(Variable::Global)
    }

    fn function(&mut self, name: &ExpandedName, arguments: &mut Vec<Expr>) -> Result<Option<Expr>> {
        let function = self.functions.get(name).cloned();
        Ok(function.map(|function| Expr::ExtensionCall(function, std::mem::take(arguments))))
    }
}

/// The environment of an expression outside a stylesheet.
struct Standalone<'a> {
    budget: Budget,
    names: &'a [ExpandedName],
    values: Vec<Option<Object<'a>>>,
    spare_lists: Vec<Vec<Node<'a>>>,
}

impl<'a> Environment<'a> for Standalone<'a> {
    fn budget(&self) -> &Budget {
        &self.budget
    }

    fn variable(&mut self, variable: Variable) -> Result<Object<'a>> {
        let (Variable::Global(index) | Variable::Local(index)) = variable;
        let missing = || error!(Evaluation, "the variable ${} has no value", self.names[index]);
        self.values[index].clone().ok_or_else(missing)
    }

    fn call(&mut self, _: usize, _: &'a [Expr], _: &Focus<'a>) -> Result<Object<'a>> {
        bail!(Evaluation, "this function is available only in a stylesheet")
    }

    fn spare_lists(&mut self) -> &mut Vec<Vec<Node<'a>>> {
        &mut self.spare_lists
    }
}
