//! The `ringprover` program. Its floors, from the lowest: `net`, `host`, `curio`, `route`, `damocles` and `lotus`, `cli`.

mod cli;
mod curio;
mod damocles;
#[cfg(test)]
#[path = "../src/diagnostics/fuzz/driver.rs"]
mod fuzz_driver;
mod host;
mod lotus;
mod net;
mod route;

fn main() -> std::process::ExitCode {
    cli::main()
}
