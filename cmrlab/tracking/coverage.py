"""Which measures a scan cannot support, because it does not show enough of the heart."""

import math

from cmrlab.data.study import LV
from cmrlab.tracking.heart import Heart

MEASURES = ("edv_ml", "esv_ml", "sv_ml", "ef_percent", "mass_g", "mapse_mm")


def unsupported_measures(heart: Heart) -> dict[str, str]:
    """{measure: reason}. The limits leave room for every ACDC patient, whose stacks are cut close."""
    shape, has_long_axes = heart.shape, bool(heart.long_axes)
    pixel_mm2, gap = float(shape.grid.spacing[:2].prod()), float(shape.grid.spacing[2])
    # The cavity's area on each slice, from base to apex.
    at_ed = ((shape.distances[0] < 0).sum(dim=(0, 1)) * pixel_mm2).tolist()[:: shape.apex_sign]
    at_es = heart.probabilities[heart.cavity_ml.argmin(), LV].sum(dim=(0, 1)).tolist()[:: shape.apex_sign]
    length, width = gap * sum(area > 0 for area in at_ed), 2 * math.sqrt(max(at_ed) / math.pi)
    base_stays_out = at_es[0] > 0.3 * max(at_es)

    lacks_apex = at_ed[-1] > 0.55 * max(at_ed)
    lacks_base = base_stays_out and (length < 0.85 * width or (has_long_axes and not heart.base_is_seen))
    if lacks_apex or lacks_base:  # which end it is cannot be told, once the taper is cut away
        return dict.fromkeys(MEASURES, "the short-axis stack covers only part of the LV")
    if has_long_axes:
        return {}
    # Without a long axis, the base's descent shows only in when the wall leaves each slice.
    if len(heart.probabilities) < 10 or gap > 12.5:
        return {"mapse_mm": "it needs a long-axis view, or 10 frames of slices at most 12 mm apart"}
    if base_stays_out:
        return {"mapse_mm": "the base never comes into the short-axis stack, and there is no long-axis view"}
    return {}
