#!/usr/bin/env bash
# Shows several cameras in a grid, and prints a line of JSON for each frame of each. They share one network.
set -euo pipefail
source "$(dirname "$(realpath "$0")")/common.sh"
(($# >= 2)) || fail "usage: $0 MODEL URI..."
uris=("${@:2}")
width=640 height=360 columns=1
while ((columns * columns < ${#uris[@]})); do ((columns++)); done

cameras=() tiles=()
for n in "${!uris[@]}"; do
  # Drawing after scaling keeps the labels readable in a small tile.
  cameras+=(uridecodebin "uri=$(quoted "${uris[n]}")" ! "${detector[@]}" "name=camera$n"
    "camera$n.src" ! video/x-raw ! videoscale ! "video/x-raw,width=$width,pixel-aspect-ratio=1/1" ! yolov8overlay
    ! queue ! "mosaic.sink_$n"
    "camera$n.json" ! lines.)
  row=$((n / columns)) column=$((n % columns))
  tiles+=("sink_$n::xpos=$((column * width))" "sink_$n::ypos=$((row * height))"
    "sink_$n::width=$width" "sink_$n::height=$height" "sink_$n::sizing-policy=keep-aspect-ratio")
done

exec "${launch[@]}" "${cameras[@]}" \
  compositor name=mosaic background=black "${tiles[@]}" ! video/x-raw,pixel-aspect-ratio=1/1 \
  ! videoconvert ! "${video_sink[@]}" \
  funnel name=lines ! "${print_json[@]}"
