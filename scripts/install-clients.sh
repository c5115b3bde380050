#!/bin/sh
# Puts OpenAI's own client and ONNX Runtime, which tests use, in a folder for PYTHONPATH.
set -eu

folder=${1:?usage: $0 FOLDER}
wanted="openai==2.8.1 onnxruntime==1.22.1 numpy==1.24.4"  # NumPy as Debian has it.

[ "$(cat "$folder/installed.txt" 2>/dev/null)" = "$wanted" ] && exit 0
echo "Installing $wanted in $folder" >&2
"$(dirname "$0")/install-packages.sh" arrow
# shellcheck disable=SC2086 # One argument for each package.
/usr/bin/python3 -m pip install -q --disable-pip-version-check --root-user-action=ignore \
  --upgrade --target "$folder" $wanted
echo "$wanted" > "$folder/installed.txt"
