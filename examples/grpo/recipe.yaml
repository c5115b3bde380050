# Teaches a small chat model to answer a question about a sentence with the one word that is asked
# for. It is never shown a reply: it learns only from the scores of its own.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
stage: GRPO
train_dataset_path: examples/grpo/train.jsonl
eval_dataset_path: examples/grpo/eval.jsonl
output_dir: grpo

# At first almost no reply is exact, so chrf gives credit for coming near.
reward_funcs: exact_match,chrf
metrics: exact_match
num_generations: 8
# With fewer prompts in a step, it may settle on a near miss, such as "64 ropes" for "ropes".
per_device_train_batch_size: 64
max_completion_length: 16

lora_rank: 16
learning_rate: 2e-4
max_steps: 100
logging_steps: 10
