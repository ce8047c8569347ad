//! Holds the kernels and the host to one interface. Part of the build script.

use std::fmt::Write;
use std::path::Path;

/// Writes the constants of shapes.cuh in Rust.
pub fn write_shapes(out: &Path) {
    println!("cargo::rerun-if-changed=cuda/shapes.cuh");
    let lines = include_str!("shapes.cuh").lines().filter_map(|line| line.strip_prefix("constexpr u32 "));
    let text: String = lines.map(|line| format!("pub const {}\n", line.replacen(" =", ": usize =", 1))).collect();
    std::fs::write(out.join("shapes.rs"), text).expect("OUT_DIR is writable");
}

macro_rules! structs {
    ($($(#[$derived:meta])? struct $name:ident { $($field:ident: $type:ty),+ })+) => {
        /// Each struct's name, and the name and type of its fields.
        const STRUCTS: &[(&str, &[(&str, &str)])] = &[$((stringify!($name), &[$((stringify!($field), stringify!($type))),+])),+];
    };
}

macro_rules! kernels {
    ($(fn $name:ident $(<$group:ident>)? ($($parameter:ident: $type:ty),+);)+) => {
        /// Each kernel's name, and the types of its parameters.
        const KERNELS: &[(&str, &[&str])] = &[$((stringify!($name), &[$(stringify!($type)),+])),+];
    };
}

include!("../src/backend/cuda/kernels/signatures.rs");

/// The kernels of a source, given its text with its headers': the name of each, and the types that the host passes.
pub fn kernels_in(text: &str) -> Vec<(String, &'static [&'static str])> {
    let group = text.split_once("#define NAMED(name) ").map_or("", |(_, rest)| &rest[..3]);
    let kernel = |line: &str| {
        let name = line.strip_prefix("KERNEL(")?.split(", ").nth(2)?;
        let (prefix, name) = name.strip_prefix("NAMED(").map_or(("", name), |name| (group, name.trim_end_matches(')')));
        let known = KERNELS.iter().find(|kernel| kernel.0 == name);
        Some((format!("{prefix}{name}"), known.unwrap_or_else(|| panic!("add {name} to kernels/signatures.rs")).1))
    };
    text.lines().filter_map(kernel).collect()
}

/// C++ that, after a source, compiles only if its kernels and structs are as the host has them.
pub fn assertions(text: &str) -> String {
    let mut checks = include_str!("interface.h").to_owned();
    for (name, fields) in STRUCTS.iter().filter(|(name, _)| text.contains(&format!("struct {name} {{"))) {
        let declared: String = fields.iter().map(|(field, kind)| format!("{kind} {field}; ")).collect();
        writeln!(checks, "struct Host{name} {{ {declared}}};\nstatic_assert(sizeof({name}) == sizeof(Host{name}));")
            .unwrap();
        fields.iter().for_each(|(field, _)| writeln!(checks, "SAME_FIELD({name}, Host{name}, {field});").unwrap());
    }
    for (name, types) in kernels_in(text) {
        writeln!(checks, "static_assert(takes<{}>({name}));", types.join(", ")).unwrap();
    }
    checks
}
