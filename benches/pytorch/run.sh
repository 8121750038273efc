#!/usr/bin/env bash
# Times the PyTorch programs on an NVIDIA GPU beside eager mode and TorchInductor. It takes about half an hour.
# Usage: benches/pytorch/run.sh OUT_FOLDER. Needs Python with ascfuse, torch, torchvision and transformers.
set -euo pipefail
here=$(dirname "$0")
out=${1:?name a folder for the results}
caches=$(mktemp -d)
trap 'rm -rf "$caches"' EXIT
# The first calls of the models are to meet empty caches.
export ASCFUSE_CACHE_DIR=$caches/ascfuse TORCHINDUCTOR_CACHE_DIR=$caches/inductor

mkdir -p "$out"
python3 "$here/compare.py" "$here/models.py" "$out/models.csv" --peers inductor,ascfuse,graphs,replayed
for cases in operators held_out programs training; do
    python3 "$here/compare.py" "$here/$cases.py" "$out/$cases.csv"
done
python3 "$here/tables.py" "$out"/{models,operators,held_out,programs,training}.csv
