"""The classical trackers, which register each short-axis frame to end-diastole on its own."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from cmrlab.data.study import Cine
from cmrlab.errors import require
from cmrlab.geometry.field import BACKWARD, MotionField
from cmrlab.geometry.grid import transform_vectors
from cmrlab.tracking.heart import Heart

# (fixed, moving, spacing) -> mm along i, j and k, as (i, j, k, 3), from each fixed voxel to its match.
Registration = Callable[[np.ndarray, np.ndarray, list[float]], np.ndarray]
LIBRARIES = {"demons": "SimpleITK", "ffd": "itk"}  # by the extra that installs each
# What Upendra et al. (2023) chose. They do not give the penalty's weight; this one suits brightnesses up to 255.
PAPER_FFD = {"Metric": "AdvancedMeanSquares TransformBendingEnergyPenalty", "Metric1Weight": "10000"}


def no_motion(heart: Heart) -> MotionField:
    """The row that every accuracy is read against."""
    sax = heart.views["sax"]
    grid = sax.grid.subgrid((0, 0, 0), (2, 2, 2))
    return MotionField(sax.images.new_zeros(len(sax.images), 3, *grid.shape), grid)


def demons(heart: Heart) -> MotionField:
    return register_frames(heart.views["sax"], heart.ed, demons_pair)


def ffd(heart: Heart) -> MotionField:
    return register_frames(heart.views["sax"], heart.ed, ffd_pair)


def paper_ffd(heart: Heart) -> MotionField:
    return register_frames(heart.views["sax"], heart.ed, partial(ffd_pair, changes=PAPER_FFD))


def register_frames(cine: Cine, ed: int, register: Registration) -> MotionField:
    """Warp ED onto every other frame. The field is indexed on the frame, as label propagation wants it."""
    images = cine.resample(cine.images, cine.grid).numpy(force=True)
    images = images / np.percentile(images[ed], 99).astype(np.float32) * 255
    fields = torch.zeros(len(images), *cine.grid.shape, 3)
    for frame in tqdm(range(len(images)), desc="registering", delay=1.5, leave=False):
        if frame != ed:
            fields[frame] = torch.from_numpy(register(images[frame], images[ed], cine.grid.spacing.tolist()))
    in_world = transform_vectors(cine.grid.voxel_to_world, fields / cine.grid.spacing)
    return MotionField(in_world.movedim(-1, 1).contiguous().to(cine.images.device), cine.grid, BACKWARD)


def demons_pair(fixed: np.ndarray, moving: np.ndarray, spacing: list[float]) -> np.ndarray:
    """SimpleITK's diffeomorphic demons: in-plane shrink 4/2/1, 40 iterations each, sigma 2/2/0.5 voxels."""
    sitk = _library("demons")
    pair = [sitk.GetImageFromArray(array.T) for array in (fixed, moving)]
    for image in pair:
        image.SetSpacing(spacing)
    solver = sitk.DiffeomorphicDemonsRegistrationFilter()
    solver.SetNumberOfIterations(40)
    solver.SetStandardDeviations([2.0, 2.0, 0.5])
    field = None
    for shrink in (4, 2, 1):
        small = [sitk.BinShrink(image, [shrink, shrink, 1]) for image in pair]
        start: list[Any] = (
            [] if field is None else [sitk.Resample(field, small[0], useNearestNeighborExtrapolator=True)]
        )
        field = solver.Execute(*small, *start)
    return sitk.GetArrayFromImage(field).transpose(2, 1, 0, 3)


def ffd_pair(
    fixed: np.ndarray, moving: np.ndarray, spacing: list[float], changes: dict[str, str] | None = None
) -> np.ndarray:
    """elastix's free-form deformation: B-splines 8 mm apart, correlation, and a bending penalty of 0.3.

    Its adaptive stochastic gradient descent draws 2,048 samples a step. `changes` replace any of its parameters.
    """
    itk = _library("ffd")
    pair = [itk.image_from_array(np.ascontiguousarray(array.T, dtype=np.float32)) for array in (fixed, moving)]
    for image in pair:
        image.SetSpacing(spacing)
    settings = itk.ParameterObject.New()
    settings.AddParameterMap(settings.GetDefaultParameterMap("bspline", 3, 8.0))
    for name, value in {
        "Metric": "AdvancedNormalizedCorrelation TransformBendingEnergyPenalty",
        "Metric1Weight": "0.3",
        "GridSpacingSchedule": "4 2 1",
        "ImagePyramidSchedule": "4 4 1 2 2 1 1 1 1",
        "MaximumNumberOfIterations": "500",
        "RequiredRatioOfValidSamples": "0.05",
        "NumberOfSpatialSamples": "2048",
        "WriteResultImage": "false",
        **(changes or {}),
    }.items():
        settings.SetParameter(name, value.split())
    _, transform = itk.elastix_registration_method(*pair, parameter_object=settings, log_to_console=False)
    with tempfile.TemporaryDirectory() as scratch:  # transformix always writes its field to a file
        field = itk.transformix_deformation_field(pair[1], transform, output_directory=scratch)
    return itk.array_from_image(field).transpose(2, 1, 0, 3)


def check_installed(method: str) -> None:
    """Raise an InputError that names the install command, if a method lacks its library."""
    if (extra := method.partition("-")[0]) in LIBRARIES:
        require(LIBRARIES[extra], extra, f'method="{method}"')


def _library(method: str) -> Any:
    check_installed(method)
    return import_module(LIBRARIES[method])
