#!/bin/sh
# with_gpu.sh BIN COMMAND...: runs the command on a real GPU if there is one, else under gpusim.
bin=$1
shift
export WINNOW_KERNEL_CACHE="${WINNOW_KERNEL_CACHE-$bin/../kernel-cache}"
if nvidia-smi --list-gpus 2>/dev/null | grep -q '^GPU'; then exec "$@"; fi
exec "$bin/gpusim" -- "$@"
