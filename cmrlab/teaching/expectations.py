"""What the assignments' tests assert, with messages that point toward the cause."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor

INTERPOLATORS = ("grid_sample", "grid_sampler", "grid_sampler_3d", "map_coordinates", "interpn")
AUTOGRAD = (*INTERPOLATORS, "backward", "grad")  # for answers that must work out a gradient themselves


def by_hand(
    function: Callable[..., Any], *arguments: Any, banned: Collection[str] = (), read_only: bool = False
) -> Any:
    """Call a student's function on copies of the arguments. It fails if it calls cmrlab or a `banned` function.

    The helpers in `cmrlab.teaching` are allowed. Calls are watched as they happen, so an alias is found too.
    With `read_only`, the arguments are tensors that it must not change.
    """
    used = []

    def watch(frame: FrameType, event: str, builtin: Any) -> None:
        if event == "c_call" and builtin.__name__ in banned:
            used.append(builtin.__name__)
        elif event == "call" and (module := _module(frame)) != function.__module__:
            is_library = module.startswith("cmrlab.") and not module.startswith("cmrlab.teaching")
            if frame.f_code.co_name in banned or (is_library and not _module(frame.f_back).startswith("cmrlab")):
                used.append(module if is_library else frame.f_code.co_name)

    copies = [value.clone() if isinstance(value, Tensor) else value for value in arguments]
    before = sys.getprofile()
    sys.setprofile(watch)
    try:
        result = function(*copies)
    finally:
        sys.setprofile(before)
    assert not used, f"Your answer calls {used[0]}, which earns no marks here. Write that step yourself."
    assert result is not None, "Your function gave None. Does it end with `return`?"
    is_intact = not read_only or all(map(torch.equal, copies, arguments))
    assert is_intact, "Your function changed a tensor that it was given. Look for `*=` or `x[...] =`, and clone."
    return result


def _module(frame: FrameType | None) -> str:
    return str(frame.f_globals.get("__name__")) if frame else ""


def as_numbers(value: Any) -> Tensor:
    """A student's tensor, array, list or number as a float32 tensor."""
    if isinstance(value, Tensor):
        return value.detach().cpu().float()
    try:
        return torch.from_numpy(np.array(value, dtype=np.float32, order="C"))
    except (TypeError, ValueError, RuntimeError) as error:
        raise AssertionError(f"Expected a tensor or a number; got {type(value).__name__}.") from error


def expect(
    got: Any, wanted: Any, hint: str, mistakes: Mapping[str, Any] | None = None, tolerance: float = 2e-3
) -> None:
    """Assert that `got` is `wanted`. `mistakes` maps advice to the result that it is for; `hint` is for others."""
    got, wanted = as_numbers(got), as_numbers(wanted)

    def equals(other: Tensor) -> bool:
        return got.shape == other.shape and torch.allclose(got, other, 1e-4, tolerance, equal_nan=True)

    if equals(wanted):
        return
    for advice, result in (mistakes or {}).items():
        assert not equals(as_numbers(result)), advice
    assert got.shape == wanted.shape, f"Expected shape {tuple(wanted.shape)}; got {tuple(got.shape)}. {hint}"
    if got.numel() <= 9:
        raise AssertionError(f"Expected {_listed(wanted)}; got {_listed(got)}. {hint}")
    assert torch.equal(got.isfinite(), wanted.isfinite()), f"NaN or infinity is in the wrong places. {hint}"
    raise AssertionError(f"The result is off by up to {(got - wanted).nan_to_num().abs().max():.3g}. {hint}")


def _listed(values: Tensor) -> str:
    return str(values.double().round(decimals=3).tolist())


def expect_gradients(answer: Callable[..., Any], reference: Callable[..., Tensor], **inputs: Tensor) -> None:
    """Assert that two functions of `inputs` have the same gradient by each of them."""
    advice = "Look for detach, no_grad, item, numpy, torch.tensor(...) or rounding on its way to the result."
    gradients = []
    for function in (answer, reference):
        leaves = [value.clone().requires_grad_() for value in inputs.values()]
        result = function(*leaves)
        assert getattr(result, "requires_grad", False), f"The result has no gradient. {advice}"
        weights = torch.arange(result.numel()).reshape(result.shape).cos()  # unequal, so that errors don't cancel
        gradients.append(torch.autograd.grad((weights * result).sum(), leaves, allow_unused=True))
    for name, got, wanted in zip(inputs, *gradients):
        assert got is not None and got.any(), f"No gradient reaches `{name}`. {advice}"
        assert got.isfinite().all(), f"The gradient by `{name}` is not finite. Is there a root or a power of 0?"
        # Interpolation's slope jumps between voxels, so rounding may change it at a few points.
        wrong = (got - wanted).abs() > 0.01 * wanted.abs().max()
        assert wrong.float().mean() <= 0.01, f"The gradient by `{name}` is wrong or incomplete. {advice}"
