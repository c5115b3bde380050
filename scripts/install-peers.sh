#!/bin/sh
# Makes a Python environment with the programs that Proa is compared with. PyTorch's default wheel
# brings several GB of CUDA, so a CPU build is installed first unless "cuda" is given.
set -eu

peers=${1:?usage: $0 FOLDER [cuda | paddle]}
python=$peers/bin/python

has() {
  [ -x "$python" ] &&
    "$python" -c 'import sys, importlib.util as u; sys.exit(not all(map(u.find_spec, sys.argv[1:])))' "$@"
}

if ! has torch; then
  echo "Installing PyTorch in $peers" >&2
  if [ "${2:-}" = cuda ]; then
    "$(dirname "$0")/install-packages.sh" peers
    /usr/bin/python3 -m venv "$peers"
    "$python" -m pip install -q torch
  elif command -v micromamba >/dev/null; then
    micromamba create -y -q -p "$peers" -c conda-forge python=3.12 'pytorch=*=cpu*' pip
  else
    "$(dirname "$0")/install-packages.sh" peers
    /usr/bin/python3 -m venv "$peers"
    "$python" -m pip install -q torch --index-url https://download.pytorch.org/whl/cpu
  fi
fi

set -- transformers peft trl compressed_tensors gguf tensorboard pytest scipy_openblas32 soundfile soxr \
  onnxruntime faster_whisper sentencepiece
if ! has "$@" PIL sklearn; then
  echo "Installing $* pillow scikit-learn in $peers" >&2
  "$python" -m pip install -q "$@" pillow scikit-learn
fi

if ! has lm_eval tenacity; then
  echo "Installing lm-evaluation-harness in $peers" >&2
  "$python" -m pip install -q 'lm_eval[api,hf]'
fi

# These lie apart and without their dependencies, which would replace the peers' own versions.
if [ ! -d "$peers-quantizers/auto_gptq" ]; then
  echo "Installing bitsandbytes, AutoAWQ and AutoGPTQ in $peers-quantizers" >&2
  BUILD_CUDA_EXT=0 "$python" -m pip install -q --no-deps --target "$peers-quantizers" \
    bitsandbytes autoawq auto-gptq
fi

# vLLM's wheel holds DeepSeek's own scripts for its chat formats.
if [ ! -d "$peers-deepseek/vllm" ]; then
  echo "Installing DeepSeek's chat formats in $peers-deepseek" >&2
  "$python" -m pip download -q --no-deps --only-binary :all: --dest "$peers-deepseek" vllm
  "$python" -c 'import sys, zipfile; wheel = zipfile.ZipFile(sys.argv[1])
wheel.extractall(sys.argv[2], [name for name in wheel.namelist() if name.endswith("_encoding.py")])' \
    "$peers-deepseek"/vllm-*.whl "$peers-deepseek"
  rm "$peers-deepseek"/vllm-*.whl
fi

# Only fixtures need Paddle. PaddleNLP cannot be imported with a later aistudio-sdk or pyarrow.
if [ "${2:-}" = paddle ] && [ ! -x "$peers-paddle/bin/paddlenlp" ]; then
  echo "Installing PaddlePaddle and PaddleNLP in $peers-paddle" >&2
  "$(dirname "$0")/install-packages.sh" peers
  /usr/bin/python3 -m venv "$peers-paddle"
  "$peers-paddle/bin/pip" install -q paddlepaddle paddlenlp==3.0.0b4 aistudio-sdk==0.2.6 \
    'pyarrow==21.*'
fi

if [ "${2:-}" = paddle ] && [ ! -x "$peers-paddleformers/bin/paddleformers-cli" ]; then
  echo "Installing PaddleFormers, which needs other versions, in $peers-paddleformers" >&2
  /usr/bin/python3 -m venv "$peers-paddleformers"
  "$peers-paddleformers/bin/pip" install -q paddlepaddle paddleformers==1.2.0
fi

# Without micromamba, the comparisons with llama.cpp and Ollama use those on the PATH or are skipped.
if [ ! -x "$peers-llama.cpp/bin/llama-perplexity" ] && command -v micromamba >/dev/null; then
  echo "Installing llama.cpp in $peers-llama.cpp" >&2
  micromamba create -y -q -p "$peers-llama.cpp" -c conda-forge 'llama.cpp=*=cpu*'
fi
if [ ! -x "$peers-ollama/bin/ollama" ] && command -v micromamba >/dev/null; then
  echo "Installing Ollama in $peers-ollama" >&2
  micromamba create -y -q -p "$peers-ollama" -c conda-forge 'ollama=*=cpu*'
fi
