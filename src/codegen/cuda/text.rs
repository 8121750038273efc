//! Tidies generated code, so that templates and printers need neither indent nor know which coordinates get used.

use rustc_hash::FxHashSet;

const MOST_COLUMNS: usize = 120;

pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

fn opens(line: &str) -> bool {
    line.ends_with('{') && !line.starts_with("//") && !line.starts_with("namespace")
}

fn closes(line: &str) -> bool {
    line.starts_with('}') && !line.starts_with("} // namespace")
}

/// Drops each `const` definition that the rest of its scope does not name.
pub(super) fn without_unused(code: &str) -> String {
    let (mut scopes, mut kept) = (vec![FxHashSet::default()], Vec::new());
    for line in code.lines().rev() {
        if opens(line) && scopes.len() > 1 {
            let inner = scopes.pop().unwrap_or_default();
            scopes.last_mut().into_iter().for_each(|outer| outer.extend(&inner));
        }
        let Some(used) = scopes.last_mut() else { continue };
        let defined = line.strip_prefix("const ").and_then(|rest| words(rest.split_once(" = ")?.0).last());
        if defined.is_some_and(|name| !used.remove(name)) {
            continue;
        }
        if !line.starts_with("//") {
            used.extend(words(line).filter(|word| Some(*word) != defined));
        }
        if closes(line) {
            scopes.push(FxHashSet::default());
        }
        kept.push(line);
    }
    kept.reverse();
    kept.join("\n")
}

/// Indents by braces, folds long lines and leaves no blank line at the edge of a block.
pub(super) fn formatted(code: &str) -> String {
    let (mut text, mut depth, mut gap, mut previous) = (String::new(), 0usize, false, "{");
    for line in code.lines().map(str::trim) {
        if line.is_empty() {
            gap = true;
            continue;
        }
        if std::mem::take(&mut gap) && !opens(previous) && !closes(line) {
            text.push('\n');
        }
        depth = depth.saturating_sub(usize::from(closes(line)));
        let continues = previous.ends_with(',') && !previous.starts_with("//");
        fold(&mut text, line, 4 * depth + if continues { 8 } else { 0 });
        depth += usize::from(opens(line));
        previous = line;
    }
    text
}

fn fold(text: &mut String, mut line: &str, indent: usize) {
    let (mut lead, is_comment) = (" ".repeat(indent), line.starts_with("//"));
    while lead.len() + line.len() > MOST_COLUMNS {
        let room = MOST_COLUMNS.saturating_sub(lead.len());
        let breaks = [", ", " && ", " ? "]
            .into_iter()
            .flat_map(|mark| line.match_indices(mark).map(|(at, mark)| at + mark.len()));
        let Some(end) = breaks.filter(|&end| end <= room).max() else { break };
        *text += &format!("{lead}{}\n", line[..end].trim_end());
        (line, lead) = (&line[end..], " ".repeat(indent) + if is_comment { "//   " } else { "        " });
    }
    *text += &format!("{lead}{line}\n");
}
