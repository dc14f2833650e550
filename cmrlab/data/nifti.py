"""Reading cines and labels from NIfTI files, and saving a study as them."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import torch
from isal import igzip
from isal.igzip_lib import IsalError
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError
from torch import Tensor

from cmrlab.data.labels import renumber
from cmrlab.data.limits import MOST_VOXELS, check_limit, check_shape
from cmrlab.data.nifti_header import cycle_ms, geometry_of, grids, same_voxels
from cmrlab.data.study import VIEWS, Cine, Study
from cmrlab.errors import InputError
from cmrlab.files import new_folder, read_manifest
from cmrlab.geometry.grid import Grid, sample

FORMAT_VERSION = 1
MANIFEST = "study.json"
USUAL_THICKNESS_MM = 8.0


def nifti_files(folder: Path) -> dict[str, Path]:
    """The NIfTI files in a folder, by their lower-case name without its ending."""
    found = [(re.fullmatch(r"([^.].*)\.nii(\.gz)?", path.name.lower()), path) for path in sorted(folder.iterdir())]
    return {match[1]: path for match, path in found if match and path.is_file()}


@contextmanager
def _opened(path: Path) -> Iterator[nibabel.Nifti1Image]:
    """A file with only its header read. Whatever fails while it is open is reported as the file's fault."""
    try:
        # isal unzips faster than `nibabel.load`, which also trips over an ending in mixed case.
        with igzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            is_second = nibabel.Nifti2Header.may_contain_header(file.read(nibabel.Nifti2Header.sizeof_hdr))
            file.seek(0)
            image = (nibabel.Nifti2Image if is_second else nibabel.Nifti1Image).from_stream(file)
            check_shape(path, (math.prod(image.shape[3:]), *image.shape[:3]))
            yield image
    except InputError:
        raise
    except (HeaderDataError, WrapStructError, OSError, EOFError, ValueError, TypeError, IsalError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"{path} is truncated, damaged or not NIfTI ({cause}); convert or copy it again"
        ) from error


def check_total_size(paths: Iterable[Path]) -> None:
    """Refuse files that are too large together, from their headers."""
    total = 0
    for path in paths:
        with _opened(path) as image:
            total += math.prod(image.shape)
        check_limit(path.parent, total, MOST_VOXELS, "voxels or more in its NIfTI files")


def read_cine(path: Path) -> Cine:
    """A file's volumes as a cine, with the cycle's length if the header gives one."""
    with _opened(path) as image:
        if sum(size > 1 for size in image.shape[3:]) > 1 or image.ndim < 2:
            raise InputError(f"{path} must have three axes of space and one of time; got shape {image.shape}")
        stored = np.asanyarray(image.dataobj)
        array = (np.abs(stored) if np.iscomplexobj(stored) else stored).astype(np.float32, copy=False)
        return _as_cine(array.reshape(*(*array.shape, 1)[:3], -1, order="F"), image.header, path)


def _as_cine(array: np.ndarray, header: nibabel.Nifti1Header, path: Path) -> Cine:
    """From an array (i, j, k, frame) in the file's order."""
    header = geometry_of(header, array.shape[:3])
    try:
        (grid, *_), order = grids(header)
        volumes = torch.from_numpy(array).permute(3, *order)
        cine = Cine.from_arrays(volumes, grid.voxel_to_world, cycle_ms=cycle_ms(header, len(volumes)))
    except InputError as error:
        raise InputError(f"{path} cannot be used, and must be converted again: {error}") from error
    return replace(cine, header=header)


def in_file_order(cine: Cine) -> np.ndarray:
    """(i, j, k, frame), as the file that a cine was read from stores it."""
    return np.moveaxis(cine.images.numpy(), range(4), [3, *grids(cine.header)[1]])


def third_axis_as_time(still: Cine, path: Path) -> Cine:
    """One slice's cine, from a file that was read as one volume but holds (i, j, frame)."""
    cine = _as_cine(in_file_order(still).swapaxes(2, 3), still.header, path)
    is_thickness = 3 <= cine.thickness_mm <= 12  # and not 1, or the step in time
    return cine if is_thickness else replace(cine, thickness_mm=USUAL_THICKNESS_MM)


def read_labels(path: Path, cine: Cine, frame: int | None = None) -> dict[int, Tensor]:
    """A label file on the cine's voxels and in our numbering. A single volume belongs to `frame`."""
    return place_labels(read_cine(path), path, cine, frame)


