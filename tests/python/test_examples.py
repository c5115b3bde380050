"""Each example reaches its stated error, plots, and saves a program that gives its outputs."""

import functools
import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from commands import PROA, ROOT, metrics, printed, write_rows

import proa

PHYSICS, SPIRALS = ROOT / "examples/physics", ROOT / "examples/spirals"
# As docs/science.md states them.
ERRORS = dict(poisson=1e-3, burgers=1e-3, helmholtz=2e-3, kovasznay=3e-3, plate=2e-3)


@pytest.fixture
def example(monkeypatch, capsys, tmp_path):
    """Runs one, and gives the figure that it printed and the model that it saved."""
    monkeypatch.syspath_prepend(PHYSICS)
    monkeypatch.syspath_prepend(SPIRALS)

    def run(module, name, *words):
        saved = []
        monkeypatch.setattr(proa, "save_program", functools.partial(keep, proa.save_program, saved))
        monkeypatch.setattr(sys, "argv", [module, *words, str(tmp_path)])
        importlib.import_module(module).main()
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        model, x = saved
        for count in (1, 37):
            again = proa.load_program(tmp_path / f"{name}.proa")(x[:count])
            np.testing.assert_array_equal(again, proa.compile(model)(x[:count]))
        return float(capsys.readouterr().out.split()[-1])

    return run


def keep(save, saved, path, *model_and_example):
    saved += model_and_example
    save(path, *model_and_example)


@pytest.mark.parametrize("name", ERRORS)
def test_an_equation(example, name):
    assert example("pinn", name, name, "--output") < ERRORS[name]


def test_the_fourier_operator(example):
    assert example("fourier_operator", "fourier_operator", "--output") < 2e-2


def built(project, folder):
    """Installs Proa, and builds a project against it. Gives the folder of its programs."""
    prefix, build = folder / "prefix", folder / "build"
    for line in (
        ["--install", Path(PROA).parent, "--prefix", prefix],
        ["-S", project, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}"],
        ["--build", build],
    ):
        subprocess.run(["cmake", *line], check=True)
    return build


def test_the_spirals_in_python_and_in_an_outside_cpp_project(example, tmp_path):
    assert example("spirals", "spirals") > 0.98
    build, output = built(SPIRALS, tmp_path), tmp_path / "cpp"
    lines = subprocess.check_output([build / "spirals", output], text=True).splitlines()
    assert [float(line.split()[-1]) > 0.98 for line in lines] == [True, True]
    assert (output / "spirals.svg").read_text().count("<circle") == 900
    in_cpp, in_python = (
        printed("predict", folder / "spirals.proa", "[[0.5, 0.1]]")[0]["outputs"]
        for folder in (output, tmp_path)
    )
    np.testing.assert_allclose(in_cpp, in_python, atol=1e-3)


def test_the_trainer_in_an_outside_cpp_project(tmp_path):
    program = built(ROOT / "examples/tuning", tmp_path) / "tuning"
    rows = tmp_path / "rows.jsonl"
    write_rows(rows, [dict(prompt="What is a proa?", response="A fast boat.")])
    words = [program, "examples/demo/scratch.yaml", tmp_path / "out", "What is a proa?"]
    words += [f"train_dataset_path={rows}", "max_steps=5000", "logging_steps=10"]
    assert subprocess.check_output(words, cwd=ROOT, text=True) == "A fast boat.\n"
    assert metrics(tmp_path / "out")[-1]["step"] < 5000
