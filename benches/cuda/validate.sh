#!/usr/bin/env bash
# Checks kernels against the reference on an NVIDIA GPU, and then under compute-sanitizer: the workloads and one case
# for each skeleton, with fixed and dynamic shapes, and any random graphs (see docs/testing.md for exporting them).
# Usage: benches/cuda/validate.sh [RANDOM_GRAPHS_FOLDER]. ASCFUSE names the binary, TOOLS the sanitizers.
set -euo pipefail
here=$(dirname "$0")
export ASCFUSE=${ASCFUSE:-ascfuse}

cases() {
    for kind in small schedules; do
        python3 "$here/cases.py" "$kind" | sed 'p; s/$/ --dynamic/'
    done
    for graph in ${1:+"$1"/*.json}; do
        echo "$graph --inputs ${graph%.json}.npz --dynamic"
    done
}

# shellcheck disable=SC2317,SC2329 # xargs calls it.
check() {
    local tool=$1 said wrapper=()
    shift
    # Without padding, an overrun lands in the next allocation and goes unseen.
    [[ $tool == values ]] || wrapper=(compute-sanitizer --tool "$tool" --padding 256 --target-processes all --error-exitcode 1)
    if ! said=$("${wrapper[@]}" "$ASCFUSE" check "$@" --on cuda --timeout 300 2>&1); then
        printf 'FAILED (%s): %s\n%s\n' "$tool" "$*" "$(grep -v 'elements match' <<<"$said" | head -12)"
        return 1
    fi
}
export -f check

status=0
for tool in values ${TOOLS-memcheck racecheck}; do
    if cases "$@" | xargs -P "$(nproc)" -L 1 bash -c 'check "$@"' check "$tool"; then
        echo "$tool: all $(cases "$@" | wc -l) runs are clean"
    else
        status=1
    fi
done
exit $status
