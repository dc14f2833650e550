"""The one training loop, for every network."""

from __future__ import annotations

import copy
import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from accelerate.utils import send_to_device
from torch import Tensor, nn
from tqdm.auto import trange

from cmrlab.errors import InputError
from cmrlab.networks.checkpoints import save_weights


@dataclass(frozen=True)
class Recipe:
    """How long and how fast to train: AdamW, with a short warm-up and then a cosine decay."""

    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.0
    validate_every: int = 500  # checkpoints are written at the same steps
    mixed_precision: str = "no"  # or "bf16" or "fp16"
    seed: int = 0

    def rate_at(self, step: int) -> float:
        warm_up = min(1, (step + 1) / (0.02 * self.steps))
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / self.steps)) / 2


@dataclass(frozen=True)
class Task:
    """What a network learns from, and what it is judged by."""

    make_batch: Callable[[int, np.random.Generator], Any]  # size, randomness -> tensors, nested at will
    loss: Callable[[nn.Module, Any], Tensor]
    score: Callable[[nn.Module], float]  # on validation data; higher is better


def train(network: nn.Module, task: Task, recipe: Recipe, folder: str | Path) -> list[dict[str, float]]:
    """Train `network` in place, and return its history: step, mean loss and score at each validation.

    `folder` receives `best.safetensors`, `last.safetensors`, `history.json` and `resume.pt`. Calling
    again with the same folder resumes exactly, as each step's randomness depends only on its number.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    AcceleratorState._reset_state()  # or the first run in a notebook would fix the precision of all later ones
    accelerator = Accelerator(mixed_precision=recipe.mixed_precision)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=recipe.weight_decay)
    # `prepare` marks what it wraps, and passes over it the next time. A shallow copy shares the weights.
    model, optimizer = accelerator.prepare(copy.copy(network), optimizer)

    history: list[dict[str, float]] = []
    if (folder / "resume.pt").exists():
        state = torch.load(folder / "resume.pt", map_location="cpu", weights_only=True)
        if state["recipe"] != asdict(recipe):
            raise InputError(f"{folder} holds a run of another recipe, {state['recipe']}; give a new folder")
        network.load_state_dict(state["network"])
        optimizer.load_state_dict(state["optimizer"])
        history = state["history"]

    start, losses = int(history[-1]["step"]) if history else 0, []
    hidden = not accelerator.is_main_process
    progress = trange(start, recipe.steps, initial=start, total=recipe.steps, desc="training", disable=hidden)
    for step in progress:
        rng = np.random.default_rng([recipe.seed, step, accelerator.process_index])
        torch.manual_seed(int(rng.integers(2**62)))
        for group in optimizer.param_groups:
            group["lr"] = recipe.rate_at(step)

        batch = send_to_device(task.make_batch(recipe.batch_size, rng), accelerator.device)
        loss = task.loss(model.train(), batch)
        losses.append(loss.item())
        if not math.isfinite(losses[-1]):
            raise FloatingPointError(
                f"the loss is {losses[-1]} at step {step}; {folder} keeps the last checkpoint"
            )
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

        if ((step + 1) % recipe.validate_every == 0 or step + 1 == recipe.steps) and not hidden:
            with torch.no_grad():
                score = task.score(network.eval())
            history.append({"step": step + 1, "loss": sum(losses) / len(losses), "score": score})
            progress.set_postfix(history[-1])
            losses = []
            _checkpoint(folder, network, optimizer, recipe, history)

    network.eval()
    return history


def _checkpoint(
    folder: Path, network: nn.Module, optimizer: Any, recipe: Recipe, history: list[dict[str, float]]
) -> None:
    save_weights(network, folder / "last.safetensors")
    if history[-1]["score"] >= max(entry["score"] for entry in history):
        save_weights(network, folder / "best.safetensors")
    (folder / "history.json").write_text(json.dumps(history, indent=1), encoding="utf-8")
    state = {"network": network.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save({**state, "recipe": asdict(recipe), "history": history}, folder / "resume.partial")
    (folder / "resume.partial").replace(folder / "resume.pt")
