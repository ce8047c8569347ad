//! Compiles each `cuda/*.cu` to a fatbin in `OUT_DIR`. Part of the build script.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::interface::{assertions, kernels_in};

/// Turing to Blackwell. Code for 8.0 also runs on 8.6 and 8.9.
const DEFAULT_ARCHITECTURES: &str = "75;80;90;100;120";
const OLDEST_ARCHITECTURE: u32 = 75;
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
    let (major, minor) = release(&nvcc).unwrap_or((13, 0));
    println!("cargo::rustc-env=TOOLKIT_MAJOR={major}");
    if (major, minor) < OLDEST_RELEASE {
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
    // The variable is CMake's too, which takes `86-real`, `90a`, `native` and `all`.
    let listed = |list: &str| -> Vec<u32> {
        let number = |text: &str| text.trim().split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
        list.split([';', ',']).filter_map(number).filter(|&number| number >= OLDEST_ARCHITECTURE).collect()
    };
    let numbers = Some(listed(&env::var("CUDAARCHS").unwrap_or_default())).filter(|numbers| !numbers.is_empty());
    let numbers = numbers.unwrap_or_else(|| listed(DEFAULT_ARCHITECTURES));
    let native = numbers.iter().map(|number| format!("-gencode=arch=compute_{number},code=sm_{number}"));
    native.chain([format!("-gencode=arch=compute_{0},code=compute_{0}", numbers[0])]).collect()
}

/// A source and the headers that it includes, joined.
fn expanded(source: &Path) -> String {
    let text = fs::read_to_string(source).unwrap_or_default();
    let headers = text.lines().filter_map(|line| line.strip_prefix("#include \"")?.strip_suffix(".cuh\""));
    headers.map(|header| expanded(&source.with_file_name(format!("{header}.cuh")))).collect::<String>() + &text
}

/// Compiles one source with the assertions about its interface, unless the last build did so with the same text and
/// flags. Gives its `Image`, in Rust.
fn compile(nvcc: &Path, targets: &[String], source: &Path, out: &Path) -> String {
    let name = source.file_stem().expect("a source has a name").to_string_lossy();
    let [checked, fatbin, stamp] = ["cu", "fatbin", "stamp"].map(|ending| out.join(format!("{name}.{ending}")));
    let text = expanded(source);
    let whole = format!("#include \"{}\"\n{}", source.display(), assertions(&text));
    let mut command = Command::new(nvcc);
    command.args(["-std=c++17", "-O3", "-fatbin", "--compress-mode=size", "-I."]).args(targets);
    command.arg(&checked).arg("-o").arg(&fatbin);
    let recipe = format!("{command:?}\n{text}{whole}");
    if !fs::read_to_string(&stamp).is_ok_and(|last| last == recipe) {
        fs::write(checked, whole).expect("OUT_DIR is writable");
        let output = command.output().unwrap_or_else(|error| stop(&format!("cannot run {}: {error}", nvcc.display())));
        assert!(output.status.success(), "nvcc failed on {name}.cu:\n{}", String::from_utf8_lossy(&output.stderr));
        fs::write(stamp, recipe).expect("OUT_DIR is writable");
    }
    let kernels: Vec<_> = kernels_in(&text).into_iter().map(|(name, _)| name).collect();
    format!("Image {{ name: {name:?}, code: include_bytes!({fatbin:?})[..].into(), kernels: &{kernels:?} }},")
}

pub fn compile_kernels(out: &Path) {
    println!("cargo::rerun-if-changed=cuda");
    println!("cargo::rerun-if-env-changed=CUDAARCHS");
    println!("cargo::rerun-if-env-changed=CUDA_LIBRARY_PATH");
    let (nvcc, targets) = (&find_nvcc(), &targets());
    let files = fs::read_dir("cuda").expect("the package has its kernels").flatten().map(|entry| entry.path());
    let mut sources: Vec<_> = files.filter(|path| path.extension().is_some_and(|ending| ending == "cu")).collect();
    sources.sort();
    let images: String = std::thread::scope(|scope| {
        let threads: Vec<_> =
            sources.iter().map(|source| scope.spawn(|| compile(nvcc, targets, source, out))).collect();
        threads.into_iter().map(|thread| thread.join().expect("every source compiles")).collect()
    });
    fs::write(out.join("images.rs"), format!("vec![{images}]")).expect("OUT_DIR is writable");
}
