# shellcheck shell=bash disable=SC2154 # Follows setup.sh, which sets root and cache.
# The real models, images and clips, whose licences keep them out of the repository.

unpack_models() {
  install_packages xz-utils
  mkdir "$1" && tar --extract --no-same-owner --file "$2" --directory "$1"
}

# Exports YOLOV8TRT_DATA and YOLOV8TRT_MODELS, where there is data.
use_test_data() {
  [[ -n ${YOLOV8TRT_DATA:-} || -d $root/../shared/data ]] || return 0
  YOLOV8TRT_DATA=$(realpath -m "${YOLOV8TRT_DATA:-$root/../shared/data}")
  local archive=$YOLOV8TRT_DATA/models.tar.xz folder
  [[ -f $archive ]] || fail "$YOLOV8TRT_DATA is not the test data: it has no models.tar.xz"
  folder=$cache/models-$(digest "$archive")
  fill_once "$folder" unpack_models "$folder" "$archive"
  export YOLOV8TRT_DATA YOLOV8TRT_MODELS=$folder/models
}
