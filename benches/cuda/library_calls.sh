#!/usr/bin/env bash
# Checks the library calls of tests/data/library against the reference on an NVIDIA GPU, in each float type.
# It prints each call that the host had to run. ASCFUSE names the binary.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

calls=(--library-call={MatMul,Gemm,Conv,MaxPool,AveragePool,LpPool})
status=0
for graph in "$(dirname "$0")"/../../tests/data/library/*.json; do
    for dtype in f32 f16 bf16; do
        sed "s/\"f32\"/\"$dtype\"/" "$graph" >"$scratch/graph.json"
        for size in 0 1 37; do
            dims=(--dim "N=$size")
            if grep -q '"H"' "$graph"; then dims+=(--dim "H=$((size + 7))"); fi
            echo "$(basename "$graph") $dtype ${dims[*]}"
            "${ASCFUSE:-ascfuse}" check "$scratch/graph.json" --on cuda --dynamic "${dims[@]}" "${calls[@]}" >"$scratch/said" 2>&1 || status=1
            grep -v 'elements match' "$scratch/said" || true
        done
    done
done
exit $status
