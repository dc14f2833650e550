"""The one training loop, for every network."""

from __future__ import annotations

import copy
import json
import math
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from accelerate.utils import patch_environment, send_to_device
from torch import Tensor, nn
from tqdm.auto import trange

from cmrlab.errors import InputError, check_choice
from cmrlab.networks.checkpoints import save_weights
from cmrlab.networks.speed import has_fast_bfloat16, use_channels_last
from cmrlab.training.muon import Muon

FORMAT_VERSION = 1
OPTIMIZERS = {"adamw": torch.optim.AdamW, "muon": Muon}
History = list[dict[str, float]]
Watcher = Callable[[History], object]


@dataclass(frozen=True)
class Recipe:
    """How long and how fast to train."""

    steps: int
    batch_size: int  # for each process
    learning_rate: float
    weight_decay: float = 0.0
    validate_every: int = 500  # checkpoints are written at the same steps
    mixed_precision: str = "no"  # "bf16", "fp16", or "auto" for bf16 where the hardware makes it faster
    seed: int = 0
    schedule: str = "cosine"  # a short warm-up and a cosine decay; "constant"; or "halving" after each fifth
    optimizer: str = "adamw"  # which without weight decay is Adam; or "muon"
    largest_gradient: float = 1.0  # a longer gradient is cut to this length

    def __post_init__(self) -> None:
        check_choice("mixed_precision", self.mixed_precision, ("no", "bf16", "fp16", "auto"))
        check_choice("schedule", self.schedule, ("cosine", "constant", "halving"))
        check_choice("optimizer", self.optimizer, OPTIMIZERS)
        for name in ("steps", "batch_size", "learning_rate", "validate_every"):
            if not getattr(self, name) > 0:
                raise InputError(f"{name} must be above 0; got {getattr(self, name)}")
        if self.seed < 0:
            raise InputError(f"seed must be a whole number from 0 up; got {self.seed}")

    def rate_at(self, step: int) -> float:
        if self.schedule == "constant":
            return self.learning_rate
        if self.schedule == "halving":
            return self.learning_rate / 2 ** (5 * step // self.steps)
        warm_up = min(1, (step + 1) / (0.02 * self.steps))
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / self.steps)) / 2


@dataclass(frozen=True)
class Task:
    """What a network learns from, and what it is judged by."""

    make_batch: Callable[[int, np.random.Generator], Any]  # size, randomness -> tensors, nested at will
    loss: Callable[[nn.Module, Any], Tensor]
    score: Callable[[nn.Module], float]  # on validation data; higher is better
    settings: dict[str, str] = field(default_factory=dict)  # a run resumes only if these are the same


