"""transformers' loss on the rows of model_file_cases."""

import torch
from model_file_cases import ROWS


def mean_loss(model):
    rows = [torch.tensor([row]) for row in ROWS]
    total = sum(model(row, labels=row).loss.item() * (row.numel() - 1) for row in rows)
    return total / sum(row.numel() - 1 for row in rows)
