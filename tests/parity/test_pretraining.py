"""Pretraining follows PyTorch from the same random weights. PROA_CORPUS names another text."""

import os
from pathlib import Path

import numpy as np
from commands import ROOT, metrics, succeed
from reference_models import load, train

CORPUS = Path(os.environ.get("PROA_CORPUS", ROOT / "docs/training.md"))
LENGTH, EOS = 64, 257
KEYS = dict(per_device_train_batch_size=4, max_steps=60, optim="adamw", learning_rate=1e-3)
KEYS |= dict(adam_beta2=0.95, adam_epsilon=1e-8, weight_decay=0.1, max_grad_norm=1)
KEYS |= dict(lr_scheduler_type="cosine", warmup_steps=10)


def test_the_loss_curve_is_pytorchs(tmp_path):
    keys = KEYS | dict(model_name_or_path=ROOT / "examples/demo/tiny", continue_training=False)
    keys |= dict(stage="PT", fine_tuning="full", train_dataset_path=CORPUS, packing=True)
    keys |= dict(max_seq_len=LENGTH, random_shuffle=False, logging_steps=1)
    succeed("train", **keys | dict(output_dir=tmp_path / "start", learning_rate=0, max_steps=1))
    succeed("train", **keys | dict(output_dir=tmp_path / "run"))

    ids = [*CORPUS.read_bytes().strip(b"\n"), EOS]
    pieces = [ids[at : at + LENGTH + 1] for at in range(0, len(ids) - 1, LENGTH + 1)]
    rows = [dict(input_ids=piece, labels=piece) for piece in pieces]
    wanted = np.array(train(load(tmp_path / "start"), rows, KEYS)["loss"])
    losses = np.array([line["loss"] for line in metrics(tmp_path / "run")])
    print(f"loss {losses[0]:.4f} to {losses[-1]:.4f}, off by {abs(losses / wanted - 1).max():.1e}")
    np.testing.assert_allclose(losses, wanted, rtol=1e-4)
    assert losses[-1] < losses[0] - 1
