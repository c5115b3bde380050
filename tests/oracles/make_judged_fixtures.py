"""Writes tests/fixtures/judged. Run it with the peers' Python, which `make peers` sets up.

The losses and metrics are those of TRL's RewardTrainer and KTOTrainer. TRL also tokenizes a
decoder's texts and conversations.
"""

import copy
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from datasets import Dataset
from tokenizers import Tokenizer
from transformers import AutoTokenizer
from trl import KTOConfig, KTOTrainer, RewardConfig, RewardTrainer

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

import reference_files  # noqa: E402
import reference_models  # noqa: E402
import reference_tasks  # noqa: E402
import tensor_files  # noqa: E402
from commands import parse_lines, write_rows  # noqa: E402
from family_configs import VOCABULARY  # noqa: E402
from judged_cases import CASES, FIXTURES, FOLDER, TINY  # noqa: E402
from model_cases import sketches_of  # noqa: E402
from preference_cases import PAIR_LENGTHS  # noqa: E402
from text_task_cases import ROWS  # noqa: E402

PLAIN = dict(use_cpu=True, bf16=False, gradient_checkpointing=False, report_to=[])
PLAIN |= dict(pad_to_multiple_of=None)
PAD = 256
METRICS = ["accuracy", "margin", "min_reward", "mean_reward", "max_reward"]
METRICS += ["kl", "rewards/chosen", "rewards/rejected", "rewards/margins"]


class OnTokens(KTOTrainer):
    def _prepare_dataset(self, dataset, *_):
        return dataset


class Loss:
    def __init__(self, trainer):
        self.trainer, self.modules = trainer, [trainer.model]

    def __call__(self, rows):
        if "label" in rows[0]:  # As KTOTrainer mismatches each batch of its data set.
            rows = [
                row | dict(KL_completion_ids=rows[i - 1]["completion_ids"])
                for i, row in enumerate(rows)
            ]
        loss = self.trainer.compute_loss(self.trainer.model, self.trainer.data_collator(rows))
        found = self.trainer._metrics["eval"]
        return loss, {key: found[key][-1] for key in METRICS if key in found}

    def after_step(self):
        pass


def reward_trainer(folder, adapter, rows, keys):
    model = reference_tasks.load(folder, "regression", adapter)
    tokenizer = AutoTokenizer.from_pretrained(TINY)
    if model.config.model_type == "roberta":
        encode = Tokenizer.from_file(str(folder / "tokenizer.json")).encode
        rows = [
            {f"{side}_ids": encode(row["prompt"], row[side]).ids for side in ("chosen", "rejected")}
            for row in rows
        ]
    tokenizer.pad_token = tokenizer.convert_ids_to_tokens(model.config.pad_token_id)
    centering = keys.get("center_rewards_coefficient")
    settings = RewardConfig(tempfile.mkdtemp(), center_rewards_coefficient=centering, **PLAIN)
    return RewardTrainer(model, settings, None, Dataset.from_list(rows), None, tokenizer)


def kto_trainer(folder, adapter, rows, keys):
    model = reference_models.load(folder, adapter)
    tokenizer = AutoTokenizer.from_pretrained(TINY)
    tokenizer.pad_token = tokenizer.convert_ids_to_tokens(0)
    own = {
        key: keys[key] for key in keys.keys() & {"beta", "desirable_weight", "undesirable_weight"}
    }
    own |= dict(max_length=keys.get("max_seq_len"), router_aux_loss_coef=0.0)
    settings = KTOConfig(tempfile.mkdtemp(), **own, **PLAIN)
    data = Dataset.from_list(rows)
    reference = None if adapter else copy.deepcopy(model)  # TRL copies an adapter itself.
    return OnTokens(model, reference, settings, train_dataset=data, processing_class=tokenizer)


@torch.no_grad()
def first_rewards(name):
    """Of the chosen replies, by the model without its adapter."""
    model, file, keys = CASES[name]
    rows = parse_lines((FOLDER / f"{file}.jsonl").read_text())
    trainer = reward_trainer(FIXTURES / model, None, rows, keys)
    inputs = [torch.tensor([row["chosen_ids"]]) for row in trainer.train_dataset]
    return [trainer.model(ids).logits.item() for ids in inputs]


def write_data():
    random = np.random.default_rng(0)

    def ids(count):
        return random.integers(0, VOCABULARY, count).tolist()

    prompts = [ids(lengths[0]) for lengths in PAIR_LENGTHS]
    pairs = [
        dict(chosen_ids=prompt + ids(a), rejected_ids=prompt + ids(b), margin=margin / 4)
        for margin, (prompt, (_, a, b)) in enumerate(zip(prompts, PAIR_LENGTHS, strict=True))
    ]
    pairs[0]["chosen_ids"] += [PAD, PAD]  # The reward is read before these.
    pairs[2]["rejected_ids"] += [PAD]
    pairs[3]["rejected_ids"] = pairs[3]["chosen_ids"][:-2]
    pairs[5]["rejected_ids"] = ids(7)  # Nothing is shared.
    write_rows(FOLDER / "token_pairs.jsonl", pairs)
    replies = [
        dict(prompt_ids=prompt, completion_ids=ids(lengths[1]), label=i % 3 != 1)
        for i, (prompt, lengths) in enumerate(zip(prompts, PAIR_LENGTHS, strict=True))
    ]
    write_rows(FOLDER / "replies.jsonl", replies)
    texts = [row["text"][:20] for row in ROWS]
    rows = [dict(prompt=texts[i], chosen=texts[i - 1], rejected=texts[i - 2]) for i in range(7)]
    write_rows(FOLDER / "text_pairs.jsonl", rows)
    roles = dict(prompt="user", chosen="assistant", rejected="assistant")
    chats = [{key: [dict(role=roles[key], content=row[key])] for key in row} for row in rows]
    chats[1]["prompt"] = chats[0]["prompt"] + chats[0]["chosen"] + chats[1]["prompt"]
    write_rows(FOLDER / "chat_pairs.jsonl", [row | dict(margin=0.5) for row in chats])


def main():
    torch.set_num_threads(1)
    FOLDER.mkdir(exist_ok=True)
    write_data()
    figures, sketches = {}, {}
    for name, (model, file, keys) in CASES.items():
        folder = FIXTURES / model
        adapter = folder / "adapter" if keys["fine_tuning"] == "lora" else None
        rows = parse_lines((FOLDER / f"{file}.jsonl").read_text())
        trainer = (reward_trainer if keys["stage"] == "RM" else kto_trainer)(
            folder, adapter, rows, keys
        )
        model = trainer.model.eval()

        def tensors(model=model, family=folder.name):
            found = reference_files.stored_tensors(model, family)
            return {key: value.copy() for key, value in found.items()}

        start = tensors()
        figures[name] = reference_models.train(
            model, trainer.train_dataset.to_list(), keys, Loss(trainer)
        )
        sketches |= sketches_of(name, start, tensors())
    tensor_files.save(FOLDER / "weights.safetensors", sketches)
    (FOLDER / "figures.json").write_text(json.dumps(figures) + "\n")
    rewards = {name: first_rewards(name) for name in ("rm-chats", "rm-texts", "rm-encoder")}
    (FOLDER / "rewards.json").write_text(json.dumps(rewards) + "\n")


if __name__ == "__main__":
    main()
