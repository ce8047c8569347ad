#!/usr/bin/env bash
# Fuzzes the readers with libFuzzer, one at a time on one core. It needs only stable Rust and libFuzzer.a.
#
#   tools/fuzz.sh [SECONDS [TARGET...]]    by default, 600 seconds for each target
#   tools/fuzz.sh FILE TARGET              runs a saved finding again
set -euo pipefail
what=${1:-600}
[[ $what =~ ^[0-9]+$ ]] || what=$(realpath -e "$what")
targets=("${@:2}")
[ $# -gt 1 ] || targets=(parameters caches requests grpc logs)
cd "$(dirname "$0")/.."
out=$(realpath -m "${CARGO_TARGET_DIR:-target}/fuzz")

runtime=${LIBFUZZER:-$(find /usr/lib/llvm-*/lib -maxdepth 1 -name libFuzzer.a 2>/dev/null | sort -V | tail -n 1 || true)}
if [ ! -f "$runtime" ]; then
  echo "libFuzzer.a is missing: install libfuzzer-19-dev or a later one, or set LIBFUZZER to its path" >&2
  exit 2
fi

# The targets are unit tests. Only this crate is instrumented, so the release build's dependencies are reused.
build() {
  local flags=(--cfg fuzzing -Copt-level=1 -Cdebug-assertions -Cpasses=sancov-module "-Clink-args=$runtime -lstdc++")
  flags+=(-Cllvm-args=-sanitizer-coverage-{level=3,inline-8bit-counters,pc-table,trace-compares})
  cargo rustc --locked --profile bench --config profile.release.package.ringprover.incremental=true \
    --config profile.release.package.ringprover.opt-level=1 --message-format json-render-diagnostics "$@" -- "${flags[@]}" |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' | tail -n 1
}

scratch=$(mktemp -d -p /dev/shm ringprover-fuzz.XXXXXX)
trap 'rm -rf "$scratch"' EXIT
status=0
for target in "${targets[@]}"; do
  case $target in
    parameters | caches | requests) program=${library:=$(build --lib)} ;;
    grpc | logs) program=${binary:=$(build --bin ringprover)} ;;
    *) echo "there is no target $target: name parameters, caches, requests, grpc or logs" >&2 && exit 2 ;;
  esac
  [ -x "$program" ] || exit 1
  corpus=$out/$target
  mkdir -p "$corpus"
  arguments=(-timeout=30 -entropic_scale_per_exec_time=1 -print_final_stats=1 "-artifact_prefix=$corpus-")
  if [ -f "$what" ]; then arguments+=("$what"); else arguments+=("-max_total_time=$what" "$corpus"); fi
  # Under the limit on address space, an allocation that a length field has sized fails even if it is never touched.
  if (ulimit -v $((2 << 20)) && FUZZ_SEEDS=$corpus FUZZ_ARGUMENTS=$(printf '%s\n' "${arguments[@]}") \
    TMPDIR=$scratch MALLOC_ARENA_MAX=1 "$program" "::fuzz_$target" --test-threads 1 --nocapture) >"$corpus.log" 2>&1 &&
    grep -q '^stat::number_of_executed_units' "$corpus.log"; then
    echo "$target: no finding. $(grep -E 'DONE|^Done|^Executed' "$corpus.log" | tr -s '\t\n ' ' ')"
  else
    echo "$target: FAILED; see $corpus.log"
    grep -A 2 -E 'panicked|ERROR|Test unit written' "$corpus.log" | cut -c 1-300 || true
    status=1
  fi
done
exit $status
