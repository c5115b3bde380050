"""Writes tests/fixtures/image_classifiers, sounds and whisper.

Run it with the peers' Python, which `make peers` sets up.
"""

import sys
from pathlib import Path

import numpy as np
import soundfile

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

import image_cases  # noqa: E402
import reference_images  # noqa: E402
import reference_speech  # noqa: E402
import speech_cases  # noqa: E402


def write_sounds(folder):
    """Beside each short one, its samples at 16 kHz."""
    folder.mkdir(exist_ok=True)
    time = np.arange(2500) / 22050
    stereo = 0.4 * np.stack([np.sin(2e5 * time**2), np.sin(3000 * time)], 1)
    for suffix in ("wav", "flac", "mp3", "ogg"):
        path = folder / f"stereo.{suffix}"
        soundfile.write(path, stereo, 22050)
        reference_speech.read_sound(path).tofile(f"{path}.f32")
    time = np.arange(27000) / 8000
    warble = np.sin(6000 * time + 900 * np.sin(5 * time)) * np.sin(11 * time)
    soundfile.write(folder / "long.ogg", 0.5 * warble, 8000)


if __name__ == "__main__":
    write_sounds(speech_cases.SOUNDS)
    reference_speech.write_case(speech_cases.FIXTURES, seed=0)
    for name in image_cases.CONFIGS:
        reference_images.write_case(image_cases.FIXTURES / name, name, seed=0)
