# Teaches a small chat model what Proa is. `make demo` runs this.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
fine_tuning: lora
lora_rank: 16

train_dataset_path: examples/demo/about_proa.jsonl
max_seq_len: 256

per_device_train_batch_size: 4
num_train_epochs: 6
learning_rate: 1.0e-3
warmup_steps: 5

output_dir: build/demo/lora
save_strategy: "no"
