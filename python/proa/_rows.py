"""Hands rows from memory to the trainer, as temporary files that its own readers check."""

import datetime
import decimal
import hashlib
import io
import json
import math
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

# A list of dicts, a datasets.Dataset, or a table with Arrow's C stream.
Rows = Iterable[Any] | Any

MEDIA_COLUMNS = ("image", "images", "audio")
MEDIA_FIELDS = {"bytes", "path"}  # Of an image or a sound in the datasets library.


def rows_of(table: Rows) -> Iterator[Any]:
    if hasattr(table, "cast_column") and hasattr(table, "features"):  # The datasets library's.
        for name, feature in dict(table.features or {}).items():
            if type(feature).__name__ == "Audio":  # Proa decodes and resamples the file itself.
                table = table.cast_column(name, type(feature)(decode=False))
        yield from map(_from_columns, table)
    elif hasattr(table, "__arrow_c_stream__"):
        try:
            import pyarrow
        except ImportError as error:
            raise ImportError("reading this table needs pyarrow: pip install pyarrow") from error
        for batch in pyarrow.RecordBatchReader.from_stream(table):
            yield from map(_from_columns, batch.to_pylist())
    else:
        yield from table


def _from_columns(row: Mapping[str, Any]) -> dict[str, Any]:
    """A table gives each object every field that any has, and pandas adds its index."""

    def as_given(value: Any) -> Any:
        if isinstance(value, list):
            return [as_given(each) for each in value]
        if isinstance(value, dict) and value.keys() != MEDIA_FIELDS:
            return {key: as_given(each) for key, each in value.items() if each is not None}
        return value

    return {key: as_given(each) for key, each in row.items() if not key.startswith("__index_level")}


class RowFiles:
    """A private folder of rows. Messages that leave its block name the rows as the caller does."""

    def __enter__(self) -> Self:
        self._temporary = tempfile.TemporaryDirectory(prefix="proa-rows-")
        self.folder = Path(self._temporary.name)
        self.columns: set[str] = set()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._temporary.cleanup()
        if error is not None and len(error.args) == 1 and isinstance(error.args[0], str):
            error.args = (self.reword(error.args[0]),)

    def reword(self, message: str) -> str:
        """Turns FOLDER/inputs.jsonl:3 into inputs[2]."""
        place = re.escape(str(self.folder)) + r"/(\w+)\.jsonl(?::(\d+))?"
        return re.sub(place, lambda m: f"{m[1]}[{int(m[2]) - 1}]" if m[2] else m[1], message)

    def with_paths(self, keys: Mapping[str, Any]) -> dict[str, Any]:
        """Recipe keys, with the rows of train_dataset and eval_dataset replaced by their files."""
        result = dict(keys)
        for name in ("train_dataset", "eval_dataset"):
            if _is_name(result.get(name)):  # These keys also name files and data sets.
                continue
            rows = result.pop(name)
            if f"{name}_path" in keys:
                raise ValueError(f"{name} and {name}_path are both given; choose one")
            is_path = isinstance(rows, os.PathLike)
            result[f"{name}_path"] = [rows if is_path else self.write(name, rows, keys)]
        return result

    def write(self, name: str, table: Rows, keys: Mapping[str, Any]) -> Path:
        if isinstance(table, Mapping):
            raise TypeError(f"{name} is a mapping; give a list of rows, a table, or one split")
        path = self.folder / f"{name}.jsonl"
        with path.open("w", encoding="utf-8") as file:
            for index, row in enumerate(rows_of(table)):
                try:
                    if not isinstance(row, Mapping):
                        raise TypeError(f"expected a dict, but found {type(row).__name__}")
                    plain = self._plain(row if keys.get("media_dir") else _with_whole_paths(row))
                    self.columns.update(plain)
                    plain = {key: value for key, value in plain.items() if value is not None}
                    file.write(json.dumps(plain, ensure_ascii=False, allow_nan=False) + "\n")
                except (TypeError, ValueError) as error:
                    kind = TypeError if isinstance(error, TypeError) else ValueError
                    raise kind(f"{name}[{index}]: {error}") from None
        return path

    def _plain(self, value: Any) -> Any:
        """A value as JSON has it. Images and sounds become files."""
        if isinstance(value, float | decimal.Decimal):
            return None if math.isnan(value) else float(value)  # pandas marks a gap with NaN.
        if isinstance(value, str | int | None):
            return value
        if isinstance(value, Mapping):
            if value.keys() == MEDIA_FIELDS:
                return self._plain(value["bytes"] or Path(value["path"]))
            return {key: self._plain(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._plain(each) for each in value]
        if isinstance(value, os.PathLike):
            return os.path.abspath(value)
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if isinstance(value, bytes):
            path = self.folder / hashlib.sha256(value).hexdigest()
            path.write_bytes(value)
            return str(path)
        if hasattr(value, "getbands"):  # Pillow's.
            encoded = io.BytesIO()
            image = value if value.mode in ("RGB", "RGBA", "L") else value.convert("RGB")
            image.save(encoded, "png", compress_level=1, exif=value.getexif())
            return self._plain(encoded.getvalue())
        if hasattr(value, "tolist"):
            return self._plain(value.tolist())
        raise TypeError(f"a row cannot hold a {type(value).__name__}")


def _is_name(value: object) -> bool:
    names = value if isinstance(value, list) and value else [value]
    return value is None or all(isinstance(each, str) for each in names)


def _with_whole_paths(row: Mapping[str, Any]) -> dict[str, Any]:
    """Relative paths start in the current folder, and not beside the temporary file."""

    def whole(value: Any) -> Any:
        if isinstance(value, list):
            return [whole(each) for each in value]
        return Path(value) if isinstance(value, str) and os.path.isfile(value) else value

    return {key: whole(value) if key in MEDIA_COLUMNS else value for key, value in row.items()}
