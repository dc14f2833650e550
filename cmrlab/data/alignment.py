"""Lining up slices that were acquired in different breath-holds.

No pixel is changed. The shifts go into `Cine.shifts`, so every result still maps back to the files' voxels.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from cmrlab.data.crossings import crossing_offsets, plane_axes
from cmrlab.data.segmentation import enclosed_share, find_heart, load_segmenter
from cmrlab.data.study import LV, MYOCARDIUM, Cine, Study
from cmrlab.errors import check_choice
from cmrlab.geometry.filters import linear_weights
from cmrlab.geometry.grid import Grid

RULES = ("jumps", "collinear", "none")
# How far a real LV's axis strays from the stack's: a tilt in mm per mm, and a bend of some mm over some length.
TILT, BEND_MM, BEND_LENGTH_MM = 0.08, 1.5, 30.0
CENTRE_ERROR_MM = 0.3  # of a slice that shows a closed ring of wall
ROUNDS = 3  # moving a slice changes where the long axes cross it, so they are matched again


def align_slices(study: Study, rule: str = "jumps", weights: str | Path | None = None) -> Study:
    """The study with its breath-hold shifts estimated, in each view's `shifts`.

    rule: "jumps" removes only what a smooth heart and the long axes cannot explain. "collinear" stacks the LV's
        centres on one line, as in Upendra et al. (2023), which also straightens a tilted or curved heart.
    weights: a file of your own segmenter's.
    """
    check_choice("rule", rule, RULES)
    sax, frame = study.views["sax"], study.ed or 0
    labels, grid = find_heart(load_segmenter(weights, sax.images.device), sax, frame)
    return replace(study, views=line_up(study.views, labels, grid, frame, rule))


def line_up(views: dict[str, Cine], labels: Tensor, grid: Grid, frame: int, rule: str) -> dict[str, Cine]:
    """Align views by one frame's labels (i, j, k), on a grid that shares the short axis's slices."""
    sax = views["sax"]
    labels = labels.cpu() * sax.acquired
    if rule == "none":
        return views
    if rule == "collinear":
        return {**views, "sax": _shifted(sax, _collinear_shifts(labels, grid))}
    return _without_jumps(views, labels, grid, frame)


def slice_centres(mask: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """The slices in which a mask (i, j, k) is set, and its centroid (n, 3) in each, in world millimetres."""
    voxels = mask.nonzero()
    slices, which, counts = voxels[:, 2].unique(return_inverse=True, return_counts=True)
    sums = torch.zeros(len(slices), 3).index_add_(0, which, voxels.float())
    return slices, grid.to_world(sums / counts[:, None])


def _shifted(cine: Cine, shifts: Tensor) -> Cine:
    return replace(cine, shifts=cine.shifts + shifts)


def _collinear_shifts(labels: Tensor, grid: Grid) -> Tensor:
    """Each cavity's centre goes to their mean. A slice with no cavity moves with its neighbours."""
    slices, centres = slice_centres(labels == LV, grid)
    shifts = centres.mean(dim=0) - centres
    shifts -= (shifts @ grid.normal)[:, None] * grid.normal
    return linear_weights(slices, torch.arange(grid.shape[2])) @ shifts


