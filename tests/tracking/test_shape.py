import math

import pytest
import torch
import torch.nn.functional as F

import cmrlab
from cmrlab.geometry.distance import signed_distance
from cmrlab.geometry.mesh import BASE, ENDOCARDIUM, EPICARDIUM
from cmrlab.geometry.raster import cut_mask
from cmrlab.tracking.heart import find_shape
from cmrlab.tracking.mitral import mitral_plane
from cmrlab.tracking.shape import HeartShape, one_hot, regions
from tests.helpers import oblique_grid

INNER, OUTER = torch.tensor([25.0, 22, 72]), torch.tensor([34.0, 31, 79])


@pytest.mark.parametrize(("sign", "mirrored"), [(1, False), (-1, True)])
def test_thick_slices_of_a_half_ellipsoid_give_it_back_without_stairs(sign, mirrored):
    grid = oblique_grid(shape=(70, 52, 12), spacing=(1.3, 1.6, 10), mirrored=mirrored)

    def local(points):
        return (points - grid.centre) @ grid.axes * torch.tensor([1, 1, sign]) + torch.tensor([0, 0, 40])

    points = local(grid.points())
    labels = torch.where((points / INNER).norm(dim=-1) < 1, 3, 2 * ((points / OUTER).norm(dim=-1) < 1))
    distances = signed_distance(regions(one_hot(labels * (points[..., 2] > 0))), grid)
    meshes = HeartShape(
        distances, grid, sign, mitral_plane(distances, grid, sign, [], torch.zeros(()))[0]
    ).meshes()

    wall = meshes["myocardium"]
    assert list(meshes) == ["myocardium", "lv"] and all(mesh.is_watertight() for mesh in meshes.values())
    assert 18_000 < len(wall.vertices) < 22_000
    cavity, whole = (2 / 3 * math.pi * float(radii.prod()) / 1000 for radii in (INNER, OUTER))
    assert float(meshes["lv"].volume_ml()) == pytest.approx(cavity, rel=0.03)
    assert float(wall.volume_ml()) == pytest.approx(whole - cavity, rel=0.04)

    vertices, normals = local(wall.vertices), wall.normals() @ grid.axes * torch.tensor([1, 1, sign])
    assert vertices[wall.sides == BASE, 2].abs().max() < 1
    for side, radii, facing in ((ENDOCARDIUM, INNER, -1), (EPICARDIUM, OUTER, 1)):
        on_side = (wall.sides == side) & (vertices[:, 2] > 3)
        gradient = vertices[on_side] / radii**2
        error = ((vertices[on_side] / radii).norm(dim=1) - 1) / gradient.norm(dim=1)
        assert error.abs().mean() < 0.3
        angles = (facing * normals[on_side] * F.normalize(gradient, dim=1)).sum(dim=1).clamp(max=1).acos()
        assert angles.rad2deg().quantile(0.95) < 10  # stairs would be off by tens of degrees


def test_long_axes_place_the_base_at_the_mitral_plane(study, tracking):
    anatomy = study.truth.anatomy
    assert abs(anatomy.below_base(anatomy.to_heart(tracking.base.point))) < 3.5
    assert tracking.base.normal @ anatomy.heart_to_world[:3, 2].float() > 0.98


def test_a_hole_in_the_wall_is_closed(pair):
    sax = pair.views["sax"]
    labels = sax.labels[0].clone()
    centre = int((labels == 3).nonzero()[:, 1].float().mean())
    labels[:, centre - 3 : centre + 3, 5][labels[:, centre - 3 : centre + 3, 5] == 2] = 0
    study = cmrlab.Study.from_arrays(sax.images, sax.grid.voxel_to_world, {0: labels})
    wall = cmrlab.track(study, "none").ed_surfaces["myocardium"]
    assert wall.is_watertight() and len(wall.vertices) - len(wall.faces) // 2 == 2  # a sphere's topology


@pytest.mark.parametrize("apex_sign", [1, -1])
def test_a_scrap_of_cavity_on_the_basal_slice_puts_no_lid_on_the_wall(apex_sign):
    grid = oblique_grid(shape=(64, 60, 9), spacing=(1.5, 1.5, 10))
    offsets = grid.points() - grid.centre
    radii = (offsets - (offsets @ grid.normal)[..., None] * grid.normal).norm(dim=-1)
    cavity = torch.tensor([0, 9, 26, 26, 25, 23, 19, 12, 0][::apex_sign])
    labels = torch.where(radii < cavity, 3, 2 * ((radii < cavity + 8) & (cavity > 0)))
    cine = cmrlab.Cine.from_arrays(torch.zeros(2, *grid.shape), grid.voxel_to_world)
    shape, _ = find_shape(one_hot(labels), grid, {"sax": cine}, 0)
    line = cut_mask(shape.meshes()["myocardium"], grid.subgrid((42, 29.5, -2), (1, 1, 120), (1, 1, 0.1)))
    assert line[0, 0].diff().sum() == 2  # 16 mm from the axis, it enters and leaves the wall only near the apex
