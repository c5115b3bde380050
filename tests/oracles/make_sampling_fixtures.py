"""Writes tests/fixtures/sampling. Run it with the peers' Python, and with PROA set to the program.

GRPO's completions are Proa's own, since they are the input: TRL's GRPOTrainer replays them, after
checking that each token is among the likeliest of its own current model. Distillation's losses come
from TRL's GKDTrainer.
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import sacrebleu
import torch
from datasets import Dataset
from transformers import PreTrainedTokenizerFast
from trl import GRPOConfig, GRPOTrainer
from trl.experimental.gkd import GKDTrainer

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

import reference_tasks  # noqa: E402
import task_cases  # noqa: E402
import tensor_files  # noqa: E402
from commands import edit_json, succeed  # noqa: E402
from family_configs import CONFIGS  # noqa: E402
from model_cases import sketches_of  # noqa: E402
from reference_files import stored_tensors  # noqa: E402
from reference_models import load, mean_loss, parameter_groups, rows_in, train  # noqa: E402
from sampling_cases import (  # noqa: E402
    CLASSIFIERS,
    FOLDER,
    GRPO_CASES,
    KD_CASES,
    LETTERS,
    ROWS,
    STOP_IDS,
    completions_in,
    grpo_recipe,
    kd_recipe,
)

SHARED_KEYS = """max_steps per_device_train_batch_size num_generations max_completion_length beta
    temperature loss_type scale_rewards use_bias_correction_kl mask_truncated_completions epsilon
    num_iterations epsilon_high learning_rate lr_scheduler_type max_grad_norm logging_steps"""
FIGURES = ["loss", "grad_norm", "reward", "kl", "clip_ratio/region_mean", "completions/mean_length"]


def tensors_of(model, family, folder):
    has_predictors = "num_nextn_predict_layers" in CONFIGS[family]  # They stay as they are.
    kept = tensor_files.load(folder / "model.safetensors") if has_predictors else {}
    return kept | {key: value.copy() for key, value in stored_tensors(model, family).items()}


class Replaying(GRPOTrainer):
    @torch.no_grad()
    def _generate_single_turn(self, prompt_ids, *_):
        completions = self.batches.pop(0)
        for prompt, ids in zip(prompt_ids, completions, strict=True):
            logits = self.model(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1]
            assert (logits.topk(self.few).indices == torch.tensor(ids)[:, None]).any(1).all()
        return completions, None, None


def count_positions_from_the_first_token(_, arguments, keywords):
    """TRL pads prompts on the left and gives no positions, which shifts GPT-2's learned ones."""
    if (mask := keywords.get("attention_mask")) is not None:
        keywords["position_ids"] = (mask.cumsum(1) - 1).clamp(min=0)
    return arguments, keywords


def rewards_for(keys):
    def text_of(ids):
        return "".join(LETTERS[each] for each in ids if each not in STOP_IDS)

    def regex(completion_ids, **_):
        return [float(bool(re.search(keys["reward_pattern"], text_of(x)))) for x in completion_ids]

    def chrf(completion_ids, reference, **_):
        pairs = zip(completion_ids, reference, strict=True)
        return [sacrebleu.sentence_chrf(text_of(ids), [truth]).score / 100 for ids, truth in pairs]

    return [dict(regex=regex, chrf=chrf)[name] for name in keys["reward_funcs"].split(",")]


def grpo(name, folder):
    keys = grpo_recipe(name, folder)
    succeed("train", **keys)
    case = keys["model_name_or_path"]
    model = load(case, keys.get("lora_path"))
    edit_json(case / "config.json", architectures=[type(load(case)).__name__])  # For the reference.
    start = tensors_of(model, case.name, case)
    if case.name == "gpt2":
        model.transformer.register_forward_pre_hook(
            count_positions_from_the_first_token, with_kwargs=True
        )
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(case / "tokenizer.json"))
    tokenizer.pad_token = tokenizer.eos_token = "</s>"
    settings = GRPOConfig(
        folder / "trl",
        reward_weights=[float(weight) for weight in str(keys["reward_weights"]).split(",")],
        **dict(use_cpu=True, bf16=False, activation_checkpointing=False, report_to=[]),
        **dict(shuffle_dataset=False, disable_dropout=True, router_aux_loss_coef=0),
        **dict(save_strategy="no", disable_tqdm=True),
        **{key: keys[key] for key in SHARED_KEYS.split() if key in keys},
    )
    rows = [dict(prompt=row["prompt"], reference=row["completion"]) for row in ROWS]
    groups = parameter_groups(model.named_parameters(), keys)
    trainer = Replaying(
        model,
        rewards_for(keys),
        args=settings,
        train_dataset=Dataset.from_list(rows),
        processing_class=tokenizer,
        optimizers=(torch.optim.SGD(groups, keys["learning_rate"]), None),
    )
    trainer.batches, trainer.few = completions_in(keys["output_dir"]), keys["top_k"]
    trainer.train()
    lines = [line for line in trainer.state.log_history if "loss" in line]
    figures = {key: [x[key] for x in lines] for key in FIGURES if all(key in x for x in lines)}
    figures["completions"] = completions_in(keys["output_dir"])
    if "ref" in getattr(model, "peft_config", {}):
        model.delete_adapter("ref")
    return figures, sketches_of(name, start, tensors_of(model, case.name, case))


