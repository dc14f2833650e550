"""Copying the course out of the installed package."""

from __future__ import annotations

from importlib.resources import files
from pathlib import Path

from cmrlab.errors import InputError


def shipped_lessons() -> list[Path]:
    """The lessons, in their order."""
    return sorted(Path(str(files("cmrlab.notebooks"))).glob("*.ipynb"))


def copy_lessons(folder: str | Path) -> list[Path]:
    """Copy the lessons that `folder` lacks, and return the copies. Any other may hold work, so it stays."""
    folder = Path(folder).expanduser()
    if folder.is_file():
        raise InputError(f"{folder} is a file; give a folder for the lessons")
    folder.mkdir(parents=True, exist_ok=True)
    missing = [lesson for lesson in shipped_lessons() if not (folder / lesson.name).exists()]
    for lesson in missing:  # only the bytes, since an installed file may be read-only
        (folder / lesson.name).write_bytes(lesson.read_bytes())
    return [folder / lesson.name for lesson in missing]
