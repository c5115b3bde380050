# Pretrains a tiny byte-level Llama from random weights, and needs no download:
#   proa train examples/pretrain.yaml train_dataset_path=corpus.txt
# To go on pretraining a published model, name it and set continue_training=true.
model_name_or_path: examples/demo/tiny
stage: PT
continue_training: false
fine_tuning: full

train_dataset_path: docs/architecture.md, docs/training.md, docs/data.md
max_seq_len: 128
packing: true
val_size: 0.05

per_device_train_batch_size: 8
max_steps: 200
learning_rate: 3.0e-3
lr_scheduler_type: cosine
warmup_steps: 20
weight_decay: 0.1

output_dir: build/pretrain
evaluation_strategy: steps
eval_steps: 50
