# LoRA with two new special tokens. The adapter also holds their rows of the embedding.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
fine_tuning: lora
add_special_tokens: <think>,</think>

train_dataset_path: examples/demo/about_proa.jsonl
max_seq_len: 2048

per_device_train_batch_size: 8
num_train_epochs: 3
learning_rate: 2.0e-4
lr_scheduler_type: cosine
warmup_ratio: 0.05

output_dir: build/new_tokens