def place_labels(labels: Cine, path: Path, cine: Cine, frame: int | None) -> dict[int, Tensor]:
    """As `read_labels`, for a file that has been read."""
    if cine.grid.shape[2] == len(labels.images) == 1 and labels.header.get_data_shape()[2] == len(cine.images):
        labels = third_axis_as_time(labels, path)
    volumes, grid = labels.images, labels.grid
    if len(volumes) == len(cine.images):
        by_frame = {t: volume for t, volume in enumerate(volumes) if volume.any()}
    elif len(volumes) > 1:
        raise InputError(
            f"{path} has {len(volumes)} frames of labels, for a cine of {len(cine.images)}; give one or all"
        )
    elif frame is None:
        raise InputError(f"{path} labels one frame; say which, as labels={{frame: path}} or with --ed")
    else:
        by_frame = {frame: volumes[0]}

    if not _were_drawn_on(labels, cine):
        points = cine.grid.points()
        by_frame = {t: sample(v[None], grid, points, "nearest", "zeros")[..., 0] for t, v in by_frame.items()}
        kept_ml = sum(int((volume.abs() > 0.5).sum()) for volume in by_frame.values()) * cine.grid.voxel_ml
        if grid.shape[2] > 1 and kept_ml < 0.8 * int((volumes.abs() > 0.5).sum()) * grid.voxel_ml:
            raise InputError(
                f"the labels in {path}, on {grid}, lie outside the images, on {cine.grid}; "
                "save them with their images' affine"
            )
    return renumber(by_frame, str(path))


def _were_drawn_on(labels: Cine, cine: Cine) -> bool:
    """A tool that draws labels keeps one of its image's two affines, and not always the one that we believe."""
    stated = [] if cine.header is None else grids(cine.header)[0]
    if not any(same_voxels(grid, cine.grid) for grid in stated):
        stated = [cine.grid]
    elif np.allclose(labels.header.get_best_affine(), cine.header.get_best_affine(), atol=0.01):
        return labels.grid.shape == cine.grid.shape
    return any(same_voxels(own, other) for own in grids(labels.header)[0] for other in stated)


def save_study(study: Study, folder: str | Path, labels: bool, overwrite: bool) -> None:
    """Write each view as `<view>.nii.gz`, and what NIfTI cannot hold as `study.json`."""
    own_files = [MANIFEST, *(f"{view}{ending}.nii.gz" for view in VIEWS for ending in ("", "_labels"))]
    with new_folder(folder, overwrite, own_files) as scratch:
        views = {}
        for view, cine in study.views.items():
            whole = cine.images.short()  # what a scanner gives, in half the bytes
            images = whole if all(map(torch.equal, map(Tensor.float, whole), cine.images)) else cine.images
            write_volumes(images, cine.grid, plain := replace(cine, header=None), scratch / f"{view}.nii.gz")
            frames = sorted(cine.labels) if labels else []
            if frames:
                volumes = torch.zeros_like(cine.images, dtype=torch.uint8)
                volumes[frames] = torch.stack([cine.labels[frame] for frame in frames])
                write_volumes(volumes, cine.grid, plain, scratch / f"{view}_labels.nii.gz")
            views[view] = {"labelled_frames": frames, "details": cine.details()}
        manifest = {"format_version": FORMAT_VERSION, "ed": study.ed, "es": study.es, "views": views}
        (scratch / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")


def write_volumes(volumes: Tensor, grid: Grid, cine: Cine, path: Path) -> None:
    """Write ([frame,] i, j, k) on a grid as .nii.gz, with the cine's timing.

    If the cine came from a NIfTI file on that grid, they get that file's axes, sform and qform, even where those
    contradict each other. So they lie on it in every viewer, whichever of the two it believes.
    """
    array = (volumes.movedim(0, 3) if volumes.ndim == 4 else volumes).numpy(force=True)
    stated, order = ([], []) if cine.header is None else grids(cine.header)
    if any(same_voxels(own, grid) for own in stated):
        image = nibabel.Nifti1Image(np.moveaxis(array, range(3), order), None, cine.header, dtype=array.dtype)
    else:
        image = nibabel.Nifti1Image(array, affine := grid.voxel_to_world.numpy())
        image.set_qform(affine, "scanner")
        image.set_sform(affine, "scanner")
        image.header.set_xyzt_units("mm", "msec" if cine.cycle_ms else "unknown")
        image.header["pixdim"][4] = cine.cycle_ms / len(cine.images) if cine.cycle_ms else 1
    with path.open("wb") as file, igzip.IGzipFile("", "wb", 1, file, mtime=0) as zipped:  # with no name or date
        zipped.write(image.to_bytes())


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
