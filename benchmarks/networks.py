"""The hybrid networks and the shape loss, beside their plain versions in the same run."""

import copy
import math
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import nn

import cmrlab
from benchmarks.common import seconds
from benchmarks.plain import plain_forward, plain_shape_loss
from cmrlab.measures.mesh_losses import shape_loss
from cmrlab.networks.hybrid import PaperNet
from cmrlab.networks.motion import Views
from cmrlab.networks.speed import for_inference, has_fast_bfloat16, use_channels_last
from cmrlab.tracking.heart import find_start
from cmrlab.tracking.inputs import read_scene
from cmrlab.tracking.scene import make_scene
from cmrlab.training.cache import cache_subjects
from cmrlab.training.cohort import phantom_split
from cmrlab.training.objectives import PaperLoss
from cmrlab.training.samples import Batch, make_batch
from cmrlab.workflows.tables import Table

CPU = torch.device("cpu")


def moving_network(batch: Batch) -> PaperNet:
    """An untrained network whose batch norms suit this batch, and whose field is as large as a heart's motion."""
    torch.manual_seed(0)
    network = PaperNet()
    for module in network.modules():
        if isinstance(module, (nn.BatchNorm2d, nn.BatchNorm3d)):
            module.momentum = 1.0
    with torch.no_grad():
        network.head.weight.mul_(5 / network(batch.ed, batch.frames)[-1].norm(dim=1).mean())
    return network.eval()


@torch.no_grad()
def time_inference(table: Table, network: PaperNet, batch: Batch) -> None:
    fast = for_inference(copy.deepcopy(network), CPU)
    difference = (fast(batch.ed, batch.frames)[-1] - plain_forward(network, batch.ed, batch.frames)).norm(dim=1)
    plain, encoded = seconds(lambda: plain_forward(network, batch.ed, batch.frames)), fast.encode_ed(batch.ed)
    add(table, "paper, one pair", plain, seconds(lambda: fast(batch.ed, batch.frames)))
    add(table, "paper, each further frame", plain, seconds(lambda: fast.motion(encoded, batch.frames)))
    table.title += f"; the paper preset's outputs differ by at most {difference.max():.5f} mm"

    study = cmrlab.phantom("dilated", 2000, frames=50)
    views, _ = read_scene(network, make_scene(find_start(study.views, "ed", 0, None), range(1, 50)))
    frames = [Views(*(part[frame, None] for part in views)) for frame in range(50)]
    plain = seconds(lambda: [plain_forward(network, frames[0], frame).sum() for frame in frames], repeats=1)
    # The plain run is timed on the network alone, and ours from the scan to all meshes.
    add(
        table, "compact, 50 frames, beside paper", plain, seconds(lambda: cmrlab.track(study, "mesh-net").surfaces)
    )


def time_training(table: Table, network: PaperNet, batch: Batch) -> None:
    """One step of Adam. Both versions use our loss functions, so this compares the networks alone."""

    def time_steps(model: PaperNet, is_plain: bool) -> float:
        optimizer = torch.optim.Adam(model.train().parameters(), lr=1e-6)

        def step() -> None:
            with torch.autocast("cpu", enabled=not is_plain and has_fast_bfloat16(CPU)):
                fields = (
                    [plain_forward(model, batch.ed, batch.frames)] if is_plain else model(batch.ed, batch.frames)
                )
            optimizer.zero_grad()
            PaperLoss()(fields, batch).backward()
            optimizer.step()

        return seconds(step)

    fast = use_channels_last(copy.deepcopy(network))
    add(table, "paper, one training step", time_steps(copy.deepcopy(network), True), time_steps(fast, False))


def time_shape_loss(table: Table, batch: Batch) -> None:
    """Each subject's ED mesh against its contours at end-systole, forward and backward."""
    totals = [0.0, 0.0]
    for own in batch.targets:
        vertices = own["vertices"].clone().requires_grad_()
        arguments = (vertices, own["planes"], own["outlines"], own["plane_views"], 128 * math.sqrt(2))
        for index, loss in enumerate((plain_shape_loss, shape_loss)):
            totals[index] += seconds(lambda: loss(*arguments).backward(), repeats=15)  # noqa: B023
    add(table, f"shape loss, {len(batch.targets)} hearts of 11 planes in turn", *totals)


def add(table: Table, row: str, plain: float, ours: float) -> None:
    table.add(row, {"Plain": plain, "Ours": ours, "Ratio": plain / ours})


def main() -> None:
    table = Table(f"Seconds on {torch.get_num_threads()} threads")
    with TemporaryDirectory() as cache:
        pairs = [(path, 1) for path in cache_subjects(phantom_split(0, 10, 0).validation, Path(cache))]
        one, all_hearts = (make_batch(PaperNet(), own) for own in (pairs[:1], pairs))
    time_shape_loss(table, all_hearts)
    network = moving_network(one)
    time_inference(table, network, one)
    time_training(table, network, one)
    print(table)


if __name__ == "__main__":
    main()
