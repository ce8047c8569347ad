#!/usr/bin/env bash
# The C library.
#   tools/c-library.sh install PREFIX [CARGO OPTIONS]   builds and installs it, as in: install /usr/local --features cuda
#   tools/c-library.sh header                           rewrites src/ffi/ringprover.h (needs cbindgen)
#   tools/c-library.sh test [CARGO OPTIONS]             checks the header, and runs the C and Go examples
#                                                       (needs cbindgen, pkg-config, Go and AddressSanitizer)
#                                                       with the program in PROGRAM, or else one that it builds
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
cargo=${CARGO:-cargo}
built=$(cd "$root" && realpath -m "${CARGO_TARGET_DIR:-target}/release")
version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$root/Cargo.toml")
soname=libringprover.so.${version%%.*}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

header() {
    # cbindgen before 0.28, which Debian has, does not know the 2024 edition's form of the attribute.
    cp "$root"/src/ffi/*.rs "$scratch"
    sed -i 's/#\[unsafe(no_mangle)\]/#[no_mangle]/; /^#\[cfg(test)\]/,$d' "$scratch"/*.rs
    cbindgen --quiet --config "$root/src/ffi/cbindgen.toml" "$scratch/mod.rs"
}

install_into() {
    local prefix
    prefix=$(realpath -m "$1")
    shift
    (cd "$root" && "$cargo" rustc --release --lib --crate-type cdylib,staticlib "$@" -- \
        -C "link-arg=-Wl,-soname,$soname" --print "native-static-libs=$built/libringprover.libs")
    install -D -m 644 "$root/src/ffi/ringprover.h" "$prefix/include/ringprover.h"
    install -D -m 644 "$built/libringprover.a" "$prefix/lib/libringprover.a"
    install -D -m 755 "$built/libringprover.so" "$prefix/lib/$soname"
    ln -sf "$soname" "$prefix/lib/libringprover.so"
    mkdir -p "$prefix/lib/pkgconfig"
    cat >"$prefix/lib/pkgconfig/ringprover.pc" <<PC
prefix=$prefix
libdir=\${prefix}/lib
includedir=\${prefix}/include

Name: ringprover
Description: A fast Groth16 prover for Filecoin
Version: $version
Cflags: -I\${includedir}
Libs: -L\${libdir} -lringprover
Libs.private: $(cat "$built/libringprover.libs")
PC
}

run_tests() {
    cd "$root"
    # Versions of cbindgen break lines differently.
    header >"$scratch/ringprover.h"
    if ! cmp -s <(tr -d ' \n' <"$scratch/ringprover.h") <(tr -d ' \n' <src/ffi/ringprover.h); then
        diff -u src/ffi/ringprover.h "$scratch/ringprover.h" >&2 || true
        echo "src/ffi/ringprover.h is out of date; run tools/c-library.sh header" >&2
        exit 1
    fi

    export FIL_PROOFS_PARAMETER_CACHE=$scratch/params RINGPROVER_CACHE=$scratch/cache
    local program=("$cargo" run --release --)
    [ -z "${PROGRAM:-}" ] || program=("$PROGRAM")
    "${program[@]}" setup window 2KiB --dir "$FIL_PROOFS_PARAMETER_CACHE"
    "${program[@]}" sample window 2KiB -o "$scratch/window.json"
    install_into "$scratch/prefix" "$@"
    export PKG_CONFIG_PATH=$scratch/prefix/lib/pkgconfig LD_LIBRARY_PATH=$scratch/prefix/lib

    local shared static
    shared=$(pkg-config --cflags --libs ringprover)
    static=$(pkg-config --cflags --libs --static ringprover)
    for flags in "$shared" "${static/-lringprover/-l:libringprover.a} -Wl,--gc-sections"; do
        echo "== C, under AddressSanitizer: $flags"
        # shellcheck disable=SC2086 # The flags are several words.
        "${CC:-cc}" -std=c99 -Wall -Wextra -Werror -g -fsanitize=address examples/c/prove.c $flags -o "$scratch/prove"
        "$scratch/prove" "$scratch/window.json"
    done

    echo "== Go"
    (cd examples/go && test -z "$(gofmt -l .)" && GOCACHE=$scratch/go go run . "$scratch/window.json")
}

case ${1:-} in
install) install_into "${2:?give the folder to install in}" "${@:3}" ;;
header) header >"$scratch/ringprover.h" && cp "$scratch/ringprover.h" "$root/src/ffi/ringprover.h" ;;
test) run_tests "${@:2}" ;;
*) sed -n '2,6s/^# //p' "$0" >&2 && exit 2 ;;
esac
