"""Reading cines and labels from NIfTI files, and saving a study as them."""

from __future__ import annotations

import json
import re
import zlib
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import torch
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from torch import Tensor

from cmrlab.data.labels import renumber
from cmrlab.data.study import VIEWS, Cine, Study
from cmrlab.data.views import Candidate
from cmrlab.errors import InputError
from cmrlab.files import new_folder, read_manifest
from cmrlab.geometry.grid import Grid, sample

FORMAT_VERSION = 1
MANIFEST = "study.json"
LABEL_NAMES = ("{}_labels", "{}_gt", "{}_seg", "seg_{}")


def nifti_files(folder: Path) -> dict[str, Path]:
    """The NIfTI files in a folder, by their lower-case name without its ending."""
    found = [(re.fullmatch(r"([^.].*)\.nii(\.gz)?", path.name.lower()), path) for path in sorted(folder.iterdir())]
    return {match[1]: path for match, path in found if match and path.is_file()}


def read_volumes(path: Path) -> tuple[Tensor, Grid, float | None]:
    """A file's volumes (frame, i, j, k), their grid, and the cycle's length in ms if the header gives one."""
    try:
        image = nibabel.load(path, mmap=False)
        if not isinstance(image, nibabel.Nifti1Pair):
            raise ImageFileError("it is in another format")
        array = image.get_fdata(dtype=np.float32)
    except (ImageFileError, HeaderDataError, OSError, EOFError, zlib.error) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path} is truncated, damaged or not NIfTI: {cause}") from error
    if not np.isfinite(array).all():
        raise InputError(f"{path} holds {np.count_nonzero(~np.isfinite(array))} NaN or infinite values")
    if sum(size > 1 for size in array.shape[3:]) > 1 or array.ndim < 2:
        raise InputError(f"{path} must have three axes of space and one of time; got shape {array.shape}")
    volumes = torch.from_numpy(array.reshape(*(*array.shape, 1)[:3], -1, order="F")).movedim(3, 0)
    grid = Grid(volumes.shape[1:], _affine(image.header))

    # Slices go last. They lie along the axis of length one, or else along one that is clearly coarsest.
    coarseness = grid.spacing * torch.tensor([1, 1, 1.5]) + 1000 * (torch.tensor(grid.shape) == 1)
    order = sorted(range(3), key=lambda axis: axis == coarseness.argmax())
    volumes = volumes.permute(0, *[axis + 1 for axis in order])
    grid = Grid(volumes.shape[1:], grid.voxel_to_world[:, [*order, 3]])

    ms = {"sec": 1000, "msec": 1}.get(image.header.get_xyzt_units()[1], 0)
    cycle_ms = float(image.header["pixdim"][4]) * ms * len(volumes)
    return volumes, grid, cycle_ms if len(volumes) > 2 and 250 < cycle_ms < 2500 else None


def _affine(header: nibabel.Nifti1Header) -> np.ndarray:
    """The header's affine in mm. An sform that contradicts the voxel sizes, as ACDC's does, is not trusted."""
    affine, sizes = header.get_best_affine(), header["pixdim"][1:4]
    lengths = np.linalg.norm(affine[:3, :3], axis=0)
    if not np.allclose(lengths, sizes, rtol=0.01) and not np.allclose(sizes, 1):
        if header["qform_code"]:
            affine = header.get_qform()
        elif np.allclose(lengths, 1):
            affine[:3, :3] *= sizes
    affine[:3] *= {"meter": 1000, "micron": 0.001}.get(header.get_xyzt_units()[0], 1)
    return affine


