"""A tracking on disk: `tracking.json` for what is small, and `tracking.safetensors` for the arrays."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from cmrlab import __version__
from cmrlab.data.preprocessing import Volume
from cmrlab.data.study import Cine
from cmrlab.errors import InputError
from cmrlab.files import new_folder, read_manifest
from cmrlab.geometry.field import MotionField
from cmrlab.geometry.grid import Grid
from cmrlab.geometry.mesh import Mesh
from cmrlab.tracking.result import Tracking
from cmrlab.tracking.shape import Plane

FORMAT_VERSION = 1
MANIFEST, ARRAYS = "tracking.json", "tracking.safetensors"


def save_tracking(tracking: Tracking, folder: str | Path, overwrite: bool) -> None:
    with new_folder(folder, overwrite, (MANIFEST, ARRAYS)) as scratch:
        write_tracking(tracking, scratch)


def write_tracking(tracking: Tracking, folder: Path) -> None:
    arrays = {"displacements": tracking.field.displacements}
    for name, mesh in tracking.ed_surfaces.items():
        arrays.update({f"{name}.{part}": array for part, array in vars(mesh).items() if array is not None})
    arrays.update({f"{name}.images": cine.images for name, cine in tracking.views.items()})
    manifest = {
        "format_version": FORMAT_VERSION,
        "cmrlab_version": __version__,
        "method": tracking.method,
        "ed": tracking.ed,
        "es": tracking.es,
        "surfaces": list(tracking.ed_surfaces),
        "field": {"direction": tracking.field.direction, "grid": _describe(tracking.field.grid)},
        "views": {name: {"grid": _describe(c.grid), "details": c.details()} for name, c in tracking.views.items()},
        "scan_grid": _describe(tracking.scan_grid),
        "base": {"point": tracking.base.point.tolist(), "normal": tracking.base.normal.tolist()},
        "unsupported": tracking.unsupported,
        "settings": tracking.settings,
    }
    if tracking.segmented:
        arrays["segmented"], manifest["segmented_grid"] = (
            tracking.segmented.values,
            _describe(tracking.segmented.grid),
        )
    (folder / ARRAYS).write_bytes(save({name: array.cpu().contiguous() for name, array in arrays.items()}))
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")


def load_tracking(folder: str | Path) -> Tracking:
    folder = Path(folder).expanduser()
    manifest = read_manifest(folder / MANIFEST, FORMAT_VERSION)
    try:
        arrays = load((folder / ARRAYS).read_bytes())  # a mapped file could not be overwritten on Windows
        surfaces = {
            name: Mesh(arrays[f"{name}.vertices"], arrays[f"{name}.faces"], arrays.get(f"{name}.sides"))
            for name in manifest["surfaces"]
        }
        views = {
            name: Cine.from_arrays(arrays[f"{name}.images"], view["grid"]["voxel_to_world"], **view["details"])
            for name, view in manifest["views"].items()
        }
        field = manifest["field"]
        return Tracking(
            manifest["method"],
            manifest["ed"],
            manifest["es"],
            surfaces,
            MotionField(arrays["displacements"], Grid(**field["grid"]), field["direction"]),
            views,
            Grid(**manifest["scan_grid"]),
            Plane(torch.tensor(manifest["base"]["point"]), torch.tensor(manifest["base"]["normal"])),
            manifest["unsupported"],
            Volume(arrays["segmented"], Grid(**manifest["segmented_grid"])) if "segmented" in arrays else None,
            manifest.get("settings"),
        )
    except (OSError, SafetensorError, KeyError) as error:
        raise InputError(f"the tracking in {folder} is incomplete or damaged: {error}") from error


def _describe(grid: Grid) -> dict[str, Any]:
    return {"shape": grid.shape, "voxel_to_world": grid.voxel_to_world.tolist()}
