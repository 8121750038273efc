//! Sizes as text: `2 * H + 1`, `min(S, 512)`, `(W + 1) / 2`. A name with other characters goes in backquotes.

use crate::graph::error::{Result, ensure, error};
use crate::graph::expr::{Atom, Function};
use crate::graph::verify::verify_formula;
use crate::graph::{Expr, limits};

/// A higher root of any size is 0 or 1.
const HIGHEST_DEGREE: i64 = 56;

pub fn parse(text: &str) -> Result<Expr> {
    let mut parser = Parser { rest: text, depth: 0 };
    let whole = parser.sum().and_then(|expr| {
        ensure!(
            parser.rest.trim().is_empty(),
            "`{}` is unexpected; put a name with odd characters in backquotes",
            parser.rest.trim()
        );
        Ok(expr)
    });
    whole.map_err(|error| error.about(format!("in the size \"{}\"", text.chars().take(80).collect::<String>())))
}

pub fn print(expr: &Expr) -> String {
    let operand = |expr: &Expr| if expr.is_simple() { print(expr) } else { format!("({})", print(expr)) };
    let atom = |atom: &Atom| match atom {
        Atom::Symbol(name) if name.chars().all(is_word) && name.starts_with(|first: char| !first.is_ascii_digit()) => {
            name.to_string()
        }
        Atom::Symbol(name) => format!("`{}`", name.replace('`', "``")),
        Atom::Div(a, b) => format!("({} / {})", operand(a), operand(b)),
        Atom::Mod(a, b) => format!("({} % {})", operand(a), operand(b)),
        Atom::Min(a, b) => format!("min({}, {})", print(a), print(b)),
        Atom::Max(a, b) => format!("max({}, {})", print(a), print(b)),
        Atom::Of(function, argument) => {
            let (name, [a, b]) = function.call(argument);
            format!("{name}({}, {})", print(&a), print(&b))
        }
        Atom::Var(..) => unreachable!("a graph's sizes have no loop variables"),
    };
    expr.render(&atom, &|number| number.to_string())
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        ensure!(self.eat(token), "a `{token}` is missing");
        Ok(())
    }

    fn sum(&mut self) -> Result<Expr> {
        self.depth += 1;
        ensure!(self.depth <= limits::NESTING, "brackets nest more than {} deep", limits::NESTING);
        let mut sum = if self.eat("-") { -self.product()? } else { self.product()? };
        while let Some(sign) = ["+", "-"].into_iter().find(|sign| self.eat(sign)) {
            sum = if sign == "+" { sum + self.product()? } else { sum - self.product()? };
            verify_formula(&sum)?;
        }
        self.depth -= 1;
        Ok(sum)
    }

    fn product(&mut self) -> Result<Expr> {
        let mut product = self.factor()?;
        while let Some(operator) = ["*", "//", "/", "%"].into_iter().find(|operator| self.eat(operator)) {
            let factor = self.factor()?;
            ensure!(operator == "*" || !factor.never_exceeds(&Expr::ZERO), "the divisor {factor} is not positive");
            product = match operator {
                "*" => product * factor,
                "%" => product.modulo(factor),
                _ => product.floor_div(factor),
            };
            verify_formula(&product)?;
        }
        Ok(product)
    }

    fn factor(&mut self) -> Result<Expr> {
        if self.eat("(") {
            let inner = self.sum()?;
            return self.expect(")").map(|()| inner);
        }
        if self.eat("`") {
            return self.quoted_name();
        }
        let text = self.rest.trim_start();
        let (word, rest) = text.split_at(text.find(|character| !is_word(character)).unwrap_or(text.len()));
        self.rest = rest;
        ensure!(!word.is_empty(), "a number or a name is missing");
        if word.starts_with(|first: char| first.is_ascii_digit()) {
            let number = word.parse::<i64>().ok().filter(|&number| number <= limits::ELEMENTS);
            return number.map(Expr::from).ok_or_else(|| error!("`{word}` is not an integer up to 2^56"));
        }
        if !matches!(word, "min" | "max" | "root" | "log" | "pow") || !self.eat("(") {
            return Ok(Expr::symbol(word));
        }
        let a = self.sum()?;
        self.expect(",")?;
        let b = self.sum()?;
        self.expect(")")?;
        let number = |size: &Expr, what: &str, most: i64| {
            let number = size.as_const().filter(|number| (2..=most).contains(number));
            number.ok_or_else(|| error!("the {what} of `{word}` must be a number from 2 to {most}, not {size}"))
        };
        let result = match word {
            "min" => a.at_most(b),
            "max" => a.at_least(b),
            "root" => Function::Root(number(&b, "degree", HIGHEST_DEGREE)?).of(a),
            "log" => Function::Log(number(&b, "base", limits::ELEMENTS)?).of(a),
            _ => Function::Power(number(&a, "base", limits::ELEMENTS)?).of(b),
        };
        verify_formula(&result).map(|()| result)
    }

    fn quoted_name(&mut self) -> Result<Expr> {
        let mut name = String::new();
        loop {
            let (part, rest) = self.rest.split_once('`').ok_or_else(|| error!("a closing backquote is missing"))?;
            name += part;
            self.rest = rest.strip_prefix('`').unwrap_or(rest);
            if self.rest.len() == rest.len() {
                return Ok(Expr::symbol(&name));
            }
            name.push('`');
        }
    }
}
