#!/bin/sh
# Scores a small model on held-out notes, tunes it on others, and scores it again.
set -eu

proa=${PROA:-build/proa}
out=${1:-build/extraction}
model=HuggingFaceTB/SmolLM2-135M-Instruct
schema='{"ship": ["destination"], "port": []}'

mkdir -p "$out"
for split in train held-out; do
  python3 "$(dirname "$0")/make_documents.py" $split > "$out/$split.jsonl"
done

echo "Before tuning"
$proa extract $model --schema "$schema" --score "$out/held-out.jsonl"

$proa extract $model --schema "$schema" --rows-from "$out/train.jsonl" > "$out/rows.jsonl"
$proa train model_name_or_path=$model train_dataset_path="$out/rows.jsonl" output_dir="$out/adapter" \
  num_train_epochs=1 per_device_train_batch_size=4 learning_rate=1e-3 overwrite_output_dir=true

echo "After tuning"
$proa extract "$out/adapter" --schema "$schema" --score "$out/held-out.jsonl"
