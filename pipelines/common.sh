# shellcheck shell=bash disable=SC2034 # The recipes use these variables.
# What the recipes share.

fail() {
  printf '%s\n' "$*" >&2
  exit 1
}

# Quotes a value for gst-launch, which parses its arguments again.
quoted() {
  local text=${1//\\/\\\\}
  printf '"%s"' "${text//\"/\\\"}"
}

refuse_existing() {
  [[ ! -e $1 ]] || fail "$1 exists; remove it or choose another name"
}

# -q keeps stdout for the JSON, and -e lets Ctrl-C finish the files.
launch=(gst-launch-1.0 -q -e)
read -ra properties <<<"${PROPERTIES:-}"
detector=(yolov8trt "model=$(quoted "${1:-}")" "${properties[@]}")
read -ra video_sink <<<"${VIDEO_SINK:-autovideosink}"
print_json=(fdsink sync=false async=false)
