"""Where a NIfTI header puts its voxels, and how long it says the heartbeat is."""

from __future__ import annotations

from contextlib import suppress

import nibabel
import numpy as np
import torch

from cmrlab.geometry.grid import Grid

GEOMETRY = (
    "pixdim xyzt_units qform_code quatern_b quatern_c quatern_d qoffset_x qoffset_y qoffset_z "
    "sform_code srow_x srow_y srow_z"
)
# By the codes in xyzt_units. With no unit of time, as in UK Biobank's files, seconds are tried.
MM_PER_UNIT, MS_PER_UNIT = {1: 1000, 3: 0.001}, {0: 1000, 8: 1000, 16: 1, 24: 0.001}


def geometry_of(header: nibabel.Nifti1Header, shape: tuple[int, ...]) -> nibabel.Nifti1Header:
    """A header for one volume (i, j, k) with the same geometry, and no text, which can name the patient."""
    plain = nibabel.Nifti1Header()
    plain.set_data_shape(shape)
    for name in GEOMETRY.split():
        plain[name] = header[name]
    return plain


def grids(header: nibabel.Nifti1Header) -> tuple[list[Grid], list[int]]:
    """The grids that a header may mean, the likeliest first, and the order of the file's axes in them.

    Slices lie along an axis of length 1, or else the coarsest, and that one goes last.
    """
    shape = header.get_data_shape()
    found = [Grid(shape, affine) for affine in _affines(header)]
    coarseness = found[0].spacing * torch.tensor([1, 1, 1.5]) + 1000 * (torch.tensor(shape) == 1)
    order = sorted(range(3), key=lambda axis: axis == coarseness.argmax())
    return [Grid([shape[axis] for axis in order], grid.voxel_to_world[:, [*order, 3]]) for grid in found], order


def _affines(header: nibabel.Nifti1Header) -> list[np.ndarray]:
    """The sform and the qform in mm. An sform that contradicts the voxel sizes, as ACDC's does, is not trusted."""
    sizes, is_long = header["pixdim"][1:4], np.array(header.get_data_shape()) > 1
    best, qform = header.get_best_affine(), None
    with suppress(ValueError):  # a damaged quaternion does no harm beside a sound sform
        qform = header.get_qform(coded=True)[0]
    if not is_long[2] and not best[:3, 2].any():  # a 2D image need not have a third direction
        normal = np.cross(best[:3, 0], best[:3, 1])
        best[:3, 2] = sizes[2] * normal / (np.linalg.norm(normal) or 1)
    lengths = np.linalg.norm(best[:3, :3], axis=0)
    affines = [best] if qform is None or np.allclose(best, qform, atol=1e-4) else [best, qform]
    if (is_long & (sizes != 1) & ~np.isclose(lengths, sizes, rtol=0.01)).any():  # a size of 1 was never set
        if qform is not None:
            affines = [qform]
        elif np.allclose(lengths, 1):
            best[:3, :3] *= sizes
    mm = MM_PER_UNIT.get(int(header["xyzt_units"]) & 0o7, 1)
    return [np.diag([mm, mm, mm, 1]) @ affine for affine in affines]


def same_voxels(first: Grid, second: Grid) -> bool:
    """To the rounding of a header. How thick a single slice is makes no difference."""
    columns = [0, 1, 3] if first.shape[2] == 1 else [0, 1, 2, 3]
    difference = (first.voxel_to_world - second.voxel_to_world)[:, columns]
    return first.shape == second.shape and bool(difference.abs().max() < 0.01)


def cycle_ms(header: nibabel.Nifti1Header, frames: int) -> float | None:
    length = float(header["pixdim"][4]) * MS_PER_UNIT.get(int(header["xyzt_units"]) & 0o70, 0) * frames
    return length if frames > 2 and 250 < length < 2500 else None
