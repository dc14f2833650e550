"""Learn and explore 3D heart motion in cine cardiac MRI.

>>> import cmrlab
>>> tracking = cmrlab.track(cmrlab.phantom("normal"))  # doctest: +SKIP
>>> tracking.play()  # doctest: +SKIP
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each name is imported at its first use, so that `import cmrlab` does not wait for torch.
_HOMES = {
    "InputError": "errors",
    "Grid": "geometry.grid",
    "MotionField": "geometry.field",
    "Mesh": "geometry.mesh",
    "Cine": "data.study",
    "Study": "data.study",
    "load": "data.load",
    "segment": "data.segmentation",
    "align_slices": "data.alignment",
    "phantom": "simulation.phantom",
    "track": "tracking.track",
    "attention": "tracking.attention",
    "Tracking": "tracking.result",
    "sample_at_vertices": "geometry.vertices",
    "soft_rasterize": "geometry.raster",
    "weighted_hausdorff": "measures.hausdorff",
    "train": "training.loop",
    "make_plan": "training.recipes",
    "train_plan": "training.runs",
    "track_cohort": "workflows.cohort",
    "evaluate": "workflows.evaluation",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cmrlab' has no attribute {name!r}")
    return getattr(import_module(f"cmrlab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
