"""`load`: from a path in any layout that we read to a study."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor

from cmrlab.data.acdc import read_acdc
from cmrlab.data.labels import renumber
from cmrlab.data.nifti import MANIFEST, nifti_files, read_candidates, read_labels, read_saved_study
from cmrlab.data.stacks import read_dicom
from cmrlab.data.study import Study, as_tensor, check_frame
from cmrlab.data.views import Candidate, choose_views
from cmrlab.errors import InputError


def load(path: str | Path, views: Mapping[str, object] | None = None, labels: Any = None) -> Study:
    """Read one patient's cine scan: a DICOM folder, an ACDC folder, or a NIfTI file or folder.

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
    files = {stem: file for stem, file in nifti_files(path.parent).items() if file.samefile(path)}
    if not files:
        raise InputError(f"{path} is not a .nii or .nii.gz file; for DICOM, give the folder of the whole scan")
    left_out: list[str] = []
    return _choose(read_candidates(files, left_out), views, left_out, path)


def _read_folder(folder: Path, views: Mapping[str, object]) -> Study:
    files = nifti_files(folder)
    if files and (folder / MANIFEST).exists():
        return _override(read_saved_study(folder), views)
    for entry in folder.iterdir():
        if entry.name.lower() == "info.cfg":
            return _override(read_acdc(entry, files), views)

    left_out: list[str] = []
    candidates = read_candidates(files, left_out) or read_dicom(folder, left_out)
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


def _choose(candidates: list[Candidate], views: Mapping[str, object], left_out: list[str], path: Path) -> Study:
    if not candidates:
        raise InputError(f"no cine found in {path}; it holds {'; '.join(left_out) or 'no files'}")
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
        elif frame is None:
            raise InputError("say which frame the labels belong to, as labels={frame: array}")
        elif (volume := as_tensor(given)).shape != cine.grid.shape:
            raise InputError(f"labels must have the images' shape {cine.grid.shape}; got {tuple(volume.shape)}")
        else:
            found.update(renumber({frame: volume}, f"frame {frame} of labels="))
    return found