class Distilling:
    def __init__(self, student, teacher, keys):
        self.modules, self.student, self.teacher, self.keys = [student], student, teacher, keys

    def after_step(self):
        pass

    def divergence(self, ours, theirs):
        return GKDTrainer.generalized_jsd_loss(
            ours,
            theirs.detach(),
            beta=self.keys.get("beta", 0),
            temperature=self.keys.get("temperature", 1),
            reduction="sum",
        )


class Tokens(Distilling):
    @torch.no_grad()
    def sampled(self, row):
        ids = [LETTERS.index(letter) for letter in row["prompt"]]
        labels = [-100] * len(ids)
        while len(ids) - len(row["prompt"]) < self.keys["max_completion_length"]:
            ids.append(self.student(torch.tensor([ids])).logits[0, -1].argmax().item())
            labels.append(ids[-1])
            if ids[-1] in STOP_IDS:
                break
        return dict(input_ids=ids, labels=labels)

    def __call__(self, rows):
        rows = [self.sampled(row) if "prompt" in row else row for row in rows]
        total, count = 0, 0
        for row in rows:
            ids, counts = torch.tensor([row["input_ids"]]), torch.tensor(row["labels"][1:]) != -100
            both = [model(ids).logits[0, :-1][counts] for model in (self.student, self.teacher)]
            total, count = total + self.divergence(*both), count + counts.sum()
        return total / count + self.keys.get("sft_loss_ratio", 0) * mean_loss(
            self.student, rows
        ), {}


class Classes(Distilling):
    def __call__(self, rows):
        case, config = self.keys["model_name_or_path"], self.student.config
        total, count = 0, 0
        for row in rows:
            inputs = reference_tasks.text_inputs(case, config, row)
            labels = inputs.pop("labels")
            both = [model(**inputs).logits for model in (self.student, self.teacher)]
            if "tokens" in row:
                both = [logits[labels != -100] for logits in both]
            count += len(both[0])
            if config.problem_type == "regression":
                total += torch.nn.functional.mse_loss(both[0], both[1].detach())
            elif config.problem_type == "multi_label_classification":
                pairs = [torch.stack([0 * logits, logits], -1) for logits in both]
                total += self.divergence(*pairs) / config.num_labels
            else:
                total += self.divergence(*both)
        labels_loss = reference_tasks.mean_loss(self.student, case, rows)
        return total / count + self.keys["sft_loss_ratio"] * labels_loss, {}


def kd(name, folder):
    keys = kd_recipe(name, folder)
    case = keys["model_name_or_path"]
    if name in CLASSIFIERS:
        kind = task_cases.CASES[name].kind
        model = reference_tasks.load(case, kind)
        objective = Classes(model, reference_tasks.load(case, kind, case / "adapter"), keys)
    else:
        model = load(case, keys.get("lora_path"))
        objective = Tokens(model, load(keys["teacher_model_name_or_path"]), keys)

    def tensors():
        if name in CLASSIFIERS:
            return reference_tasks.stored_tensors(model)
        return tensors_of(model, case.name, case)

    start = tensors()
    figures = train(model, ROWS if "lmbda" in keys else rows_in(case), keys, objective)
    return figures, sketches_of(name, start, tensors())


def main():
    torch.set_num_threads(1)
    FOLDER.mkdir(exist_ok=True)
    for run, names in ((grpo, GRPO_CASES), (kd, [*KD_CASES, *CLASSIFIERS])):
        figures, sketches = {}, {}
        for name in names:
            with tempfile.TemporaryDirectory() as folder:
                figures[name], own = run(name, Path(folder))
            sketches |= own
        tensor_files.save(FOLDER / f"{run.__name__}.safetensors", sketches)
        (FOLDER / f"{run.__name__}.json").write_text(json.dumps(figures) + "\n")


if __name__ == "__main__":
    main()
