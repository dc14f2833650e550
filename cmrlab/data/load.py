"""`load`: from a path in any layout that we read to a study."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from cmrlab.data.acdc import read_acdc
from cmrlab.data.folders import unzip
from cmrlab.data.labels import renumber
from cmrlab.data.likeness import agreement
from cmrlab.data.nifti import MANIFEST, nifti_files, read_labels, read_saved_study
from cmrlab.data.nifti_folder import read_candidates
from cmrlab.data.stacks import read_dicom
from cmrlab.data.study import Study, as_tensor, check_frame
from cmrlab.data.views import SAME_BODY, Candidate, choose_views
from cmrlab.errors import InputError


def load(path: str | Path, views: Mapping[str, object] | None = None, labels: Any = None) -> Study:
    """Read one patient's cine scan: a DICOM, ACDC or NIfTI folder, a zip of one, or a NIfTI file.

    `views` overrides what is found, by series number, folder or file name: {"4ch": "Se6", "3ch": None}.
    `labels` replaces the short axis's labels: a NIfTI file, or {frame: file or (i, j, k) array}.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if not isinstance(views or {}, Mapping):
        raise InputError(f"views must map a view to its series, as in {{'4ch': 'Se6'}}; got {views!r}")
    study = _read_file(path, views or {}) if path.is_file() else _read_folder(path, views or {})
    if labels is None:
        return study
    return replace(study, views={**study.views, "sax": replace(study.views["sax"], labels=_labels(labels, study))})


def _read_file(path: Path, views: Mapping[str, object]) -> Study:
    if path.suffix.lower() == ".zip":
        return _read_zip(path, views)
    left_out: list[str] = []
    if path.name.lower().endswith((".nii", ".nii.gz")):
        return _choose(read_candidates({path.name: path}, left_out), views, left_out, path)
    if candidates := read_dicom(path, views, left_out):  # one multi-frame file can hold the whole stack
        return choose_views(candidates, views, left_out)
    raise InputError(f"{path} is not a .nii, .nii.gz or .zip file; for DICOM, give the folder of the whole scan")


def _read_zip(path: Path, views: Mapping[str, object]) -> Study:
    with tempfile.TemporaryDirectory() as scratch:
        unpacked = Path(scratch, path.name)

        def in_archive(message: object) -> str:
            return str(message).replace(str(unpacked), str(path))

        try:
            study = _read_folder(unzip(path, unpacked), views)
        except InputError as error:
            raise InputError(in_archive(error)) from error
    return replace(study, left_out=[in_archive(reason) for reason in study.left_out])


def _read_folder(folder: Path, views: Mapping[str, object]) -> Study:
    files = nifti_files(folder)
    if files and (folder / MANIFEST).exists():
        return _override(read_saved_study(folder), views)
    for entry in folder.iterdir():
        if entry.name.lower() == "info.cfg":
            return _override(read_acdc(entry, files), views)

    left_out: list[str] = []
    candidates = read_candidates(files, left_out)
    if stacks := [candidate for candidate in candidates if candidate.is_stack]:
        left_out += _dicom_beside(stacks, folder)
    elif dicom := read_dicom(folder, views, left_out):
        left_out += [f"{candidate.source}: the DICOM files are read instead" for candidate in candidates]
        candidates = dicom
    scans = [
        entry.name
        for entry in sorted(folder.iterdir())
        if not candidates and entry.is_dir() and nifti_files(entry)
    ]
    if scans:
        raise InputError(
            f"{folder} holds no cine itself; give the folder of one patient in it, such as {scans[0]}"
        )
    return _choose(candidates, views, left_out, folder)


def _dicom_beside(stacks: list[Candidate], folder: Path) -> list[str]:
    """NIfTI stacks are read in place of the DICOM files that they were converted from, but of no others."""
    try:
        others = [candidate for candidate in read_dicom(folder, {}, []) if candidate.is_stack]
    except InputError as error:
        return [f"the DICOM files: {error}"]
    if others and all(agreement(own.cine, other.cine) < SAME_BODY for own in stacks for other in others):
        raise InputError(
            f"{stacks[0].source} and the DICOM files of {folder} seem to show different hearts; "
            "give each scan a folder of its own"
        )
    return [f"{other.source}: the NIfTI files are read instead" for other in others]


def _choose(candidates: list[Candidate], views: Mapping[str, object], left_out: list[str], path: Path) -> Study:
    if not candidates:
        holds = "; ".join(left_out) or "no files"
        raise InputError(
            f"no cine found in {path}, which must be one scan's folder, zip or 4D file; it holds {holds}"
        )
    return choose_views(candidates, views, left_out)


def _override(study: Study, views: Mapping[str, object]) -> Study:
    """Apply `views` to a layout that names its own: those that the user leaves alone stay as named."""
    if not views:
        return study
    candidates = [Candidate(study.views[v], source, frozenset({v, source})) for v, source in study.sources.items()]
    kept = {view: view for view, source in study.sources.items() if not {view, source} & set(views.values())}
    return replace(choose_views(candidates, {**kept, **views}, []), ed=study.ed, es=study.es)


def _labels(labels: Any, study: Study) -> dict[int, Tensor]:
    cine = study.views["sax"]
    found = {}
    for frame, given in (labels if isinstance(labels, Mapping) else {study.ed: labels}).items():
        if frame is not None:
            frame = check_frame(frame, len(cine.images), "a labelled frame")
        if isinstance(given, (str, PathLike)):
            if not Path(given).expanduser().is_file():
                raise InputError(f"the labels {given} do not exist")
            found.update(read_labels(Path(given).expanduser(), cine, frame))
        elif not isinstance(given, (np.ndarray, Tensor)):
            raise InputError(f"labels must be a NIfTI file's path or an array; got {type(given).__name__}")
        elif frame is None:
            raise InputError("say which frame the labels belong to, as labels={frame: array}")
        elif (volume := as_tensor(given)).shape != cine.grid.shape:
            raise InputError(f"labels must have the images' shape {cine.grid.shape}; got {tuple(volume.shape)}")
        else:
            found.update(renumber({frame: volume}, f"frame {frame} of labels="))
    return found
