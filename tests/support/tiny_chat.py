"""A model whose ids are bytes, and which learns a few replies by heart."""

from commands import ROOT, copy, edit_json, succeed, write_rows

TINY = ROOT / "examples/demo/tiny"
START, END, PADDED_VOCABULARY = 256, 257, 270
REPLIES = {"a": "Olá!", "b": "xyz"}
ROWS = [dict(instruction=prompt, output=reply) for prompt, reply in REPLIES.items()]


def small_model(folder, width=32):
    model = copy(TINY, folder)
    sizes = dict(hidden_size=width, intermediate_size=width * 3 // 2, num_hidden_layers=2)
    edit_json(model / "config.json", vocab_size=PADDED_VOCABULARY, pad_token_id=END, **sizes)
    edit_json(model / "tokenizer_config.json", pad_token="<|im_end|>")
    (model / "generation_config.json").write_text('{"eos_token_id": 257}')
    return model


def memorize(model, rows=ROWS, **changes):
    output = model.parent / "trained"
    keys = dict(fine_tuning="full", continue_training=False, learning_rate=0.01, max_steps=200)
    keys["train_dataset_path"] = write_rows(model.parent / "rows.jsonl", rows)
    succeed("train", model_name_or_path=model, output_dir=output, **keys | changes)
    return output
