"""The wall as chords: short lines across it from endocardium to epicardium, on which strain is measured."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from scipy.spatial import KDTree
from torch import Tensor

from cmrlab.analysis.axes import CAP, Axes, find_axes
from cmrlab.geometry.grid import Grid
from cmrlab.geometry.mesh import ENDOCARDIUM, EPICARDIUM, Mesh
from cmrlab.tracking.shape import Plane

CHORD_SPACING_MM = 3.0
RIM_MM = 2.0  # next to the cut at the base, the mesh's normals are not the wall's


@dataclass(frozen=True, eq=False)
class Wall:
    """The myocardium at end-diastole in anatomical terms, on the CPU."""

    axes: Axes
    mesh: Mesh
    middles: Tensor  # (chord, 3)
    normals: Tensor  # (chord, 3), outward
    thickness: Tensor  # (chord,) in mm
    areas: Tensor  # (chord,): the mm^2 of wall that each stands for

    @cached_property
    def chord_segments(self) -> Tensor:
        return self.axes.segments(self.middles)

    @cached_property
    def _nearest(self) -> tuple[Tensor, Tensor]:
        """For each vertex, the four chords whose ends lie nearest, and their weights."""
        half = self.normals * self.thickness[:, None] / 2
        ends = torch.cat([self.middles - half, self.middles + half])
        distances, indices = map(torch.from_numpy, KDTree(ends.numpy()).query(self.mesh.vertices.numpy(), 4))
        return indices % len(self.middles), F.normalize(1 / (distances.float() + 0.5) ** 2, p=1, dim=1)

    def at_vertices(self, values: Tensor) -> Tensor:
        """Interpolate values (n, chord) to (n, vertex)."""
        chords, weights = self._nearest
        return F.embedding_bag(chords, values.T.contiguous(), mode="sum", per_sample_weights=weights).T

    def by_segment(self, values: Tensor) -> Tensor:
        """The mean of values (..., chord) over each segment's area, as (..., 17); NaN if a segment has no wall."""
        shares = F.one_hot(self.chord_segments - 1, CAP) * self.areas[:, None]
        return values @ shares / shares.sum(dim=0)

    def overall(self, values: Tensor) -> Tensor:
        """The mean over the area of segments 1 to 16. In the cap, "around" and "along" have no meaning."""
        return values @ F.normalize(self.areas * (self.chord_segments < CAP), p=1, dim=0)

    @cached_property
    def segments(self) -> Tensor:
        """(vertex,): each vertex's AHA segment, 1 to 17."""
        return self.axes.segments(self.at_vertices(self.middles.T).T)

    @cached_property
    def directions(self) -> Tensor:
        """(vertex, 3, 3): the unit radial, circumferential and longitudinal directions at each vertex, as rows."""
        return self.axes.directions(F.normalize(self.at_vertices(self.normals.T).T, dim=1))

    def __repr__(self) -> str:
        return f"Wall({len(self.middles)} chords, oriented by {self.axes.oriented_by or 'nothing'})"


def find_wall(ed_surfaces: dict[str, Mesh], mitral: Plane, scan: Grid) -> Wall:
    """Join each epicardial vertex to the nearest endocardial one, and merge the chords that lie close together."""
    surfaces = {name: mesh.cpu() for name, mesh in ed_surfaces.items()}
    mesh, axes = surfaces["myocardium"], find_axes(surfaces, mitral, scan)
    normals, below_rim = mesh.normals(), axes.base.height(mesh.vertices) > RIM_MM
    areas = torch.zeros(len(normals)).index_add_(
        0, mesh.faces.flatten(), mesh.area_vectors().norm(dim=1).repeat_interleave(3) / 3
    )
    inner, outer = (((mesh.sides == side) & below_rim).nonzero()[:, 0] for side in (ENDOCARDIUM, EPICARDIUM))
    partners = inner[KDTree(mesh.vertices[inner].numpy()).query(mesh.vertices[outer].numpy())[1]]
    start, end = mesh.vertices[partners], mesh.vertices[outer]
    middles, outward = (start + end) / 2, normals[outer] - normals[partners]

    # The cells lie along the heart's own axes, so the chords do not depend on how the scan is turned.
    own_axes = torch.stack([axes.to_septum, axes.to_anterior, axes.to_apex], dim=1)
    cells = ((middles - axes.base.point) @ own_axes / CHORD_SPACING_MM).floor().long()
    _, cell = (cells @ torch.tensor([1, 1000, 1000**2])).unique(return_inverse=True)
    rows = torch.cat([middles, outward, end - start, torch.ones(len(outer), 1)], dim=1) * areas[outer, None]
    sums = torch.zeros(int(cell.max()) + 1, rows.shape[1]).index_add_(0, cell, rows)
    sums = sums[sums[:, -1] > 0]
    middles, outward, spans, _ = (sums / sums[:, -1:]).split(3, dim=1)
    outward = F.normalize(outward, dim=1)
    return Wall(axes, mesh, middles, outward, (spans * outward).sum(dim=1).clamp(min=1), sums[:, -1])
