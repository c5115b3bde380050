"""Writes tests/fixtures/methods from PyTorch, transformers and PEFT."""

import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

import numpy as np
import tensor_files
import torch
from method_cases import EXPECTED, METHODS
from model_cases import sketch
from reference_methods import run_method

torch.set_num_threads(1)
figures, sketches = {}, {}
for name in METHODS:
    with tempfile.TemporaryDirectory() as folder:
        figures[name], start, end = run_method(name, Path(folder))
    sketches[name] = sketch(end)
    changes = [np.linalg.norm(end[key] - start[key]) for key in sorted(end)]
    sketches[f"{name}.change"] = np.array(changes, "<f4")
EXPECTED.mkdir(exist_ok=True)
tensor_files.save(EXPECTED / "weights.safetensors", sketches)
(EXPECTED / "figures.json").write_text(json.dumps(figures) + "\n")
