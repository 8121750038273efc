#!/usr/bin/env bash
# All the tests: the Rust crate's, and beside them the Python package's, which keep only one core busy.
set -euo pipefail
cd "$(dirname "$0")/.."

mkdir -p target
log=target/python-tests.log
# In a folder of its own, the wheel's build cannot replace a library that a Rust test is linking.
CARGO_TARGET_DIR=$PWD/target/wheel scripts/test_python.sh >"$log" 2>&1 &
python_tests=$!

status=0
cargo test --locked || status=$?
wait "$python_tests" || status=$?
cat "$log"
exit "$status"
