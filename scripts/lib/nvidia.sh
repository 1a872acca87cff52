# shellcheck shell=bash disable=SC2154 # Follows setup.sh, which sets cache.
# Installs NVIDIA's libraries from PyPI into the cache folder, and puts them on LD_LIBRARY_PATH.

unpack_wheel() {
  install_packages python3-pip
  /usr/bin/python3 -m pip install --no-deps --no-cache-dir --target "$1" "$2"
}

# use_wheel PACKAGE VERSION LIBRARY_FOLDER
use_wheel() {
  local folder=$cache/$1-$2
  fill_once "$folder" unpack_wheel "$folder" "$1==$2"
  prepend LD_LIBRARY_PATH "$folder/$3"
}

# use_tensorrt_rtx CUDA_MAJOR
use_tensorrt_rtx() {
  # Later releases refuse Hopper GPUs.
  use_wheel "tensorrt-rtx-cu$1-libs" 1.5.0.114 tensorrt_rtx_libs
}

# use_nvrtc CUDA_MAJOR
use_nvrtc() {
  case $1 in
    12) use_wheel nvidia-cuda-nvrtc-cu12 12.9.86 nvidia/cuda_nvrtc/lib ;;
    13) use_wheel nvidia-cuda-nvrtc 13.0.88 nvidia/cu13/lib ;;
  esac
}

# Whether the loader finds any of these libraries.
has_library() {
  local name folder folders known
  IFS=: read -ra folders <<<"${LD_LIBRARY_PATH:-}"
  known=$(/sbin/ldconfig --print-cache)
  for name; do
    [[ $known != *$'\t'"$name "* ]] || return 0
    for folder in "${folders[@]}"; do
      [[ ! -e $folder/$name ]] || return 0
    done
  done
  return 1
}

# With an NVIDIA GPU, supplies whichever of TensorRT and NVRTC is not installed.
supply_gpu_libraries() {
  local driver cuda
  driver=$(nvidia-smi --id=0 --query-gpu=driver_version --format=csv,noheader 2>/dev/null) || return 0
  [[ $driver =~ ^[0-9]+ ]] || return 0
  # CUDA 13 needs driver 580.
  cuda=$((BASH_REMATCH[0] >= 580 ? 13 : 12))
  has_library libtensorrt_rtx.so.1 libnvinfer.so.{10,11} || use_tensorrt_rtx "$cuda"
  has_library libnvrtc.so{,.12,.13} || use_nvrtc "$cuda"
}
