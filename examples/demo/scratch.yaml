# Needs no download: a tiny byte-level Llama learns the same rows by heart, from random weights.
model_name_or_path: examples/demo/tiny
continue_training: false
fine_tuning: full

train_dataset_path: examples/demo/about_proa.jsonl
max_seq_len: 256

per_device_train_batch_size: 8
num_train_epochs: 60
learning_rate: 3.0e-3
warmup_steps: 20

output_dir: build/demo/scratch
save_strategy: "no"
logging_steps: 50
