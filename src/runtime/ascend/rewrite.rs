//! Turns the few parts of Ascend C that are not C++ into calls of the simulator, keeping every line where it is.
//!
//! Whatever is not recognised stays as it is, for the C++ compiler to complain about.

use std::ops::Range;

/// Rewrites launches, local `__ubuf__` arrays, and the qualifiers whose rules the simulator enforces.
pub(super) fn to_cpp(source: &str) -> String {
    let mut rewriter = Rewriter { source, code: without_comments_and_strings(source), edits: Vec::new() };
    let mut at = 0;
    while at < rewriter.code.len() {
        let word = rewriter.code[at..].iter().take_while(|&&byte| is_name_byte(byte)).count();
        let token = at..at + word.max(1);
        let _ = match &rewriter.code[token.clone()] {
            b"<" if rewriter.code[at..].starts_with(b"<<<") => rewriter.launch(at),
            b"__ubuf__" => rewriter.ub_array(token.clone()),
            b"__simd_vf__" => rewriter.open_simd_scope(at),
            b"__simt_vf__" => rewriter.announce(at, "enter_simt_function").and_then(|()| rewriter.count_arithmetic(at)),
            b"__simt_callee__" => rewriter.count_arithmetic(at),
            b"__mix__" => rewriter.arguments_after(token.end).and_then(|cores| rewriter.name_cores(at, &cores)),
            b"__cube__" => rewriter.name_cores(at, "(1, 0, false)"),
            _ => None,
        };
        at = token.end;
    }
    rewriter.finish()
}

struct Rewriter<'a> {
    source: &'a str,
    /// The source with comments and literals blanked, byte for byte.
    code: Vec<u8>,
    /// No replaced range holds a line break.
    edits: Vec<(Range<usize>, String)>,
}

