//! Shares the variants of a long kernel file out among several compilations, which can then run side by side.

use super::twins;
use crate::codegen::SourceFile;

/// Each compilation reads the headers again, which only a longer file makes up for.
const LEAST_BYTES: usize = 12 << 10;
const ENTRY: &str = "__global__ void __launch_bounds__(";
/// The compiler drops such a function, since only a launcher names it.
const UNUSED: &str = "static __device__ void";

/// Copies of the file, in each of which one variant is left. The lines keep their numbers.
pub(super) fn of(file: &SourceFile) -> Vec<SourceFile> {
    let lines: Vec<&str> = file.text.lines().collect();
    let entries: Vec<usize> = (0..lines.len()).filter(|&at| after_bounds(lines[at]).is_some()).collect();
    if entries.is_empty() || file.text.len() < LEAST_BYTES {
        return vec![file.clone()];
    }
    let part = |kept: usize| {
        let mut lines = lines.clone();
        for &other in entries.iter().filter(|&&at| at != kept) {
            twins::body(&mut lines[other..]).unwrap_or_default().fill("");
        }
        let pieces = lines.into_iter().enumerate().flat_map(|(at, line)| match after_bounds(line) {
            Some(rest) if at != kept => [UNUSED, rest, "\n"],
            _ => ["", line, "\n"],
        });
        SourceFile { name: file.name.clone(), text: pieces.collect() }
    };
    entries.iter().copied().map(part).collect()
}

/// The rest of a line that starts a variant.
fn after_bounds(line: &str) -> Option<&str> {
    let (bounds, rest) = line.strip_prefix(ENTRY)?.split_once(')')?;
    (!bounds.contains('(')).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_variant_of_a_long_file_is_in_one_part() {
        let kernel = "__global__ void __launch_bounds__(128, 4) fast(int *x) {}\n\
                      __global__ void __launch_bounds__(256) plain(int *x) {\n    *x = 1;\n}\n";
        let parts = |padding: usize| {
            let file = SourceFile { name: "k0.cu".to_owned(), text: kernel.to_owned() + &"\n".repeat(padding) };
            of(&file).into_iter().map(|part| part.text.trim_end().to_owned()).collect::<Vec<_>>()
        };
        assert_eq!(parts(0), [kernel.trim_end()]);
        let expected = [
            "__global__ void __launch_bounds__(128, 4) fast(int *x) {}\nstatic __device__ void plain(int *x) {\n\n}",
            "static __device__ void fast(int *x) {}\n__global__ void __launch_bounds__(256) plain(int *x) {\n    *x = 1;\n}",
        ];
        assert_eq!(parts(LEAST_BYTES), expected);
    }
}
