"""Measures by name, with the reason for each one that a scan cannot support."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from cmrlab.errors import InputError, check_choice
from cmrlab.tracking.result import Tracking

FEWEST_FRAMES = 10  # for anything that depends on timing
# The mean share of the phantoms' twist that each method recovers, in %, from `benchmarks/function.py`.
TWIST_RECOVERED = {"fit": 73, "mesh-net": 94, "unet3d": 96, "vit-vnet": 15, "voxelmorph": 14, "demons": 43}
BLIND_TO_DESCENT = ("demons", "ffd", "ffd-paper", "vit-vnet", "voxelmorph")
DESCENT_NOTE = "This method finds little of the base's descent, so MAPSE, GLS and ejection fraction are too small."
ORIENTATION_NOTE = "The file does not say which wall is anterior, so that was told from the shape of the RV."

# Each measure's name holds one of these words if it depends on more than the LV's outline.
ALONG_THE_AXIS = ("mapse", "descent", "gls", "longitudinal")
IN_TIME = ("rate", "time_to_peak")
TURNING = ("twist", "torsion")


class Measures(dict[str, Any]):
    """A value that the scan cannot support is None, and `reasons` says why. `notes` qualify the others."""

    def __init__(self, values: dict[str, Any], reasons: dict[str, str], notes: list[str]) -> None:
        super().__init__({**values, **dict.fromkeys(reasons)})
        self.reasons, self.notes = reasons, notes

    def require(self, name: str) -> Any:
        """The value, or an InputError with the reason that there is none."""
        check_choice("the measure", name, self)
        if name in self.reasons:
            raise InputError(f"this scan supports no {name}: {self.reasons[name]}")
        return self[name]

    def _describe(self, name: str) -> str:
        value = self[name]
        if isinstance(value, Tensor):
            known = value[value.isfinite()]
            return f"{len(value)} values" + (f", {known.min():.1f} to {known.max():.1f}" if len(known) else "")
        return f"{value:7.{1 + (abs(value) < 3)}f}" if isinstance(value, float) else repr(value)

    def __repr__(self) -> str:
        width = max(map(len, self)) + 1
        lines = [
            f"{name:<{width}}"
            + (f"   None: {self.reasons[name]}" if name in self.reasons else self._describe(name))
            for name in self
        ]
        return "\n".join([*lines, *self.notes])


def supported(values: dict[str, Any], tracking: Tracking, by_segment: bool = False) -> Measures:
    """The values, with None for those that the tracking's scan cannot support."""
    reasons = {name: why for name in values if (why := _objection(name, tracking, by_segment))}
    shows_twist = any(word in name for word in TURNING for name in values.keys() - reasons.keys())
    is_guessed = tracking.wall.axes.oriented_by == "anatomy" and len(reasons) < len(values)
    notes = [f"Cine images show little twist. {twist_recovered(tracking.method)}."] * shows_twist
    notes += [DESCENT_NOTE] * (tracking.method in BLIND_TO_DESCENT) + [ORIENTATION_NOTE] * is_guessed
    return Measures(values, reasons, notes)


def twist_recovered(method: str) -> str:
    if method not in TWIST_RECOVERED:
        return "How much this method recovers is unmeasured"
    return f"On phantoms this method recovers {TWIST_RECOVERED[method]} % of it"


def _objection(name: str, tracking: Tracking, by_segment: bool) -> str | None:
    def names(*words: str) -> bool:
        return any(word in name for word in words)

    if "edv_ml" in tracking.unsupported:
        return tracking.unsupported["edv_ml"]
    if "rv" not in tracking.ed_surfaces and (by_segment or names("rv_", "time_to_peak", *TURNING)):
        return "no RV was labelled" + ", so the walls cannot be named" * (not names("rv_"))
    if names(*IN_TIME, *TURNING) and len(tracking.field) < FEWEST_FRAMES:
        return f"it needs at least {FEWEST_FRAMES} frames; the scan has {len(tracking.field)}"
    if names(*IN_TIME) and tracking.views["sax"].cycle_ms is None:
        return "the files do not give the length of the heartbeat"
    return tracking.unsupported.get("mapse_mm") if names(*ALONG_THE_AXIS) else None
