//! A piece of C that keeps its structure: it knows where it needs brackets, and where a line may break.

use std::fmt;

#[derive(Clone, Debug)]
pub(crate) enum Code {
    /// Never broken.
    Text(String),
    /// Pieces with nothing between them.
    Joined(Vec<Code>),
    /// Pieces with a space or a line break between them.
    Chain(Binding, Vec<Code>),
}

/// What holds a chain together, from the loosest to the tightest.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Binding {
    /// The items between two brackets. A line may also break before the first.
    List,
    /// The halves of a statement.
    Phrase,
    /// An operator whose precedence a reader should not need to know.
    Obscure,
    And,
    Comparison,
    Sum,
    Product,
}

/// `call!(name, a, b)` is `name(a, b)`, for arguments that are code or text.
macro_rules! call {
    ($name:expr $(, $argument:expr)* $(,)?) => {{
        let arguments: Vec<$crate::codegen::c::Code> = vec![$($argument.into()),*];
        $crate::codegen::c::Code::call($name, arguments)
    }};
}
pub(crate) use call;

impl Code {
    pub fn call(name: impl Into<Self>, arguments: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        name.into().then(Self::list("(", arguments, ")"))
    }

    /// Items with commas between them.
    pub fn list(open: &str, items: impl IntoIterator<Item = impl Into<Self>>, close: &str) -> Self {
        Self::separated(open, items, ",", close)
    }

    pub fn separated(open: &str, items: impl IntoIterator<Item = impl Into<Self>>, mark: &str, close: &str) -> Self {
        let mut items = items.into_iter().map(Into::into).peekable();
        let mut marked = Vec::new();
        while let Some(item) = items.next() {
            marked.push(if items.peek().is_some() { item.then(mark) } else { item });
        }
        Self::Joined(vec![open.into(), Self::Chain(Binding::List, marked), close.into()])
    }

    /// `self`, and `next` right behind it.
    pub fn then(self, next: impl Into<Self>) -> Self {
        match (self, next.into()) {
            (Self::Text(text), Self::Text(more)) => Self::Text(text + &more),
            (Self::Joined(mut pieces), next) => {
                pieces.push(next);
                Self::Joined(pieces)
            }
            (first, next) => Self::Joined(vec![first, next]),
        }
    }

    /// `self`, and `next` after a space or on a new line.
    pub fn and(self, next: impl Into<Self>) -> Self {
        Self::Chain(Binding::Phrase, vec![self, next.into()])
    }

    /// The statement `target = value;`.
    pub fn assignment(target: impl Into<Self>, value: impl Into<Self>) -> Self {
        target.into().then(" =").and(value.into().then(";"))
    }

    /// `self SIGN right`, with the brackets that keep both operands whole.
    pub fn infix(self, sign: &str, right: impl Into<Self>) -> Self {
        let binding = match sign {
            "*" => Binding::Product,
            "+" | "-" => Binding::Sum,
            "<" | "<=" | ">" | ">=" | "==" | "!=" => Binding::Comparison,
            "&&" => Binding::And,
            _ => Binding::Obscure,
        };
        let is_associative = matches!(binding, Binding::Product | Binding::Sum | Binding::And);
        let mut items = match self {
            Self::Chain(own, items) if own == binding && is_associative => items,
            left => vec![left.within(binding)],
        };
        let last = items.pop().unwrap_or_default();
        items.extend([last.then(format!(" {sign}")), right.into().within(binding)]);
        Self::Chain(binding, items)
    }

    /// `self ? if_true : if_false`.
    pub fn select(self, if_true: impl Into<Self>, if_false: impl Into<Self>) -> Self {
        let part = |code: Self| if matches!(code, Self::Chain(Binding::Obscure, _)) { code.operand() } else { code };
        let items = vec![part(self).then(" ?"), part(if_true.into()).then(" :"), part(if_false.into())];
        Self::Chain(Binding::Obscure, items)
    }

    /// The conjunction; `None` for no conditions.
    pub fn all(conditions: impl IntoIterator<Item = Self>) -> Option<Self> {
        conditions.into_iter().reduce(|all, next| all.infix("&&", next))
    }

    /// `SIGN self`.
    pub fn prefixed(self, sign: &str) -> Self {
        Self::from(sign).then(self.operand())
    }

    /// `self[subscript]`.
    pub fn at(self, subscript: impl Into<Self>) -> Self {
        self.operand().then(Self::list("[", [subscript], "]"))
    }

    /// In brackets, unless it binds as tightly as a call.
    pub fn operand(self) -> Self {
        if matches!(self, Self::Chain(..)) { Self::list("(", [self], ")") } else { self }
    }

    fn within(self, outer: Binding) -> Self {
        match self {
            Self::Chain(own, _) if own > outer && outer != Binding::Obscure => self,
            _ => self.operand(),
        }
    }

    /// The columns that it takes on one line.
    pub(super) fn width(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Joined(pieces) => pieces.iter().map(Self::width).sum(),
            Self::Chain(_, items) => items.iter().map(Self::width).sum::<usize>() + items.len().saturating_sub(1),
        }
    }
}

impl Default for Code {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl From<String> for Code {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Code {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<&String> for Code {
    fn from(text: &String) -> Self {
        Self::Text(text.clone())
    }
}

impl From<&Code> for Code {
    fn from(code: &Code) -> Self {
        code.clone()
    }
}

impl From<i64> for Code {
    fn from(number: i64) -> Self {
        Self::Text(number.to_string())
    }
}

/// All on one line.
impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Joined(pieces) => pieces.iter().try_for_each(|piece| piece.fmt(f)),
            Self::Chain(_, items) => items.iter().enumerate().try_for_each(|(at, item)| {
                f.write_str(if at == 0 { "" } else { " " })?;
                item.fmt(f)
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_keep_each_operand_whole() {
        let pair = |sign| Code::from("a").infix(sign, "b");
        assert_eq!(pair("+").infix("-", pair("+")).to_string(), "a + b - (a + b)");
        assert_eq!(pair("+").infix("*", pair("/")).to_string(), "(a + b) * (a / b)");
        assert_eq!(pair("*").infix("+", "c").infix("<", "n").infix("&&", "p").to_string(), "a * b + c < n && p");
        assert_eq!(pair("<").infix("==", pair("&")).to_string(), "(a < b) == (a & b)");
        assert_eq!(pair("*").infix(">>", 2).to_string(), "(a * b) >> 2");
        assert_eq!(
            pair("<").select(pair("<").select("c", "d"), pair("-")).to_string(),
            "a < b ? (a < b ? c : d) : a - b"
        );
        assert_eq!(call!("f", pair("+").prefixed("-"), pair("+").at(1)).to_string(), "f(-(a + b), (a + b)[1])");
    }
}
