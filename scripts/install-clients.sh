#!/bin/sh
# Puts OpenAI's own client, which the server's tests use, in a folder for PYTHONPATH.
set -eu

folder=${1:?usage: $0 FOLDER}
wanted=openai==2.8.1

[ "$(cat "$folder/installed.txt" 2>/dev/null)" = "$wanted" ] && exit 0
echo "Installing $wanted in $folder" >&2
"$(dirname "$0")/install-packages.sh" arrow
/usr/bin/python3 -m pip install -q --disable-pip-version-check --root-user-action=ignore \
  --upgrade --target "$folder" "$wanted"
echo "$wanted" > "$folder/installed.txt"
