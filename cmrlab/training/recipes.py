"""Named ways to train each network, from the data's folders to a run's folder."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from cmrlab.data.study import VIEWS
from cmrlab.errors import InputError, check_choice
from cmrlab.networks.checkpoints import SHIPPED, load_weights
from cmrlab.networks.compact import CompactNet
from cmrlab.networks.hybrid import PaperNet
from cmrlab.networks.motion import MotionNetwork
from cmrlab.networks.segmenter import Segmenter
from cmrlab.networks.unet3d import UNet3d
from cmrlab.training.cohort import PAPER_SPLIT, Split, cache_subjects, folder_split, phantom_split
from cmrlab.training.loop import History, Recipe, Task, start_accelerator, train
from cmrlab.training.motion import motion_task
from cmrlab.training.objectives import PaperLoss, TissueLoss
from cmrlab.training.segmentation import cached_segmentation_task, prepare_stacks
from cmrlab.training.subjects import prepare_subject

NETWORKS: dict[str, type[nn.Module]] = {
    "compact": CompactNet,
    "paper": PaperNet,
    "unet3d": UNet3d,
    "segmenter": Segmenter,
}
SHIPPED_FILES = {"compact": "mesh-net", "unet3d": "unet3d", "segmenter": "segmenter"}
LOSSES: dict[str, PaperLoss | TissueLoss] = {"tissue": TissueLoss(), "paper": PaperLoss()}
PAPER_GRID = {"lambda_": (100, 300, 500), "beta": (100, 200, 300), "tau": (2, 3)}
PHANTOM_SHARE = 0.6  # of the samples, when a cohort has both phantoms and real scans


@dataclass(frozen=True)
class Plan:
    """All that decides what a run learns, but for the user's own data."""

    network: str  # a key of NETWORKS
    loss: PaperLoss | TissueLoss  # the segmenter has its own
    recipe: Recipe
    phantoms: tuple[int, int]  # to train and to validate on, when no data are given
    phantoms_with_data: bool = False  # whether they are also trained on beside given data
    subjects: tuple[int | None, int] = (None, 50)  # the most of the given data to train and to validate on
    epochs: int | None = None  # sets the recipe's steps: an epoch draws as many pairs as there are subjects
    augment: bool = True
    views: tuple[str, ...] = VIEWS  # that the hybrid network reads
    start: str | None = None  # weights to fine-tune: a file, or "shipped"

    def __post_init__(self) -> None:
        check_choice("network", self.network, NETWORKS)
        for view in self.views:
            check_choice("a view's name", view, VIEWS)
        if self.epochs is not None and self.epochs < 1:
            raise InputError(f"epochs must be above 0; got {self.epochs}")
        if "sax" not in self.views:
            raise InputError(f"the views must include 'sax'; got {list(self.views)}")


_MUON: dict[str, Any] = {"weight_decay": 0.02, "mixed_precision": "auto", "optimizer": "muon"}
_ADAM: dict[str, Any] = {"mixed_precision": "auto", "schedule": "constant", "largest_gradient": math.inf}
PLANS = {
    "quick": Plan(
        "compact", TissueLoss(), Recipe(300, 2, 2e-3, validate_every=50, **_MUON), (10, 2), subjects=(10, 2)
    ),
    "shipped": Plan("compact", TissueLoss(), Recipe(9000, 4, 2e-3, **_MUON), (400, 20), phantoms_with_data=True),
    "paper": Plan("paper", PaperLoss(), Recipe(1, 1, 1e-4, **_ADAM), PAPER_SPLIT[:2], epochs=300, augment=False),
}
SEGMENTER_RECIPES = {
    "quick": Recipe(400, 16, 3e-4, 0.05, validate_every=100, mixed_precision="auto"),
    "shipped": Recipe(16_000, 16, 8e-4, 0.05, validate_every=1000, mixed_precision="auto"),
}


