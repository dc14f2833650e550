import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates
from torch.nn.utils.rnn import pad_sequence

import cmrlab
from benchmarks.plain import plain_shape_loss
from cmrlab.measures.mesh_losses import laplacian, shape_loss, similarity_loss, smoothness_loss, total_loss
from tests.helpers import RADIUS, ball, oblique_grid

DIAGONAL = 181.0


def naive_hausdorff(points, probabilities, targets):
    to_contour = sum(p * min((x - y).norm() for y in targets) for x, p in zip(points, probabilities))
    to_mesh = 0
    for y in targets:
        terms = [(p * (x - y).norm() + (1 - p) * DIAGONAL + 1e-6) ** -7 for x, p in zip(points, probabilities)]
        to_mesh = to_mesh + (sum(terms) / len(terms)) ** (-1 / 7) / len(targets)
    return to_contour / (sum(probabilities) + 1e-6) + to_mesh


@given(seed=st.integers(0, 1000), dtype=st.sampled_from([torch.float32, torch.float64]))
def test_the_weighted_hausdorff_distance_agrees_with_loops(seed, dtype):
    torch.manual_seed(seed)
    points, targets = 50 + 30 * torch.rand(2, 2, 7, 2).double(), 50 + 30 * torch.rand(2, 2, 5, 2).double()
    probabilities = torch.exp(-3 * torch.rand(2, 2, 7).double() ** 4)
    probabilities[..., 1:][torch.rand(2, 2, 6) < 0.3] = 0  # padding, anywhere
    targets[:, :, 1:][torch.rand(2, 2, 4) < 0.3] = torch.nan
    inputs = points.requires_grad_(), probabilities.requires_grad_()

    naive = []
    for plane in np.ndindex(2, 2):
        kept, contour = probabilities[plane] > 0, targets[plane][~targets[plane][:, 0].isnan()]
        naive.append(naive_hausdorff(points[plane][kept], probabilities[plane][kept], contour))
    ours = cmrlab.weighted_hausdorff(points.to(dtype), probabilities.to(dtype), targets, DIAGONAL).flatten()
    tolerance, weights = 1e-3 if dtype == torch.float32 else 1e-6, torch.arange(1.0, 5)
    np.testing.assert_allclose(ours.detach(), torch.stack(naive).detach(), rtol=tolerance)
    found, expected = (torch.autograd.grad((weights * v).sum(), inputs) for v in (ours, torch.stack(naive)))
    for own, other in zip(found, expected):
        real = probabilities > 0
        np.testing.assert_allclose(own[real], other[real], atol=tolerance * float(other.abs().max()))


def test_a_perfect_match_does_not_overflow():
    points = (100 * torch.rand(50, 2)).round().requires_grad_()
    distance = cmrlab.weighted_hausdorff(points, torch.ones(50), points.detach(), DIAGONAL)
    distance.backward()
    assert 0 <= distance < 0.05 and points.grad.isfinite().all()


def test_empty_planes_give_no_gradient():
    points, targets = torch.rand(2, 4, 2, requires_grad=True), torch.rand(2, 3, 2)
    targets[0] = torch.nan
    distances = cmrlab.weighted_hausdorff(points, torch.tensor([[1.0] * 4, [0.0] * 4]), targets, DIAGONAL)
    distances.sum().backward()
    assert distances.tolist() == [0, DIAGONAL] and not points.grad.any()


def circles(radius):
    """Planes through a ball's middle and beside it, in two views, and where a ball of this radius cuts them."""
    stack = oblique_grid(1, (40, 36, 3), (1.25, 1.25, 2))
    planes = [stack.subgrid((0, 0, k), (40, 36, 1)) for k in (-2, 1, 4)] + [oblique_grid(2, (40, 36, 1), 1.25)]
    outlines = []
    for count, plane in enumerate(planes, 60):
        angles, height = torch.arange(count) * 2 * torch.pi / count, (plane.centre - stack.centre) @ plane.normal
        on_circle = torch.stack([angles.cos(), angles.sin()], dim=1) * (radius**2 - height**2).sqrt() / 1.25
        outlines.append(torch.tensor([19.5, 17.5]) + on_circle)
    matrices = torch.stack([plane.world_to_voxel for plane in planes]).float()
    return matrices, pad_sequence(outlines, True, torch.nan), torch.tensor([0, 0, 0, 1])


