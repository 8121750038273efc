#!/usr/bin/env bash
# All the tests: the Rust crate's, then the Python package's.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo test --locked
scripts/test_python.sh
