//! The part of the build script that generates the daemon's messages. It needs no `protoc`.

const FOLDER: &str = "tools/curio/proto";

/// Writes one Rust file for each protobuf package into `OUT_DIR`.
pub fn generate_messages() {
    println!("cargo::rerun-if-changed={FOLDER}");
    let files = protox::compile(["proving.proto", "health.proto"], [FOLDER]).expect("the .proto files are valid");
    prost_build::Config::new().compile_fds(files).expect("OUT_DIR can be written");
}
