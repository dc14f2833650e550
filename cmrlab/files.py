"""Files: folders that are written all or nothing and carry their format's version, and tables."""

from __future__ import annotations

import csv
import hashlib
import io
import itertools
import json
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cmrlab.errors import InputError


def check_folder(path: str | Path, overwrite: bool, own_files: Sequence[str]) -> Path:
    """Raise an InputError unless a result may be saved here.

    A folder with files in it is replaced only with `overwrite`, and only if it is a result of this kind:
    it holds `own_files[0]`, the manifest, and nothing but `own_files`. So no file of a user's is deleted.
    """
    path = Path(path).expanduser().resolve()
    if path.is_file():
        raise InputError(f"{path} is a file; give a new folder to save into")
    present = (
        sorted({entry.name for entry in path.iterdir()} - {".DS_Store", "Thumbs.db"}) if path.exists() else []
    )
    foreign = [name for name in present if name not in own_files or own_files[0] not in present]
    if foreign:
        raise InputError(f"{path} holds other files, such as {foreign[0]}; give a new folder to save into")
    if present and not overwrite:
        raise InputError(f"{path} already holds a result; give a new folder, or pass overwrite=True")
    if path == Path.cwd():
        raise InputError(f"{path} is the working directory; give a new folder to save into")
    return path


@contextmanager
def new_folder(path: str | Path, overwrite: bool, own_files: Sequence[str]) -> Iterator[Path]:
    """Yield a scratch folder that becomes `path` only if the block finishes, under the rules of `check_folder`."""
    path = check_folder(path, overwrite, own_files)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".saving-") as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        yield new
        try:
            if path.exists():
                path.rename(old)
            new.rename(path)
        finally:
            if old.exists() and not path.exists():
                old.rename(path)


def read_manifest(path: Path, newest_version: int, keys: Sequence[str] = ()) -> dict[str, Any]:
    """The JSON file that describes a saved result, once its format's version is known to be readable."""
    try:
        manifest = json.loads(path.read_bytes())
        version = int(manifest["format_version"])
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is missing, damaged or not written by cmrlab: {error}") from error
    if version > newest_version:
        raise InputError(f"{path} has format version {version}, from a newer cmrlab; upgrade to read it")
    if missing := [key for key in keys if key not in manifest]:
        raise InputError(f"{path} is damaged: it lacks {missing[0]!r}")
    return manifest


def checksum(value: object) -> str:
    """A short text that stands for bytes, or for anything whose `repr` is the same in every run."""
    return hashlib.sha256(value if isinstance(value, bytes) else ascii(value).encode()).hexdigest()[:16]


def read_csv(path: Path, is_header: Callable[[list[str]], bool]) -> list[list[str]]:
    """The header and the rows below it, or nothing without one. Commas, semicolons or tabs part the cells."""
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
        for (start, line), delimiter in itertools.product(enumerate(lines), ",;\t"):
            if is_header(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))):
                rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
                return [[cell.strip() for cell in row] for row in rows if "".join(row).strip()]
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from error
    except (OSError, csv.Error) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    return []


def write_csv(path: Path, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """For spreadsheets: None and NaN are left empty, and an apostrophe keeps text from being run as a formula."""

    def cell(value: Any) -> Any:
        if isinstance(value, float):
            return f"{value:.5g}" if math.isfinite(value) else None
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([header, *([cell(value) for value in row] for row in rows)])
