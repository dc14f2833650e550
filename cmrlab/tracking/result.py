"""`Tracking`: what every method returns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from cmrlab.data.preprocessing import Volume
from cmrlab.data.study import LV, MYOCARDIUM, RV, Cine, as_labels, check_frame, map_points, slices_with
from cmrlab.errors import check_choice
from cmrlab.geometry.distance import signed_distance
from cmrlab.geometry.field import FORWARD, MotionField
from cmrlab.geometry.grid import Grid, sample
from cmrlab.geometry.mesh import Mesh
from cmrlab.geometry.raster import cut_mask
from cmrlab.tracking.shape import Plane, close_ends, one_hot, regions, round_off

if TYPE_CHECKING:
    import pyvista

    from cmrlab.analysis.function import Function
    from cmrlab.analysis.measures import Measures
    from cmrlab.analysis.quality import Verdict
    from cmrlab.analysis.wall import Wall


@dataclass(eq=False, repr=False)
class Tracking:
    """A heart's meshes through the cycle, and the motion that carries them. All lengths are RAS+ mm."""

    method: str
    ed: int  # end-diastole and end-systole, as indices into the short axis's frames
    es: int
    ed_surfaces: dict[str, Mesh]
    field: MotionField  # in the method's own direction
    views: dict[str, Cine]  # the images, cropped about the heart
    scan_grid: Grid  # the whole short axis's
    base: Plane  # where the meshes are cut at ED; its normal points to the apex
    unsupported: dict[str, str]  # the measures that this scan cannot support, with the reason
    segmented: Volume | None = None  # for `quality`: the segmenter's labels, and how sure it is in %
    settings: dict[str, Any] | None = None  # what `track` was asked, and the checksums of its weights

    def __post_init__(self) -> None:
        self._sources: dict[int, Tensor] = {}

    @cached_property
    def forward(self) -> MotionField:
        """The field that is indexed on ED, and so moves points."""
        return self.field if self.field.direction == FORWARD else self.field.invert()

    @cached_property
    def surfaces(self) -> dict[str, Mesh]:
        """Moving meshes, (frame, vertex, 3): "myocardium", "lv" and, where the labels have one, "rv"."""
        return {
            name: replace(mesh, vertices=self.forward.move(mesh.vertices))
            for name, mesh in self.ed_surfaces.items()
        }

    @property
    def vertices(self) -> Tensor:
        """(frame, vertex, 3): the LV myocardium."""
        return self.surfaces["myocardium"].vertices

    @property
    def faces(self) -> Tensor:
        return self.ed_surfaces["myocardium"].faces

    @property
    def window(self) -> tuple[slice, slice]:
        """Where the cropped short axis lies among the scan's voxels (i, j)."""
        grid = self.views["sax"].grid
        i, j, _ = self.scan_grid.to_voxel(grid.to_world(torch.zeros(3))).round().long().tolist()
        return slice(i, i + grid.shape[0]), slice(j, j + grid.shape[1])

    def move(self, points: Any, frame: int) -> Any:
        """Points (n, 3) of the ED frame to where they are in `frame`. An array gives an array."""
        field = self.forward[check_frame(frame, len(self.field))]
        return map_points(lambda ed: ed + field.sample(ed.to(field.displacements))[0].to(ed), points)

    def warp_labels(self, labels: Any, frame: int) -> Any:
        """Carry ED labels (i, j, k) on the short axis's voxels to `frame`. An array gives an array.

        Shapes are interpolated between slices by their distances, so that sliding through thick slices
        makes no jumps. Labels outside the crop about the heart stay as they are.
        """
        frame, sax = check_frame(frame, len(self.field)), self.views["sax"]
        warped = as_labels(labels, self.scan_grid.shape).to(sax.images.device)
        if self.field.displacements[frame].any():
            window = warped[self.window]
            distances = round_off(signed_distance(regions(sax.resample(one_hot(window), sax.grid)), sax.grid))
            closed, sources = close_ends(distances, sax.grid), self._at_ed(frame)
            cavity, left, _ = (sample(*closed, self._end_at_base(sources, window >= MYOCARDIUM)) < 0).unbind(-1)
            right = sample(*closed, sources)[..., 2] < 0
            window[:] = torch.where(cavity, LV, torch.where(left, MYOCARDIUM, RV * right))
        return warped.to(labels) if isinstance(labels, Tensor) else warped.numpy(force=True)

    def _end_at_base(self, points: Tensor, left: Tensor) -> Tensor:
        """Adjust ED points so that the LV in the mask `left` ends at the mitral plane.

        Labels only say that it ends between their last slice and the next. `close_ends` takes the middle,
        so that gap is stretched until its middle lies on the plane, or as near to it as the gap allows.
        """
        grid, slices = self.views["sax"].grid, slices_with(left).tolist()
        if not slices:
            return points
        apex_first = bool(grid.normal @ self.base.normal < 0)
        outward = grid.voxel_to_world[:3, 2].to(points) * (1 if apex_first else -1)
        k = grid.to_voxel(points)[..., 2]
        beyond = k - slices[-1] if apex_first else slices[0] - k  # in slices, past the last labelled one
        plane = (beyond - self.base.height(points) / (outward @ self.base.normal.to(points))).clamp(0.25, 0.9)
        stretched = torch.where(beyond < plane, beyond / plane, 1 + (beyond - plane) / (1 - plane)) / 2
        return points + ((stretched - beyond) * (beyond > 0) * (beyond < 1))[..., None] * outward

    def _at_ed(self, frame: int) -> Tensor:
        """Where each voxel of the cropped short axis in `frame` was at ED."""
        if frame not in self._sources:
            sax, field = self.views["sax"], self.field[frame]
            backward = field.invert(sax.grid) if field.direction == FORWARD else field
            self._sources[frame] = backward.move(sax.points())[0]
        return self._sources[frame]

    def segmentation(self, frame: int, view: Cine | None = None) -> Tensor:
        """Labels (i, j, k) cut from the meshes in a frame, on the voxels of `view` or else of the short axis."""
        frame = check_frame(frame, len(self.field))
        grid = self.scan_grid if view is None else view.grid
        shifts = (self.views["sax"] if view is None else self.lined_up(view)).shifts
        labels = torch.zeros(grid.shape, dtype=torch.uint8, device=self.vertices.device)
        points = torch.cat([mesh.vertices[frame] for mesh in self.surfaces.values()])
        window, part = grid.window_around(points, float(shifts.norm(dim=1).max()))
        for name, label in {"rv": RV, "lv": LV, "myocardium": MYOCARDIUM}.items():
            if name in self.surfaces:
                labels[window].masked_fill_(cut_mask(self.surfaces[name][frame], part, shifts), label)
        return labels

    def lined_up(self, view: Cine) -> Cine:
        """A view of the tracked scan, or a crop of one, with the shifts that line it up with the meshes."""
        for own in self.views.values():
            onto_own = (own.grid.world_to_voxel @ view.grid.voxel_to_world)[2]  # to the index of our slices
            slices = onto_own[2] * torch.arange(view.grid.shape[2]) + onto_own[3]
            nearest = slices.round().clamp(0, own.grid.shape[2] - 1)
            if onto_own[:2].abs().max() < 1e-4 and (slices - nearest).abs().max() < 0.01:
                return replace(view, shifts=own.shifts[nearest.long()])
        return view

    def volumes(self, truth: Any = None) -> dict[str, Tensor]:
        """Each surface's volume in mL, per frame; with a phantom's `truth`, under its motion."""
        if truth is None:
            return {name: mesh.volume_ml() for name, mesh in self.surfaces.items()}
        return {
            name: torch.stack(
                [replace(mesh, vertices=truth.move(mesh.vertices, t)).volume_ml() for t in range(len(self.field))]
            )
            for name, mesh in self.ed_surfaces.items()
        }

    @cached_property
    def wall(self) -> Wall:
        """The myocardium in anatomical terms: the LV's `axes`, and each vertex's `directions` and `segments`."""
        from cmrlab.analysis.wall import find_wall

        return find_wall(self.ed_surfaces, self.base, self.scan_grid)

    @cached_property
    def function(self) -> Function:
        from cmrlab.analysis.function import Function

        return Function(self)

    def summary(self) -> Measures:
        """Volumes, ejection fraction, mass, global strains and more, as a dict. `.reasons` explains each None."""
        return self.function.summary()

    def curves(self) -> Measures:
        """The global measures in every frame, each as (frame,)."""
        return self.function.curves()

    def strain(self) -> Measures:
        """ "circumferential", "longitudinal", "radial", "thickness" and "thickening", each over the whole wall."""
        return self.function.strain()

    def segments(self) -> Measures:
        """The same and "time_to_peak", each as (17,) for the AHA segments."""
        return self.function.segments()

    def quality(self) -> Verdict:
        """Whether this tracking can be trusted, judged without any truth."""
        from cmrlab.analysis.quality import judge

        return judge(self)

    def distance_to(self, other: Tracking, frame: int, surface: str = "myocardium") -> Tensor:
        """(vertex,): the model-to-model distance in mm to another tracking's surface, negative inside it."""
        from cmrlab.analysis.comparison import model_distances

        return model_distances(self, other, frame, surface)

    def plot_distance(self, other: Tracking, *frames: int) -> Any:
        """Every surface coloured by `distance_to`, in these frames or else at end-systole."""
        from cmrlab.viz.distance_maps import plot_distances

        return plot_distances(self, other, frames or [self.es])

    def to_pyvista(self, frame: int, surface: str = "myocardium") -> pyvista.PolyData:
        """One frame of a surface, with its displacement from ED in mm as a point array."""
        check_choice("surface", surface, self.surfaces)
        mesh = self.surfaces[surface][check_frame(frame, len(self.field))]
        result = mesh.to_pyvista()
        result.point_data["displacement_mm"] = (mesh.vertices - self.ed_surfaces[surface].vertices).numpy(
            force=True
        )
        return result

    def play(self, colour: str | None = None, reference: Any = None, beside: Tracking | None = None) -> Any:
        """The 3D player: the beating mesh among its cine planes, and next to it another tracking's if given.

        colour: for the wall; any of `strain()`, "displacement", or "error" against a `reference`, which is a
            phantom's truth or another tracking.
        """
        from cmrlab.viz.player import play

        return play([self] if beside is None else [self, beside], colour, reference)

    def show(self) -> Any:
        """The cine viewer, with the meshes' contours on every view."""
        from cmrlab.viz.viewer import view_tracking

        return view_tracking(self)

    def plot(self) -> Any:
        """The curves of volume, strain, strain rate, the base's descent and twist."""
        from cmrlab.viz.function_plots import plot_function

        return plot_function(self)

    def bullseye(self, *names: str) -> Any:
        """These measures of `segments()`, by default the strains, on the AHA's 17 segments."""
        from cmrlab.viz.function_plots import plot_bullseyes

        return plot_bullseyes(self, names)

    def render(
        self, path: str | Path, colour: str | None = None, frame: int | None = None, reference: Any = None
    ) -> None:
        """Write a new .png of one frame, or a .gif or .mp4 of the cycle, coloured as in `play`."""
        from cmrlab.viz.movies import render

        render(self, Path(path).expanduser(), colour, frame, reference)

    def export(self, folder: str | Path, overwrite: bool = False) -> None:
        """Save, and add the report and files for other programs: tables, NIfTI labels and a ParaView series."""
        from cmrlab.workflows.export import export

        export(self, folder, overwrite)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write everything that `load` needs into a new folder, whole or not at all."""
        from cmrlab.tracking.storage import save_tracking

        save_tracking(self, folder, overwrite)

    @staticmethod
    def load(folder: str | Path) -> Tracking:
        from cmrlab.tracking.storage import load_tracking

        return load_tracking(folder)

    def __repr__(self) -> str:
        counts = f"{len(self.field)} frames, {len(self.ed_surfaces['myocardium'].vertices)} vertices"
        return f"Tracking(method {self.method!r}, {counts}, ED frame {self.ed}, ES frame {self.es})"
