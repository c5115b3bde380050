"""Evaluation, prediction and export, each as its command does it."""

import json
import os
from collections.abc import Mapping
from typing import Any

from proa import _core
from proa._command import output_of, settings, spelled
from proa._rows import MEDIA_FIELDS, RowFiles, Rows, rows_of
from proa.pretrained import Model

Source = str | os.PathLike[str] | Model

MEDIA_COLUMN = {"image-classification": "image", "speech-recognition": "audio"}


def evaluate(source: Source | None = None, /, **keys: Any) -> dict[str, Any]:
    """Does what `proa eval` does, and gives its figures, such as `eval_loss`.

    `source` is a recipe, a model's folder or id, or a Model. `eval_dataset` takes rows.
    """
    return _run("eval", source, keys)


def export(source: Source | None = None, /, **keys: Any) -> dict[str, Any]:
    """Does what `proa export` does, and gives its report on a quantized or GGUF model.

    `source` is as for evaluate. `train_dataset` takes rows to calibrate on.
    """
    return _run("export", source, keys)


def predict(model: Source, inputs: Rows, **options: Any) -> list[dict[str, Any]]:
    """A result for each input, as `proa predict --json` or `proa generate --json` gives it.

    An input is a text, an image, a sound, or a row. The options are the command's, such as `top_k`
    or `max_new_tokens`.
    """
    with RowFiles() as files:
        name = _name_of(model, files)
        task = _core.pretrained.task_of(name)
        generates = task == "text-generation"
        column = "prompt" if generates else MEDIA_COLUMN.get(task, "text")
        is_one = isinstance(inputs, str | bytes | os.PathLike | Mapping)
        given = [inputs] if is_one or hasattr(inputs, "getbands") else rows_of(inputs)
        rows = [_as_row(each, column) for each in given]
        if not rows:
            return []
        file = files.write("inputs", rows, {})
        flags = [
            f"{'-' if len(key) == 1 else '--'}{key.replace('_', '-')}"
            + ("" if value is True else f"{'' if len(key) == 1 else '='}{spelled(value)}")
            for key, value in options.items()
            if value is not None and value is not False
        ]
        words = ["generate", f"--input={file}"] if generates else ["predict"]
        words += ["--json", *flags, "--", name, *([] if generates else [str(file)])]
        results = output_of(words, files.reword)
    return [{key: value for key, value in each.items() if key != "input"} for each in results]


def _as_row(given: Any, column: str) -> Any:
    if isinstance(given, Mapping) and given.keys() != MEDIA_FIELDS:
        return given
    if column == "text" and isinstance(given, list | tuple) and len(given) == 2:
        return dict(text=given[0], text_pair=given[1])
    return {"messages" if column == "prompt" and isinstance(given, list) else column: given}


def _name_of(source: Source, files: RowFiles) -> str:
    if not isinstance(source, Model):
        return os.fspath(source)
    source.save_pretrained(files.folder / "model")
    return str(files.folder / "model")


def _run(command: str, source: Source | None, keys: dict[str, Any]) -> dict[str, Any]:
    if isinstance(source, Model) and command == "export" and "export_path" not in keys:
        raise ValueError("there is nowhere to write the model; set export_path")
    with RowFiles() as files:
        words = settings(source and _name_of(source, files), files.with_paths(keys))
        lines = output_of([command, "--json", "--", *words], files.reword)
    report: dict[str, Any] = json.loads(files.reword(json.dumps(lines[-1] if lines else {})))
    return report
