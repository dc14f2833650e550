"""Named ways to train each network."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

from torch import nn

from cmrlab.data.study import VIEWS
from cmrlab.errors import InputError, check_choice
from cmrlab.networks.compact import CompactNet
from cmrlab.networks.hybrid import PaperNet
from cmrlab.networks.segmenter import Segmenter
from cmrlab.networks.unet3d import UNet3d
from cmrlab.training.cohort import PAPER_SPLIT
from cmrlab.training.loop import Recipe
from cmrlab.training.objectives import PaperLoss, TissueLoss

NETWORKS: dict[str, type[nn.Module]] = {
    "compact": CompactNet,
    "paper": PaperNet,
    "unet3d": UNet3d,
    "segmenter": Segmenter,
}
SHIPPED_FILES = {"compact": "mesh-net", "unet3d": "unet3d", "segmenter": "segmenter"}
LOSSES: dict[str, PaperLoss | TissueLoss] = {"tissue": TissueLoss(), "paper": PaperLoss()}
PAPER_GRID = {"lambda_": (100, 300, 500), "beta": (100, 200, 300), "tau": (2, 3)}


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
    views: tuple[str, ...] = VIEWS  # that the hybrid network reads
    start: str | None = None  # weights to fine-tune: a file, or "shipped"
    segmenter: str | None = None  # a file of weights with which to prepare the subjects

    def __post_init__(self) -> None:
        check_choice("network", self.network, NETWORKS)
        if self.start == "shipped":
            check_choice("a network with shipped weights", self.network, SHIPPED_FILES)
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
    "paper": Plan("paper", PaperLoss(), Recipe(1, 1, 1e-4, **_ADAM), PAPER_SPLIT[:2], epochs=300),
}
SEGMENTER_RECIPES = {
    "quick": Recipe(400, 16, 3e-4, 0.05, validate_every=100, mixed_precision="auto"),
    "shipped": Recipe(16_000, 16, 8e-4, 0.05, validate_every=1000, mixed_precision="auto"),
}


def make_plan(recipe: str = "quick", network: str | None = None, **changes: Any) -> Plan:
    """The plan "quick", "shipped" or "paper", with changes to any of its fields or of its `Recipe`'s.

    `loss` may be "tissue" or "paper", `views` a text such as "sax,4ch", and `phantoms` and `subjects` the
    numbers to train on. A change of None is ignored.
    The segmenter's plans fine-tune the shipped weights.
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
    for name in changes:
        check_choice("a change", name, [field.name for field in fields(Plan) + fields(Recipe)])
    if isinstance(changes.get("views"), str):
        changes["views"] = tuple(changes["views"].lower().replace(",", " ").split())
    if isinstance(changes.get("phantoms"), Integral):
        count = int(changes["phantoms"])
        changes.update(phantoms=(count, min(plan.phantoms[1], max(1, count // 5))), phantoms_with_data=count > 0)
    if isinstance(changes.get("subjects"), Integral):
        if (count := int(changes["subjects"])) < 1:
            raise InputError(f"subjects must be above 0; got {count}")
        changes["subjects"] = (count, min(50, max(1, count // 5)))
    if "steps" in changes:
        if "epochs" in changes:
            raise InputError("give steps or epochs, not both")
        changes["epochs"] = None
    own = {name: changes.pop(name) for name in list(changes) if hasattr(plan.recipe, name)}
    return replace(plan, recipe=replace(plan.recipe, **own), **changes)
