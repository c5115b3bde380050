"""Digits as on a seven-segment display, in PNG files of varying size, place, colour and noise."""

import struct
import zlib

import numpy as np

SEGMENTS = dict(a=np.s_[:2], g=np.s_[5:7], d=np.s_[10:])
SEGMENTS |= dict(f=np.s_[:7, :2], b=np.s_[:7, 6:], e=np.s_[5:, :2], c=np.s_[5:, 6:])
LIT = ["abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"]


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png_file(width, height, rows, bits=8, colour_type=2, interlaced=False, after=b""):
    header = struct.pack(">II5B", width, height, bits, colour_type, 0, 0, interlaced)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    chunks = png_chunk(b"IHDR", header) + png_chunk(b"IDAT", data) + after
    return b"\x89PNG\r\n\x1a\n" + chunks + png_chunk(b"IEND", b"")


def render_digit(digit, random, path):
    glyph = np.zeros((12, 8))
    for segment in LIT[digit]:
        glyph[SEGMENTS[segment]] = 1
    glyph = np.pad(glyph, random.integers(2, 5, (2, 2)))[..., None]
    paper, ink = random.uniform(170, 235, 3), random.uniform(20, 80, 3)
    pixels = paper + glyph * (ink - paper) + random.uniform(-20, 20, glyph.shape)
    path.write_bytes(png_file(pixels.shape[1], pixels.shape[0], pixels.astype(np.uint8)))
