#!/usr/bin/env bash
# Sends a line of JSON for each frame to every TCP client on this machine. A file plays at its own pace.
set -euo pipefail
source "$(dirname "$(realpath "$0")")/common.sh"
(($# == 3)) || fail "usage: $0 MODEL URI PORT"

# A client that falls 300 lines behind skips to the newest, and holds up no one.
exec "${launch[@]}" uridecodebin "uri=$(quoted "$2")" ! "${detector[@]}" name=y \
  y.json ! tcpserversink host=127.0.0.1 "port=$3" buffers-soft-max=300 recover-policy=latest
