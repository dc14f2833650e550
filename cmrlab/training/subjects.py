"""One study, prepared for training a motion network: its scene, its ED mesh, and what is known of its motion."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from cmrlab.data.preprocessing import PAPER_LONG_AXES, Volume, boundary_targets
from cmrlab.data.segmentation import most_likely
from cmrlab.data.study import MYOCARDIUM, VIEWS, Study
from cmrlab.geometry.grid import Grid, transform_points, transform_vectors
from cmrlab.geometry.mesh import Mesh
from cmrlab.tracking.evidence import draw
from cmrlab.tracking.heart import Heart, find_start
from cmrlab.tracking.scene import SCENE_MM, Scene, make_scene, smooth_distances
from cmrlab.tracking.shape import one_hot

MOST_FRAMES = 10
# How many tissue points lie on the wall's surface, on the RV's, inside the wall, and anywhere near the heart.
POINTS = (2500, 1000, 1000, 1500)


def prepare_subject(study: Study, segmenter: str | Path | None = None, align: str = "jumps") -> dict[str, Tensor]:
    """Arrays in the coordinates of the heart's `Scene`. Those whose name starts with "frames." have a row for
    ED, one for end-systole, and more for other frames. With no labels but ED's, the segmenter's are the target.
    """
    heart = find_start(study.views, "ed", study.ed, segmenter, align)
    study = replace(
        study, views={name: replace(c, shifts=heart.scan[name].shifts) for name, c in study.views.items()}
    )
    frames = _chosen_frames(study, heart)
    scene, to_scene = make_scene(heart, frames[1:]), heart.world_to_scene
    meshes = heart.shape.meshes()
    arrays = {
        "has_labels": torch.tensor(frames[1] in study.views["sax"].labels),
        "acquired": scene.acquired,
        "crossing": scene.crossing,
        "vertices": transform_points(to_scene, meshes["myocardium"].vertices),
        "neighbours": meshes["myocardium"].neighbours().int(),
    }
    volumes = {"regions": scene.regions, **{f"images.{name}": volume for name, volume in scene.images.items()}}

    planes, outlines, plane_views = [], [], []
    for view, (classes, grid) in _labels(study, heart, frames).items():
        grid = grid.moved(to_scene)
        if study.truth is None:
            volumes[f"labels.{view}"] = Volume(torch.stack([smooth_distances(c, grid) for c in classes]), grid)
        if view in ("sax", *PAPER_LONG_AXES):
            wall = Volume(classes[:, MYOCARDIUM, None], grid)
            own, by_plane = boundary_targets(wall, study.views[view].acquired, scene.crossing)
            planes += [plane.world_to_voxel for plane in own]
            outlines += [points for by_frame in by_plane for points in by_frame]
            plane_views += [VIEWS.index(view)] * len(own)
    padded = pad_sequence(outlines, batch_first=True, padding_value=torch.nan).unflatten(0, (len(planes), -1))
    arrays.update({"planes": torch.stack(planes), "plane_views": torch.tensor(plane_views)})
    arrays["frames.outlines"] = padded.transpose(0, 1)

    for name, (values, grid) in volumes.items():
        arrays.update({f"frames.{name}": values.half(), f"grid.{name}": grid.voxel_to_world})
    return {**arrays, **_tissue(study, heart, meshes, frames, to_scene)}


def _chosen_frames(study: Study, heart: Heart) -> list[int]:
    """ED, the emptiest frame, and others spread over the cycle; only labelled ones, if there are any."""
    labelled = sorted(set(study.views["sax"].labels) - {heart.ed})
    others = labelled or [frame for frame in range(len(heart.cavity_ml)) if frame != heart.ed]
    emptiest = min(others, key=lambda frame: float(heart.cavity_ml[frame]))
    others.remove(emptiest)
    count = min(len(others), MOST_FRAMES - 2)
    return [heart.ed, emptiest, *[others[(2 * index + 1) * len(others) // (2 * count)] for index in range(count)]]


def _labels(study: Study, heart: Heart, frames: list[int]) -> dict[str, Volume]:
    """Classes (frame, 4, i, j, k) for the short axis, and for each long axis that has labels in all frames."""
    sax, grid = study.views["sax"], heart.shape.grid
    stack = [
        sax.resample(one_hot(sax.labels[frame]), grid)
        if frame in sax.labels
        else one_hot(most_likely(heart.probabilities[frame]))
        for frame in frames
    ]
    labels = {"sax": Volume(torch.stack(stack), grid)}
    for name in heart.long_axes:
        cine = study.views[name].crop(grid.centre, SCENE_MM)
        own = cine.frames_at(sax.phases[frames]).tolist()
        if set(own) <= set(cine.labels):
            classes = [cine.resample(one_hot(cine.labels[frame]), cine.grid) for frame in own]
            labels[name] = Volume(torch.stack(classes), cine.grid)
    return labels


def _tissue(
    study: Study, heart: Heart, meshes: dict[str, Mesh], frames: list[int], to_scene: Tensor
) -> dict[str, Tensor]:
    """Random points at ED and, for a phantom, their true positions and surface normals in each frame."""
    generator, (solids, box) = torch.Generator().manual_seed(0), heart.shape.coarse
    surfaces = [meshes["myocardium"], meshes.get("rv", meshes["lv"])]
    picks = [torch.randint(len(mesh.vertices), (n,), generator=generator) for mesh, n in zip(surfaces, POINTS)]
    centres, below_base = box.points(), heart.shape.base.height(box.points())
    wall = (solids[0] > 0) & (solids[1] < 0) & (below_base > 0)
    around = (solids.amin(dim=0) < 9) & (below_base > -12)
    inside = [draw(centres[mask], box, count, generator) for mask, count in zip((wall, around), POINTS[2:])]
    points = torch.cat([*(mesh.vertices[pick] for mesh, pick in zip(surfaces, picks)), *inside])
    arrays = {"points": transform_points(to_scene, points)}
    if truth := study.truth:
        normals = torch.zeros(len(frames), len(points), 3)
        for row, frame in zip(normals, frames):
            moved = [replace(mesh, vertices=truth.move(mesh.vertices, frame)) for mesh in surfaces]
            row[: sum(POINTS[:2])] = torch.cat([mesh.normals()[pick] for mesh, pick in zip(moved, picks)])
        positions = torch.stack([truth.move(points, frame) for frame in frames])
        arrays["frames.positions"] = transform_points(to_scene, positions)
        arrays["frames.normals"] = transform_vectors(to_scene, normals)
    return arrays


def describe_labels(paths: Sequence[Path]) -> str:
    """Says which labels saved subjects have, so that files which could not be read do not go unnoticed."""
    stacks = long_axes = 0
    for path in paths:
        with safe_open(path, "pt") as file:
            stacks += int(file.get_tensor("has_labels"))
            long_axes += bool({f"frames.labels.{view}" for view in VIEWS[1:]} & set(file.keys()))
    advice = " The segmenter labels other stacks. `cmrlab info SUBJECT` says why any file was left out."
    counts = f"{stacks} have short-axis labels past ED, and {long_axes} have long-axis labels."
    return counts + advice * (min(stacks, long_axes) < len(paths))


def count_frames(path: Path) -> int:
    with safe_open(path, "pt") as file:
        return file.get_slice("frames.regions").get_shape()[0]


def read_pair(path: Path, row: int) -> tuple[Scene, dict[str, Volume], dict[str, Tensor]]:
    """Only ED and one other frame of a saved subject: its scene, its labels' distances and its other arrays."""
    arrays = {}
    with safe_open(path, "pt") as file:
        for name in file.keys():  # noqa: SIM118, as it is no dict
            whole = file.get_tensor(name)  # mapped, so only the rows that are used are read
            arrays[name.removeprefix("frames.")] = whole[[0, row]] if name.startswith("frames.") else whole

    def volume(name: str) -> Volume:
        return Volume(arrays[name], Grid(arrays[name].shape[2:], arrays[f"grid.{name}"]))

    images, labels = (
        {view: volume(f"{kind}.{view}") for view in VIEWS if f"{kind}.{view}" in arrays}
        for kind in ("images", "labels")
    )
    return Scene(images, volume("regions"), arrays["acquired"], arrays["crossing"]), labels, arrays
