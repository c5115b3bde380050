#!/bin/sh
# Installs the system packages that one job lacks. In "a|b" either serves, and a is installed.
set -eu

case "${1:-}" in
  build) packages="g++ cmake ninja-build ccache pkgconf|pkg-config ca-certificates libboost-context-dev
                   libclblast-dev libprotozero-dev libpugixml-dev libzip-dev
                   libcli11-dev libedit-dev libexif-dev libmicrohttpd-dev libsimdjson-dev
                   libcurl4-openssl-dev|libcurl4-gnutls-dev libfmt-dev libgmock-dev libgtest-dev
                   libhwy-dev libkissfft-dev liblapacke-dev libopenmpi-dev openmpi-bin
                   libdnnl-dev libjpeg-dev libpng-dev libsndfile1-dev libsoxr-dev libwebp-dev
                   libpcre2-dev libssl-dev libutf8proc-dev libxxhash-dev libyaml-cpp-dev
                   libzstd-dev nlohmann-json3-dev opencl-c-headers zlib1g-dev" ;;
  test)  packages="chromium chromium-driver fish git iproute2 oclgrind patchelf pocl-opencl-icd
                   python3-jsonschema python3-matplotlib python3-numpy python3-openpyxl python3-xlsxwriter python3-pytest python3-pytest-xdist
                   python3-selenium zsh zstd" ;;
  lint)  packages="clang-format-19 clang-tidy-22 python3-venv" ;;
  peers) packages="python3-dev python3-venv" ;;
  speech) packages="espeak-ng libsox-fmt-mp3 sox" ;;
  python) packages="python3-dev python3-numpy python3-pip" ;;
  arrow) packages="python3-pip" ;;
  bundle) packages="git patchelf" ;;
  fuzz)  packages="clang-19 libclang-rt-19-dev" ;;
  arm)   packages="g++-aarch64-linux-gnu qemu-user python3-numpy python3-pytest" ;;
  *)     echo "usage: $0 build|test|lint|peers|speech|python|arrow|bundle|fuzz|arm [--list]" >&2; exit 2 ;;
esac

if [ "${2:-}" = --list ]; then
  for package in $packages; do echo "${package%%|*}"; done
  exit 0
fi

if ! command -v apt-get >/dev/null; then
  # shellcheck disable=SC2086 # Splitting puts the list on one line.
  echo "This needs your system's counterparts of these Debian packages:" $packages >&2
  exit 0
fi

installed() {
  for choice in $(echo "$1" | tr '|' ' '); do
    if dpkg-query -W -f '${db:Status-Status}\n' "$choice" 2>/dev/null | grep -qx installed; then
      return 0
    fi
  done
  return 1
}

missing=
for package in $packages; do
  installed "$package" || missing="$missing ${package%%|*}"
done
[ -n "$missing" ] || exit 0

sudo=
if [ "$(id -u)" -ne 0 ]; then
  sudo=sudo
  if ! command -v sudo >/dev/null; then
    echo "error: packages are missing; as root, run: apt-get install$missing" >&2
    exit 1
  fi
fi
echo "Installing${sudo:+ with sudo}:$missing" >&2
$sudo apt-get update -qq || echo "warning: some package lists could not be updated" >&2
# shellcheck disable=SC2086 # One argument for each package.
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $missing
