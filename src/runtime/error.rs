//! What can go wrong between finished sources and their results, and at which stage.

use std::fmt;

/// The part of building or running a model that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// A tool, a device or disk space is missing.
    Environment,
    /// The request does not fit the model: a wrong tensor, target or folder.
    Configuration,
    /// A compiler rejected a source file.
    DeviceCompile,
    /// The linker or the loader rejected the objects.
    Link,
    /// The model was built, and failed while it ran.
    Launch,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Stage::Environment => "environment",
            Stage::Configuration => "configuration",
            Stage::DeviceCompile => "device compile",
            Stage::Link => "link",
            Stage::Launch => "launch",
        })
    }
}

/// A failure to build or run a model, with the command and the tool's own words where there are any.
#[derive(Clone, Debug, thiserror::Error)]
pub struct RunError {
    stage: Stage,
    message: String,
    command: Option<String>,
    output: String,
}

impl RunError {
    pub(crate) fn new(stage: Stage, message: impl Into<String>) -> Self {
        Self { stage, message: message.into(), command: None, output: String::new() }
    }

    /// A file operation that failed; `action` completes "cannot ...".
    pub(crate) fn io(action: &str, path: &std::path::Path, error: &std::io::Error) -> Self {
        Self::new(Stage::Environment, format!("cannot {action} `{}`: {error}", path.display()))
    }

    pub(crate) fn with_command(self, command: String) -> Self {
        Self { command: Some(command), ..self }
    }

    pub(crate) fn with_output(self, output: &[u8]) -> Self {
        Self { output: abridge(String::from_utf8_lossy(output).trim_end()), ..self }
    }

    /// Where the failure happened.
    pub fn stage(&self) -> Stage {
        self.stage
    }
}

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed: {}", self.stage, self.message)?;
        if let Some(command) = &self.command {
            write!(f, "\n  command: {command}")?;
        }
        self.output.lines().try_for_each(|line| write!(f, "\n  | {line}"))
    }
}

/// A compiler's first errors and a program's last words matter most, so both ends are kept.
fn abridge(output: &str) -> String {
    const KEPT: usize = 40;
    let lines: Vec<&str> = output.lines().collect();
    if lines.len() <= 2 * KEPT {
        return output.to_owned();
    }
    let head = lines[..KEPT].join("\n");
    let tail = lines[lines.len() - KEPT..].join("\n");
    format!("{head}\n... {} more lines ...\n{tail}", lines.len() - 2 * KEPT)
}
