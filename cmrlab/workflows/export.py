"""A folder of results that other programs read: tables, labels, meshes and the report."""

from __future__ import annotations

import json
import re
import shutil
from pathlib import Path
from typing import Any

import torch
from vtkmodules.vtkIOXML import vtkXMLPolyDataWriter

from cmrlab.analysis.axes import SEGMENT_NAMES
from cmrlab.data.nifti import write_volumes
from cmrlab.files import check_folder, checksum, new_folder, read_manifest, write_csv
from cmrlab.tracking.result import Tracking
from cmrlab.tracking.storage import ARRAYS, MANIFEST, write_tracking
from cmrlab.viz.movies import ENDINGS
from cmrlab.viz.thumbnails import tracking_thumbnail
from cmrlab.workflows.report import report_html

FORMAT_VERSION = 1
SUMMARY, REPORT, THUMBNAIL, MOVIE = "summary.json", "report.html", "thumbnail.jpg", "heart"
ED_LABELS = "ed_labels.nii.gz"
EDITABLE = (ED_LABELS, "labels.nii.gz")
WRITTEN = (
    MANIFEST,
    ARRAYS,
    SUMMARY,
    REPORT,
    THUMBNAIL,
    *EDITABLE,
    "ed_image.nii.gz",
    "curves.csv",
    "segments.csv",
    "meshes",
    "meshes.pvd",
)
OWN_FILES = (*WRITTEN, *(MOVIE + ending for ending in ENDINGS))


def read_summary(folder: Path) -> dict[str, Any]:
    """The record of an earlier export, or nothing."""
    return read_manifest(folder / SUMMARY, FORMAT_VERSION, ("files",)) if (folder / SUMMARY).exists() else {}


def edited_labels(folder: Path) -> list[str]:
    """The label files of an earlier export that are no longer as they were written."""
    written = read_summary(folder).get("files", {})
    present = [name for name in written if (folder / name).exists()]
    return [name for name in present if checksum((folder / name).read_bytes()) != written[name]]


def _added(folder: Path) -> list[Path]:
    """What the user has put into an earlier export."""
    if not read_summary(folder):
        return []
    among_meshes = [
        path for path in folder.glob("meshes/*") if not re.fullmatch(r"(myocardium|lv|rv)_\d+\.vtp", path.name)
    ]
    return among_meshes + [path for path in folder.iterdir() if path.name not in OWN_FILES]


def check_export(folder: Path, overwrite: bool) -> None:
    check_folder(folder, overwrite, [*OWN_FILES, *(path.name for path in _added(folder))])


def export(
    tracking: Tracking, folder: str | Path, overwrite: bool = False, label_file: Path | None = None, **record: str
) -> dict[str, Any]:
    """Write everything, whole or not at all, and return what `summary.json` holds, which includes `record`.

    Nothing of the user's is lost. What they added to an earlier export stays, as does the `label_file` that this
    tracking was made from. Other labels that they edited there get a new name.
    """
    folder = Path(folder).expanduser()
    kept = {path: path.relative_to(folder) for path in _added(folder)}
    for name in edited_labels(folder):
        kept[folder / name] = Path(f"edited-{checksum((folder / name).read_bytes())[:6]}-{name}")
    for path in (folder / name for name in EDITABLE):
        if label_file and path.resolve() == label_file.resolve():
            kept[path] = Path(path.name)

    with new_folder(folder, overwrite, [*OWN_FILES, *(path.name for path in kept)]) as scratch:
        write_tracking(tracking, scratch)
        _write_tables(tracking, scratch)
        _write_labels(tracking, scratch)
        _write_meshes(tracking, scratch)
        (scratch / REPORT).write_text(report_html(tracking), encoding="utf-8")
        tracking_thumbnail(tracking).save(scratch / THUMBNAIL, quality=90)
        files = {name: checksum((scratch / name).read_bytes()) for name in EDITABLE}
        summary = {**describe(tracking), "files": files, **record}
        (scratch / SUMMARY).write_text(json.dumps(summary, indent=1), encoding="utf-8")
        for path, place in kept.items():
            (shutil.copytree if path.is_dir() else shutil.copy2)(path, scratch / place)
    return summary


