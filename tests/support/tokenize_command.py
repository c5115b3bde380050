"""Runs `proa tokenize`."""

import json
import os
import subprocess

PROA = os.environ.get("PROA", "build/proa")


def run_tokenize(model, rows):
    """The printed rows, and the message for the first row that is refused, if one is."""
    lines = "".join(json.dumps(row) + "\n" for row in rows).encode()
    done = subprocess.run([PROA, "tokenize", str(model)], input=lines, capture_output=True)
    assert done.returncode in (0, 2), done.stderr.decode()
    printed = [json.loads(line) for line in done.stdout.splitlines()]
    return printed, done.stderr.decode() if done.returncode else None