def make_plan(recipe: str = "quick", network: str | None = None, **changes: Any) -> Plan:
    """The plan "quick", "shipped" or "paper", with changes to any of its fields or of its `Recipe`'s.

    `loss` may be "tissue" or "paper", and `phantoms` and `subjects` the numbers to train on. A change of None is
    ignored. The segmenter's plans fine-tune the shipped weights.
    """
    check_choice("recipe", recipe, PLANS)
    plan = replace(PLANS[recipe], network=network or PLANS[recipe].network)
    if plan.network == "segmenter":
        check_choice("the segmenter's recipe", recipe, SEGMENTER_RECIPES)
        plan = replace(plan, recipe=SEGMENTER_RECIPES[recipe], phantoms_with_data=False, start="shipped")

    changes = {name: value for name, value in changes.items() if value is not None}
    if isinstance(changes.get("loss"), str):
        check_choice("loss", changes["loss"], LOSSES)
        changes["loss"] = LOSSES[changes["loss"]]
    if isinstance(count := changes.get("phantoms"), int):
        changes.update(phantoms=(count, min(plan.phantoms[1], max(1, count // 5))), phantoms_with_data=count > 0)
    if isinstance(count := changes.get("subjects"), int):
        if count < 1:
            raise InputError(f"subjects must be above 0; got {count}")
        changes["subjects"] = (count, min(50, max(1, count // 5)))
    if "steps" in changes:
        if "epochs" in changes:
            raise InputError("give steps or epochs, not both")
        changes["epochs"] = None
    own = {name: changes.pop(name) for name in list(changes) if hasattr(plan.recipe, name)}
    return replace(plan, recipe=replace(plan.recipe, **own), **changes)


def train_plan(
    plan: Plan, folder: str | Path, data: Sequence[str | Path] = (), cache: str | Path | None = None
) -> History:
    """Train by a plan into `folder`, or resume there, and return the history.

    `data` are folders that each hold one folder for each subject. Prepared subjects are kept in `cache`, by
    default `folder`/cache, and read as they are needed. `folder`/split.json names the subjects of each part.
    """
    folder, data = Path(folder).expanduser(), [data] if isinstance(data, (str, Path)) else data
    network, splits = _network(plan), _splits(plan, data)
    cache = Path(cache).expanduser() if cache else folder / "cache"
    for path, own in itertools.product(data, (folder, cache)):
        if own.resolve().is_relative_to(Path(path).expanduser().resolve()):
            raise InputError(f"{own} lies in {path}, where it would be taken for a subject; give another folder")

    accelerator = start_accelerator()
    prepare = prepare_stacks if isinstance(network, Segmenter) else prepare_subject
    if accelerator.num_processes > 1:  # each prepares its share, and then finds the others' in the cache
        sources = [source for _, split in splits for source in split.train + split.validation]
        with suppress(InputError):
            cache_subjects(sources[accelerator.process_index :: accelerator.num_processes], cache, prepare)
        accelerator.wait_for_everyone()
    groups = [(share, cache_subjects(split.train, cache, prepare)) for share, split in splits]
    validation = [path for _, split in splits for path in cache_subjects(split.validation, cache, prepare)]

    recipe, subjects = plan.recipe, sum(len(paths) for _, paths in groups)
    if plan.epochs is not None:
        per_epoch = math.ceil(subjects / (recipe.batch_size * accelerator.num_processes))
        recipe = replace(recipe, steps=plan.epochs * per_epoch, validate_every=per_epoch)

    task: Task
    if isinstance(network, MotionNetwork):
        task = motion_task(network, groups, validation, plan.loss, plan.augment)
    else:
        task = cached_segmentation_task(groups, validation)
    if accelerator.is_main_process and not (folder / "best.safetensors").exists():
        names = {part: [s.name for _, split in splits for s in getattr(split, part)] for part in Split._fields}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "split.json").write_text(json.dumps(names, indent=1), encoding="utf-8")
    return train(network, task, recipe, folder)


def _splits(plan: Plan, data: Sequence[str | Path]) -> list[tuple[float, Split]]:
    """The phantoms and the real scans, if there are any, each with its share of the samples."""
    splits = []
    if plan.phantoms[0] > 0 and (plan.phantoms_with_data or not data):
        splits.append((PHANTOM_SHARE, phantom_split(*plan.phantoms, PAPER_SPLIT[2])))
    if data:
        parts = zip(*(folder_split(path, plan.recipe.seed) for path in data))
        real = Split(*([source for own in part for source in own] for part in parts))
        used = real._replace(train=real.train[: plan.subjects[0]], validation=real.validation[: plan.subjects[1]])
        splits.append((1 - PHANTOM_SHARE, used))
    if not splits:
        raise InputError("there is nothing to train on: give data, or some phantoms")
    return splits


def _network(plan: Plan) -> nn.Module:
    kind = NETWORKS[plan.network]
    if plan.start == "shipped":
        check_choice("a network with shipped weights", plan.network, SHIPPED_FILES)
    if plan.start:
        shipped = plan.start == "shipped"
        network = load_weights(
            kind, SHIPPED / f"{SHIPPED_FILES[plan.network]}.safetensors" if shipped else plan.start
        )
    else:
        torch.manual_seed(plan.recipe.seed)
        network = kind()
    if isinstance(network, (CompactNet, PaperNet)):
        network.settings["views"] = [view for view in network.settings["views"] if view in plan.views]
    return network


def grid_search(
    plan: Plan, folder: str | Path, data: Sequence[str | Path] = (), cache: str | Path | None = None
) -> dict[str, float]:
    """Train with each of the paper's 18 settings of lambda, beta and tau, each in its own folder in `folder`.

    Returns each folder's name with its best validation score, the best first.
    """
    if not isinstance(plan.loss, PaperLoss) or plan.network == "segmenter":
        raise InputError("the grid search varies the paper's loss; choose that loss, and a motion network")
    scores, folder = {}, Path(folder).expanduser()
    for values in itertools.product(*PAPER_GRID.values()):
        name = "lambda{}-beta{}-tau{}".format(*values)
        weights: dict[str, Any] = dict(zip(PAPER_GRID, values))
        history = train_plan(
            replace(plan, loss=replace(plan.loss, **weights)), folder / name, data, cache or folder / "cache"
        )
        scores[name] = max(entry["score"] for entry in history)
    return dict(sorted(scores.items(), key=lambda item: -item[1]))
