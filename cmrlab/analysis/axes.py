"""The left ventricle's own axes, and the 17 segments of the American Heart Association (AHA)."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy.spatial import KDTree
from torch import Tensor

from cmrlab.geometry.grid import Grid
from cmrlab.geometry.mesh import BASE, EPICARDIUM, Mesh
from cmrlab.tracking.shape import Plane

_SIX = ("anterior", "anteroseptal", "inferoseptal", "inferior", "inferolateral", "anterolateral")
SEGMENT_NAMES = (
    *(f"{level} {side}" for level in ("basal", "mid") for side in _SIX),
    *(f"apical {side}" for side in ("anterior", "septal", "inferior", "lateral")),
    "apex",
)
CAP = 17
CAP_STARTS = 0.95  # of the cavity's length; the thirds share what lies before it
# In a patient, in RAS+: the apex points left, forward and down, and the septum faces right and forward.
USUAL_APEX, USUAL_SEPTUM = torch.tensor([-0.65, 0.6, -0.47]), torch.tensor([0.7, 0.7, 0.0])
CLEAR_LEAN = 0.2


@dataclass(frozen=True, eq=False)
class Axes:
    """At end-diastole, in world millimetres. The three directions are perpendicular unit vectors."""

    base: Plane  # the mitral plane, through the valve's centre
    length: float  # of the cavity
    to_apex: Tensor
    to_septum: Tensor
    to_anterior: Tensor
    oriented_by: str | None  # what tells anterior from inferior: "header", "anatomy", or None without an RV

    def heights(self, points: Tensor) -> Tensor:
        """How far along the LV points (..., 3) lie: 0 on the mitral plane, and 1 at the cavity's tip."""
        below_base = self.base.height(points) / (self.base.normal @ self.to_apex)
        return below_base / (below_base + self.length - (points - self.base.point) @ self.to_apex)

    def angles(self, offsets: Tensor) -> Tensor:
        """Radians about the long axis, from anterior toward the septum: anticlockwise, seen from the apex."""
        return torch.atan2(offsets @ self.to_septum, offsets @ self.to_anterior)

    def segments(self, points: Tensor) -> Tensor:
        """The AHA segment, 1 to 17, of points (..., 3). The septum's middle lies between segments 2 and 3."""
        level = (3 * self.heights(points) / CAP_STARTS).clamp(0, 3).long()
        count = torch.where(level < 2, 6, 4)
        sector = (self.angles(points - self.base.point) / (2 * math.pi) * count).round().long() % count
        return torch.where(level < 3, 1 + 6 * level + sector, CAP)

    def directions(self, radial: Tensor) -> Tensor:
        """(..., 3, 3): from outward normals of the wall, the rows radial, circumferential and longitudinal.

        They point outward, anticlockwise seen from the apex, and toward the apex.
        """
        around = F.normalize(torch.linalg.cross(self.to_apex.expand_as(radial), radial), dim=-1)
        handedness = torch.linalg.cross(self.to_anterior, self.to_septum) @ self.to_apex
        return torch.stack([radial, around * handedness, torch.linalg.cross(radial, around)], dim=-2)


def find_axes(surfaces: dict[str, Mesh], mitral: Plane, scan: Grid) -> Axes:
    """From the meshes at end-diastole, on the CPU. The long axis runs from the valve's centre to the apex."""
    cavity, wall = surfaces["lv"], surfaces["myocardium"]
    base = Plane(cavity.vertices[cavity.sides == BASE].mean(dim=0), mitral.normal)
    outside = wall.vertices[wall.sides == EPICARDIUM]
    reach = base.height(outside)
    to_apex = F.normalize(outside[reach > 0.9 * reach.max()].mean(dim=0) - base.point, dim=0)
    length = float(((cavity.vertices - base.point) @ to_apex).max())

    def across(vectors: Tensor) -> Tensor:
        return vectors - (vectors @ to_apex)[..., None] * to_apex

    if "rv" not in surfaces:
        any_side = F.normalize(across(scan.axes[:, 0]), dim=0)
        return Axes(base, length, to_apex, any_side, torch.linalg.cross(any_side, to_apex), None)

    # The septum is the wall next to the RV. Its middle third is clear of the outflow tract and the apex.
    rv, heights = surfaces["rv"].vertices, reach / length
    middle = outside[(heights > 0.25) & (heights < 0.7)]
    gaps = torch.from_numpy(KDTree(rv.numpy()).query(middle.numpy(), eps=0.3)[0])
    septum = middle[gaps < gaps.min() + 3]
    to_septum = F.normalize(F.normalize(across(septum - base.point), dim=1).mean(dim=0), dim=0)
    to_anterior = torch.linalg.cross(to_septum, to_apex)  # in a heart that is not mirrored
    lean = rv_lean((rv - base.point) @ torch.stack([to_septum, to_anterior, to_apex], dim=1))

    # A true short axis is always oblique, so slices along the world's axes have no scanner geometry.
    # An oblique header is believed, unless no patient's heart lies that way and the RV clearly disagrees.
    is_usual = to_apex @ USUAL_APEX > 0.5 and to_septum @ USUAL_SEPTUM > 0.3
    if scan.normal.abs().max() < 0.9999 and (is_usual or lean > -CLEAR_LEAN):
        return Axes(base, length, to_apex, to_septum, to_anterior, "header")
    return Axes(base, length, to_apex, to_septum, to_anterior * math.copysign(1, lean), "anatomy")


def rv_lean(points: Tensor) -> float:
    """Positive if y is anterior, for the RV's surface (n, 3) with x toward the septum and z toward the apex.

    The RV winds forward as it rises to its outflow tract, and its furthest corner lies on the diaphragm.
    """
    angles, radii = torch.atan2(points[:, 1], points[:, 0]), points[:, :2].norm(dim=1)
    winding = torch.stack([angles, -points[:, 2]]).corrcoef()[0, 1]
    return float(winding - 0.2 * (angles[radii > radii.quantile(0.85)].mean() - angles.mean()))
