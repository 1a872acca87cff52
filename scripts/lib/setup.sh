# shellcheck shell=bash
# Set-up that the scripts share. Each step does nothing where nothing is missing, and leaves stdin and stdout alone.

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/yolov8trt-setup
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
export CARGO_TARGET_DIR

say() {
  printf '%s\n' "$*" >&2
}

fail() {
  say "error: $*"
  exit 1
}

# prepend VARIABLE FOLDER
prepend() {
  export "$1=$2${!1:+:${!1}}"
}

install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    say "This is not Debian or Ubuntu, so these packages are taken to be installed: $*"
    return
  fi
  local installed package missing=() as_root=()
  installed=$'\n'$(dpkg-query --show --showformat='${Package} ${db:Status-Status}\n' "$@" 2>/dev/null || true)
  for package; do
    [[ $installed == *$'\n'"$package installed"* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  {
    "${as_root[@]}" apt-get update -qq &&
      "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
  } </dev/null >&2 || fail "could not install the packages; as root, run: apt-get install ${missing[*]}"
}

install_build_packages() {
  command -v cargo >/dev/null || fail "cargo was not found; install Rust from https://rustup.rs"
  install_packages g++ pkg-config ca-certificates curl \
    libgstreamer1.0-dev libgstreamer-plugins-base1.0-dev libgstrtspserver-1.0-dev \
    gstreamer1.0-{tools,libav} gstreamer1.0-plugins-{base,good,bad,ugly}
}

# fill_once FOLDER COMMAND...: has COMMAND fill FOLDER, unless an earlier call finished doing so.
fill_once() {
  local folder=$1
  shift
  [[ ! -e $folder/.complete ]] || return 0
  mkdir -p "$(dirname "$folder")"
  (
    flock 9
    [[ ! -e $folder/.complete ]] || exit 0
    say "Setting up $folder"
    rm -rf "$folder"
    "$@" && touch "$folder/.complete"
  ) 9>"$folder.lock" </dev/null >&2 || fail "could not set up $folder"
}

# Tells apart the cached things that were made from differing files.
digest() {
  sha256sum <"$1" | cut -c1-16
}

make_python_environment() {
  install_packages python3-venv
  /usr/bin/python3 -m venv "$1" && "$1/bin/pip" install --quiet --requirement "$2"
}

# Sets python_tools to the folder of the programs that requirements-dev.txt lists.
install_python_tools() {
  local requirements=$root/requirements-dev.txt folder
  folder=$cache/python-$(digest "$requirements")
  fill_once "$folder" make_python_environment "$folder" "$requirements"
  # shellcheck disable=SC2034 # For the caller.
  python_tools=$folder/bin
}

# build dev|release [CARGO_OPTION...]: builds the plugin and the program, and puts them on the search paths.
build() {
  local profile=$1 folder=$CARGO_TARGET_DIR/${1/dev/debug}
  shift
  (cd "$root" && cargo build --locked --profile "$profile" --features rtsp "$@") </dev/null >&2
  # GStreamer would try to load every library under cargo's folder, so the plugin gets one of its own.
  mkdir -p "$folder/plugin"
  [[ -L $folder/plugin/libgstyolov8trt.so ]] || ln -sf ../libgstyolov8trt.so "$folder/plugin/"
  prepend GST_PLUGIN_PATH "$folder/plugin"
  prepend PATH "$folder"
}
