"""Writes what DeepSeek's own scripts make of seeded conversations, with short instructions."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from commands import write_rows  # noqa: E402
from deepseek_cases import FIXTURE, INSTRUCTIONS, SCRIPTS, conversation  # noqa: E402
from reference_deepseek import encoder_of  # noqa: E402

if __name__ == "__main__":
    rows = []
    for family in SCRIPTS:
        encode = encoder_of(family, INSTRUCTIONS)
        for seed in range(16):
            thinks = seed % 4 != 0
            text = encode(conversation(seed), thinks)
            rows.append(dict(family=family, seed=seed, thinks=thinks, text=text))
    write_rows(FIXTURE, rows)
