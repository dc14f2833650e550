"""What a tracking says about the heart's pumping: curves, segments, and their summary."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from cmrlab.analysis.measures import Measures, supported
from cmrlab.analysis.strain import Regional, deform_wall, rate, time_to_peak, twist
from cmrlab.geometry.mesh import BASE
from cmrlab.tracking.result import Tracking

MUSCLE_G_PER_ML = 1.05
GLOBAL_STRAINS = {"gcs": "circumferential", "gls": "longitudinal", "grs": "radial"}


class Function:
    """Everything is measured once, on the CPU. With a phantom's `truth`, its motion replaces the tracked one."""

    def __init__(self, tracking: Tracking, truth: Any = None) -> None:
        self.tracking, self.truth, self.sax = tracking, truth, tracking.views["sax"]

    def move(self, points: Tensor) -> Tensor:
        if self.truth is not None:
            return torch.stack([self.truth.move(points, frame) for frame in range(len(self.tracking.field))])
        return self.tracking.forward.move(points.to(self.tracking.field.displacements)).cpu()

    @cached_property
    def regional(self) -> dict[str, Regional]:
        return deform_wall(self.tracking.wall, self.move)

    @cached_property
    def times_ms(self) -> Tensor:
        """Since end-diastole; NaN if the length of the heartbeat is not known."""
        return (self.sax.phases - self.sax.phases[self.tracking.ed]) % 1 * (self.sax.cycle_ms or math.nan)

    @cached_property
    def all_curves(self) -> dict[str, Tensor]:
        tracking, wall = self.tracking, self.tracking.wall
        volumes = {name: volume.cpu() for name, volume in tracking.volumes(self.truth).items()}
        strains = {short: self.regional[name].overall for short, name in GLOBAL_STRAINS.items()}
        ring = wall.mesh.vertices[wall.mesh.sides == BASE]
        return {
            "lv_ml": volumes["lv"],
            "rv_ml": volumes.get("rv", math.nan * volumes["lv"]),
            "myocardium_ml": volumes["myocardium"],
            **{f"{name}_percent": curve for name, curve in strains.items()},
            **{
                f"{name}_rate_per_s": rate(curve, self.sax.phases, self.sax.cycle_ms or math.nan)
                for name, curve in strains.items()
            },
            "thickness_mm": self.regional["thickness"].overall,
            "thickening_percent": self.regional["thickening"].overall,
            "base_descent_mm": (self.move(ring) - ring).mean(dim=1) @ tracking.base.normal,
            **dict(zip(("twist_degrees", "torsion_degrees_per_cm"), twist(wall, self.move))),
        }

    def strain(self) -> Measures:
        return supported(self.regional, self.tracking)

    def curves(self) -> Measures:
        return supported(self.all_curves, self.tracking)

    def segments(self) -> Measures:
        """Thickness is that at end-diastole, and the others are at end-systole."""
        ed, es = self.tracking.ed, self.tracking.es
        values = {name: own.segments[ed if name == "thickness" else es] for name, own in self.regional.items()}
        values["time_to_peak"] = time_to_peak(self.regional["circumferential"].segments, self.times_ms)
        for name in ("circumferential", "longitudinal", "time_to_peak"):  # the cap has no "around" or "along"
            values[name] = torch.cat([values[name][:-1], torch.tensor([math.nan])])
        return supported(values, self.tracking, by_segment=True)

    def summary(self) -> Measures:
        """The volumes are those that the meshes enclose, so papillary muscles count as cavity."""
        curves, ed, es = self.all_curves, self.tracking.ed, self.tracking.es
        systole = (torch.arange(len(self.times_ms)) - ed) % len(self.times_ms) <= (es - ed) % len(self.times_ms)
        (edv, esv), (rv_edv, rv_esv) = (curves[name][[ed, es]] for name in ("lv_ml", "rv_ml"))
        peaks = time_to_peak(self.regional["circumferential"].segments[:, :-1], self.times_ms)
        values = {
            "edv_ml": edv,
            "esv_ml": esv,
            "sv_ml": edv - esv,
            "ef_percent": 100 * (edv - esv) / edv,
            "mass_g": MUSCLE_G_PER_ML * curves["myocardium_ml"][ed],
            "mapse_mm": curves["base_descent_mm"].max(),
            **{f"{name}_percent": curves[f"{name}_percent"][es] for name in GLOBAL_STRAINS},
            "gcs_rate_per_s": curves["gcs_rate_per_s"][systole].min(),
            "gls_rate_per_s": curves["gls_rate_per_s"][systole].min(),
            "grs_rate_per_s": curves["grs_rate_per_s"][systole].max(),
            "time_to_peak_ms": time_to_peak(curves["gcs_percent"][:, None], self.times_ms)[0],
            "time_to_peak_sd_ms": (peaks - peaks.nanmean()).square().nanmean().sqrt(),
            "thickness_mm": curves["thickness_mm"][ed],
            **{
                name: curves[name][es]
                for name in ("thickening_percent", "twist_degrees", "torsion_degrees_per_cm")
            },
            "rv_edv_ml": rv_edv,
            "rv_esv_ml": rv_esv,
            "rv_ef_percent": 100 * (rv_edv - rv_esv) / rv_edv,
        }
        found = supported({name: float(value) for name, value in values.items()}, self.tracking)
        no_peak = {
            name: "the wall hardly shortens" for name, value in found.items() if value and math.isnan(value)
        }
        return Measures(found, {**found.reasons, **no_peak}, found.notes)