def start_accelerator(mixed_precision: str = "no") -> Accelerator:
    """On CUDA if there is one, and otherwise on the CPU. Under `torchrun` it joins the other processes."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if mixed_precision == "auto":
        mixed_precision = "bf16" if has_fast_bfloat16(device) else "no"
    AcceleratorState._reset_state()  # or the first run in a notebook would fix the precision of all later ones
    # Left to choose a CPU for each process, accelerate calls a function that torch 2.0 lacks.
    with patch_environment(**({"accelerate_torch_device": "cpu"} if device.type == "cpu" else {})):
        return Accelerator(mixed_precision=mixed_precision, cpu=device.type == "cpu")


def train(
    network: nn.Module, task: Task, recipe: Recipe, folder: str | Path, watch: Watcher | None = None
) -> History:
    """Train `network` in place, and return its history: step, mean loss and score at each validation.

    `folder` receives `best.safetensors`, `last.safetensors`, `history.json` and `resume.pt`. Calling
    again with the same folder resumes exactly, as each step's randomness depends only on its number.
    `watch` is called with the history after each checkpoint.
    """
    folder = Path(folder).expanduser()
    if (folder / "best.safetensors").exists() and not any(folder.glob("resume.*")):
        raise InputError(f"{folder} holds weights, and no resume.pt to go on from; give a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    accelerator = start_accelerator(recipe.mixed_precision)
    optimizer = OPTIMIZERS[recipe.optimizer](
        use_channels_last(network).parameters(), weight_decay=recipe.weight_decay
    )
    # `prepare` marks what it wraps, and passes over it the next time. A shallow copy shares the weights.
    model, optimizer = accelerator.prepare(copy.copy(network), optimizer)
    parts = {"network": network, "optimizer": optimizer, "scaler": accelerator.scaler}
    parts = {name: part for name, part in parts.items() if part is not None}
    settings = {"network": f"{type(network).__name__} {network.settings}", **task.settings}
    settings["number of processes"] = str(accelerator.num_processes)

    history = _resume(folder, parts, recipe, settings) if (folder / "resume.pt").exists() else []
    start, losses = int(history[-1]["step"]) if history else 0, []
    leads = accelerator.is_main_process
    hidden: dict[str, Any] = {} if leads else {"disable": True}
    progress = trange(start, recipe.steps, initial=start, total=recipe.steps, desc="training", **hidden)
    for step in progress:
        rng = np.random.default_rng([recipe.seed, step, accelerator.process_index])
        torch.manual_seed(int(rng.integers(2**62)))
        for group in optimizer.param_groups:
            group["lr"] = recipe.rate_at(step)

        batch = send_to_device(task.make_batch(recipe.batch_size, rng), accelerator.device)
        loss = task.loss(model.train(), batch)
        losses.append(float(accelerator.reduce(loss.detach(), "mean")))
        if not math.isfinite(losses[-1]):
            raise _diverged(f"the loss is {losses[-1]} at step {step}", network, folder)
        accelerator.backward(loss)
        length = float(accelerator.clip_grad_norm_(model.parameters(), recipe.largest_gradient))
        if not math.isfinite(length) and accelerator.scaler is None:  # fp16's scaler skips such steps itself
            raise _diverged(f"the gradient is {length} at step {step}", network, folder)
        optimizer.step()
        optimizer.zero_grad()

        if (step + 1) % recipe.validate_every == 0 or step + 1 == recipe.steps:
            with torch.no_grad():
                score = task.score(network.eval())
            if not math.isfinite(score):
                raise _diverged(f"the validation score is {score} at step {step}", network, folder)
            history.append({"step": step + 1, "loss": sum(losses) / len(losses), "score": score})
            progress.set_postfix(history[-1])
            losses = []
            if leads:
                _checkpoint(folder, parts, recipe, settings, history)
            if leads and watch:
                watch(history)

    accelerator.wait_for_everyone()
    network.eval()
    return history


def _diverged(symptom: str, network: nn.Module, folder: Path) -> FloatingPointError:
    name, largest = max(
        (
            (name, float(weights.detach().abs().nan_to_num(math.inf).max()))
            for name, weights in network.named_parameters()
        ),
        key=lambda pair: pair[1],
    )
    cause = (
        f"the weights {name} have grown to {largest:.3g}, so lower the learning rate"
        if largest > 100
        else "the weights are sound, so the cause is in this step's data or in the loss"
    )
    kept = f"{folder} keeps the last good checkpoint" if (folder / "resume.pt").exists() else "nothing was saved"
    return FloatingPointError(f"{symptom}: {cause}; {kept}")


def _resume(folder: Path, parts: dict[str, Any], recipe: Recipe, settings: dict[str, str]) -> History:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "TypedStorage is deprecated")  # torch 2.0 warns about its own loader
        state = torch.load(folder / "resume.pt", map_location="cpu", weights_only=True)
    if state.get("format_version", 1) > FORMAT_VERSION:
        raise InputError(f"{folder} was trained by a newer cmrlab; upgrade to resume it")
    if Recipe(**state["recipe"]) != recipe:
        raise InputError(f"{folder} holds a run of another recipe, {state['recipe']}; give a new folder")
    for name, before in state.get("settings", {}).items():
        if before != settings.get(name):
            raise InputError(f"{folder} holds a run with another {name}, {before}; give a new folder")
    for name in parts.keys() & state.keys():
        parts[name].load_state_dict(state[name])
    return list(state["history"])


def _checkpoint(
    folder: Path, parts: dict[str, Any], recipe: Recipe, settings: dict[str, str], history: History
) -> None:
    """The state is written first and takes its name last, so a kill at any point leaves a run that resumes."""
    state = {"format_version": FORMAT_VERSION, "recipe": asdict(recipe), "settings": settings, "history": history}
    torch.save({**state, **{name: part.state_dict() for name, part in parts.items()}}, folder / "resume.partial")
    save_weights(parts["network"], folder / "last.safetensors")
    if history[-1]["score"] >= max(entry["score"] for entry in history):
        save_weights(parts["network"], folder / "best.safetensors")
    (folder / "history.json").write_text(json.dumps(history, indent=1), encoding="utf-8")
    (folder / "resume.partial").replace(folder / "resume.pt")
