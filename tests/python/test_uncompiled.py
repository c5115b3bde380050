"""Reading a tensor reuses the programs and the memory of earlier reads."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import proa

STEPS = [
    lambda ops, a, b, n: a + b,
    lambda ops, a, b, n: a - b,
    lambda ops, a, b, n: a * n,
    lambda ops, a, b, n: n - a,
    lambda ops, a, b, n: a.T,
    lambda ops, a, b, n: a - b.sum(n % 2),
    lambda ops, a, b, n: a + b[n % 3],
    lambda ops, a, b, n: ops.where(a < n, b, a),
    lambda ops, a, b, n: ops.full_like(a, n),
]


def output_of(script, **environment):
    run = [sys.executable, "-c", f"import proa, resource\n{script}"]
    return subprocess.check_output(run, env=os.environ | environment, text=True)


def check_similar_expressions(seed, count):
    """Short expressions often differ in one operand, number, axis, type or held value alone."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        size, dtype = rng.choice([3, 4, 190]), rng.choice(["float64", "int64"])
        wanted = list(rng.integers(-9, 9, (2, size, size)).astype(dtype))
        found = [proa.tensor(x) for x in wanted]
        for _ in range(rng.integers(1, 4)):
            step, n = STEPS[rng.integers(len(STEPS))], int(rng.integers(-1, 4))
            a, b = rng.integers(len(wanted), size=2)
            wanted.append(step(np, wanted[a], wanted[b], n).astype(dtype))
            found.append(step(proa, found[a], found[b], n))
        for place in rng.permutation(len(found))[:2]:
            assert_array_equal(found[place], wanted[place])


def test_similar_expressions_have_their_own_values():
    check_similar_expressions(0, 1500)


def test_a_loop_compiles_only_once_though_its_numbers_change(tmp_path):
    script = "x = proa.tensor([1.0, 2.0])\nfor n in range(2, 9): print((x * n).sum().item())"
    assert output_of(script, PROA_DUMP=str(tmp_path)).split() == [f"{3.0 * n}" for n in range(2, 9)]
    assert len(list(tmp_path.glob("*launches*"))) == 2  # One converts the list to float32.


def test_results_that_are_held_keep_their_memory():
    x = proa.tensor(np.zeros(100_000, "float32"))
    held = [(x + n).numpy() for n in range(20) if proa.eval(x - n) is None]
    assert_array_equal(held, np.arange(20)[:, None] + x.numpy())


def test_threads_read_expressions_of_one_structure():
    right = []

    def work(n):
        x = proa.tensor(np.full(100_000, n, "float32"))
        right.append(all(np.all((x * 2 + i).numpy() == 2 * n + i) for i in range(100)))

    threads = [threading.Thread(target=work, args=(n,)) for n in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 3


def test_memory_that_waits_for_reuse_adds_little_to_the_peak():
    script = """
def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
before = peak()
for mebibytes in 10, 14, 20, 28, 40, 56, 80: proa.eval(proa.full((mebibytes << 18,), 2.0))
print(peak() - before)"""
    assert int(output_of(script)) < 80 + 32 + 8


def test_eval_takes_nested_tensors_and_refuses_a_list_that_holds_itself():
    x = proa.arange(3)
    with pytest.raises(IndexError, match="outside"):
        proa.eval("text", {"a": [1, (x[x + 1],)]})
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="nested"):
        proa.eval(endless)
