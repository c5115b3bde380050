"""Lays out a small cached file by the description in src/data/prepared_file.h."""

import json
import struct
from pathlib import Path

import xxhash

words = [1, 2, 3] + [4, 5, 6, 7] + [-100, 5, -100, 7]
entries = [(0, 0, 1, 0, 0), (3, 3, 9, 2, 0), (7, 11, 0, 0, 0)]
report = [4, [], 3, 2, 7, 4] + [0, []] + [1, ["5"]] + [0, []] * 9

data = b"PROATOK\1" + struct.pack(f"<{len(words)}i", *words)
data += b"".join(struct.pack("<qqqii", *entry) for entry in entries)
data += json.dumps(report, separators=(",", ":")).encode()
data += struct.pack("<QQ", len(words), len(entries))
data += struct.pack("<Q", xxhash.xxh3_64_intdigest(data))
(Path(__file__).parents[1] / "fixtures/formats/version1.tokens").write_bytes(data)