def read_labels(path: Path, cine: Cine, frame: int | None = None) -> dict[int, Tensor]:
    """A label file on the cine's voxels and in our numbering. A single volume belongs to `frame`."""
    volumes, grid, _ = read_volumes(path)
    if len(volumes) == len(cine.images):
        by_frame = dict(enumerate(volumes))
    elif len(volumes) > 1:
        raise InputError(f"{path} has {len(volumes)} frames of labels, for a cine of {len(cine.images)}")
    elif frame is None:
        raise InputError(f"{path} labels one frame; say which, as labels={{frame: path}}")
    else:
        by_frame = {frame: volumes[0]}

    same_place = torch.allclose(grid.voxel_to_world, cine.grid.voxel_to_world, atol=0.01)
    if grid.shape != cine.grid.shape or not same_place:
        points = cine.grid.points()
        by_frame = {t: sample(v[None], grid, points, "nearest", "zeros")[..., 0] for t, v in by_frame.items()}
        kept_ml = sum(int(volume.count_nonzero()) for volume in by_frame.values()) * cine.grid.voxel_ml
        if grid.shape[2] > 1 and kept_ml < 0.8 * int(volumes.count_nonzero()) * grid.voxel_ml:
            raise InputError(f"the labels in {path}, on {grid}, lie outside the images, on {cine.grid}")
    return renumber(by_frame, str(path))


def read_candidates(files: dict[str, Path], left_out: list[str]) -> list[Candidate]:
    """The cines among NIfTI files, each with the labels that are named after it."""
    label_files = {stem: [files[n.format(stem)] for n in LABEL_NAMES if n.format(stem) in files] for stem in files}
    candidates = []
    for stem, path in files.items():
        if any(path in paths for paths in label_files.values()):
            continue
        volumes, grid, cycle_ms = read_volumes(path)
        if len(volumes) < 2:
            left_out.append(f"{path.name}: it has one frame; a cine is (i, j, k, frame), and k may be 1 long")
            continue
        if 1 < len(volumes[:, ::5, ::5].unique()) <= 8:
            left_out.append(f"{path.name}: it holds labels, not images; pass it as labels=")
            continue
        cine = Cine.from_arrays(volumes, grid.voxel_to_world, cycle_ms=cycle_ms)
        for label_file in label_files[stem][:1]:
            try:
                cine = replace(cine, labels=read_labels(label_file, cine))
            except InputError as error:  # nobody asked for these labels, and the images are sound
                left_out.append(str(error))
        candidates.append(Candidate(cine, path.name, frozenset({path.name, path.name[: len(stem)]})))
    return candidates


def save_study(study: Study, folder: str | Path, labels: bool, overwrite: bool) -> None:
    """Write each view as `<view>.nii.gz`, and what NIfTI cannot hold as `study.json`."""
    own_files = [MANIFEST, *(f"{view}{ending}.nii.gz" for view in VIEWS for ending in ("", "_labels"))]
    with new_folder(folder, overwrite, own_files) as scratch:
        views = {}
        for view, cine in study.views.items():
            _write(cine.images, cine, scratch / f"{view}.nii.gz")
            frames = sorted(cine.labels) if labels else []
            if frames:
                volumes = torch.zeros_like(cine.images, dtype=torch.uint8)
                volumes[frames] = torch.stack([cine.labels[frame] for frame in frames])
                _write(volumes, cine, scratch / f"{view}_labels.nii.gz")
            views[view] = {"labelled_frames": frames, "details": cine.details()}
        manifest = {"format_version": FORMAT_VERSION, "ed": study.ed, "es": study.es, "views": views}
        (scratch / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")


def _write(volumes: Tensor, cine: Cine, path: Path) -> None:
    affine = cine.grid.voxel_to_world.numpy()
    image = nibabel.Nifti1Image(volumes.movedim(0, 3).numpy(force=True), affine)
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm", "msec" if cine.cycle_ms else "unknown")
    image.header["pixdim"][4] = cine.cycle_ms / len(volumes) if cine.cycle_ms else 1
    nibabel.save(image, path)


def read_saved_study(folder: Path) -> Study:
    """The study that `save_study` wrote."""
    manifest = read_manifest(folder / MANIFEST, FORMAT_VERSION, ("views", "ed", "es"))
    views = {}
    for view, entry in manifest["views"].items():
        volumes, grid, _ = read_volumes(folder / f"{view}.nii.gz")
        labels = read_volumes(folder / f"{view}_labels.nii.gz")[0] if entry["labelled_frames"] else volumes[:0]
        labelled = {frame: labels[frame] for frame in entry["labelled_frames"]}
        views[view] = Cine.from_arrays(volumes, grid.voxel_to_world, labelled, **entry["details"])
    return Study(views, manifest["ed"], manifest["es"], sources={view: f"{view}.nii.gz" for view in views})
