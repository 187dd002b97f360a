#!/usr/bin/env bash
# check_gpu.sh [REPORT]: from the GPU bundle, runs the tests and then compute-sanitizer, within
# eight minutes, and writes one report. Exits 1 if a step failed, or 3 without a GPU.
set -uo pipefail
bin=$(dirname "$(readlink -f "$0")")/bin
report=${1:-gpu-report.txt}
shards=$(nproc)
shards=$((shards > 8 ? 8 : shards))
readonly timed_out=124
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT

# cuBLAS and NVRTC are too large to bundle.
toolkit=${CUDA_HOME:-/usr/local/cuda}
export PATH=$PATH:$toolkit/bin LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$toolkit/lib64

# step NAME SECONDS COMMAND...: runs GoogleTest's shards side by side. A sanitizer that runs out of
# time has checked only some of the tests, which the report says; a plain run that does has failed.
step() {
  local name=$1 seconds=$2 verdict=passed shard pids=()
  shift 2
  for ((shard = 0; shard < shards; ++shard)); do
    GTEST_TOTAL_SHARDS=$shards GTEST_SHARD_INDEX=$shard \
      timeout --kill-after 5 "$seconds" "$@" >"$logs/$name.$shard" 2>&1 &
    pids+=($!)
  done
  for shard in "${!pids[@]}"; do
    wait "${pids[shard]}"
    case $?:$1 in
      0:*) ;;
      "$timed_out":compute-sanitizer) [ "$verdict" = FAILED ] || verdict="cut short" ;;
      *) verdict=FAILED ;;
    esac
  done
  # A step that is cut short has no exit status of its own.
  grep -qE '^(\[  FAILED  \]|========= +(at|Error:|Invalid|Uninitialized))' "$logs/$name".* &&
    verdict=FAILED
  echo "$name: $verdict, $(cat "$logs/$name".* | grep -c '^\[       OK \]') tests passed" |
    tee -a "$logs/summary"
  if [ "$verdict" = FAILED ]; then
    echo "--- $name"
    grep -hvE '^\[( RUN      |       OK |-+|=+)\]|^$' "$logs/$name".* | head -n 300
  fi >>"$logs/details"
}

demo=$("$bin/winnow_demo" 2>&1)
if [[ $demo == *"no GPU was found"* ]]; then
  echo "check_gpu.sh: no GPU was found" | tee "$report" >&2
  exit 3
fi

step tests 120 "$bin/winnow_tests"
step simulator-assumptions 20 "$bin/gpusim_tests"
for tool in memcheck racecheck initcheck synccheck; do
  step "$tool" 70 compute-sanitizer --tool "$tool" --error-exitcode 1 "$bin/winnow_tests"
done

{
  "$bin/winnow" --version
  nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
  cat "$logs/summary" "$logs/details"
  printf -- '--- demo\n%s\n' "$demo"
} >"$report" 2>&1
echo "The report is in $report"
! grep -q FAILED "$logs/summary"
