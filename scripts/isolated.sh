#!/bin/sh
# isolated.sh COMMAND...: runs the command with no network but a loopback of its own. Whatever it
# leaves running ends with it.
PATH=$PATH:/usr/sbin exec unshare --map-root-user --net --pid --mount-proc --kill-child \
  sh -ec 'ip link set lo up; "$@"; exit' sh "$@"
