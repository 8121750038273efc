#!/usr/bin/env bash
# Times the workloads on an NVIDIA GPU beside PyTorch and XLA, and draws the chart of docs/performance.md.
# Usage: benches/cuda/run.sh OUT_FOLDER. Needs nvcc, and Python with torch, jax and onnx. ASCFUSE names the binary.
set -euo pipefail
here=$(dirname "$0")
workloads=$here/../../tests/data/workloads
out=${1:?name a folder for the results}
sources=$(mktemp -d)
trap 'rm -rf "$sources"' EXIT

python3 "$here/cases.py" full | while read -r -a words; do
    name=$(basename "${words[0]}" .onnx)
    "${ASCFUSE:-ascfuse}" compile "${words[@]}" --target cuda -o "$sources/static/$name"
    "${ASCFUSE:-ascfuse}" compile "${words[0]}" --target cuda -o "$sources/dynamic/$name"
done >/dev/null
mkdir -p "$out"
python3 "$here/peers.py" "$workloads" "$out/h100.csv" --ours "$sources/static" --dynamic "$sources/dynamic"
python3 "$here/summarise.py" "$out/h100.csv" "$out/cuda.svg"
