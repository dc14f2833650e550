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
GEOMETRY = (
    "pixdim",
    "xyzt_units",
    "qform_code",
    "sform_code",
    "quatern_b",
    "quatern_c",
    "quatern_d",
    "qoffset_x",
    "qoffset_y",
    "qoffset_z",
    "srow_x",
    "srow_y",
    "srow_z",
)


def nifti_files(folder: Path) -> dict[str, Path]:
    """The NIfTI files in a folder, by their lower-case name without its ending."""
    found = [(re.fullmatch(r"([^.].*)\.nii(\.gz)?", path.name.lower()), path) for path in sorted(folder.iterdir())]
    return {match[1]: path for match, path in found if match and path.is_file()}


def read_cine(path: Path) -> Cine:
    """A file's volumes as a cine, with the cycle's length if the header gives one."""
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
    grid, order = _slices_last(image.header)
    ms = {"sec": 1000, "msec": 1}.get(image.header.get_xyzt_units()[1], 0)
    cycle_ms = float(image.header["pixdim"][4]) * ms * len(volumes)
    known_ms = cycle_ms if len(volumes) > 2 and 250 < cycle_ms < 2500 else None
    cine = Cine.from_arrays(
        volumes.permute(0, *[axis + 1 for axis in order]), grid.voxel_to_world, cycle_ms=known_ms
    )
    header = nibabel.Nifti1Header()  # the geometry alone: the text fields can name the patient
    header.set_data_shape((*array.shape, 1)[:3])
    for name in GEOMETRY:
        header[name] = image.header[name]
    return replace(cine, header=header)


def _slices_last(header: nibabel.Nifti1Header) -> tuple[Grid, list[int]]:
    """A file's grid, and the order of its axes in it. Slices lie along one of length 1, or the coarsest."""
    grid = Grid((*header.get_data_shape(), 1)[:3], _affine(header))
    coarseness = grid.spacing * torch.tensor([1, 1, 1.5]) + 1000 * (torch.tensor(grid.shape) == 1)
    order = sorted(range(3), key=lambda axis: axis == coarseness.argmax())
    return Grid([grid.shape[axis] for axis in order], grid.voxel_to_world[:, [*order, 3]]), order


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
    volumes, grid = (own := read_cine(path)).images, own.grid
    if len(volumes) == len(cine.images):
        by_frame = dict(enumerate(volumes))
    elif len(volumes) > 1:
        raise InputError(f"{path} has {len(volumes)} frames of labels, for a cine of {len(cine.images)}")
    elif frame is None:
        raise InputError(f"{path} labels one frame; say which, as labels={{frame: path}} or with --ed")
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
        volumes = (cine := read_cine(path)).images
        if len(volumes) < 2:
            left_out.append(f"{path.name}: it has one frame; a cine is (i, j, k, frame), and k may be 1 long")
            continue
        if 1 < len(volumes[:, ::5, ::5].unique()) <= 8:
            left_out.append(f"{path.name}: it holds labels, not images; pass it as labels=")
            continue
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
            write_volumes(cine.images, cine.grid, plain := replace(cine, header=None), scratch / f"{view}.nii.gz")
            frames = sorted(cine.labels) if labels else []
            if frames:
                volumes = torch.zeros_like(cine.images, dtype=torch.uint8)
                volumes[frames] = torch.stack([cine.labels[frame] for frame in frames])
                write_volumes(volumes, cine.grid, plain, scratch / f"{view}_labels.nii.gz")
            views[view] = {"labelled_frames": frames, "details": cine.details()}
        manifest = {"format_version": FORMAT_VERSION, "ed": study.ed, "es": study.es, "views": views}
        (scratch / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")


def write_volumes(volumes: Tensor, grid: Grid, cine: Cine, path: Path) -> None:
    """Write ([frame,] i, j, k) on a grid, with the cine's timing.

    If the cine came from a NIfTI file on that grid, they get that file's axes, sform and qform, even where those
    contradict each other. So they lie on it in every viewer, whichever of the two it believes.
    """
    array = (volumes.movedim(0, 3) if volumes.ndim == 4 else volumes).numpy(force=True)
    own, order = (None, []) if cine.header is None else _slices_last(cine.header)
    if own and own.shape == grid.shape and torch.allclose(own.voxel_to_world, grid.voxel_to_world):
        image = nibabel.Nifti1Image(np.moveaxis(array, range(3), order), None, cine.header, dtype=array.dtype)
    else:
        image = nibabel.Nifti1Image(array, affine := grid.voxel_to_world.numpy())
        image.set_qform(affine, "scanner")
        image.set_sform(affine, "scanner")
        image.header.set_xyzt_units("mm", "msec" if cine.cycle_ms else "unknown")
        image.header["pixdim"][4] = cine.cycle_ms / len(cine.images) if cine.cycle_ms else 1
    nibabel.save(image, path)


def read_saved_study(folder: Path) -> Study:
    """The study that `save_study` wrote."""
    manifest = read_manifest(folder / MANIFEST, FORMAT_VERSION, ("views", "ed", "es"))
    views = {}
    for view, entry in manifest["views"].items():
        cine = read_cine(folder / f"{view}.nii.gz")
        labels = (
            read_cine(folder / f"{view}_labels.nii.gz").images if entry["labelled_frames"] else cine.images[:0]
        )
        labelled = {frame: labels[frame] for frame in entry["labelled_frames"]}
        views[view] = Cine.from_arrays(cine.images, cine.grid.voxel_to_world, labelled, **entry["details"])
    return Study(views, manifest["ed"], manifest["es"], sources={view: f"{view}.nii.gz" for view in views})
