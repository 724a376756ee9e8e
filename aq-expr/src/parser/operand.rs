//! What stands between operators: literals, brackets, `CASE` and function calls.

use super::{Level, Parser};
use crate::ast::{Case, Expr};
use crate::datum::Datum;
use crate::decimal::Decimal;
use crate::function::Function;
use crate::java::JavaNumber;
use crate::lexer::{Kind, Parsed};

const RESERVED: &[&str] = &["NULL", "NOT", "AND", "OR", "BETWEEN", "LIKE", "IN", "IS", "ESCAPE"];
const RESERVED_IN_SQL: &[&str] = &["CASE", "WHEN", "THEN", "ELSE", "END"];

impl Parser<'_> {
    pub(super) fn operand(&mut self) -> Parsed<Expr> {
        let (token, following) = (self.peek(), self.token(self.next + 1));
        let is_sql_word = token.kind == Kind::Word && !self.is_selector();
        if token.is("(") {
            self.bracketed()
        } else if (token.is("-") || token.is("+")) && following.kind != Kind::Number {
            let negative = token.is("-");
            (self.prefixed(Level::Operand))
                .map(|operand| Expr::Signed { negative, operand: Box::new(operand) })
        } else if is_sql_word && token.is("CASE") {
            self.case()
        } else if is_sql_word && self.is_xml_function(self.next) {
            self.xml_function()
        } else if is_sql_word && following.is("(") && !self.at_reserved_word() {
            self.call()
        } else {
            self.leaf()
        }
    }

    fn at_reserved_word(&self) -> bool {
        let also = if self.is_selector() { &[] } else { RESERVED_IN_SQL };
        RESERVED.iter().chain(also).any(|word| self.peek().is(word))
    }

    fn bracketed(&mut self) -> Parsed<Expr> {
        self.next += 1;
        self.open()?;
        self.expression(Level::Or).and_then(|inner| self.close(")").map(|()| inner))
    }

    fn leaf(&mut self) -> Parsed<Expr> {
        let token = *self.peek();
        let is_sql = !self.is_selector();
        let before_string = self.token(self.next + 1).kind == Kind::Text;
        let literal = match token.kind {
            Kind::Text => Datum::text(self.string()?),
            _ if token.kind == Kind::Number || token.is("-") || token.is("+") => self.number()?,
            _ if self.accept("TRUE") => Datum::Bool(true),
            _ if self.accept("FALSE") => Datum::Bool(false),
            _ if is_sql && self.accept("NULL") => Datum::Null,
            _ if is_sql && before_string && (self.accept("TIMESTAMP") || self.accept("DATE")) => {
                let time = Datum::text(self.string()?).to_time();
                Datum::Time(time.map_err(|fault| self.error(self.next - 1, fault))?)
            }
            Kind::Word | Kind::QuotedName if !self.at_reserved_word() => return self.reference(),
            _ => return Err(self.expected("a value")),
        };
        Ok(Expr::Literal(literal))
    }

    fn number(&mut self) -> Parsed<Datum<'static>> {
        let negative = !self.accept("+") && self.accept("-");
        let text = self.peek().text;
        let number = if self.is_selector() {
            JavaNumber::parse(text, negative).map(Datum::Java)
        } else {
            Decimal::parse(text).map(|n| Datum::Number(if negative { n.negated() } else { n }))
        };
        let number = number.ok_or_else(|| self.expected("a well-formed number within range"))?;
        self.next += 1;
        Ok(number)
    }

    fn case(&mut self) -> Parsed<Expr> {
        self.next += 1;
        self.open()?;
        let mut case = Box::new(Case { operand: None, branches: Vec::new(), otherwise: None });
        if !self.peek().is("WHEN") {
            self.expression(Level::Or).map(|operand| case.operand = Some(operand))?;
        }
        while case.branches.is_empty() || self.peek().is("WHEN") {
            self.branch(case.operand.is_some()).map(|branch| case.branches.push(branch))?;
        }
        if self.accept("ELSE") {
            self.expression(Level::Or).map(|otherwise| case.otherwise = Some(otherwise))?;
        }
        self.close("END").map(|()| Expr::Case(case))
    }

    fn branch(&mut self, has_operand: bool) -> Parsed<(Expr, Expr)> {
        self.expect("WHEN")?;
        let when =
            if has_operand { self.expression(Level::Or) } else { self.condition(Level::Or) }?;
        self.expect("THEN")?;
        self.expression(Level::Or).map(|then| (when, then))
    }

    fn call(&mut self) -> Parsed<Expr> {
        let start = self.next;
        let function = self.function()?;
        self.next += 2;
        self.open()?;
        let (function, from) = self.trim_side(function);
        // The standard separates some arguments by keywords.
        let (level, keywords): (_, &[&str]) = match function.name() {
            "substring" => (Level::Or, &["FROM", "FOR"]),
            "position" => (Level::Sum, &["IN"]),
            _ if self.token(start).is("trim") && !from => (Level::Or, &["FROM"]),
            _ => (Level::Or, &[]),
        };
        let mut arguments = Vec::new();
        loop {
            self.expression(level).map(|argument| arguments.push(argument))?;
            if self.accept(",") {
                continue;
            }
            if !keywords.get(arguments.len() - 1).is_some_and(|keyword| self.accept(keyword)) {
                return self.finish_call(function, arguments, start);
            }
            if self.token(start).is("trim") {
                self.expression(level).map(|text| arguments.insert(0, text))?;
                return self.finish_call(function, arguments, start);
            }
        }
    }

    fn function(&self) -> Parsed<&'static Function> {
        Function::named(self.peek().text).ok_or_else(|| self.unknown_function(self.next))
    }

    /// Reads the `LEADING`, `TRAILING` or `BOTH` of `trim`, and tells whether `FROM` came next.
    fn trim_side(&mut self, function: &'static Function) -> (&'static Function, bool) {
        if function.name() != "trim" {
            return (function, false);
        }
        let sides = [("LEADING", "ltrim"), ("TRAILING", "rtrim"), ("BOTH", "trim")];
        let side = sides.into_iter().find(|(keyword, _)| self.accept(keyword));
        (side.and_then(|(_, name)| Function::named(name)).unwrap_or(function), self.accept("FROM"))
    }

    fn finish_call(
        &mut self,
        function: &'static Function,
        arguments: Vec<Expr>,
        start: usize,
    ) -> Parsed<Expr> {
        self.close(")")?;
        if function.arity.contains(&arguments.len()) {
            return Ok(Expr::Call(function, arguments));
        }
        let wanted = match (*function.arity.start(), *function.arity.end()) {
            (1, 1) => "1 argument".to_owned(),
            (least, usize::MAX) => format!("at least {least} arguments"),
            (least, most) if least == most => format!("{least} arguments"),
            (least, most) => format!("{least} to {most} arguments"),
        };
        let (name, found) = (self.token(start).text, arguments.len());
        Err(self.error(start, format_args!("expected {wanted} for {name}, found {found}")))
    }
}
