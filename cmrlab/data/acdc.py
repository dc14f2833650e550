"""Reading one patient in the layout of the ACDC challenge."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from cmrlab.data.nifti import check_total_size, place_labels, read_cine
from cmrlab.data.nifti_folder import join_frames
from cmrlab.data.study import Study
from cmrlab.errors import InputError


def read_acdc(info_file: Path, files: dict[str, Path]) -> Study:
    """The whole cycle from the `_4d` file or from a file for every frame; or else ED and ES as frames 0 and 1."""
    folder, numbers = info_file.parent, _frame_numbers(info_file)

    def find(pattern: str) -> Path | None:
        matches = [path for stem, path in files.items() if re.fullmatch(pattern, stem)]
        if len(matches) > 1:
            raise InputError(f"{folder} holds both {matches[0].name} and {matches[1].name}; keep one")
        return matches[0] if matches else None

    if whole := find(r".*_4d"):
        cine, source = read_cine(whole), whole.name
        present = list(range(1, len(cine.images) + 1))
        if not set(numbers) <= set(present):
            raise InputError(f"{info_file} must name frames from 1 to {len(present)}; got {numbers}")
    else:
        present = sorted({int(match[1]) for stem in files if (match := re.fullmatch(r".*_frame(\d+)", stem))})
        if not set(numbers) <= set(present):
            raise InputError(
                f"{folder} has no _4d file, nor both of frames {numbers[0]} and {numbers[1]}; add them"
            )
        is_whole = len(present) > 2 and present == list(range(1, len(present) + 1))
        present = present if is_whole else numbers
        paths = [path for number in present if (path := find(rf".*_frame0*{number}"))]
        check_total_size(paths)
        cine = join_frames(dict(enumerate(paths)), [read_cine(path) for path in paths])
        source = f"{paths[0].name} {'to' if is_whole else 'and'} {paths[-1].name}"

    labels = {}
    for frame, number in enumerate(present):
        if path := find(rf".*_frame0*{number}_gt"):
            own, host = read_cine(path), cine
            # Labels share their frame file's header, which need not be the 4D file's.
            image = find(rf".*_frame0*{number}") if whole else None
            if image and (still := read_cine(image)).grid.shape == cine.grid.shape:
                host = replace(cine, grid=still.grid, header=still.header)
            if own.grid.shape == host.grid.shape and (own.grid.centre - host.grid.centre).norm() > 0.1:
                host = replace(host, grid=own.grid)
            labels.update(place_labels(own, path, host, frame))
    ed, es = map(present.index, numbers)
    return Study({"sax": replace(cine, labels=labels)}, ed, es, sources={"sax": source})


def _frame_numbers(path: Path) -> list[int]:
    """ED and ES, which Info.cfg counts from 1."""
    info = path.read_text(encoding="utf-8-sig", errors="replace")
    numbers = []
    for key in ("ED", "ES"):
        line = rf"""^\s*{key}\s*[:=]\s*["']?(\d+)(?:\.0+)?["']?\s*(?:[#;].*)?$"""
        found = re.findall(line, info, re.IGNORECASE | re.MULTILINE)
        if len(set(map(int, found))) != 1:
            raise InputError(f"{path} needs one line '{key}: <frame number>'; correct it, and save it as UTF-8")
        numbers.append(int(found[0]))
    if numbers[0] == numbers[1]:
        raise InputError(f"{path} gives frame {numbers[0]} as both ED and ES; correct it")
    return numbers
