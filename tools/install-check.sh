#!/usr/bin/env bash
# Installs the last commit from a git URL and from its package, and proves with each program far from any source.
# For `cuda` it also checks what the build says when a tool is missing.
#
#   tools/install-check.sh [cpu] [cuda]    both by default
#
# The cuda program needs a card, or the emulator's folder in LD_LIBRARY_PATH.
set -euo pipefail
cd "$(dirname "$0")/.."
builds=("$@")
[ $# -gt 0 ] || builds=(cpu cuda)
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
sources=$target/install-check
scratch=$(mktemp -d)
# Cargo gives every copy of this crate the same outputs, and takes a git source to be unchanged even at a new commit.
forget() { cargo clean -q --release -p ringprover --target-dir "$target"; }
trap 'rm -rf "$scratch" "$sources"; forget' EXIT
fail() { echo "FAILED: $*" >&2 && exit 1; }

rm -rf "$sources"
git clone -q . "$sources/clone"
(cd "$sources/clone" && cargo package --locked --no-verify --target-dir "$sources/packed")
mkdir "$sources/package"
tar -xzf "$sources"/packed/package/ringprover-*.crate -C "$sources/package" --strip-components 1

# The dependencies come from the checkout's release build, and this crate is not optimised.
install() {
  forget
  cargo install --locked --root "$scratch/$1" --target-dir "$target" --message-format json-render-diagnostics \
    --config profile.release.package.ringprover.opt-level=0 "${@:2}" >"$scratch/$1.json"
  if grep -q '"name":"ringprover".*"fresh":true' "$scratch/$1.json"; then fail "$1: an earlier build was installed"; fi
}
for build in "${builds[@]}"; do
  case $build in
    cpu) features=() ;;
    cuda) features=(--features cuda) ;;
    *) fail "there is no build $build: name cpu or cuda" ;;
  esac
  install "$build-git" --git "file://$sources/clone" ringprover "${features[@]}"
  install "$build-package" --path "$sources/package" "${features[@]}"
done
rm -rf "$sources"

prove() (
  cd "$scratch/$1"
  export HOME=$PWD RINGPROVER_CACHE=$PWD/cache FIL_PROOFS_PARAMETER_CACHE=$PWD/parameters RINGPROVER_BACKEND=${1%-*}
  bin/ringprover setup winning 2KiB --dir parameters >/dev/null
  bin/ringprover sample winning 2KiB -o input.json
  bin/ringprover prove input.json -o proof
  [ "$(bin/ringprover verify input.json proof)" = valid ] || fail "$1: the proof is not valid"
  bin/ringprover completions bash >completions
  bash -c '. completions && complete -p ringprover' >/dev/null || fail "$1: bash does not take the completions"
  for shell in zsh fish; do
    [[ $(bin/ringprover completions $shell) == *waterfall* ]] || fail "$1: no completions for $shell"
  done
  echo "$1: proved and verified"
)

# Runs the package's build script with some variables changed. Cargo stops at a line of `cargo::error`.
stops() {
  local script output
  script=$(grep '"kind":\["custom-build"\].*install-check/package/build.rs' "$scratch/cuda-package.json" |
    sed 's/.*"filenames":\["\([^"]*\)".*/\1/')
  output=$(env OUT_DIR="$scratch" CUDA_LIBRARY_PATH="$scratch/nowhere" PATH="$scratch/tools" "${@:2}" "$script")
  grep "^cargo::error=.*$1" <<<"$output" || fail "the build does not say: $1"
}

for build in "${builds[@]}"; do
  prove "$build-git"
  prove "$build-package"
  [ "$build" = cuda ] || continue
  mkdir -p "$scratch/tools" "$scratch/old/bin"
  stops "install libhwloc-dev and pkg-config"
  ln -s "$(command -v pkg-config)" "$scratch/tools/"
  stops "install libhwloc-dev" PKG_CONFIG_LIBDIR="$scratch/nowhere" PKG_CONFIG_PATH=
  stops "needs nvcc: install the CUDA toolkit"
  printf '#!/bin/sh\necho "Cuda compilation tools, release 11.8, V11.8.89"\n' >"$scratch/old/bin/nvcc"
  chmod +x "$scratch/old/bin/nvcc"
  stops "CUDA 11.8, which is too old: install the CUDA toolkit" CUDA_LIBRARY_PATH="$scratch/old"
done
