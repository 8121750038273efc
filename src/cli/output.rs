//! The terminal: text, colour and progress.

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use std::io::{self, IsTerminal, Write};
use std::sync::mpsc;
use std::time::Duration;

#[derive(Clone, Copy)]
pub enum Tone {
    Bad = 31,
    Good = 32,
    Doubtful = 33,
}

fn coloured(text: &str, tone: Tone, stream: &impl IsTerminal) -> String {
    let is_wanted = stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    if is_wanted { format!("\x1b[1;{}m{text}\x1b[0m", tone as u8) } else { text.to_owned() }
}

/// For standard output.
pub fn paint(text: &str, tone: Tone) -> String {
    coloured(text, tone, &io::stdout())
}

/// A reader that has seen enough, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{}", text.trim_end_matches('\n')) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write to standard output")
        }
        _ => Ok(()),
    }
}

pub fn print_json(value: &serde_json::Value) -> Result<()> {
    print(&format!("{value:#}"))
}

/// To standard error. If that fails there is nowhere left to say so.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", text.trim_end_matches('\n'));
}

pub fn report(error: &str) {
    note(&format!("{} {error}", coloured("error:", Tone::Bad, &io::stderr())));
}

/// Shows that `work` is under way: a spinner on a terminal, and otherwise one line once it has taken a while.
pub fn working<T>(label: &str, work: impl FnOnce() -> T) -> T {
    let (done, waiting) = mpsc::channel::<()>();
    let still_going = move |time| waiting.recv_timeout(time) == Err(mpsc::RecvTimeoutError::Timeout);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            if !io::stderr().is_terminal() {
                return if still_going(Duration::from_secs(5)) {
                    note(&format!("{label}..."))
                };
            }
            let style = ProgressStyle::with_template("{spinner} {msg} {elapsed}")
                .unwrap_or_else(|_| ProgressStyle::default_spinner());
            let bar = ProgressBar::new_spinner().with_style(style);
            while still_going(Duration::from_millis(150)) {
                bar.set_message(label.to_owned());
                bar.tick();
            }
            bar.finish_and_clear();
        });
        let _done = done;
        work()
    })
}

/// As it can be pasted into a shell.
pub fn shell_word(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-+=.,/:@".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
