#!/bin/sh
# Unpacks the arm64 builds of the libraries that Proa needs into a folder, for cross-compiling and
# for qemu-user. The system's own packages are left alone.
set -eu

root=${1:?usage: $0 FOLDER}
packages=$("$(dirname "$0")/install-packages.sh" build --list | grep -E -- '-(dev|headers)$')
[ "$(cat "$root/packages" 2>/dev/null)" != "$packages" ] || exit 0

echo "Unpacking arm64 libraries in $root" >&2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial" "$work/archives/partial" "$root"
touch "$work/status"
apt_for_arm() {
  apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)" \
    -o Dir::State="$work" -o Dir::State::status="$work/status" -o Dir::Cache="$work" \
    -o Debug::NoLocking=true "$@"
}
apt_for_arm update || echo "warning: some package lists could not be updated" >&2
# shellcheck disable=SC2086 # One argument for each package.
apt_for_arm install -y --download-only --no-install-recommends $packages
for archive in "$work"/archives/*.deb; do dpkg-deb -x "$archive" "$root"; done

# An absolute link would lead out of the folder.
find "$root" -type l -lname '/*' | while read -r link; do
  ln -sfn "$root$(readlink "$link")" "$link"
done
echo "$packages" >"$root/packages"
