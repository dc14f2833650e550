"""Named ways to train each network."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any, NamedTuple, Union

from torch import nn

from cmrlab.data.alignment import RULES
from cmrlab.data.study import VIEWS
from cmrlab.errors import InputError, check_choice
from cmrlab.networks.compact import CompactNet
from cmrlab.networks.hybrid import PaperNet
from cmrlab.networks.registration import RegistrationNetwork
from cmrlab.networks.segmenter import Segmenter
from cmrlab.networks.unet3d import UNet3d
from cmrlab.networks.vit_vnet import ViTVNet
from cmrlab.networks.voxelmorph import VoxelMorph
from cmrlab.training.cohort import PAPER_SPLIT
from cmrlab.training.loop import Recipe
from cmrlab.training.objectives import InPlaneLoss, PaperLoss, TissueLoss
from cmrlab.training.registration import RegistrationLoss


class Trainable(NamedTuple):
    kind: type[nn.Module]
    method: str  # of `track`, which takes its weights
    shipped: str | None  # the name of its shipped weights
    settings: tuple[str, ...] = ()  # the constructor's arguments

    @property
    def registers(self) -> bool:
        return issubclass(self.kind, RegistrationNetwork)


Loss = Union[PaperLoss, TissueLoss, RegistrationLoss]
NETWORKS = {
    "compact": Trainable(CompactNet, "mesh-net", "mesh-net"),
    "paper": Trainable(PaperNet, "mesh-net", None),
    "unet3d": Trainable(UNet3d, "unet3d", "unet3d"),
    "vit-vnet": Trainable(ViTVNet, "vit-vnet", "vit-vnet"),
    "vit-vnet-paper": Trainable(ViTVNet, "vit-vnet", None, ("paper",)),
    "voxelmorph": Trainable(VoxelMorph, "voxelmorph", "voxelmorph"),
    "segmenter": Trainable(Segmenter, "fit", "segmenter"),
}
MESH_LOSSES: dict[str, Loss] = {"tissue": TissueLoss(), "paper": PaperLoss(), "in-plane": InPlaneLoss()}
REGISTRATION_LOSSES: dict[str, Loss] = {
    "mm": RegistrationLoss(),
    "paper": RegistrationLoss(0.02, in_mm=False, unseen=None),
}
PAPER_GRID = {"lambda_": (100, 300, 500), "beta": (100, 200, 300), "tau": (2, 3)}


@dataclass(frozen=True)
class Plan:
    """All that decides what a run learns, but for the user's own data."""

    network: str  # a key of NETWORKS
    loss: Loss  # the segmenter has its own
    recipe: Recipe
    phantoms: tuple[int, int]  # to train and to validate on, when no data are given
    phantoms_with_data: bool = False  # whether they are also trained on beside given data
    subjects: tuple[int | None, int] = (None, 50)  # the most of the given data to train and to validate on
    epochs: int | None = None  # sets the recipe's steps: an epoch has a pair per subject, or per frame to register
    views: tuple[str, ...] = VIEWS  # that the hybrid network reads
    start: str | None = None  # weights to fine-tune: a file, or "shipped"
    segmenter: str | None = None  # a file of weights with which to prepare the subjects
    align: str = "jumps"  # how their slices are lined up

    def __post_init__(self) -> None:
        check_choice("network", self.network, NETWORKS)
        if self.start == "shipped":
            shipped = [name for name, network in NETWORKS.items() if network.shipped]
            check_choice("a network with shipped weights", self.network, shipped)
        if NETWORKS[self.network].registers != isinstance(self.loss, RegistrationLoss):
            raise InputError(f"the network {self.network!r} cannot be trained with a {type(self.loss).__name__}")
        check_choice("align", self.align, RULES)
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
REGISTRATION_PLANS = {
    "quick": Plan(
        "vit-vnet", RegistrationLoss(), Recipe(300, 1, 2e-3, validate_every=50, **_MUON), (10, 2), subjects=(10, 2)
    ),
    "shipped": Plan("vit-vnet", RegistrationLoss(), Recipe(6000, 2, 1.5e-3, **_MUON), (400, 20)),
    "paper": Plan(
        "vit-vnet-paper",
        REGISTRATION_LOSSES["paper"],
        Recipe(1, 1, 1e-4, **{**_ADAM, "schedule": "halving"}),
        (110, 10),
        epochs=50,
        align="collinear",
    ),
}
SEGMENTER_RECIPES = {
    "quick": Recipe(400, 16, 3e-4, 0.05, validate_every=100, mixed_precision="auto"),
    "shipped": Recipe(16_000, 16, 8e-4, 0.05, validate_every=1000, mixed_precision="auto"),
}


def make_plan(recipe: str = "quick", network: str | None = None, **changes: Any) -> Plan:
    """The plan "quick", "shipped" or "paper", with changes to any of its fields or of its `Recipe`'s.

    `loss` may be "paper"; or "tissue" or "in-plane" for a mesh network, and "mm" for a registration network.
    `views` may be a text such as "sax,4ch", and `phantoms` and `subjects` the numbers to train on. A change of
    None is ignored. The segmenter's plans fine-tune the shipped weights.
    """
    check_choice("recipe", recipe, PLANS)
    network = network or PLANS[recipe].network
    check_choice("network", network, NETWORKS)
    plans, losses = (
        (REGISTRATION_PLANS, REGISTRATION_LOSSES) if NETWORKS[network].registers else (PLANS, MESH_LOSSES)
    )
    plan = replace(plans[recipe], network=network)
    if plan.network == "segmenter":
        check_choice("the segmenter's recipe", recipe, SEGMENTER_RECIPES)
        plan = replace(plan, recipe=SEGMENTER_RECIPES[recipe], phantoms_with_data=False, start="shipped")

    changes = {name: value for name, value in changes.items() if value is not None}
    if isinstance(changes.get("loss"), str):
        check_choice("loss", changes["loss"], losses)
        changes["loss"] = losses[changes["loss"]]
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
