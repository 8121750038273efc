//! Nothing that ascfuse starts outlives it.

use super::Desk;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

/// Only ends a test that would otherwise hang.
const PATIENCE: Duration = Duration::from_secs(300);

/// Signals ascfuse once something that it started has written its process id to the pipe `alive`, and waits for
/// that process to close the pipe.
fn assert_all_ends(desk: &Desk, mut command: Command, signal: &str) {
    let pipe = desk.path("alive");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let mut ascfuse = command.stdout(Stdio::null()).spawn().unwrap();
    let (sender, news) = mpsc::channel();
    std::thread::spawn(move || {
        let mut pipe = BufReader::new(File::open(pipe).unwrap());
        let mut id = String::new();
        pipe.read_line(&mut id).unwrap();
        sender.send(id.trim().to_owned()).unwrap();
        pipe.read_to_end(&mut Vec::new()).unwrap();
        sender.send(String::new()).unwrap();
    });
    let descendant = news.recv_timeout(PATIENCE).expect("it starts");
    send(signal, &ascfuse.id().to_string());
    ascfuse.wait().unwrap();
    if news.recv_timeout(PATIENCE / 10).is_err() {
        send("KILL", &descendant);
        panic!("a process outlived SIG{signal}");
    }
}

fn send(signal: &str, process: &str) {
    assert!(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, signal, process]).status().unwrap().success());
}

#[test]
fn a_compiler_and_its_children_end_with_us() {
    // Interrupts and hang-ups end ascfuse in the same way, but a test may be started with those ignored.
    for signal in ["TERM", "KILL"] {
        let desk = Desk::new();
        desk.write("slow-c++", "#!/bin/sh\nsh -c 'exec > alive; echo $$; exec sleep 600' &\nwait\n");
        fs::set_permissions(desk.path("slow-c++"), fs::Permissions::from_mode(0o755)).unwrap();
        let mut command = desk.command("check model.json");
        command.env("CXX", desk.path("slow-c++"));
        assert_all_ends(&desk, command, signal);
    }
}

#[test]
fn a_kernel_that_hangs_ends_with_us() {
    let desk = Desk::new();
    desk.run(0, "compile model.json -o out --target cuda");
    desk.edit("k0", ("#include \"ascfuse_m", "#include <stdio.h>\n#include <unistd.h>\n#include \"ascfuse_m"));
    let hang = r#"FILE *pipe = fopen("alive", "w"); fprintf(pipe, "%d\n", getpid()); fflush(pipe); sleep(600);"#;
    desk.edit("k0", ("const Index block", &format!("{hang} const Index block")));
    assert_all_ends(&desk, desk.command("check model.json --from out"), "KILL");
}
