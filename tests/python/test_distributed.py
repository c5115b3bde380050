"""A model on a mesh learns what it learns alone."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import proa
from proa import distributed


@functools.cache
def run(*words):
    line = [sys.executable, Path(__file__).with_name("on_a_mesh.py"), *words]
    return subprocess.run(line, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("data", "tensor", "mode"),
    [(2, 1, "compiled"), (1, 2, "eager"), (2, 2, "compiled"), (2, 2, "eager")],
)
def test_a_mesh_changes_no_result(data, tensor, mode):
    result = run(json.dumps([data, tensor]), mode)
    assert result.returncode == 0, result.stderr
    found, alone = json.loads(result.stdout), json.loads(run("[1, 1]", "eager").stdout)
    assert_allclose(found["losses"], alone["losses"], rtol=1e-5)
    assert_allclose(found["weight"], alone["weight"], atol=1e-5)
    assert found["third"] == alone["third"]
    assert found["pieces"] == [[4 // data, 6], *[[8 // tensor, 6 // data]] * 2]


def test_a_rank_that_fails_ends_the_job():
    result = run("[2, 1]", "compiled", "fails")
    assert result.returncode == 1 and "one rank failed" in result.stderr


def test_bad_meshes_and_plans():
    with pytest.raises(ValueError, match="1 ranks"):
        distributed.Mesh([2], ["data"])
    with pytest.raises(ValueError, match="proj matches no layer"):
        distributed.parallelize(
            proa.nn.Linear(2, 2), distributed.Mesh([1], ["tensor"]), {"proj": "rows"}
        )
