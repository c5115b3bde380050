"""Writes tests/fixtures/images: files as people have them, and what Pillow makes of each.

Run it with the peers' Python, which `make peers` sets up.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from transformers.image_transforms import convert_to_rgb

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from digit_images import png_chunk, png_file  # noqa: E402

FOLDER = Path(__file__).parents[1] / "fixtures/images"
WIDTH, HEIGHT = 21, 13
RANDOM = np.random.default_rng(0)


def noise(channels, width=WIDTH, height=HEIGHT):
    return RANDOM.integers(0, 256, (height, width, channels), np.uint8)


def turned(orientation, endian="<"):
    exif = Image.Exif()
    exif.endian = endian
    exif[0x010F], exif[0x0112] = "a camera", orientation
    return exif


def write_png(name, pixels, colour_type, interlaced=False, after=b""):
    """For what Pillow reads but does not write."""
    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    passes = [*adam7, (1, 0, 2, 1)] if interlaced else [(0, 0, 1, 1)]
    rows = [row for y, x, dy, dx in passes for row in pixels[y::dy, x::dx]]
    file = png_file(WIDTH, HEIGHT, rows, 8 * pixels.itemsize, colour_type, interlaced, after)
    (FOLDER / name).write_bytes(file)


def write_files():
    rgb, rgba = Image.fromarray(noise(3)), Image.fromarray(noise(4))
    files = {
        "plain.jpg": (rgb, {}),
        "progressive.jpg": (rgb, dict(progressive=True, subsampling=0)),
        "grey.jpg": (rgb.convert("L"), {}),
        "cmyk.jpg": (Image.frombytes("CMYK", rgb.size, noise(4).tobytes()), {}),
        "plain.png": (rgb, {}),
        "alpha.png": (rgba, {}),
        "grey_alpha.png": (rgba.convert("LA"), {}),
        "bits.png": (rgb.convert("1"), {}),
        "palette.png": (rgb.quantize(13), {}),
        "palette_alpha.png": (rgba.quantize(40), {}),
        "colour_key.png": (rgb, dict(transparency=rgb.getpixel((2, 3)))),
        "png_misnamed.jpg": (rgb, dict(format="PNG")),
        "lossy.webp": (rgb, {}),
        "alpha.webp": (rgba, dict(lossless=True)),
        "animated.webp": (rgb, dict(save_all=True, append_images=[rgb.rotate(180)])),
        "turned.webp": (rgb, dict(exif=turned(8))),
    }
    files |= {f"turned_{n}.jpg": (rgb, dict(exif=turned(n, "<>"[n % 2]))) for n in range(2, 10)}
    for name, (image, options) in files.items():
        image.save(FOLDER / name, **options)
    for name, channels, colour_type in [("grey", 1, 0), ("rgb", 3, 2), ("alpha", 4, 6)]:
        write_png(f"{name}_16.png", noise(2 * channels).view(">u2"), colour_type)
    write_png("interlaced.png", noise(3), 2, interlaced=True)
    write_png("turned.png", noise(3), 2, after=png_chunk(b"eXIf", turned(6).tobytes()[6:]))
    # Cameras leave stray bytes before a marker, and phones append a video.
    plain = (FOLDER / "plain.jpg").read_bytes()
    (FOLDER / "stray.jpg").write_bytes(plain.replace(b"\xff\xda", b"\0\0\xff\xda", 1) + b"video")


def as_shown(path):
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode == "I;16":  # Pillow's own conversion clips, which leaves a white page.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return Image.fromarray(convert_to_rgb(image, return_numpy=True))


def write_resized():
    image = Image.fromarray(noise(3, 37, 29))
    image.save(FOLDER / "resized/noise.png")
    # The last two lie on either side of where the order of the axes changes.
    for size in [(16, 12), (50, 31), (37, 8), (5, 29), (1, 1), (40, 20), (32, 19), (32, 18)]:
        for kind in ("bilinear", "bicubic", "lanczos"):
            result = image.resize(size, Image.Resampling[kind.upper()])
            result.save(FOLDER / f"resized/{kind}.{size[0]}x{size[1]}.ppm")


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    for part in ("shown", "resized"):
        (FOLDER / part).mkdir(parents=True)
    write_files()
    for path in FOLDER.glob("*.*"):
        as_shown(path).save(FOLDER / f"shown/{path.name}.ppm")
    write_resized()


if __name__ == "__main__":
    main()
