#!/usr/bin/env bash
# Shows a V4L2 camera with its detections, and prints a line of JSON for each frame.
set -euo pipefail
source "$(dirname "$(realpath "$0")")/common.sh"
(($# == 2)) || fail "usage: $0 MODEL /dev/videoN"
camera=(v4l2src "device=$(quoted "$2")")
[[ -z ${CAMERA_SOURCE:-} ]] || read -ra camera <<<"$CAMERA_SOURCE"

# decodebin passes raw frames on, and decodes a camera that sends MJPEG or H.264.
exec "${launch[@]}" "${camera[@]}" ! decodebin ! videoconvert ! "${detector[@]}" name=y \
  y.overlay ! videoconvert ! "${video_sink[@]}" \
  y.json ! "${print_json[@]}"
