# A recipe in LLaMA-Factory's dialect. `dataset` names entries of dataset_info.json.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
stage: sft
finetuning_type: lora
lora_target: all

dataset_dir: examples/demo
dataset: about_proa
cutoff_len: 1024

per_device_train_batch_size: 8
learning_rate: 2.0e-4
lr_scheduler_type: cosine
warmup_ratio: 0.05
logging_steps: 1

output_dir: build/llama_factory
