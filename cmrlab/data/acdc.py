"""Reading one patient in the layout of the ACDC challenge."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

import torch

from cmrlab.data.nifti import read_cine, read_labels
from cmrlab.data.study import Study, check_frame
from cmrlab.errors import InputError


def read_acdc(info_file: Path, files: dict[str, Path]) -> Study:
    """The whole cycle if the folder has its `_4d` file, or else ED and ES as frames 0 and 1."""
    info = info_file.read_text(encoding="utf-8-sig", errors="replace")
    numbers = [_frame_number(info, key, info_file) for key in ("ED", "ES")]

    def find(pattern: str) -> Path | None:
        matches = [path for stem, path in files.items() if re.fullmatch(pattern, stem)]
        if len(matches) > 1:
            raise InputError(f"{info_file.parent} holds both {matches[0].name} and {matches[1].name}; keep one")
        return matches[0] if matches else None

    if whole := find(r".*_4d"):
        cine = read_cine(whole)
        frames = [check_frame(number - 1, len(cine.images), "Info.cfg's frame, less one,") for number in numbers]
        source = whole.name
    else:
        pair = [path for number in numbers if (path := find(rf".*_frame0*{number}"))]
        if len(pair) < 2:
            raise InputError(
                f"{info_file.parent} has no _4d file, nor both of frames {numbers[0]} and {numbers[1]}"
            )
        first, second = map(read_cine, pair)
        if first.images.shape != second.images.shape or len(first.images) > 1:
            raise InputError(f"{pair[0]} and {pair[1].name} must each hold one volume of the same shape")
        cine = replace(first, images=torch.cat([first.images, second.images]), phases=torch.tensor([0, 0.5]))
        frames, source = [0, 1], f"{pair[0].name} and {pair[1].name}"

    labels = {}
    for number, frame in zip(numbers, frames):
        if path := find(rf".*_frame0*{number}_gt"):
            # Labels share their frame file's header, which need not have the 4D file's origin.
            own_grid = read_cine(path).grid
            labels.update(
                read_labels(
                    path, replace(cine, grid=own_grid) if own_grid.shape == cine.grid.shape else cine, frame
                )
            )
    return Study({"sax": replace(cine, labels=labels)}, frames[0], frames[1], sources={"sax": source})


def _frame_number(info: str, key: str, path: Path) -> int:
    """Info.cfg counts frames from 1."""
    match = re.search(rf"^\s*{key}\s*:\s*(\d+)\s*$", info, re.IGNORECASE | re.MULTILINE)
    if not match:
        raise InputError(f"{path} has no line '{key}: <frame number>'")
    return int(match[1])
