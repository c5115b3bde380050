"""Safetensors files with NumPy alone. A bfloat16 or FP8 tensor is held as its bits."""

import json
import struct

import numpy as np

E4M3, E8M0 = np.dtype([("e4m3", "u1")]), np.dtype([("e8m0", "u1")])
DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "F8_E4M3": E4M3, "F8_E8M0": E8M0}
DTYPES |= {"I64": "<i8", "I16": "<i2", "I32": "<i4", "I8": "i1", "U8": "u1"}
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
