//! The build script.

#[cfg(feature = "cli")]
#[path = "tools/curio/build.rs"]
mod curio;

#[cfg_attr(not(feature = "cuda"), allow(dead_code, reason = "without kernels, only the planner needs it"))]
#[path = "cuda/interface.rs"]
mod interface;

#[cfg(feature = "cuda")]
#[path = "cuda/build.rs"]
mod cuda;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "cli")]
    curio::generate_messages();
    #[cfg(feature = "cli")]
    describe_build();
    #[cfg(feature = "hwloc")]
    require_hwloc();
    let out = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    interface::write_shapes(&out);
    #[cfg(feature = "cuda")]
    cuda::compile_kernels(&out);
}

/// What `--version` prints, and whether blst has been compiled for the building machine's ADX instructions.
#[cfg(feature = "cli")]
fn describe_build() {
    let git = std::process::Command::new("git").args(["--git-dir=.git", "rev-parse", "--short", "HEAD"]).output();
    let commit = git.ok().filter(|git| git.status.success()).and_then(|git| String::from_utf8(git.stdout).ok());
    let features =
        std::env::var("CARGO_CFG_FEATURE").unwrap_or_default().replace("default,", "").replace(",default", "");
    let (version, commit) = (env!("CARGO_PKG_VERSION"), commit.as_deref().map_or("unknown", str::trim));
    println!("cargo::rustc-env=BUILD_DESCRIPTION={version} (commit {commit}; features {features})");
    if std::path::Path::new(".git/logs/HEAD").exists() {
        println!("cargo::rerun-if-changed=.git/logs/HEAD");
    }
    #[cfg(target_arch = "x86_64")]
    if !cfg!(feature = "portable") && std::is_x86_feature_detected!("adx") {
        println!("cargo::rustc-cfg=needs_adx");
    }
}

/// The hwloc2 crate builds without its library, and the failure would come from the linker, minutes later.
#[cfg(feature = "hwloc")]
fn require_hwloc() {
    let pkg_config = std::env::var_os("PKG_CONFIG").unwrap_or_else(|| "pkg-config".into());
    let status = std::process::Command::new(pkg_config).args(["--atleast-version=2", "hwloc"]).status();
    if !status.is_ok_and(|status| status.success()) {
        println!(
            "cargo::error=the `cuda` and `hwloc` features need libhwloc 2: install libhwloc-dev and pkg-config \
             (hwloc-devel and pkgconf on Fedora), or set PKG_CONFIG_PATH to the folder with hwloc.pc"
        );
    }
}
