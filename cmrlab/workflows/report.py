"""The offline pages: one tracking's report, and a cohort's contact sheet. Jinja escapes what goes in."""

from __future__ import annotations

import threading
from typing import Any

import jinja2

from cmrlab.analysis.quality import REMEDY
from cmrlab.tracking.result import Tracking
from cmrlab.viz.player import snapshot
from cmrlab.viz.style import figure_address

MEASURE_NAMES = {
    "edv_ml": "LV end-diastolic volume (mL)",
    "esv_ml": "LV end-systolic volume (mL)",
    "sv_ml": "LV stroke volume (mL)",
    "ef_percent": "LV ejection fraction (%)",
    "mass_g": "LV mass (g)",
    "mapse_mm": "Descent of the mitral ring, MAPSE (mm)",
    "gcs_percent": "Global circumferential strain (%)",
    "gls_percent": "Global longitudinal strain (%)",
    "grs_percent": "Global radial strain (%)",
    "gcs_rate_per_s": "Peak systolic circumferential strain rate (1/s)",
    "gls_rate_per_s": "Peak systolic longitudinal strain rate (1/s)",
    "grs_rate_per_s": "Peak systolic radial strain rate (1/s)",
    "time_to_peak_ms": "Time to peak shortening (ms)",
    "time_to_peak_sd_ms": "Its spread over the segments (ms)",
    "thickness_mm": "Mean wall thickness at ED (mm)",
    "thickening_percent": "Wall thickening (%)",
    "twist_degrees": "Twist (degrees)",
    "torsion_degrees_per_cm": "Torsion (degrees per cm)",
    "rv_edv_ml": "RV end-diastolic volume (mL)",
    "rv_esv_ml": "RV end-systolic volume (mL)",
    "rv_ef_percent": "RV ejection fraction (%)",
}
_DRAWING = threading.Lock()  # a Dask worker runs subjects in threads, and pyplot's state is global
_PAGES = jinja2.Environment(loader=jinja2.PackageLoader("cmrlab.workflows", "pages"), autoescape=True)


def page(name: str, **values: Any) -> str:
    return _PAGES.get_template(name).render(names=MEASURE_NAMES, **values)


def report_html(tracking: Tracking) -> str:
    with _DRAWING:
        return _report_html(tracking)


def _report_html(tracking: Tracking) -> str:
    has_strain, segments = tracking.strain()["circumferential"] is not None, tracking.segments()
    return page(
        "report.html",
        tracking=tracking,
        summary=tracking.summary(),
        verdict=tracking.quality(),
        remedy=REMEDY,
        player=snapshot(tracking, "circumferential" if has_strain else None),
        viewer=tracking.show().html,
        curves=figure_address(tracking.plot()),
        bullseye=None if segments["radial"] is None else figure_address(tracking.bullseye()),
        no_bullseye=segments.reasons.get("radial"),
    )
