#!/usr/bin/env bash
# Runs the end-to-end cases in e2e/cases. It starts the same program as `cargo test`, so both find the same cases.
set -euo pipefail

usage() {
    cat <<'END'
Usage: scripts/run_e2e.sh [FILTER] [--list] [--jobs N] [--on sim|npu|cuda] [--target TARGET]

  FILTER           run only the tests whose name holds this text, such as `embedding` or `ascend950-simt`
  --list           print the tests' names and run nothing
  --jobs N         tests to run at once (default: one for each core; 1 on a real device)
  --on DEVICE      where to run (default: sim)
  --target TARGET  only ascend950, ascend910b or cuda (default: all on sim, ascend950 on npu, cuda on cuda)

A test that fails keeps its sources and tensors under target/tmp/e2e/.
END
}

fail() {
    echo "error: $1" >&2
    usage >&2
    exit 2
}

device=sim target="" jobs="" arguments=()
while (($#)); do
    case $1 in
    -h | --help) usage && exit ;;
    --list) arguments+=(--list) ;;
    -j | --jobs | --on | --target)
        (($# > 1)) || fail "$1 needs a value"
        case $1 in
        --on) device=$2 ;;
        --target) target=$2 ;;
        *) jobs=$2 ;;
        esac
        shift
        ;;
    -*) fail "unknown option $1" ;;
    *) arguments+=("$1") ;;
    esac
    shift
done

case $device:$target in
sim:*) ;;
npu: | npu:ascend*) target=${target:-ascend950} jobs=${jobs:-1} ;;
cuda: | cuda:cuda) target=cuda jobs=${jobs:-1} ;;
*) fail "cannot run ${target:-the cases} on $device" ;;
esac
case $target in
"") ;;
ascend950 | ascend910b | cuda)
    for other in ascend950 ascend910b cuda; do
        [[ $other == "$target" ]] || arguments+=(--skip "::$other")
    done
    ;;
*) fail "unknown target $target" ;;
esac

cd "$(dirname "${BASH_SOURCE[0]}")/.."
ASCFUSE_E2E_DEVICE=$device exec cargo test --quiet --test e2e -- --format pretty \
    ${jobs:+--test-threads "$jobs"} ${arguments[@]+"${arguments[@]}"}
