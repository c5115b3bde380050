"""The tables of datasets and pandas give the trainer the rows of a plain list."""

import io
import json
from pathlib import Path

import datasets
import pandas
from PIL import Image

from proa._rows import RowFiles

CALL = dict(type="function", function=dict(name="f", arguments=dict(a=1)))
ROWS = [
    dict(messages=[dict(role="user", content="a"), dict(role="assistant", content="b")], n="x"),
    dict(messages=[dict(role="user", content="c"), dict(role="assistant", tool_calls=[CALL])]),
]


def written(table, files):
    return [json.loads(line) for line in files.write("rows", table, {}).read_text().splitlines()]


def test_rows_come_as_they_were_given():
    reordered = datasets.Dataset.from_list(ROWS).select([1, 0])
    frame = pandas.DataFrame(ROWS, index=["first", "second"])
    with RowFiles() as files:
        assert written(reordered, files) == ROWS[::-1]
        assert written(reordered.to_iterable_dataset(), files) == ROWS[::-1]
        assert written(frame, files) == ROWS


def test_images_and_sounds_become_files():
    picture, encoded = Image.effect_noise((5, 4), 40).convert("RGB"), io.BytesIO()
    picture.save(encoded, "png")
    columns = dict(image=[encoded.getvalue()], audio=[b"RIFF"])
    table = datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
    with RowFiles() as files:
        (row,) = written(table.cast_column("audio", datasets.Audio()), files)
        assert Image.open(row["image"]).tobytes() == picture.tobytes()
        assert Path(row["audio"]).read_bytes() == b"RIFF"
