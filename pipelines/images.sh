#!/usr/bin/env bash
# Writes an annotated copy of each JPEG in a folder, and prints a line of JSON for each, in the order of their names.
set -euo pipefail
source "$(dirname "$(realpath "$0")")/common.sh"
(($# == 3)) || fail "usage: $0 MODEL FOLDER OUTPUT_FOLDER"
refuse_existing "$3"
shopt -s nullglob nocaseglob extglob
LC_COLLATE=C
images=("$2"/*.jp?(e)g)
((${#images[@]})) || fail "$2 has no .jpg or .jpeg files"

# multifilesrc reads only numbered files.
numbered=$(mktemp -d)
trap 'rm -rf "$numbered"' EXIT
for n in "${!images[@]}"; do
  ln -s "$(realpath -- "${images[n]}")" "$numbered/in-$n"
done

read_all=(multifilesrc "location=$(quoted "$numbered/in-%d")" "caps=image/jpeg,framerate=1/1")

# jpegdec ignores EXIF, and jpegparse's tag would last into the next picture.
tags=$(LC_ALL=C gst-launch-1.0 -t "${read_all[@]}" ! jpegparse ! fakesink 2>&1 || true)
turned='image orientation: (flip|rotate-[^0])'
[[ ! $tags =~ $turned ]] || fail "$2 has a photo that its EXIF orientation turns; use: yolov8trt run FOLDER"

"${launch[@]}" "${read_all[@]}" \
  ! jpegdec idct-method=islow ! "${detector[@]}" name=y \
  y.overlay ! videoconvert ! jpegenc ! multifilesink "location=$(quoted "$numbered/out-%d")" \
  y.json ! "${print_json[@]}"

# After a dropped image, the numbers would stand for the wrong names.
[[ -e $numbered/out-$((${#images[@]} - 1)) ]] || fail "not every image in $2 was decoded, so $3 was not written"
mkdir -p -- "$3"
for n in "${!images[@]}"; do
  mv -- "$numbered/out-$n" "$3/${images[n]##*/}"
done
