//! Evaluates, while compiling, the tests and variables that no document or parameter affects.

use super::Compiler;
use crate::Value;
use crate::budget::{Budget, with_stack};
use crate::error::{Result, error};
use crate::tree::Node;
use crate::xpath::ast::{Expr, Type, Variable};
use crate::xpath::eval::{Environment, Focus};
use crate::xpath::functions::{BooleanFunction, NumberFunction};
use crate::xpath::object::Object;
use crate::xpath::typed::Typed;
use crate::xslt::program::{Binding, Source};

/// Longer text counts as unknown, so that variables which double it cost nothing.
const MAX_TEXT_BYTES: usize = 256;

/// The value of each variable's slot, where it is known.
#[derive(Default)]
pub(super) struct Values {
    pub(super) locals: Vec<Option<Value<'static>>>,
    pub(super) globals: Vec<Option<Value<'static>>>,
}

impl Values {
    fn of(&self, variable: Variable) -> Option<&Value<'static>> {
        match variable {
            Variable::Local(slot) => self.locals.get(slot)?.as_ref(),
            Variable::Global(index) => self.globals.get(index)?.as_ref(),
        }
    }

    fn decide(&self, expression: &Expr) -> bool {
        use NumberFunction::{Last, Position};
        let all = |operands: &[Expr]| operands.iter().all(|it| self.decide(it));
        with_stack(|| match expression {
            Expr::Literal(_) | Expr::Number(_) => true,
            Expr::Variable(variable) => self.of(*variable).is_some(),
            Expr::BooleanCall(BooleanFunction::Lang, _) | Expr::NumberCall(Last | Position, _) => {
                false
            }
            Expr::Or(operands)
            | Expr::And(operands)
            | Expr::BooleanCall(_, operands)
            | Expr::NumberCall(_, operands)
            | Expr::StringCall(_, operands) => all(operands),
            Expr::Compare(first, rest) => {
                self.decide(first) && rest.iter().all(|it| self.decide(&it.1))
            }
            Expr::Guarded(_, inner) => self.decide(&inner.0),
            Expr::Typed(_, typed) => match &**typed {
                Typed::Decimal(_) => true,
                Typed::Integer(inner) | Typed::Argument(_, _, inner) => self.decide(inner),
                Typed::Compare(left, _, right) => self.decide(left) && self.decide(right),
                _ => false,
            },
            _ => false,
        })
    }
}

/// Each method takes any `node`, since evaluation needs a context, and never looks at it.
impl Compiler {
    /// Whether `test` holds, if that is the same in every transformation.
    pub(super) fn truth(&self, test: &Expr, node: Node<'_>) -> Option<bool> {
        // One operand can settle `and` and `or`, whatever the others are.
        let settled_by = |operands: &[Expr], settling: bool| {
            let truths: Vec<_> = operands.iter().map(|it| self.truth(it, node)).collect();
            match truths.contains(&Some(settling)) {
                true => Some(settling),
                false => truths.iter().all(Option::is_some).then_some(!settling),
            }
        };
        with_stack(|| match test {
            Expr::Or(operands) => settled_by(operands, true),
            Expr::And(operands) => settled_by(operands, false),
            Expr::BooleanCall(BooleanFunction::Not, operand) => {
                self.truth(operand.first()?, node).map(|truth| !truth)
            }
            Expr::Guarded(_, inner) => self.truth(&inner.0, node),
            _ if self.values.decide(test) => {
                test.boolean(&mut self.environment(), &Focus::on(node)).ok()
            }
            _ => None,
        })
    }

    pub(super) fn value(&self, expression: &Expr, node: Node<'_>) -> Option<Value<'static>> {
        if expression.static_type() == Type::Boolean {
            return self.truth(expression, node).map(Value::from);
        } else if !self.values.decide(expression) {
            return None;
        }
        match expression.object(&mut self.environment(), &Focus::on(node)).ok()? {
            Object::Boolean(truth) => Some(truth.into()),
            Object::Number(number) => Some(number.into()),
            Object::Text(text) if text.len() <= MAX_TEXT_BYTES => Some(String::from(&*text).into()),
            _ => None,
        }
    }

    pub(super) fn bound_value(&self, binding: &Binding, node: Node<'_>) -> Option<Value<'static>> {
        match &binding.source {
            // A declared type may convert any value but a boolean.
            Source::Select(select)
                if binding.declared.is_none() || select.static_type() == Type::Boolean =>
            {
                self.value(select, node)
            }
            _ => None,
        }
    }

    fn environment(&self) -> Constants<'_> {
        Constants { compiler: self, spare_lists: Vec::new() }
    }
}

struct Constants<'a> {
    compiler: &'a Compiler,
    spare_lists: Vec<Vec<Node<'a>>>,
}

impl<'a> Environment<'a> for Constants<'a> {
    fn budget(&self) -> &Budget {
        &self.compiler.budget
    }

    fn variable(&mut self, variable: Variable) -> Result<Object<'a>> {
        let value: Option<Value<'a>> = self.compiler.values.of(variable).cloned();
        value.map(Object::from).ok_or_else(|| error!(Evaluation, "the variable is not constant"))
    }

    fn call(&mut self, _: usize, _: &'a [Expr], _: &Focus<'a>) -> Result<Object<'a>> {
        Err(error!(Evaluation, "the call is not constant"))
    }

    fn spare_lists(&mut self) -> &mut Vec<Vec<Node<'a>>> {
        &mut self.spare_lists
    }
}
