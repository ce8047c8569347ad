//! Imports run one way: a module names only those on lower floors. docs/architecture.md has the layout.

use std::fs;
use std::path::{Path, PathBuf};

/// For each folder, its modules from the lowest floor to the highest. A floor's own do not name each other.
const FLOORS: [(&str, &str); 4] = [
    (
        "src",
        "error numa < config sys < telemetry r1cs < groth16 < backend filecoin < engine keys < api < ffi diagnostics",
    ),
    (
        "src/backend/cuda",
        "plan < driver < kernels < queue < stream < msm ntt < rows second < quotient lists postponed < sweep padding < holdings < key choice < staged < device < measure",
    ),
    ("src/engine", "policy < sync < key_cache < jobs < devices < state < shared < workers handle"),
    ("tools", "net < host < curio < route < damocles lotus < cli"),
];

/// The source files of a module, without its tests.
fn sources(module: &Path) -> Vec<PathBuf> {
    if ["tests", "fuzz"].iter().any(|name| module.file_stem().is_some_and(|stem| stem == *name)) {
        return Vec::new();
    }
    let inner = fs::read_dir(module).into_iter().flatten().map(|entry| entry.unwrap().path());
    let is_source = |path: &PathBuf| path.is_dir() || path.extension().is_some_and(|ending| ending == "rs");
    let own = Some(module.with_extension("rs")).filter(|file| file.is_file());
    inner.filter(is_source).flat_map(|path| sources(&path)).chain(own).collect()
}

/// The modules and items that a file names, each as a path from the package's root.
fn named_in(file: &Path, text: &str) -> Vec<PathBuf> {
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let words = lines.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"_:{}, ".contains(c)));
    // `a::{b, c}` is `a::b` and `a::c`.
    let paths = words.flat_map(|word| match word.split_once("::{") {
        Some((head, names)) => {
            names.split(',').map(|name| format!("{head}::{}", name.trim_matches([' ', '}']))).collect()
        }
        None => vec![word.to_owned()],
    });
    let resolve = |path: &str| {
        let module = if file.ends_with("mod.rs") { file.parent()?.to_owned() } else { file.with_extension("") };
        let root = file.iter().next()?;
        let step = |at: PathBuf, part: &str| match part {
            "crate" => root.into(),
            "super" => at.parent().unwrap().to_owned(),
            _ => at.join(part),
        };
        (path.starts_with("crate::") || path.starts_with("super::")).then(|| path.split("::").fold(module, step))
    };
    paths.flat_map(|text| text.split([' ', ',', '{', '}']).filter_map(resolve).collect::<Vec<_>>()).collect()
}

/// What a file of the module on floor `own` names in `folder` that is not below it.
fn upward(folder: &str, floors: &str, own: &str, file: &Path, text: &str) -> Vec<PathBuf> {
    let floor = |name: &str| floors.split(" < ").position(|floor| floor.split(' ').any(|module| module == name));
    let goes_up = |path: &PathBuf| {
        let Some(name) = path.strip_prefix(folder).ok().and_then(|rest| rest.iter().next()?.to_str()) else {
            return false;
        };
        // The root's own names are the public API, which only the top floor may use.
        let is_below_the_root = folder == "src" && !["ffi", "diagnostics"].contains(&own);
        name != own && floor(name).map_or(is_below_the_root, |other| Some(other) >= floor(own))
    };
    named_in(file, text).into_iter().filter(goes_up).collect()
}

#[test]
fn no_import_goes_up() {
    let mut faults = Vec::new();
    for (folder, floors) in FLOORS {
        let modules: Vec<_> = floors.split(' ').filter(|word| *word != "<").collect();
        for entry in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let name = entry.file_stem().unwrap().to_str().unwrap();
            let is_module = entry.is_dir() || entry.extension().is_some_and(|ending| ending == "rs");
            let is_placed = modules.contains(&name) || ["lib", "main", "mod", "tests"].contains(&name);
            assert!(is_placed || !is_module, "{} is on no floor", entry.display());
        }
        for own in modules {
            for file in sources(&Path::new(folder).join(own)) {
                let found = upward(folder, floors, own, &file, &fs::read_to_string(&file).unwrap());
                faults.extend(found.iter().map(|path| format!("{} names {}", file.display(), path.display())));
            }
        }
    }
    assert_eq!(faults, [""; 0]);
}

#[test]
fn each_way_of_going_up_is_seen() {
    let found = |text| upward("src", FLOORS[0].1, "sys", Path::new("src/sys/files.rs"), text).len();
    assert_eq!(found("use crate::error::{Error, Result};\nuse super::heap;\n// crate::api::Engine"), 0);
    for text in
        ["use crate::{error, api};", "f(crate::config::Config)", "use super::super::engine::Core;", "crate::Error"]
    {
        assert_eq!(found(text), 1, "{text}");
    }
}
