"""The benchmark's table, from timers that give fixed figures."""

import sys

import pytest
from commands import ROOT

sys.path.insert(0, str(ROOT / "bench"))
from measure import RunFailed  # noqa: E402
from table import Comparison, as_table  # noqa: E402


def giving(*figures):
    return iter({"s": each, "rows/s": 12 / each} for each in figures).__next__


def broken():
    raise RunFailed("it is not installed")


def test_rows_set_medians_beside_the_best_peer_and_the_worst_comes_first():
    timers = dict(Proa=giving(2, 9, 1), quick=giving(4, 3, 1), slow=giving(6, 6, 6), absent=broken)
    runs = Comparison(timers | {"Proa with more": giving(4, 4, 4)}, 3)
    rows = [
        runs.row("untimed", "s", peers=["absent"]),
        runs.row("rate", "rows/s", peers=["quick", "slow"]),
        runs.row("time", "s", ours="Proa with more"),
    ]
    assert as_table(rows).splitlines()[2:] == [
        "| time | 4 s | quick; absent was not timed | 3 s | 0.75x |",
        "| rate | 6 rows/s | quick | 4 rows/s | 1.50x |",
        "| untimed | 2 s | absent | not timed |  |",
    ]


def test_peers_that_did_other_work_are_refused():
    runs = Comparison(dict(Proa=giving(2), peer=giving(2.1)), 1)
    runs.require_agreement("s", 0.1)
    with pytest.raises(RunFailed, match="differs"):
        runs.require_agreement("s", 0.01)
