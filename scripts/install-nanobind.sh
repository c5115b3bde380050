#!/bin/sh
# Puts nanobind, which the Python package is built with, in a folder of its own.
set -eu

folder=${1:?usage: $0 FOLDER}
[ ! -d "$folder/nanobind" ] || exit 0
"$(dirname "$0")/install-packages.sh" python
echo "Installing nanobind in $folder" >&2
/usr/bin/python3 -m pip install -q --root-user-action=ignore --target "$folder" 'nanobind>=3.1,<4'
