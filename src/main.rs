//! The `ascfuse` command.

mod cli;

/// Planning makes many small allocations on all threads, and glibc's allocator takes a fifth of that time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main(std::env::args_os())
}