def _without_jumps(views: dict[str, Cine], labels: Tensor, grid: Grid, frame: int) -> dict[str, Cine]:
    """Every slice of every view gets a shift within its plane. Each clue is a linear equation in those shifts."""
    sax, count = views["sax"], grid.shape[2]
    long_axes = {name: cine for name, cine in views.items() if abs(cine.grid.normal @ grid.normal) < 0.7}
    axes = [plane_axes(sax.grid, sax.grid), *(plane_axes(cine.grid, sax.grid) for cine in long_axes.values())]
    unknowns = torch.eye(2 * (count + len(long_axes))).unflatten(0, (-1, 2))  # (plane, axis, unknown)

    # The first clue: a slice's centre plus its shift lies on the heart's axis, which is a gentle curve.
    slices, centres = slice_centres(labels >= MYOCARDIUM, grid)
    middle = centres.mean(dim=0)
    scatter = _axis_covariance((centres - middle) @ grid.normal) + _centre_variance(labels)[slices].diag()
    first = [(unknowns[slices, axis], (middle - centres) @ axes[0][axis], scatter) for axis in (0, 1)]

    def moved(shifts: Tensor) -> dict[str, Cine]:
        parts = shifts.split([count, *[1] * len(long_axes)])
        pairs = zip({"sax": sax, **long_axes}.items(), parts, axes)
        return {**views, **{name: _shifted(cine, part @ own) for (name, cine), part, own in pairs}}

    # The second clue: a slice and a long axis show the same tissue along the line where they cross.
    shifts = likeliest_shifts(first, count)
    for _ in range(ROUNDS if long_axes else 0):
        clues, current = list(first), moved(shifts)
        for index, name in enumerate(long_axes, start=1):
            offsets, variances = crossing_offsets(current["sax"], current[name], middle, frame)
            along_line, across_stack = unknowns[count + index - 1]
            apart = (axes[0] @ axes[index][0]) @ unknowns[:count] - along_line
            rows = torch.cat([apart, across_stack[None]])
            clues.append((rows, rows @ shifts.flatten() + offsets, variances.diag()))
        shifts = likeliest_shifts(clues, count)
    return moved(shifts)


def _axis_covariance(depths_mm: Tensor) -> Tensor:
    """How the true centres at these depths vary together: by any offset, a tilt and a bend."""
    bend = BEND_MM**2 * torch.exp(-0.5 * ((depths_mm[:, None] - depths_mm) / BEND_LENGTH_MM) ** 2)
    return 30**2 + TILT**2 * depths_mm.outer(depths_mm) + bend


def _centre_variance(labels: Tensor) -> Tensor:
    """A centre counts for little where the outflow tract opens the ring, or only the apex's tip is cut."""
    gap_in_ring = 1 - enclosed_share(labels == LV, labels == MYOCARDIUM)
    return CENTRE_ERROR_MM**2 + (10 * gap_in_ring) ** 2


def likeliest_shifts(clues: list[tuple[Tensor, Tensor, Tensor]], slices: int) -> Tensor:
    """Solve clues (rows, values, covariance), each saying rows @ shifts = values, for shifts (plane, 2).

    A plane can jump on its own, and a stack, which is the first `slices` planes, can step between two slices.
    This is least squares with a pull toward neither. The pull is learnt from the clues themselves: it is strong
    in a scan that agrees with itself, so that noise moves nothing, and gives way where they insist.
    """
    all_rows, all_values, covariances = zip(*clues)
    planes = all_rows[0].shape[1] // 2
    steps = torch.eye(planes, slices - 1).roll(1, dims=0).cumsum(dim=0)
    steps[:slices] -= steps[:slices].mean(dim=0)
    steps[slices:] = 0
    causes = torch.cat([torch.eye(planes), steps], dim=1).double()
    rows = torch.cat(all_rows).double() @ causes.kron(torch.eye(2))
    weighted = torch.linalg.solve(torch.block_diag(*covariances).double(), rows).T
    information, evidence = weighted @ rows, weighted @ torch.cat(all_values).double()

    variances = torch.cat([torch.full((planes,), 9.0), torch.ones(slices - 1)])
    for _ in range(30):
        uncertainty = (information + (1 / variances).repeat_interleave(2).diag()).inverse()
        sizes = (uncertainty @ evidence).reshape(-1, 2)
        squares = (sizes.square() + uncertainty.diag().reshape(-1, 2)).mean(dim=1)
        # What to expect of a cause: partly its own size, and partly what is typical of its kind.
        variances = torch.cat([kind.lerp(kind.log().mean().exp(), 0.6) for kind in squares.tensor_split([planes])])
    return (causes @ sizes).float()
