//! The `ringprover` program. Each module imports only from those before it here: `net`, `host`, `curio`, `cli`.

mod cli;
mod curio;
#[cfg(test)]
#[path = "../src/diagnostics/fuzz/driver.rs"]
mod fuzz_driver;
mod host;
mod net;

fn main() -> std::process::ExitCode {
    cli::main()
}
