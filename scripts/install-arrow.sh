#!/bin/sh
# Installs Apache Arrow, which Debian 12 lacks, as its makers' wheel: that has the C++ headers and
# libraries too.
set -eu

folder=${1:?usage: $0 FOLDER}
version=22.0.0  # Later ones may need a newer NumPy than the tests have.

[ ! -d "$folder/pyarrow-$version.dist-info" ] || exit 0
"$(dirname "$0")/install-packages.sh" arrow
echo "Installing Apache Arrow $version in $folder" >&2
rm -rf "$folder" "$folder.partial"
/usr/bin/python3 -m pip install -q --root-user-action ignore --only-binary :all: --no-deps \
  --target "$folder.partial" "pyarrow==$version"
mv "$folder.partial" "$folder"
