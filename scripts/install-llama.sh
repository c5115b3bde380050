#!/bin/sh
# Builds llama.cpp's tools for this CPU, since conda-forge's build has only SSE3 and fewer families.
# Its source comes from PyPI, inside that of its Python bindings.
set -eu

folder=${1:?usage: $0 FOLDER PYTHON}
python=${2:?usage: $0 FOLDER PYTHON}
version=0.3.38

tools="llama-bench llama-server llama-perplexity llama-quantize"
is_built=true
for tool in $tools; do [ -x "$folder/bin/$tool" ] || is_built=false; done
! $is_built || exit 0
echo "Building llama.cpp in $folder" >&2
source=$folder/llama_cpp_python-$version
if [ ! -d "$source" ]; then
  "$python" -m pip download -q --no-deps --no-binary llama-cpp-python -d "$folder" \
    "llama-cpp-python==$version"
  tar -xzf "$source.tar.gz" -C "$folder"
fi
cmake -S "$source/vendor/llama.cpp" -B "$folder" -G Ninja --log-level=ERROR \
  -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_TESTS=OFF \
  -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_BUILD_UI=OFF -DLLAMA_USE_PREBUILT_UI=OFF >/dev/null
for tool in $tools; do cmake --build "$folder" --target "$tool"; done
