#!/bin/sh
# with_gpu.sh BIN COMMAND...: runs the command on a real GPU if there is one, else under gpusim.
bin=$1
shift
if nvidia-smi --list-gpus 2>/dev/null | grep -q '^GPU'; then exec "$@"; fi
exec "$bin/gpusim" -- "$@"
