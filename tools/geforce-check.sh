#!/usr/bin/env bash
# Compiles the kernels for the RTX 30, 40 and 50 series, and fails if one declares more shared memory than a block has
# there. What a launch adds to that is checked by the backend suite, as an RTX 3080.
set -euo pipefail
cd "$(dirname "$0")/.."
nvcc=${CUDA_LIBRARY_PATH:-/usr/local/cuda}/bin/nvcc
for source in cuda/*.cu; do
  "$nvcc" -std=c++17 -O3 -fatbin -I. -gencode=arch=compute_86,code=\[sm_86,sm_89,sm_120\] --resource-usage "$source" -o /dev/null 2>&1
done | awk -v limit=$((99 << 10)) '
  /error/ { print }
  /Compiling entry function/ { kernel = $7 " for " $9; kernels++ }
  match($0, /[0-9]+ bytes smem/) && substr($0, RSTART) + 0 > limit { print kernel, "has", substr($0, RSTART); failed = 1 }
  END { print kernels + 0, "kernels compiled"; exit failed || !kernels }'
