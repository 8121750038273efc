//! What the host's compiler gets of a kernel file. The kernels' twins never run, so they need no bodies.

use crate::codegen::SourceFile;

const DEVICE_FUNCTIONS: [&str; 2] = ["__global__ void ", "ASCFUSE_INLINE void "];

/// The lines keep their numbers. A function that is not laid out as we emit it stays whole.
pub(super) fn hollowed(file: &SourceFile) -> SourceFile {
    let mut lines: Vec<&str> = file.text.lines().collect();
    for at in 0..lines.len() {
        if DEVICE_FUNCTIONS.iter().any(|start| lines[at].starts_with(start))
            && let Some(body) = body(&mut lines[at..])
        {
            body.fill("");
        }
    }
    SourceFile { name: file.name.clone(), text: lines.join("\n") + "\n" }
}

/// Of the function that starts at the first line.
pub(super) fn body<'a, 'l>(lines: &'a mut [&'l str]) -> Option<&'a mut [&'l str]> {
    let is_inside = |line: &&str| line.is_empty() || line.starts_with(' ') || line.starts_with("#pragma unroll");
    let end = 1 + lines[1..].iter().position(|line| !is_inside(line))?;
    let opening = lines[..end].iter().position(|line| line.contains('{'))?;
    let is_plain = lines[end] == "}" && lines[opening].find('{') == Some(lines[opening].len() - 1);
    is_plain.then(|| &mut lines[opening + 1..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hollowed_text(text: &str) -> String {
        hollowed(&SourceFile { name: "k0.cu".to_owned(), text: text.to_owned() }).text
    }

    #[test]
    fn only_the_body_of_a_plain_device_function_goes() {
        let launcher = "int choose0() {\n    return 0;\n}\n";
        let kernel = "__global__ void flat(int *x,\n        int *y) {\n    if (*x) {\n        *y = 1;\n    }\n}\n";
        let twin = "__global__ void flat(int *x,\n        int *y) {\n\n\n\n}\n";
        assert_eq!(hollowed_text(&format!("{kernel}{launcher}")), format!("{twin}{launcher}"));
        for edited in ["__global__ void flat() {}\n", "__global__ void flat() {\n#if A\n    f();\n#endif\n}\n"] {
            let text = format!("{edited}{launcher}");
            assert_eq!(hollowed_text(&text), text);
        }
    }
}
