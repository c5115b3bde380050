#!/bin/sh
# Teaches a small chat model what Proa is, and asks it before and after.
set -eu
cd "$(dirname "$0")/.."

proa=${PROA:-build/proa}
output=${1:-build/demo}
model=HuggingFaceTB/SmolLM2-135M-Instruct
question="What is Proa?"

heading() {
  printf '\n== %s\n' "$1"
}

ask() {
  "$proa" generate "$1" --prompt "$question" --max-new-tokens "$2" --temperature 0
}

train() {
  heading "proa train $1"
  "$proa" train "$1" output_dir="$2" overwrite_output_dir=true
}

mkdir -p "$output"
heading "Before: $question"
# Messages stay on screen, and are kept to tell a failed download from any other fault.
{ ask "$model" 48 2>&1 >&3 | tee "$output/before.log" >&2; } 3>"$output/before.txt"

if grep -q '^error: .*the Hub' "$output/before.log"; then
  echo "$model could not be downloaded, so a small model is trained from random weights instead."
  tuned=$output/scratch
  train examples/demo/scratch.yaml "$tuned"
  reply_tokens=160 # Its tokens are single bytes.
elif [ -s "$output/before.txt" ]; then
  cat "$output/before.txt"
  tuned=$output/lora
  train examples/demo/lora.yaml "$tuned"
  reply_tokens=48
else
  exit 1
fi

heading "After: $question"
ask "$tuned" "$reply_tokens"
printf '\nTalk to it with: %s chat %s\n' "$proa" "$tuned"