impl Rewriter<'_> {
    /// `k<T><<<shape>>>(arguments)`
    fn launch(&mut self, open: usize) -> Option<()> {
        let close = (open..self.code.len())
            .take_while(|&at| self.code[at] != b';')
            .find(|&at| self.code[at..].starts_with(b">>>") && self.code.get(self.skip_space(at + 3)) == Some(&b'('))?;
        let mut name_end = self.skip_space_back(open);
        if self.code[..name_end].ends_with(b">") {
            name_end = self.skip_space_back(self.opening_angle(name_end - 1)?);
        }
        let start =
            name_end - self.code[..name_end].iter().rev().take_while(|&&b| is_name_byte(b) || b == b':').count();
        let name = self.source[start..name_end].rsplit(':').next().filter(|name| !name.is_empty())?;
        self.edits.push((start..start, format!("::ascsim::Launch(\"{name}\", [&](auto... arguments_) {{ ")));
        self.edits.push((open..open + 3, "(arguments_...); }, ::ascsim::LaunchShape(".to_owned()));
        self.edits.push((close..close + 3, "))".to_owned()));
        Some(())
    }

    /// `__ubuf__ T name[n][m];` or `extern __ubuf__ T name[];`
    fn ub_array(&mut self, keyword: Range<usize>) -> Option<()> {
        let bracket = self.find(keyword.end, b"[*&(),;={")?;
        let end = self.find(bracket, b";={")?;
        let before = self.skip_space_back(keyword.start);
        let is_dynamic = self.code[..before].ends_with(b"extern");
        let starts_statement =
            is_dynamic || !self.code[..before].ends_with(b"(") && !self.code[..before].ends_with(b",");
        if self.code[bracket] != b'[' || self.code[end] != b';' || !starts_statement {
            return None;
        }
        let name_end = self.skip_space_back(bracket);
        let name_start = name_end - self.code[..name_end].iter().rev().take_while(|&&b| is_name_byte(b)).count();
        let name = &self.source[name_start..name_end];
        if is_dynamic || self.code[..before].ends_with(b"static") {
            self.edits.push((before - "extern".len()..before, String::new()));
        }
        let place = if is_dynamic {
            "::ascsim::dynamic_ub()".to_owned()
        } else {
            format!("::ascsim::static_ub(&{name}_key_, sizeof({name}_type_))")
        };
        let key = if is_dynamic { String::new() } else { format!(" static char {name}_key_;") };
        self.edits.push((keyword, "typedef".to_owned()));
        self.edits.push((name_end..name_end, "_type_".to_owned()));
        self.edits.push((end + 1..end + 1, format!("{key} auto &{name} = *({name}_type_ *){place};")));
        Some(())
    }

    fn open_simd_scope(&mut self, at: usize) -> Option<()> {
        let body = self.body_after(at)?;
        self.edits.push((body + 1..body + 1, " ::ascsim::SimdScope scope_;".to_owned()));
        Some(())
    }

    /// Makes the function with a qualifier at `at` tell the simulator of it, and of its launch bound.
    fn announce(&mut self, at: usize, call: &str) -> Option<()> {
        const BOUNDS: &[u8] = b"__launch_bounds__";
        let head = self.declaration_start(at);
        let body = self.body_after(at)?;
        let argument = match (head..body).find(|&at| self.code[at..].starts_with(BOUNDS)) {
            Some(bounds) => self.arguments_after(bounds + BOUNDS.len())?,
            None => "()".to_owned(),
        };
        self.edits.push((body + 1..body + 1, format!(" ::ascsim::{call}{argument};")));
        Some(())
    }

    /// Makes the kernel with a qualifier at `at` tell the simulator which cores it runs on.
    fn name_cores(&mut self, at: usize, arguments: &str) -> Option<()> {
        let body = self.body_after(at)?;
        self.edits.push((body + 1..body + 1, format!(" if (!::ascsim::enter_kernel{arguments}) return;")));
        Some(())
    }

    /// The arguments of the qualifier that ends at `at`, with their parentheses, on one line.
    fn arguments_after(&self, at: usize) -> Option<String> {
        let open = self.skip_space(at);
        Some(String::from_utf8_lossy(&self.code[open..=self.closing_parenthesis(open)?]).replace('\n', " "))
    }

    /// Makes each block of a SIMT function report how many operators it holds, which only the timing model reads.
    /// No hook sees a thread's arithmetic, and a count of host instructions would depend on the compiler.
    fn count_arithmetic(&mut self, at: usize) -> Option<()> {
        let head = self.declaration_start(at);
        let body = self.body_after(at)?;
        if self.code[head..body].windows(9).any(|word| word == b"constexpr") {
            return None;
        }
        let end = self.balance(body..self.code.len(), b'{', b'}')?;
        // For each open brace, the block that it starts (if it is one) with its operations and divisions.
        let mut open: Vec<Option<(usize, u32, u32)>> = Vec::new();
        let mut at = body;
        while at <= end {
            let length = self.code[at..].iter().take_while(|byte| b"+-*/%&|^<>=!?".contains(byte)).count();
            let operator = &self.code[at..at + length];
            let after = &self.code[at + length..];
            if self.code[at] == b'{' {
                let before = &self.code[..self.skip_space_back(at)];
                let is_block =
                    at == body || before.ends_with(b"else") || before.last().is_some_and(|b| b");}".contains(b));
                // Nothing runs ahead of a switch's first label, so its operators count for the block around it.
                let has_labels = self.code[self.skip_space(at + 1)..].starts_with(b"case ");
                open.push((is_block && !has_labels).then_some((at + 1, 0, 0)));
            } else if self.code[at] == b'}' {
                if let Some(Some((start, operations, divisions))) =
                    open.pop().filter(|block| block.is_some_and(|b| b.1 + b.2 > 0))
                {
                    self.edits.push((start..start, format!(" ::ascsim::count_simt_work({operations}, {divisions});")));
                }
            } else if let Some((_, operations, divisions)) = open.iter_mut().rev().flatten().next() {
                // Spaces tell an operator from a pointer's star or a template's bracket. A compiler turns division by
                // a literal into multiplication.
                let is_spaced =
                    self.code[at - 1].is_ascii_whitespace() && after.first().is_some_and(u8::is_ascii_whitespace);
                let by_literal = after.trim_ascii_start().first().is_some_and(u8::is_ascii_digit);
                match operator {
                    b"/" | b"%" | b"/=" | b"%=" if is_spaced && !by_literal => *divisions += 1,
                    b"" | b"=" => {}
                    _ => *operations += u32::from(is_spaced),
                }
            }
            at += length.max(1);
        }
        Some(())
    }

    fn declaration_start(&self, at: usize) -> usize {
        self.code[..at].iter().rposition(|byte| b";{}".contains(byte)).unwrap_or(0)
    }

    /// The opening brace of the function with a qualifier at `at`, unless it is only declared.
    fn body_after(&self, at: usize) -> Option<usize> {
        self.find(at, b"{;").filter(|&body| self.code[body] == b'{')
    }

    fn find(&self, from: usize, any_of: &[u8]) -> Option<usize> {
        (from..self.code.len()).find(|&at| any_of.contains(&self.code[at]))
    }

    fn skip_space(&self, at: usize) -> usize {
        at + self.code[at..].iter().take_while(|byte| byte.is_ascii_whitespace()).count()
    }

    fn skip_space_back(&self, at: usize) -> usize {
        self.code[..at].trim_ascii_end().len()
    }

    fn opening_angle(&self, close: usize) -> Option<usize> {
        self.balance((0..=close).rev(), b'>', b'<')
    }

    fn closing_parenthesis(&self, open: usize) -> Option<usize> {
        self.balance(open..self.code.len(), b'(', b')')
    }

    fn balance(&self, mut places: impl Iterator<Item = usize>, deeper: u8, shallower: u8) -> Option<usize> {
        let mut depth = 0;
        places.find(|&at| {
            depth += i32::from(self.code[at] == deeper) - i32::from(self.code[at] == shallower);
            depth == 0
        })
    }

    fn finish(mut self) -> String {
        self.edits.sort_by_key(|(range, _)| (range.start, range.end));
        let mut text = String::with_capacity(self.source.len());
        let mut copied = 0;
        for (range, replacement) in &self.edits {
            // Edits overlap only in text that is no valid Ascend C.
            if let Some(kept) = self.source.get(copied..range.start) {
                text += kept;
                text += replacement;
                copied = range.end;
            }
        }
        text + &self.source[copied..]
    }
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

