"""A study: the cine views of one heart."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from cmrlab.errors import InputError, check_choice
from cmrlab.geometry.filters import along, linear_weights, phase_differences
from cmrlab.geometry.grid import Grid, interpolate, transform_points, transform_vectors

if TYPE_CHECKING:
    from cmrlab.simulation.motion import HeartMotion

VIEWS = ("sax", "2ch", "3ch", "4ch")
RV, MYOCARDIUM, LV = 1, 2, 3


def as_tensor(values: Any, dtype: torch.dtype = torch.float32) -> Tensor:
    """A tensor from a tensor, a list or any NumPy array, flipped and big-endian ones included."""
    if isinstance(values, Tensor):
        return values.to(dtype)
    return torch.from_numpy(np.array(values, dtype=np.float32, order="C")).to(dtype)


def map_points(function: Callable[[Tensor], Tensor], points: Any) -> Any:
    """Apply a function of tensors to points (..., 3): a tensor gives a tensor, and anything else an array."""
    tensor = points if isinstance(points, Tensor) and points.dtype == torch.float64 else as_tensor(points)
    if tensor.shape[-1:] != (3,):
        raise InputError(f"points must be (n, 3); got shape {tuple(tensor.shape)}")
    if not tensor.isfinite().all():
        raise InputError("the points hold NaN or infinite values")
    return function(tensor) if isinstance(points, Tensor) else function(tensor).numpy(force=True)


def check_frame(frame: Any, count: int, name: str = "frame") -> int:
    """`frame` as an int, or an InputError if it is not one of `count` frames."""
    if frame not in range(count):
        raise InputError(f"{name} must be a whole number from 0 to {count - 1}; got {frame!r}")
    return int(frame)


def slices_with(mask: Tensor) -> Tensor:
    """The ascending indices, on the CPU, of the slices in which a mask (i, j, k) is set."""
    return mask.any(dim=0).any(dim=0).nonzero()[:, 0].cpu()


def as_labels(values: Any, shape: tuple[int, ...]) -> Tensor:
    """A checked uint8 label volume of the given shape."""
    labels = as_tensor(values)
    if labels.shape != shape:
        raise InputError(f"labels must have the images' shape {shape}; got {tuple(labels.shape)}")
    valid = labels == labels.round().clamp(0, LV)
    if not valid.all():
        raise InputError(f"labels must be 0, 1 (RV), 2 (myocardium) or 3 (LV); got {labels[~valid][0]:g}")
    return labels.to(torch.uint8)


@dataclass(frozen=True, eq=False, repr=False)
class Cine:
    """One view through the cardiac cycle. `Cine.from_arrays` checks its input and fills in the defaults."""

    images: Tensor  # float32 (frame, i, j, k); k has length 1 in a long-axis view
    grid: Grid
    labels: dict[int, Tensor]  # uint8 (i, j, k), for the frames that have them
    phases: Tensor  # (frame,) ascending fractions of the cycle, in [0, 1)
    thickness_mm: float
    acquired: Tensor  # bool (k,); a slice that is missing from the stack keeps its place, and is blank
    shifts: Tensor  # (k, 3) known breath-hold shifts: add them to a slice's points to line it up
    cycle_ms: float | None
    header: Any = None  # the geometry of the NIfTI file that it came from, for results that must lie on that

    @classmethod
    def from_arrays(
        cls,
        images: Any,
        voxel_to_world: Any,
        labels: Mapping[int, Any] | None = None,
        *,
        phases: Any = None,
        thickness_mm: float | None = None,
        acquired: Any = None,
        shifts: Any = None,
        cycle_ms: float | None = None,
    ) -> Cine:
        """A cine from images (frame, i, j, k). By default, frames are even in time and slices touch."""
        images = as_tensor(images).contiguous()
        if images.ndim != 4 or images.numel() == 0:
            raise InputError(f"images must be (frame, i, j, k); got shape {tuple(images.shape)}")
        if not torch.stack(images.aminmax()).isfinite().all():
            raise InputError(f"the images hold {int((~images.isfinite()).sum())} NaN or infinite values")
        frames, slices = len(images), images.shape[3]
        grid = Grid(images.shape[1:], voxel_to_world)
        cine = cls(
            images,
            grid,
            {int(t): as_labels(volume, grid.shape).to(images.device) for t, volume in (labels or {}).items()},
            torch.arange(frames) / frames if phases is None else as_tensor(phases).cpu(),
            float(thickness_mm or grid.spacing[2]),
            as_tensor([True] * slices if acquired is None else acquired, torch.bool).cpu(),
            torch.zeros(slices, 3) if shifts is None else as_tensor(shifts).cpu(),
            float(cycle_ms) if cycle_ms else None,
        )
        for frame in cine.labels:
            check_frame(frame, frames, "a labelled frame")
        for name, shape in {"phases": (frames,), "acquired": (slices,), "shifts": (slices, 3)}.items():
            if getattr(cine, name).shape != shape:
                raise InputError(f"{name} must have shape {shape}; got {tuple(getattr(cine, name).shape)}")
        if not (cine.phases[0] >= 0 and cine.phases[-1] < 1 and (cine.phases.diff() > 0).all()):
            raise InputError(f"phases must ascend within [0, 1); got {cine.phases.tolist()}")
        return cine

    def frames_at(self, phases: Tensor) -> Tensor:
        """The nearest frame to each phase, round the cycle: this is how views are matched."""
        return phase_differences(phases, self.phases).abs().argmin(dim=1)

    def points(self) -> Tensor:
        """(i, j, k, 3): the world position of every voxel, with the slices lined up."""
        return self.grid.points(self.images.device) + self.shifts.to(self.images)

    def resample(self, volumes: Tensor, grid: Grid) -> Tensor:
        """Carry volumes (n, i, j, k) on this cine's voxels to a grid that shares its slice planes.

        The slices are lined up on the way, and missing ones are interpolated from their neighbours.
        """
        first = grid.subgrid((0, 0, 0), (*grid.shape[:2], 1)).points(volumes.device)[:, :, 0]
        to_others = torch.arange(grid.shape[2])[:, None] * grid.voxel_to_world[:3, 2].float() - self.shifts
        pixels = transform_points(self.grid.world_to_sampling, first)[..., 1:].contiguous()
        offsets = transform_vectors(self.grid.world_to_sampling, to_others)[:, None, None, 1:].to(pixels)
        slices = interpolate(volumes.movedim(3, 0), pixels + offsets)
        return self.fill_gaps(slices.permute(3, 1, 2, 0))

    def fill_gaps(self, volumes: Tensor) -> Tensor:
        """Interpolate the missing slices of (..., k) from the acquired ones."""
        if self.acquired.all():
            return volumes
        weights = linear_weights(self.acquired.nonzero()[:, 0], torch.arange(len(self.acquired)))
        return along(weights, volumes[..., self.acquired], -1)

    def crop(self, centre: Tensor, size_mm: float) -> Cine:
        """The square of each slice about a world point, on the same voxels and cut short at the edges."""
        middle, half = self.grid.to_voxel(centre.cpu())[:2], size_mm / 2 / self.grid.spacing[:2]
        limit = torch.tensor(self.grid.shape[:2])
        i0, j0 = (middle - half).ceil().long().clamp(min=0).minimum(limit - 1).tolist()
        i1, j1 = ((middle + half).floor().long() + 1).clamp(min=1).minimum(limit).tolist()
        images = self.images[:, i0:i1, j0:j1].contiguous()
        labels = {frame: volume[i0:i1, j0:j1].contiguous() for frame, volume in self.labels.items()}
        grid = self.grid.subgrid((i0, j0, 0), images.shape[1:])
        return replace(self, images=images, grid=grid, labels=labels)

    def slice(self, k: int) -> Cine:
        """One slice as a cine of its own."""
        one = slice(k, k + 1)
        labels = {frame: volume[..., one] for frame, volume in self.labels.items()}
        grid = self.grid.subgrid((0, 0, k), (*self.grid.shape[:2], 1))
        images, acquired, shifts = self.images[..., one].contiguous(), self.acquired[one], self.shifts[one]
        return replace(self, images=images, grid=grid, labels=labels, acquired=acquired, shifts=shifts)

    def stored_along(self, axes: Tensor) -> Cine:
        """The same voxels, flipped and with i and j swapped so that their axes come nearest to columns (3, 3)."""
        dots = self.grid.axes.T @ axes
        order = [0, 1, 2] if abs(dots[0, 0] * dots[1, 1]) > abs(dots[0, 1] * dots[1, 0]) else [1, 0, 2]
        signs = torch.where(dots[range(3), order] < 0, -1, 1)
        flipped = (signs < 0).nonzero()[:, 0].tolist()
        if not flipped and order[0] == 0:
            return self

        def arrange(volumes: Tensor) -> Tensor:
            return volumes.flip([axis - 3 for axis in flipped]).transpose(-3, order[0] - 3).contiguous()

        grid = self.grid.subgrid((torch.tensor(self.grid.shape) - 1) * (signs < 0), self.grid.shape, signs)
        slices = [0] * (2 in flipped)
        return replace(
            self,
            images=(images := arrange(self.images)),
            grid=Grid(images.shape[1:], grid.voxel_to_world[:, [*order, 3]]),
            labels={frame: arrange(volume) for frame, volume in self.labels.items()},
            acquired=self.acquired.flip(slices),
            shifts=self.shifts.flip(slices),
        )

    def details(self) -> dict[str, Any]:
        """What an affine cannot say, as JSON values that `from_arrays` takes back."""
        lists = {name: getattr(self, name).tolist() for name in ("phases", "acquired", "shifts")}
        return {**lists, "thickness_mm": self.thickness_mm, "cycle_ms": self.cycle_ms}

    def to(self, device: torch.device | str) -> Cine:
        labels = {frame: volume.to(device) for frame, volume in self.labels.items()}
        return replace(self, images=self.images.to(device), labels=labels)

    def __repr__(self) -> str:
        facts = [f"{len(self.images)} frames", repr(self.grid), f"{self.thickness_mm:.3g} mm thick"]
        if self.cycle_ms:
            facts.append(f"cycle {self.cycle_ms:.0f} ms")
        if not self.acquired.all():
            facts.append(f"missing slices {(~self.acquired).nonzero()[:, 0].tolist()}")
        if self.labels:
            everywhere = len(self.labels) == len(self.images)
            facts.append("labels at every frame" if everywhere else f"labels at frames {sorted(self.labels)}")
        return f"Cine({', '.join(facts)})"


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The views of one heart: always "sax", and "2ch", "3ch" and "4ch" where the scan has them."""

    views: dict[str, Cine]
    ed: int | None = None  # the short axis's end-diastolic frame, where the files name it
    es: int | None = None
    truth: HeartMotion | None = None  # only a phantom has it, and no tracker reads it
    sources: dict[str, str] = field(default_factory=dict)  # view -> what it was read from; never saved
    left_out: list[str] = field(default_factory=list)  # what the reader passed over, and why; never saved

    def __post_init__(self) -> None:
        for name, cine in self.views.items():
            check_choice("a view's name", name, VIEWS)
            if name != "sax" and cine.grid.shape[2] != 1:
                raise InputError(f"the {name} view must be one slice; got {cine.grid.shape[2]}")
        if "sax" not in self.views:
            raise InputError(f"a study needs a short-axis view, 'sax'; got {list(self.views)}")
        for name, frame in {"ed": self.ed, "es": self.es}.items():
            if frame is not None:
                check_frame(frame, len(self.views["sax"].images), name)

    @classmethod
    def from_arrays(
        cls,
        images: Any,
        voxel_to_world: Any,
        labels: Mapping[int, Any] | None = None,
        *,
        long_axes: Mapping[str, tuple[Any, Any]] | None = None,
        ed: int | None = None,
        es: int | None = None,
        **details: Any,
    ) -> Study:
        """A study from short-axis images (frame, i, j, k) and their affine to RAS+ millimetres.

        `long_axes` maps a view's name to its images and affine. `details` go to `Cine.from_arrays`.
        """
        views = {"sax": Cine.from_arrays(images, voxel_to_world, labels, **details)}
        views.update({name: Cine.from_arrays(*arrays) for name, arrays in (long_axes or {}).items()})
        return cls(views, ed, es)

    def save(self, folder: str | Path, labels: bool = True, overwrite: bool = False) -> None:
        """Write plain NIfTI that `cmrlab.load` reads, with no patient details and no `truth`."""
        from cmrlab.data.nifti import save_study

        save_study(self, folder, labels, overwrite)

    def show(self) -> Any:
        """The cine viewer: every view, with the contours of its labels."""
        from cmrlab.viz.viewer import view_study

        return view_study(self)

    def _repr_html_(self) -> str:
        from cmrlab.viz.thumbnails import study_html

        return study_html(self)

    def describe(self) -> str:
        """The views, what each was read from, and what was left out. It names files and folders."""
        sources = [f"{name} is {source}" for name, source in self.sources.items()]
        return "\n".join(
            [repr(replace(self, left_out=[])), *sources, *(f"left out: {why}" for why in self.left_out)]
        )

    def __repr__(self) -> str:
        """Free of file names, which often hold a patient's, because notebooks store and share this text."""
        lines = [f"Study with {len(self.views)} view{'s' * (len(self.views) > 1)}"]
        lines += [f"  {name}: {cine}" for name, cine in self.views.items()]
        if self.ed is not None:
            lines.append(f"  ED is frame {self.ed}" + (f", ES frame {self.es}" if self.es is not None else ""))
        if self.left_out:
            lines.append("  some files were left out: print(study.describe()) says which")
        return "\n".join(lines)
