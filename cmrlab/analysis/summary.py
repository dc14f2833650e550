"""The numbers that describe a heart's pumping, from a tracking."""

from __future__ import annotations

from typing import Optional

from torch import Tensor

from cmrlab.geometry.mesh import BASE
from cmrlab.tracking.result import Tracking

MUSCLE_G_PER_ML = 1.05


class Summary(dict[str, Optional[float]]):
    """Measures by name. One that the scan cannot support is None, and `reasons` says why."""

    def __init__(self, values: dict[str, float], reasons: dict[str, str]) -> None:
        super().__init__({**values, **dict.fromkeys(reasons)})
        self.reasons = reasons

    def __repr__(self) -> str:
        return "\n".join(
            f"{name:<14}" + (f"   None: {self.reasons[name]}" if value is None else f"{value:7.1f}")
            for name, value in self.items()
        )


def base_descent(tracking: Tracking) -> Tensor:
    """(frame,): how far the wall's basal ring has moved toward the apex since ED, on average, in mm."""
    wall = tracking.ed_surfaces["myocardium"]
    ring = wall.vertices[wall.sides == BASE]
    return tracking.forward.sample(ring).mean(dim=1) @ tracking.base.normal.to(ring)


def summarise(tracking: Tracking) -> Summary:
    """Volumes are those that the meshes enclose, so papillary muscles count as cavity."""
    volumes, values, reasons = tracking.volumes(), {}, dict(tracking.unsupported)
    for surface, prefix in {"lv": "", "rv": "rv_"}.items():
        names = [prefix + name for name in ("edv_ml", "esv_ml", "sv_ml", "ef_percent")]
        if surface in volumes:
            full, empty = volumes[surface][[tracking.ed, tracking.es]].tolist()
            values.update(zip(names, (full, empty, full - empty, 100 * (full - empty) / full)))
        else:
            reasons.update(dict.fromkeys(names, "the ED frame's labels hold no RV"))
        if surface == "lv":
            values["mass_g"] = MUSCLE_G_PER_ML * float(volumes["myocardium"][tracking.ed])
            values["mapse_mm"] = float(base_descent(tracking).max())
    return Summary(values, reasons)
