//! The C library, over the public API. `tools/c-library.sh header` writes ringprover.h from these files,
//! and the rules for pointers and handles that make each call sound are at its top, from cbindgen.toml.
#![allow(unsafe_code)]

mod boundary;
mod engine;
mod input;
mod logger;

/// The library's version, such as "1.2.3". The string is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn ringprover_version() -> *const std::ffi::c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[cfg(test)]
mod tests;
