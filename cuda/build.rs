//! Compiles each `cuda/*.cu` to a fatbin in `OUT_DIR`. Part of the build script.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Turing to Blackwell. Code for 8.0 also runs on 8.6 and 8.9.
const DEFAULT_ARCHITECTURES: &str = "75;80;90;100;120";
/// The first that knows Blackwell and `--compress-mode`.
const OLDEST_RELEASE: (u32, u32) = (12, 8);
const REMEDY: &str = "install the CUDA toolkit 13, and set CUDA_LIBRARY_PATH to its folder";

fn stop(message: &str) -> ! {
    println!("cargo::error={message}");
    std::process::exit(0)
}

fn find_nvcc() -> PathBuf {
    let folders = |name| env::split_paths(&env::var_os(name).unwrap_or_default()).collect::<Vec<_>>();
    let toolkits = match env::var_os("CUDA_LIBRARY_PATH") {
        Some(_) => folders("CUDA_LIBRARY_PATH"),
        None => ["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from).into(),
    };
    let binaries = toolkits.into_iter().map(|toolkit| toolkit.join("bin"));
    let mut places = binaries.chain(folders("PATH")).map(|folder| folder.join("nvcc"));
    let nvcc = places.find(|nvcc| nvcc.is_file());
    let nvcc = nvcc.unwrap_or_else(|| stop(&format!("the `cuda` feature needs nvcc: {REMEDY}")));
    if let Some((major, minor)) = release(&nvcc).filter(|&release| release < OLDEST_RELEASE) {
        stop(&format!("{} is from CUDA {major}.{minor}, which is too old: {REMEDY}", nvcc.display()));
    }
    nvcc
}

fn release(nvcc: &Path) -> Option<(u32, u32)> {
    let text = String::from_utf8(Command::new(nvcc).arg("--version").output().ok()?.stdout).ok()?;
    let (major, minor) = text.split_once("release ")?.1.split(',').next()?.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// Machine code for each architecture, and the first one's PTX, which the driver compiles for later cards.
fn targets() -> Vec<String> {
    let list = env::var("CUDAARCHS").unwrap_or_else(|_| DEFAULT_ARCHITECTURES.to_owned());
    let number =
        |text: &str| text.trim().parse().unwrap_or_else(|_| stop("CUDAARCHS must be a list such as 86 or 80;90"));
    let numbers: Vec<u32> = list.split([';', ',']).map(number).collect();
    let native = numbers.iter().map(|number| format!("-gencode=arch=compute_{number},code=sm_{number}"));
    native.chain([format!("-gencode=arch=compute_{0},code=compute_{0}", numbers[0])]).collect()
}

/// A source and the headers that it includes, joined.
fn expanded(source: &Path) -> String {
    let text = fs::read_to_string(source).unwrap_or_default();
    let headers = text.lines().filter_map(|line| line.strip_prefix("#include \"")?.strip_suffix(".cuh\""));
    headers.map(|header| expanded(&source.with_file_name(format!("{header}.cuh")))).collect::<String>() + &text
}

/// Compiles one source, unless the last build did so with the same text and flags.
fn compile(nvcc: &Path, targets: &[String], source: &Path, out: &Path) {
    let fatbin = out.join(source.with_extension("fatbin").file_name().expect("a source has a name"));
    let mut command = Command::new(nvcc);
    command
        .args(["-std=c++17", "-O3", "-fatbin", "--compress-mode=size"])
        .args(targets)
        .arg(source)
        .arg("-o")
        .arg(&fatbin);
    let (stamp, recipe) = (fatbin.with_extension("stamp"), format!("{command:?}\n{}", expanded(source)));
    if fs::read_to_string(&stamp).is_ok_and(|last| last == recipe) {
        return;
    }
    let output = command.output().unwrap_or_else(|error| stop(&format!("cannot run {}: {error}", nvcc.display())));
    assert!(
        output.status.success(),
        "nvcc failed on {}:\n{}",
        source.display(),
        String::from_utf8_lossy(&output.stderr)
    );
    fs::write(stamp, recipe).expect("OUT_DIR is writable");
}

pub fn compile_kernels() {
    println!("cargo::rerun-if-changed=cuda");
    println!("cargo::rerun-if-env-changed=CUDAARCHS");
    println!("cargo::rerun-if-env-changed=CUDA_LIBRARY_PATH");
    let (nvcc, targets, out) =
        (find_nvcc(), targets(), PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")));
    let files = fs::read_dir("cuda").expect("the package has its kernels").flatten().map(|entry| entry.path());
    std::thread::scope(|scope| {
        for source in files.filter(|path| path.extension().is_some_and(|extension| extension == "cu")) {
            let (nvcc, targets, out) = (&nvcc, &targets, &out);
            scope.spawn(move || compile(nvcc, targets, &source, out));
        }
    });
}
