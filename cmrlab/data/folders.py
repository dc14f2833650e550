"""The files of a scan, in a folder or a zip archive."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections import Counter
from pathlib import Path

from cmrlab.data.limits import MOST_FILES, MOST_UNZIPPED_BYTES, check_limit
from cmrlab.errors import InputError


def is_hidden(name: str) -> bool:
    """Whether the system made this file or folder, as macOS does beside every file on a memory stick."""
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db")


def files_below(folder: Path) -> list[Path]:
    """Every file that is not hidden, or the one file that was given. Linked folders are followed, each once."""
    if not folder.is_dir():
        return [folder] if folder.exists() else []
    paths: list[Path] = []
    seen = set()

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be opened, so slices could be missed: {error.strerror}")

    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        seen.add((here := Path(parent)).resolve())
        folders[:] = sorted(
            name for name in folders if not is_hidden(name) and (here / name).resolve() not in seen
        )
        paths += [here / name for name in sorted(files) if not is_hidden(name)]
        check_limit(folder, len(paths), MOST_FILES, "files or more")
    return [path for path in paths if path.is_file()]


def native_path(text: str) -> Path:
    """A path that was written on any system, in a form that this one opens whatever its locale."""
    return Path(os.fsdecode(text.replace("\\", "/").encode()))


def unzip(path: Path, folder: Path) -> Path:
    """Unpack an archive into a new folder. Returns the scan's own, which may lie some levels down."""
    folder.mkdir()
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
            check_limit(path, len(members), MOST_FILES, "files")
            check_limit(path, sum(member.file_size for member in members), MOST_UNZIPPED_BYTES, "bytes unpacked")
            seen: Counter[str] = Counter()
            for member in members:
                member.filename = str(native_path(member.filename))
                repeats = seen[member.filename.lower()]  # series that were zipped flat can share their names
                archive.extract(member, folder / f"repeated names {repeats}" if repeats else folder)
                seen[member.filename.lower()] += 1
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is truncated, damaged or no zip archive; copy it again") from error
    except (RuntimeError, NotImplementedError) as error:
        raise InputError(
            f"{path} has a password or an unusual compression; unpack it, and give its folder"
        ) from error

    while len(inside := [e for e in folder.iterdir() if not is_hidden(e.name)]) == 1 and inside[0].is_dir():
        folder = inside[0]
    return folder
