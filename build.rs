//! The build script.

#[cfg(feature = "cli")]
#[path = "tools/daemon/build.rs"]
mod daemon;

#[cfg(feature = "cuda")]
#[path = "cuda/build.rs"]
mod cuda;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "cli")]
    daemon::generate_messages();
    #[cfg(feature = "cuda")]
    cuda::compile_kernels();
}
