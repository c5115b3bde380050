# Preference tuning with an adapter: proa train examples/dpo.yaml train_dataset_path=pairs.jsonl
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
train_dataset_path: examples/demo/preferences.jsonl
output_dir: output/dpo

stage: DPO
fine_tuning: lora
loss_type: sigmoid
beta: 0.1

per_device_train_batch_size: 4
learning_rate: 1.0e-4
num_train_epochs: 3
logging_steps: 1
