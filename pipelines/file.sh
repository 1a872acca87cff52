#!/usr/bin/env bash
# Writes an annotated copy of a video, and prints a line of JSON for each frame.
set -euo pipefail
source "$(dirname "$(realpath "$0")")/common.sh"
(($# == 3)) || fail "usage: $0 MODEL VIDEO OUTPUT.mp4"
[[ -f $2 ]] || fail "$2 is not a file"
refuse_existing "$3"

exec "${launch[@]}" filesrc "location=$(quoted "$2")" ! decodebin ! "${detector[@]}" name=y \
  y.overlay ! videoconvert ! video/x-raw,format=I420 ! x264enc speed-preset=veryfast pass=qual \
  ! mp4mux ! filesink "location=$(quoted "$3")" \
  y.json ! "${print_json[@]}"
