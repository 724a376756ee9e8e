//! Evaluates expressions. Each type has its own entry point, so that most values are never boxed
//! and most node-sets never built.

use super::ast::{Expr, Type, Variable, Walk};
use super::object::{Nodes, Object, Text};
use super::value::is_true;
use super::{Value, compare, functions, number, select};
use crate::budget::{self, Budget};
use crate::error::Result;
use crate::tree::Node;

/// The context node, position and size.
#[derive(Clone, Copy)]
pub(crate) struct Focus<'a> {
    pub(crate) node: Node<'a>,
    pub(crate) position: usize,
    pub(crate) size: usize,
}

impl<'a> Focus<'a> {
    #[inline]
    pub(crate) fn on(node: Node<'a>) -> Self {
        Self { node, position: 1, size: 1 }
    }

    /// The focus on each of `nodes` in turn.
    #[inline]
    pub(crate) fn over(nodes: &[Node<'a>]) -> impl Iterator<Item = Self> {
        let size = nodes.len();
        nodes.iter().zip(1..).map(move |(&node, position)| Self { node, position, size })
    }
}

/// What an expression runs in: plain XPath, or a transformation.
pub(crate) trait Environment<'a>: Sized {
    fn budget(&self) -> &Budget;

    fn variable(&mut self, variable: Variable) -> Result<Object<'a>>;

    fn call(
        &mut self,
        function: usize,
        arguments: &'a [Expr],
        at: &Focus<'a>,
    ) -> Result<Object<'a>>;

    /// A value where nodes are needed.
    #[inline]
    fn nodes_of(&mut self, value: Object<'a>) -> Result<Nodes<'a>> {
        value.into_nodes()
    }

    /// Lists that are no longer in use, kept for their memory.
    fn spare_lists(&mut self) -> &mut Vec<Vec<Node<'a>>>;

    /// Runs `work`, on a new stack segment if the current one is nearly used up.
    #[inline]
    fn deeper<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if budget::has_stack() {
            work(self)
        } else {
            self.budget().clone().on_new_stack(|| work(self))
        }
    }

    #[inline]
    fn new_list(&mut self) -> Vec<Node<'a>> {
        self.spare_lists().pop().unwrap_or_default()
    }

    #[inline]
    fn recycle(&mut self, mut list: Vec<Node<'a>>) {
        if (1..=1024).contains(&list.capacity()) && self.spare_lists().len() < 64 {
            list.clear();
            self.spare_lists().push(list);
        }
    }
}

impl Expr {
    pub(crate) fn object<'a>(
        &'a self,
        env: &mut impl Environment<'a>,
        at: &Focus<'a>,
    ) -> Result<Object<'a>> {
        match self {
            Self::Variable(variable) => env.variable(*variable),
            Self::HostCall(function, _, arguments) => env.call(*function, arguments, at),
            Self::ExtensionCall(function, arguments) => {
                let values = arguments.iter().map(|it| it.object(env, at).map(Value::from));
                let result = function.call(&values.collect::<Result<Vec<_>>>()?)?;
                // Nothing is known of the time that it took.
                env.budget().spend(usize::MAX)?;
                Ok(result.into())
            }
            Self::Typed(_, typed) => env.deeper(|env| typed.evaluate(env, at)),
            Self::Fail(error) => Err(error.clone()),
            Self::Guarded(_, inner) => env.deeper(|env| inner.0.object(env, at)),
            _ => match self.static_type() {
                Type::Boolean => self.boolean(env, at).map(Object::Boolean),
                Type::Number => self.number(env, at).map(Object::Number),
                Type::String => self.string(env, at).map(Object::Text),
                Type::Nodes | Type::Any => self.nodes(env, at).map(Object::Nodes),
            },
        }
    }

    pub(crate) fn boolean<'a>(
        &'a self,
        env: &mut impl Environment<'a>,
        at: &Focus<'a>,
    ) -> Result<bool> {
        match self {
            Self::Or(operands) | Self::And(operands) => {
                let decisive = matches!(self, Self::Or(_));
                env.budget().spend(operands.len())?;
                for operand in operands {
                    if operand.boolean(env, at)? == decisive {
                        return Ok(decisive);
                    }
                }
                Ok(!decisive)
            }
            Self::Compare(first, rest) => compare::chain(first, rest, env, at),
            Self::BooleanCall(function, arguments) => function.call(arguments, env, at),
            _ => match self.static_type() {
                Type::Nodes => Ok(self.find(Walk::AnyOrder, env, at)?.is_some()),
                Type::Number => self.number(env, at).map(is_true),
                _ => Ok(self.object(env, at)?.to_boolean()),
            },
        }
    }

    pub(crate) fn number<'a>(
        &'a self,
        env: &mut impl Environment<'a>,
        at: &Focus<'a>,
    ) -> Result<f64> {
        match self {
            Self::Number(value) => Ok(*value),
            Self::Negate(operand) => Ok(-operand.number(env, at)?),
            Self::Arithmetic(first, rest) => {
                env.budget().spend(rest.len())?;
                rest.iter().try_fold(first.number(env, at)?, |left, (operator, right)| {
                    Ok(operator.apply(left, right.number(env, at)?))
                })
            }
            Self::NumberCall(function, arguments) => function.call(arguments, env, at),
            _ => match self.static_type() {
                Type::Nodes | Type::String => Ok(number::parse(&self.string(env, at)?)),
                _ => self.object(env, at)?.into_number(env.budget()),
            },
        }
    }

    pub(crate) fn string<'a>(
        &'a self,
        env: &mut impl Environment<'a>,
        at: &Focus<'a>,
    ) -> Result<Text<'a>> {
        match self {
            Self::Literal(text) => env.budget().spend_on(text).map(|()| Text::Borrowed(text)),
            Self::StringCall(function, arguments) => {
                let text = function.call(arguments, env, at)?;
                env.budget().spend_on(&text).map(|()| text)
            }
            _ if self.static_type() == Type::Nodes => match self.first(env, at)? {
                Some(node) => Text::of(node, env.budget()),
                None => Ok(Text::EMPTY),
            },
            _ => self.object(env, at)?.into_text(env.budget()),
        }
    }

    pub(crate) fn nodes<'a>(
        &'a self,
        env: &mut impl Environment<'a>,
        at: &Focus<'a>,
    ) -> Result<Nodes<'a>> {
        match self {
            Self::ContextNode => Ok(Nodes::One(at.node)),
            Self::Root => Ok(Nodes::One(at.node.document().root())),
            Self::Union(_) | Self::Path(_) => {
                let mut nodes = env.new_list();
                self.append_nodes(env, at, &mut nodes)?;
                Ok(Nodes::Owned(nodes))
            }
            Self::Filter(source, predicates) => select::filter(source, predicates, env, at),
            Self::Id(argument) => functions::id(argument, env, at),
            _ => self.object(env, at).and_then(|value| env.nodes_of(value)),
        }
    }
}

/// Gives a set's memory back to the environment.
#[inline]
pub(crate) fn release<'a>(nodes: Nodes<'a>, env: &mut impl Environment<'a>) {
    if let Nodes::Owned(list) = nodes {
        env.recycle(list);
    }
}
