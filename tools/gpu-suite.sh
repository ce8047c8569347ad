#!/usr/bin/env bash
# The small GPU suite: with both kinds of addition, plainly and under compute-sanitizer.
# Usage: tools/gpu-suite.sh [PROGRAM]
set -euo pipefail
program=${1:-target/release/ringprover}
command -v compute-sanitizer >/dev/null || { echo "compute-sanitizer is missing: add the CUDA toolkit to PATH" >&2; exit 1; }

run() {
  local tool=$1 affine=$2 wrapper=() output
  [ "$tool" = plain ] || wrapper=(compute-sanitizer --tool "$tool" --error-exitcode 1)
  # racecheck watches shared memory, which only these kernels have. On the others it only takes minutes.
  [ "$tool" != racecheck ] || wrapper+=(--kernel-name 'regex=^(ntt_(split|merge|turn)|sort_|select_)')
  if output=$(RINGPROVER_BACKEND=cuda RINGPROVER_BATCH_AFFINE=$affine "${wrapper[@]}" "$program" self-test 2>&1); then
    echo "$tool, batch-affine $affine, ${SECONDS} s: $(tail -n 1 <<<"$output")"
  else
    printf '%s, batch-affine %s: FAILED\n%s\n' "$tool" "$affine" "$(head -n 60 <<<"$output")"
    return 1
  fi
}

jobs=()
for tool in plain memcheck racecheck; do
  for affine in off on; do
    run "$tool" "$affine" &
    jobs+=($!)
  done
done
status=0
for job in "${jobs[@]}"; do wait "$job" || status=1; done
exit "$status"
