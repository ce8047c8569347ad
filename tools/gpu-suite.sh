#!/usr/bin/env bash
# The small GPU suite: `self-test` with both kinds of addition, plainly and under compute-sanitizer.
# Usage: [TOOLS="plain memcheck racecheck"] tools/gpu-suite.sh [PROGRAM]
set -euo pipefail
program=${1:-target/release/ringprover}
command -v compute-sanitizer >/dev/null || { echo "compute-sanitizer is missing: add the CUDA toolkit to PATH" >&2; exit 1; }

# One at a time, since processes that share a card take turns at every wait.
run() {
  local affine=$1 only=$2 wrapper=() output
  [ "$tool" = plain ] || wrapper=(compute-sanitizer --tool "$tool" --error-exitcode 1)
  # racecheck watches shared memory, which only these kernels have.
  [ "$tool" != racecheck ] || wrapper+=(--kernel-name 'regex=^(ntt_(split|merge|turn|matrix|pack)|sort_|select_|merge_|g[12]_add_affine|g1_add_runs_tensor)')
  if output=$(RINGPROVER_BACKEND=cuda RINGPROVER_BATCH_AFFINE=$affine "${wrapper[@]}" "$program" self-test "$only" 2>&1); then
    echo "$tool, batch-affine $affine: $(grep -E 'passed|SUMMARY' <<<"$output" | paste -s -d ' ')"
  else
    printf '%s, batch-affine %s: FAILED\n%s\n' "$tool" "$affine" "$(head -n 60 <<<"$output")"
    exit 1
  fi
}

for tool in ${TOOLS:-plain memcheck racecheck}; do
  case $tool in
    plain) run off ""; run on "" ;;
    memcheck) run off ""; run on "from all three" ;;
    # It is slow. Between them, these checks launch every kernel that it watches.
    racecheck) run off transforms; run on opposite; run off "sweeps with points from the host" ;;
    *) echo "$tool is not one of plain, memcheck and racecheck" >&2; exit 2 ;;
  esac
done
