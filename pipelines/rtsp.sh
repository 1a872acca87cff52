#!/usr/bin/env bash
# Shows an RTSP camera with its detections, and prints a line of JSON for each frame.
set -euo pipefail
source "$(dirname "$(realpath "$0")")/common.sh"
(($# == 2)) || fail "usage: $0 MODEL rtsp://HOST/PATH"

exec "${launch[@]}" rtspsrc "location=$(quoted "$2")" latency=200 ! application/x-rtp,media=video \
  ! decodebin ! "${detector[@]}" name=y \
  y.overlay ! videoconvert ! "${video_sink[@]}" \
  y.json ! "${print_json[@]}"