def test_the_batched_shape_loss_agrees_with_a_loop_over_subjects_and_planes():
    meshes = [ball(oblique_grid(), radius).vertices.requires_grad_() for radius in (15, 12)]
    planes, outlines, views = (torch.stack([own, own]) for own in circles(13))
    outlines[1, 0] = torch.nan
    valid = pad_sequence([torch.ones(len(own), dtype=torch.bool) for own in meshes], True)
    ours = shape_loss(pad_sequence(meshes, True), planes, outlines, views, DIAGONAL, valid=valid)
    plain = sum(plain_shape_loss(*own, DIAGONAL) for own in zip(meshes, planes, outlines, views)) / 2
    assert torch.isclose(ours, plain, rtol=1e-4)
    for own, other in zip(torch.autograd.grad(ours, meshes), torch.autograd.grad(plain, meshes)):
        np.testing.assert_allclose(own, other, atol=2e-3 * float(other.abs().max()))


def test_the_shape_loss_fits_a_ball_to_its_contours():
    grid = oblique_grid(shape=(40, 40, 40), spacing=1.0)
    directions, scale = ball(grid).vertices - grid.centre, torch.tensor(1.0, requires_grad=True)
    optimizer = torch.optim.Adam([scale], 0.01)
    for _ in range(60):
        optimizer.zero_grad()
        shape_loss(grid.centre + scale * directions, *circles(12), DIAGONAL).backward()
        optimizer.step()
    assert RADIUS * scale.item() == pytest.approx(12, abs=0.5)


def test_without_the_pull_across_only_the_gradient_across_the_planes_changes():
    planes, targets, views = circles(12)
    vertices = ball(oblique_grid(shape=(40, 40, 40), spacing=1.0)).vertices.requires_grad_()
    losses = [
        shape_loss(vertices, planes[:1], targets[:1], views[:1], DIAGONAL, pull_across=own) for own in (1, 0)
    ]
    full, flat = (torch.autograd.grad(loss, vertices)[0] @ planes[0, :3, :3].inverse().float() for loss in losses)
    assert losses[0] == losses[1] and torch.allclose(full[:, :2], flat[:, :2], atol=1e-5)
    assert flat[:, 2].abs().max() < 1e-5 < 1e-2 < full[:, 2].abs().max()


def test_the_laplacian_agrees_with_a_loop_and_ignores_padding(grid):
    mesh = ball(grid, 8)
    vertices, around = mesh.vertices.double().requires_grad_(), [set() for _ in mesh.vertices]
    for face in mesh.faces.tolist():
        for corner in face:
            around[corner] |= set(face) - {corner}
    naive = torch.stack([sum(vertices[i] - vertices[j] for j in own) / len(own) for i, own in enumerate(around)])
    assert torch.allclose(laplacian(vertices, mesh.neighbours()), naive)

    padded = torch.nn.functional.pad(mesh.neighbours(), (0, 2, 0, 5), value=-1)
    ours = smoothness_loss(torch.cat([vertices, torch.ones(5, 3)]).expand(2, -1, -1), padded.expand(2, -1, -1))
    expected = naive.norm(dim=1).mean()
    assert torch.isclose(ours, expected)
    assert torch.allclose(*(torch.autograd.grad(loss, vertices)[0] for loss in (ours, expected)))


def test_image_similarity_pulls_the_frame_back_to_ed(grid):
    ed, frame, field = torch.rand(2, 1, *grid.shape), torch.rand(2, 1, *grid.shape), torch.randn(2, 3, *grid.shape)
    voxels = grid.to_voxel(grid.points() + field.movedim(1, -1)).movedim(-1, 1).numpy()
    pulled = [map_coordinates(frame[n, 0].numpy(), voxels[n], order=1, mode="nearest") for n in range(2)]
    expected = np.mean((ed[:, 0].numpy() - pulled) ** 2)
    assert float(similarity_loss(ed, frame, field, grid)) == pytest.approx(expected, rel=1e-4)

    small = oblique_grid(shape=(4, 3, 2))
    pair, field = torch.rand(2, 1, 4, 3, 2).double(), torch.randn(3, 4, 3, 2).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda field: similarity_loss(*pair, field, small), field)


def test_the_total_weighs_its_terms():
    assert total_loss(*torch.tensor([1.0, 2, 3]), 300, 200) == 1201
