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
        self.reasons = dict(reasons)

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
    """The LV's volumes are those that its meshes enclose, so papillary muscles count as cavity."""
    edv, esv = (float(tracking.surfaces["lv"][frame].volume_ml()) for frame in (tracking.ed, tracking.es))
    values = {
        "edv_ml": edv,
        "esv_ml": esv,
        "sv_ml": edv - esv,
        "ef_percent": 100 * (edv - esv) / edv,
        "mass_g": MUSCLE_G_PER_ML * float(tracking.ed_surfaces["myocardium"].volume_ml()),
        "mapse_mm": float(base_descent(tracking).max()),
    }
    return Summary(values, tracking.unsupported)
