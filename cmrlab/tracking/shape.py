"""The heart's shape at end-diastole: a smooth interpolation between labelled slices, and its meshes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from scipy.interpolate import CubicSpline
from torch import Tensor

from cmrlab.data.study import LV, MYOCARDIUM, RV, slices_with
from cmrlab.geometry.distance import REACH_MM
from cmrlab.geometry.filters import blur
from cmrlab.geometry.grid import Grid, interpolate, sample, transform_points
from cmrlab.geometry.isosurface import count_crossings, isosurface
from cmrlab.geometry.mesh import BASE, ENDOCARDIUM, Mesh

WALL_VERTICES = 20_000
COARSE_MM = 3.0
THINNEST_WALL_MM = 2.8  # closes the ring where the outflow tract opens it
THINNEST_APEX_MM = 4.5
SMALLEST_BASAL_SHARE = 0.4  # of the next slice's cavity


def regions(probabilities: Tensor) -> Tensor:
    """From classes (..., 4, i, j, k) to three regions: the LV cavity, the LV with its wall, and the RV.

    These are solid, so they interpolate between slices where a thin ring would break.
    """
    classes = probabilities.unbind(dim=-4)
    return torch.stack([classes[LV], classes[LV] + classes[MYOCARDIUM], classes[RV]], dim=-4)


def one_hot(labels: Tensor) -> Tensor:
    """Labels (i, j, k) as probabilities (4, i, j, k)."""
    return (labels == torch.arange(4).to(labels)[:, None, None, None]).float()


def round_off(distances: Tensor) -> Tensor:
    """Smooth the pixels' corners out of in-plane distances (..., i, j, k)."""
    return blur(distances, (1.1, 1.1, 0))


def without_basal_fragment(distances: Tensor, apex_sign: int) -> Tensor:
    """Clear the LV from the basal slice of distances (region, i, j, k), if it shows only a scrap of the cavity.

    Interpolating toward that scrap would narrow the cavity to a dome, and put a lid of wall over the valve.
    """
    areas = (distances[0] < 0).sum(dim=(0, 1))
    first, second, *_ = slices_with(distances[0] < 0).tolist()[::apex_sign] * 2
    if areas[first] < SMALLEST_BASAL_SHARE * areas[second]:
        distances = distances.clone()
        distances[:2, :, :, slice(first + 1) if apex_sign > 0 else slice(first, None)] = REACH_MM
    return distances


def close_ends(distances: Tensor, grid: Grid) -> tuple[Tensor, Grid]:
    """Prepare in-plane distances (..., i, j, k) for reading between slices, and past the stack's ends.

    An empty slice is added at each end. A voxel whose neighbour in the next slice lies on the other side
    is at most half a slice from the surface, so a region ends halfway to the first slice that lacks it.
    """
    half = max(float(grid.spacing[2]) / 2, 5.0)
    padded = F.pad(distances, (2, 2), value=REACH_MM)
    before, after = padded[..., :-2], padded[..., 2:]
    lowest, highest = torch.maximum(before, after).clamp_(max=0), torch.minimum(before, after).clamp_(min=0)
    closed = padded[..., 1:-1].clamp(lowest - half, highest + half)
    return closed, grid.subgrid((0, 0, -1), closed.shape[-3:])


@dataclass(frozen=True, eq=False)
class Plane:
    point: Tensor
    normal: Tensor  # unit

    def height(self, points: Tensor) -> Tensor:
        return (points - self.point.to(points)) @ self.normal.to(points)


