"""Tiny random models in Paddle's libraries, and their loss on the rows of model_file_cases."""

import numpy as np
import paddle
from model_file_cases import ROWS, VOCABULARY

SIZES = dict(vocab_size=VOCABULARY, hidden_size=16, intermediate_size=12, num_hidden_layers=1)
SIZES |= dict(num_attention_heads=4, max_position_embeddings=16)


def randomized(model):
    random = np.random.RandomState(0)
    for name, parameter in model.named_parameters():
        # Small embeddings make the first norm's epsilon matter. bfloat16 holds all the values.
        scale = 2**-12 if "_embeddings" in name else 2**-6
        parameter.set_value(random.randint(-32, 32, parameter.shape).astype("f4") * scale)
    model.eval()
    return model


def mean_loss(model):
    losses = []
    for row in ROWS:
        logits = model(paddle.to_tensor([row]), return_dict=True).logits[0, :-1]
        labels = paddle.to_tensor(row[1:])
        losses += paddle.nn.functional.cross_entropy(logits, labels, reduction="none").tolist()
    return float(np.mean(losses))
