//! Lays code out in indented lines of at most 120 columns, breaking a long one where its structure allows.

use super::code::{Binding, Code};
use std::fmt::Write;

const MOST_COLUMNS: usize = 120;
const INDENT: usize = 4;
/// Deeper nesting is not indented further, so that a name still fits behind it.
const MOST_INDENT: usize = 48;
/// A piece that takes several lines anyway starts on the current one if it can first break by this column.
const LATEST_BREAK: usize = 64;

/// Text under construction. Every line that is added ends in a newline.
#[derive(Default)]
pub(crate) struct Lines {
    text: String,
    depth: usize,
    /// Where the last line starts in `text`, and how far it is indented.
    line_start: usize,
    line_indent: usize,
    /// Whether the current block has lines already.
    is_under_way: bool,
}

impl Lines {
    pub fn at_depth(depth: usize) -> Self {
        Self { depth, ..Self::default() }
    }

    /// The text, without its last newline.
    pub fn finish(mut self) -> String {
        self.text.pop();
        self.text
    }

    pub fn line(&mut self, code: impl Into<Code>) {
        self.start_line(self.depth * INDENT);
        // Continuations stand further in than the lines of a block that the line may open.
        self.line_indent += INDENT;
        self.lay_out(&code.into(), 0);
        self.text.push('\n');
        self.is_under_way = true;
    }

    /// `head {`, with the lines that follow indented.
    pub fn open(&mut self, head: impl Into<Code>) {
        let head = head.into();
        self.line(if head.width() == 0 { "{".into() } else { head.then(" {") });
        self.depth += 1;
        self.is_under_way = false;
    }

    pub fn close(&mut self) {
        self.close_with("}");
    }

    pub fn close_with(&mut self, ending: &str) {
        self.depth -= 1;
        self.line(ending);
    }

    /// The comment stands behind the code or, if there is no room, above it.
    pub fn line_with_comment(&mut self, code: &str, comment: &str) {
        let both = format!("{code} // {}", super::comment(comment));
        if self.depth * INDENT + both.len() <= MOST_COLUMNS {
            return self.line(both);
        }
        self.comment(comment);
        self.line(code);
    }

    pub fn otherwise(&mut self) {
        self.depth -= 1;
        self.open("} else");
    }

    /// An empty line, except at the top of a block.
    pub fn gap(&mut self) {
        if std::mem::take(&mut self.is_under_way) {
            self.text.push('\n');
        }
    }

    /// Any text as `//` comments, filled word by word. Further lines are indented if the first one is.
    pub fn comment(&mut self, text: &str) {
        let safe = super::comment(text);
        let mut rest: Vec<char> = safe.trim_end().chars().collect();
        let mut lead = "// ";
        loop {
            let room = MOST_COLUMNS - (self.depth * INDENT).min(MOST_INDENT) - lead.len();
            let end = match rest.get(..=room) {
                Some(line) => line.iter().rposition(|&letter| letter == ' ').filter(|&at| at > 2).unwrap_or(room),
                None => rest.len(),
            };
            let line: String = rest.drain(..end).collect();
            self.line(format!("{lead}{line}").trim_end());
            rest.drain(..rest.iter().take_while(|&&letter| letter == ' ').count());
            if rest.is_empty() {
                return;
            }
            lead = if safe.starts_with(' ') { "//     " } else { "//   " };
        }
    }

    fn start_line(&mut self, indent: usize) {
        self.line_start = self.text.len();
        self.line_indent = indent.min(MOST_INDENT);
        self.text.extend(std::iter::repeat_n(' ', self.line_indent));
    }

    fn column(&self) -> usize {
        self.text.len() - self.line_start
    }

    /// `trailing` columns must follow the code on its last line.
    fn lay_out(&mut self, code: &Code, trailing: usize) {
        match code {
            Code::Joined(pieces) if self.column() + code.width() + trailing > MOST_COLUMNS => {
                for (at, piece) in pieces.iter().enumerate() {
                    self.lay_out(piece, head(&pieces[at + 1..], trailing));
                }
            }
            Code::Chain(binding, items) if self.column() + code.width() + trailing > MOST_COLUMNS => {
                self.lay_out_chain(*binding, items, trailing);
            }
            _ => write!(self.text, "{code}").expect("a string takes any text"),
        }
    }

    fn lay_out_chain(&mut self, binding: Binding, items: &[Code], trailing: usize) {
        let indent = (self.line_indent + INDENT).min(MOST_INDENT);
        let mut was_broken = false;
        for (at, item) in items.iter().enumerate() {
            let trailing = if at + 1 == items.len() { trailing } else { 0 };
            let start = self.column() + usize::from(at > 0);
            let fits_from = |column: usize| column + item.width() + trailing <= MOST_COLUMNS;
            let can_start = start + head(std::slice::from_ref(item), trailing) <= LATEST_BREAK;
            let breaks = match (at, binding) {
                (0, Binding::List) => !fits_from(start) && start > indent && (fits_from(indent) || !can_start),
                (0, _) => false,
                (_, Binding::Phrase) => !fits_from(start) && (fits_from(indent) || !can_start),
                _ => !fits_from(start) || was_broken,
            };
            if breaks {
                self.text.push('\n');
                self.start_line(indent);
            } else if at > 0 {
                self.text.push(' ');
            }
            let line = self.line_start;
            self.lay_out(item, trailing);
            was_broken = self.line_start != line;
        }
    }
}

/// The columns from the start of `pieces` to the first place where a line may break.
fn head(pieces: &[Code], trailing: usize) -> usize {
    let mut width = 0;
    if reaches_a_break(pieces, &mut width) { width } else { width + trailing }
}

fn reaches_a_break(pieces: &[Code], width: &mut usize) -> bool {
    pieces.iter().any(|piece| match piece {
        Code::Text(text) => {
            *width += text.len();
            false
        }
        Code::Joined(pieces) => reaches_a_break(pieces, width),
        Code::Chain(Binding::List, items) => !items.is_empty(),
        Code::Chain(_, items) => reaches_a_break(&items[..1], width) || items.len() > 1,
    })
}

/// One statement as text, for a template to place at this depth.
pub(crate) fn laid_out(depth: usize, code: impl Into<Code>) -> String {
    let mut lines = Lines::at_depth(depth);
    lines.line(code);
    lines.finish()
}

#[cfg(test)]
mod tests {
    use super::super::call;
    use super::*;

    #[test]
    fn nested_calls_keep_their_words_and_stay_within_the_columns() {
        let mut code = Code::from("a_rather_long_name_for_a_dimension");
        for depth in 0..12 {
            code = call!("smaller", code.infix("*", depth).infix("+", "another_long_name_for_a_size"), "limit");
            let statement = Code::assignment("const int64_t tile", &code);
            let text = laid_out(2, &statement);
            assert!(text.lines().all(|line| line.len() <= MOST_COLUMNS), "{text}");
            let letters = |text: &str| text.split_whitespace().collect::<String>();
            assert_eq!(letters(&text), letters(&statement.to_string()));
            assert_eq!(text.lines().count() == 1, 2 * INDENT + statement.width() <= MOST_COLUMNS);
        }
    }

    #[test]
    fn a_comment_breaks_between_words_or_else_inside_one() {
        let mut lines = Lines::default();
        lines.comment(&format!("Nodes: {} last", "n".repeat(200)));
        let widths: Vec<usize> = lines.finish().lines().map(str::len).collect();
        assert_eq!(widths, [9, 120, 95]);
    }
}