@dataclass(frozen=True, eq=False)
class HeartShape:
    distances: Tensor  # (region, i, j, k): signed mm within each slice
    grid: Grid
    apex_sign: int  # +1 if k grows toward the apex
    base: Plane  # the mitral plane; its normal points to the apex

    def slices_of(self, region: int) -> Tensor:
        """The slices that show a region, from base to apex."""
        slices = slices_with(self.distances[region] < 0)
        return slices if self.apex_sign > 0 else slices.flip(0)

    def points_in(self, region: int) -> Tensor:
        """(n, 3), on the CPU: the world positions of a region's voxels."""
        return self.grid.to_world((self.distances[region] < 0).nonzero().cpu())

    def solids(self, grid: Grid) -> Tensor:
        """The regions' distances (region, i, j, k) on a fine grid along the stack's axes, open at the base."""
        plane = transform_points(
            self.grid.world_to_sampling, grid.subgrid((0, 0, 0), (*grid.shape[:2], 1)).points()
        )
        coordinates = plane[None, :, :, 0, 1:].to(self.distances).expand(3, -1, -1, -1)
        smooth = round_off(self.distances)
        contours = interpolate(smooth.movedim(3, 1), coordinates)  # (region, i, j, slice)
        column = grid.subgrid((0, 0, 0), (1, 1, grid.shape[2])).points()[0, 0]
        gap = float(self.grid.spacing[2])
        depths = self.grid.to_voxel(column)[:, 2] * self.apex_sign * gap  # mm toward the apex

        solids, tip = torch.full((3, *grid.shape), REACH_MM, device=contours.device), 0.0
        for region, solid in enumerate(solids):
            slices = self.slices_of(region)
            if len(slices) == 0:
                continue
            knots = slices * self.apex_sign * gap
            tip = max(float(knots[-1]) + 0.6 * gap, tip + THINNEST_APEX_MM if region == 1 else -torch.inf)
            solid[:] = _loft(contours[region][..., slices], knots, depths, tip)
            if region == 2:
                solid.clamp_(min=(knots[0] - gap / 2 - depths).to(solid))
        solids = blur(solids, (0, 0, 1.0))
        widened = -F.max_pool1d(-solids[0], 3, stride=1, padding=1)  # so that a sloping wall is thick enough too
        solids[1] = torch.minimum(solids[1], widened - THINNEST_WALL_MM)
        solids[2] = torch.maximum(solids[2], -solids[1])
        return solids

    def box(self, spacing_mm: float) -> Grid:
        """An isotropic grid that holds the whole heart."""
        inside = torch.cat([self.points_in(region) for region in range(3)])
        beyond = (float(self.grid.spacing[2]) + THINNEST_APEX_MM) * self.grid.normal
        return self.grid.box_around(torch.cat([inside - beyond, inside + beyond]), 5, spacing_mm)

    @cached_property
    def coarse(self) -> tuple[Tensor, Grid]:
        """The `solids` and their `box`, at COARSE_MM."""
        box = self.box(COARSE_MM)
        return self.solids(box), box

    def meshes(self) -> dict[str, Mesh]:
        """Closed surfaces: "myocardium", "lv" and, if the labels hold one, "rv"."""

        def sides(solids: Tensor, grid: Grid) -> Tensor:  # in the order of Mesh.sides
            return torch.stack([-solids[0], solids[1], -self.base.height(grid.points(solids.device))])

        grid = self.box(COARSE_MM * (count_crossings(sides(*self.coarse).amax(dim=0)) / WALL_VERTICES) ** 0.5)
        solids = self.solids(grid)
        cavity, rv, wall_sides = solids[0], solids[2], sides(solids, grid)
        above_base = wall_sides[BASE]
        wall, lv = isosurface(wall_sides.amax(dim=0), grid), isosurface(cavity.maximum(above_base), grid)
        lv_is_cut = sample((above_base - cavity)[None], grid, lv.vertices)[:, 0] > 0
        meshes = {
            "myocardium": replace(wall, sides=sample(wall_sides, grid, wall.vertices).argmax(dim=1)),
            "lv": replace(lv, sides=torch.where(lv_is_cut, BASE, ENDOCARDIUM)),
        }
        return {**meshes, "rv": isosurface(rv, grid)} if (rv < -0.5).any() else meshes


def _loft(contours: Tensor, knots: Tensor, depths: Tensor, tip: float) -> Tensor:
    """Distances (i, j, depth) through contours (i, j, knot): a cubic spline, then a dome up to the tip."""
    weights = torch.ones(len(depths), 1)
    if len(knots) > 1:
        spline = CubicSpline(knots.numpy(), torch.eye(len(knots)).numpy(), bc_type="natural")
        weights = torch.from_numpy(spline(depths.clamp(knots[0], knots[-1]).numpy()))
    radius = float(-contours[..., -1].min().clamp(max=-1))
    share = ((depths - knots[-1]) / (tip - knots[-1])).relu()
    dome = radius * (1 - (1 - share).relu().sqrt()) + 2 * (depths - tip).relu()
    return contours @ weights.T.to(contours) + dome.to(contours)
