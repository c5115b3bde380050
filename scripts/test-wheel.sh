#!/bin/sh
# Installs a wheel, and then the last commit, into empty environments. Each runs the main job there.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$root/scripts/install-packages.sh" peers
cp -r "$root/examples" "$work"
cd "$work"
export CXX="${CXX:-c++}"  # As make names it, so that ccache serves both.

try() {
  "$work/$1/bin/pip" install -q "$2"
  "$work/$1/bin/python" -c "
import proa
history = proa.train('examples/demo/scratch.yaml', output_dir='$1-model')
assert history[-1]['loss'] < history[0]['loss'] / 2
assert proa.compile(proa.grad(proa.square))(proa.tensor(3.0)).item() == 6"
  "$work/$1/bin/proa" generate "$1-model" --prompt "What is Proa?" --temperature 0 | grep Proa
  ls "$1"/lib/*/site-packages/proa/_core/ops.pyi
}

for name in builder wheel git; do "${PYTHON:-/usr/bin/python3}" -m venv "$name"; done
builder/bin/pip wheel -q --no-deps -w "$root/dist" "$root"
try wheel "$(ls -t "$root"/dist/proa-*.whl | head -1)"
try git "git+file://$root@$(git -C "$root" rev-parse HEAD)"