fn without_comments_and_strings(source: &str) -> Vec<u8> {
    let mut code = source.as_bytes().to_vec();
    let mut at = 0;
    while at < code.len() {
        let rest = &code[at..];
        let until =
            |end: &[u8]| (2..rest.len()).find(|&i| rest[i..].starts_with(end)).map_or(rest.len(), |i| i + end.len());
        // An apostrophe within a number separates digits.
        let is_quote = rest[0] == b'"' || (rest[0] == b'\'' && !(at > 0 && code[at - 1].is_ascii_hexdigit()));
        let length = if rest.starts_with(b"//") {
            until(b"\n")
        } else if rest.starts_with(b"/*") {
            until(b"*/")
        } else if is_quote {
            let mut end = 1;
            while end < rest.len() && rest[end] != rest[0] && rest[end] != b'\n' {
                end += if rest[end] == b'\\' { 2 } else { 1 };
            }
            (end + 1).min(rest.len())
        } else {
            at += 1;
            continue;
        };
        code[at..at + length].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
        at += length;
    }
    code
}

#[cfg(test)]
mod tests {
    use super::to_cpp;

    #[test]
    fn a_launch_keeps_its_lines() {
        let expected = "::ascsim::Launch(\"add\", [&](auto... arguments_) { k0::add<A<2>> (arguments_...); }, \
                        ::ascsim::LaunchShape(n >> 1,\n0, stream))(x,\ny);";
        assert_eq!(to_cpp("k0::add<A<2>> <<<n >> 1,\n0, stream>>>(x,\ny);"), expected);
    }

    #[test]
    fn arrays_are_rewritten_and_pointers_are_not() {
        assert_eq!(
            to_cpp("{ extern __ubuf__ half all[]; }"),
            "{  typedef half all_type_[]; auto &all = *(all_type_ *)::ascsim::dynamic_ub(); }"
        );
        assert!(to_cpp("{ __ubuf__ float tile[4][N]; }").contains("typedef float tile_type_[4][N]; static char"));
        let pointers =
            "void f(__ubuf__ float a[], __ubuf__ float *p); { __ubuf__ float *q[2]; x = (__ubuf__ T *)y[1]; }";
        assert_eq!(to_cpp(pointers), pointers);
    }

    #[test]
    fn launch_bounds_reach_the_body() {
        let rewritten = to_cpp(
            "__simt_vf__ __launch_bounds__(2 * (N)) void f(int);\n__simt_vf__ __launch_bounds__((64)) void g() {}",
        );
        assert!(rewritten.ends_with(
            "void f(int);\n__simt_vf__ __launch_bounds__((64)) void g() { ::ascsim::enter_simt_function((64));}"
        ));
    }

    #[test]
    fn each_block_of_a_simt_function_counts_its_own_operators() {
        let counted = to_cpp(
            "__simt_callee__ int f(T<int> *p) { int a[] = {1 + 2}; if (*p > 0) { a[0] = *p % n / 4; } else { } }",
        );
        let expected = "__simt_callee__ int f(T<int> *p) { ::ascsim::count_simt_work(2, 0); int a[] = {1 + 2}; \
                        if (*p > 0) { ::ascsim::count_simt_work(1, 1); a[0] = *p % n / 4; } else { } }";
        assert_eq!(counted, expected);
    }

    #[test]
    fn any_jumble_of_tokens_keeps_its_lines() {
        let tokens = "<<<|>>>|<|>|(|)|{|}|[|]|;|\n| |k|名|::|*|/|\"|'|\\|__ubuf__ |extern |__simt_vf__ |__simd_vf__ |__launch_bounds__|__mix__|__cube__ |case ";
        let tokens: Vec<&str> = tokens.split('|').collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..24)).map(|_| tokens[random.usize(..tokens.len())]).collect();
            assert_eq!(to_cpp(&text).matches('\n').count(), text.matches('\n').count(), "{text:?}");
        }
    }

    #[test]
    fn comments_strings_and_broken_text_stay() {
        for text in [
            "// k<<<1>>>(名);\n\"__simd_vf__ {\\\"\" /* __ubuf__ T a[1]; */",
            "<<<>>>(",
            "名<<<1>>>(",
            "__ubuf__",
            "'\\",
            "a><<<1>>>()",
        ] {
            assert_eq!(to_cpp(text), text);
        }
    }
}
