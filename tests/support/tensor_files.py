"""Safetensors files with NumPy alone. A bfloat16 tensor is held as its uint16 bits."""

import json
import struct

import numpy as np

DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2", "I32": "<i4"}
NAMES = {np.dtype(code): name for name, code in DTYPES.items()}


def load(path):
    data = path.read_bytes()
    start = 8 + struct.unpack("<Q", data[:8])[0]
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        part = data[start:][slice(*entry["data_offsets"])]
        tensors[name] = np.frombuffer(part, DTYPES[entry["dtype"]]).reshape(entry["shape"]).copy()
    return tensors


def save(path, tensors, misalignment=0):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, tensor in tensors.items():
        offsets = [len(data), len(data) + tensor.nbytes]
        header[name] = dict(dtype=NAMES[tensor.dtype], shape=tensor.shape, data_offsets=offsets)
        data += tensor.tobytes()
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8 + misalignment)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def to_bfloat16(tensor):
    return (tensor.view("<u4") >> 16).astype("<u2")


def from_bfloat16(bits):
    return (bits.astype("<u4") << 16).view("<f4")
