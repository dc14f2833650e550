"""Carrying out a plan: from the data's folders to a run's folder."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator

from cmrlab.errors import InputError
from cmrlab.files import checksum
from cmrlab.networks.checkpoints import SHIPPED, load_weights
from cmrlab.networks.compact import CompactNet
from cmrlab.networks.hybrid import PaperNet
from cmrlab.networks.motion import MotionNetwork
from cmrlab.networks.segmenter import Segmenter
from cmrlab.training.cache import cache_subjects, cohort_checksum
from cmrlab.training.cohort import PAPER_SPLIT, Source, Split, folder_split, phantom_split, used_subjects
from cmrlab.training.loop import History, Watcher, start_accelerator, train
from cmrlab.training.motion import motion_task
from cmrlab.training.objectives import PaperLoss
from cmrlab.training.recipes import NETWORKS, PAPER_GRID, Plan
from cmrlab.training.registration import RegistrationLoss, count_pairs, prepare_frames, registration_task
from cmrlab.training.segmentation import cached_segmentation_task, prepare_stacks
from cmrlab.training.subjects import describe_labels, prepare_subject

PHANTOM_SHARE = 0.6  # of the samples, when a cohort has both phantoms and real scans


def train_plan(
    plan: Plan,
    folder: str | Path,
    data: Sequence[str | Path] = (),
    cache: str | Path | None = None,
    watch: Watcher | None = None,
) -> History:
    """Train by a plan into `folder`, or resume there, and return the history.

    `data` are folders that each hold one folder for each subject. Prepared subjects are kept in `cache`, by
    default `folder`/cache, and read as they are needed. `folder`/split.json names the subjects of each part.
    `watch` is called with the history after each checkpoint.
    """
    folder, data = Path(folder).expanduser(), [data] if isinstance(data, (str, Path)) else data
    cache = Path(cache).expanduser() if cache else folder / "cache"
    for path, own in itertools.product(data, (folder, cache)):
        if own.resolve().is_relative_to(Path(path).expanduser().resolve()):
            raise InputError(f"{own} lies in {path}, where it would be taken for a subject; give another folder")
    network, splits, accelerator = _network(plan), _splits(plan, data), start_accelerator()

    groups, validation = [], []
    for kind, split in splits.items():
        validation += _prepared(split.validation, "validation", plan, cache, accelerator)
        paths = _prepared(split.train, "training", plan, cache, accelerator)
        groups.append((PHANTOM_SHARE if kind == "phantoms" else 1 - PHANTOM_SHARE, paths))
        has_choice = kind == "scans" and isinstance(network, MotionNetwork)
        accelerator.print(
            f"Training on {len(paths)} {kind}." + (f" {describe_labels(paths)}" if has_choice else "")
        )

    recipe = plan.recipe
    if plan.epochs is not None:
        registers = NETWORKS[plan.network].registers
        pairs = sum(count_pairs(path) if registers else 1 for _, paths in groups for path in paths)
        per_epoch = math.ceil(pairs / (recipe.batch_size * accelerator.num_processes))
        recipe = replace(recipe, steps=plan.epochs * per_epoch, validate_every=per_epoch)
    if isinstance(plan.loss, RegistrationLoss):
        task = registration_task(network, groups, validation, plan.loss)
    elif isinstance(network, MotionNetwork):
        task = motion_task(network, groups, validation, plan.loss)
    else:
        task = cached_segmentation_task(groups, validation)
    settings = {"cohort": cohort_checksum([*groups, (0, validation)]), "start": Path(plan.start or "random").name}

    if accelerator.is_main_process and not (folder / "best.safetensors").exists():
        names = {part: [s.name for own in splits.values() for s in getattr(own, part)] for part in Split._fields}
        names["earlier"] = sorted(used_subjects(plan.start) | used_subjects(plan.segmenter))
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "split.json").write_text(json.dumps(names, indent=1), encoding="utf-8")
    return train(network, replace(task, settings={**task.settings, **settings}), recipe, folder, watch)


def _network(plan: Plan) -> Any:
    torch.manual_seed(plan.recipe.seed)
    kind, _, shipped, settings = NETWORKS[plan.network]
    start = SHIPPED / f"{shipped}.safetensors" if plan.start == "shipped" else plan.start
    network = kind(*settings) if start is None else load_weights(kind, start)
    if isinstance(network, (CompactNet, PaperNet)):
        network.settings["views"] = [view for view in network.settings["views"] if view in plan.views]
    if plan.segmenter:
        load_weights(Segmenter, plan.segmenter)  # a wrong file is refused now, and not once for every subject
    return network


def _splits(plan: Plan, data: Sequence[str | Path]) -> dict[str, Split]:
    splits = {}
    if plan.phantoms[0] > 0 and (plan.phantoms_with_data or not data):
        splits["phantoms"] = phantom_split(*plan.phantoms, PAPER_SPLIT[2])
    if data:
        parts = zip(*(folder_split(path, plan.recipe.seed) for path in data))
        train, validation, test = ([source for own in part for source in own] for part in parts)
        splits["scans"] = Split(train[: plan.subjects[0]], validation[: plan.subjects[1]], test)
    if not splits:
        raise InputError("there is nothing to train on: give data, or some phantoms")
    return splits


def _prepared(sources: list[Source], part: str, plan: Plan, cache: Path, accelerator: Accelerator) -> list[Path]:
    way: dict[str, Any] = {"prepare": prepare_stacks, "variant": "segmenter"}
    if plan.network != "segmenter":
        registers = NETWORKS[plan.network].registers
        way["prepare"] = partial(
            prepare_frames if registers else prepare_subject, segmenter=plan.segmenter, align=plan.align
        )
        variant = checksum(Path(plan.segmenter).expanduser().read_bytes()) if plan.segmenter else "motion"
        way["variant"] = variant + " frames" * registers + f" {plan.align}" * (plan.align != "jumps")
    if accelerator.num_processes > 1:  # each prepares its share, and then finds the others' in the cache
        cache_subjects(sources[accelerator.process_index :: accelerator.num_processes], cache, **way)
        accelerator.wait_for_everyone()
    if paths := cache_subjects(sources, cache, **way):
        return paths
    raise InputError(f"no {part} subject can be used; mend or remove {', '.join(s.name for s in sources[:3])}")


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