def describe(tracking: Tracking) -> dict[str, Any]:
    measures, verdict = tracking.summary(), tracking.quality()
    checks = {check.name: {"value": check.value, "limit": check.limit} for check in verdict.checks}
    return {
        **measures,
        "reasons": measures.reasons,
        "notes": measures.notes,
        "quality": {
            "passed": verdict.passed,
            "verdict": verdict.headline,
            "severity": verdict.severity,
            "checks": checks,
        },
        "ed": tracking.ed,
        "es": tracking.es,
        "views": list(tracking.views),
        "settings": tracking.settings,
        "format_version": FORMAT_VERSION,
    }


def _write_tables(tracking: Tracking, folder: Path) -> None:
    """A measure that the scan cannot support has an empty column."""
    frames = {"frame": range(len(tracking.field)), "phase": tracking.views["sax"].phases}
    units = {"thickness": "mm", "time_to_peak": "ms"}
    segments = {f"{name}_{units.get(name, 'percent')}": values for name, values in tracking.segments().items()}
    for name, columns in {
        "curves.csv": {**frames, "ms_since_ed": tracking.function.times_ms, **tracking.curves()},
        "segments.csv": {"segment": range(1, 18), "name": SEGMENT_NAMES, **segments},
    }.items():
        lists: list[Any] = [c.tolist() if isinstance(c, torch.Tensor) else c for c in columns.values()]
        rows = [[column and column[row] for column in lists] for row in range(len(lists[0]))]
        write_csv(folder / name, list(columns), rows)


def _write_labels(tracking: Tracking, folder: Path) -> None:
    """On the scan's own voxels. The ED image, black beyond the crop, is there to edit the ED labels on."""
    sax, grid = tracking.views["sax"], tracking.scan_grid
    labels = torch.stack([tracking.segmentation(frame) for frame in range(len(tracking.field))])
    image = sax.images.new_zeros(grid.shape)
    image[tracking.window] = sax.images[tracking.ed]
    for name, volumes in {"labels": labels, "ed_labels": labels[tracking.ed], "ed_image": image}.items():
        write_volumes(volumes, grid, sax, folder / f"{name}.nii.gz")


def _write_meshes(tracking: Tracking, folder: Path) -> None:
    """A file for each surface and frame, and the index that ParaView opens."""
    (folder / "meshes").mkdir()
    over_wall = {name: regional.vertices for name, regional in tracking.strain().items() if regional}
    entries, writer = [], vtkXMLPolyDataWriter()  # pyvista's own save compresses with zlib, which is slow
    writer.SetCompressorTypeToLZ4()
    writer.EncodeAppendedDataOff()
    for part, name in enumerate(tracking.surfaces):
        for frame in range(len(tracking.field)):
            mesh, file = tracking.to_pyvista(frame, name), f"meshes/{name}_{frame:03d}.vtp"
            if name == "myocardium":
                mesh.point_data.update({measure: values[frame].numpy() for measure, values in over_wall.items()})
                if tracking.wall.axes.oriented_by:
                    mesh.point_data["segment"] = tracking.wall.segments.byte().numpy()
            writer.SetInputData(mesh)
            writer.SetFileName(str(folder / file))
            if not writer.Write():
                raise OSError(f"cannot write {file}; is the disk full?")
            entries.append(f'<DataSet timestep="{frame}" part="{part}" name="{name}" file="{file}"/>')
    index = ['<VTKFile type="Collection" version="0.1">', "<Collection>", *entries, "</Collection>", "</VTKFile>"]
    (folder / "meshes.pvd").write_text("\n".join(index), encoding="utf-8")
