"""Stores transformers' states between the layers, and its logits, for a padded batch."""

from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
CASES = {
    "models/llama": "CausalLM",
    "tasks/bert": "SequenceClassification",
    "tasks/mpnet": "SequenceClassification",
    "tasks/vit": "ImageClassification",
    "tasks/whisper": "SpeechSeq2Seq",
}


def results(case, kind):
    model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(FIXTURES / case).eval()
    config = model.config
    ids = torch.randint(3, 30, (2, 5))
    mask = torch.tensor([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
    inputs = dict(input_ids=ids, attention_mask=mask)
    # These inputs are large, so the test makes them by the same formula.
    if kind == "ImageClassification":
        inputs = dict(pixel_values=waves(2, 3, config.image_size, config.image_size))
    if kind == "SpeechSeq2Seq":
        features = waves(2, config.num_mel_bins, 2 * config.max_source_positions)
        inputs = dict(decoder_input_ids=ids, decoder_attention_mask=mask, input_features=features)
    found = model(**inputs, output_hidden_states=True)
    states = found.get("hidden_states") or found.decoder_hidden_states
    return dict(ids=ids, mask=mask, states=torch.stack(states), logits=found.logits[..., :16])


def waves(*shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float64).sin().float().view(shape)


def main():
    torch.manual_seed(0)
    with torch.no_grad():
        tensors = {
            f"{case}/{name}": value.contiguous()
            for case, kind in CASES.items()
            for name, value in results(case, kind).items()
        }
    save_file(tensors, FIXTURES / "layer_states.safetensors")


if __name__ == "__main__":
    main()
