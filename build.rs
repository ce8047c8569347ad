//! The build script.

#[cfg(feature = "cli")]
#[path = "tools/daemon/build.rs"]
mod daemon;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "cli")]
    daemon::generate_messages();
}
