"""One subject, from its scan to its folder of results. Work that is already done is not repeated."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cmrlab.data.alignment import RULES
from cmrlab.data.folders import files_below
from cmrlab.data.load import load
from cmrlab.data.study import Study
from cmrlab.errors import InputError, check_choice
from cmrlab.files import checksum
from cmrlab.tracking.baselines import check_installed
from cmrlab.tracking.result import Tracking
from cmrlab.tracking.track import LABEL_USES, METHODS, Weights, describe_run, track
from cmrlab.viz.movies import check_ending
from cmrlab.workflows.export import ED_LABELS, MOVIE, WRITTEN, check_export, edited_labels, export, read_summary
from cmrlab.workflows.subjects import Subject


class PrivateError(InputError):
    """Its message may name files, and so the patient. `public` does not, and may go into a table."""

    def __init__(self, message: str, public: str = "") -> None:
        super().__init__(message)
        self.public = public


@dataclass(frozen=True)
class Settings:
    """`track`'s arguments, and what to write."""

    method: str = "fit"
    labels: str = "ed"
    align: str = "jumps"
    device: str | None = None
    weights: Weights = None
    movie: str | None = None  # "png", "gif" or "mp4"
    overwrite: bool = False  # whether to replace the results of another scan

    def describe(self) -> dict[str, Any]:
        """What decides the results. It also refuses bad settings, before any scan is read."""
        for name, choices in {"method": METHODS, "labels": LABEL_USES, "align": RULES}.items():
            check_choice(name, getattr(self, name), choices)
        check_installed(self.method)
        if self.movie:
            check_ending(f".{self.movie}")
        return describe_run(self.method, self.labels, self.align, self.weights)


def process(subject: Subject, folder: Path, settings: Settings) -> dict[str, Any]:
    """Track a subject into `folder` unless that is up to date, and return what its `summary.json` holds."""
    if subject.fault:
        raise InputError(subject.fault)
    if subject.label_file and settings.labels == "none":
        raise InputError("a file of labels was given, but labels='none' would ignore it")
    try:
        if folder.resolve().is_relative_to(subject.path.resolve()):
            raise InputError(f"{folder} lies in the scan's folder; give another folder for the results")
        check_export(folder, overwrite=True)
        summary = read_summary(folder)
    except InputError as error:
        raise PrivateError(str(error), "its folder of results cannot be written") from error
    overruled = subject.label_file or settings.overwrite or settings.labels == "none"
    if ED_LABELS in edited_labels(folder) and subject.ed in (None, summary["ed"]) and not overruled:
        subject = replace(subject, label_file=folder / ED_LABELS, ed=summary["ed"])

    run = _fingerprint(subject, settings.describe())
    if summary.get("run") == run and not settings.overwrite and all((folder / name).exists() for name in WRITTEN):
        return summary
    study = _load(subject)
    scan = checksum(study.views["sax"].images.numpy().tobytes())
    if summary and summary.get("scan") != scan and not settings.overwrite:
        raise InputError("the folder holds results that are not this scan's; give a new one, or overwrite them")
    options = {name: getattr(settings, name) for name in ("method", "labels", "align", "device", "weights")}
    return export(track(study, ed=subject.ed, **options), folder, True, subject.label_file, run=run, scan=scan)


def add_movie(folder: Path, settings: Settings) -> None:
    """Render an export's movie, if one is wanted and not yet there."""
    if settings.movie and not (movie := folder / f"{MOVIE}.{settings.movie}").exists():
        tracking = Tracking.load(folder)
        tracking.render(movie, tracking.strain()["circumferential"] and "circumferential")


def _fingerprint(subject: Subject, settings: dict[str, Any]) -> str:
    """Changes with the settings, the overrides, or any file of the scan or its labels."""
    try:
        files = [file for path in (subject.path, subject.label_file) if path for file in sorted(files_below(path))]
    except InputError as error:
        raise PrivateError(str(error), "the scan's files could not be listed") from error
    stamps = [(file.name, (status := file.stat()).st_size, status.st_mtime_ns) for file in files]
    return checksum([settings, subject.ed, sorted(subject.views.items()), bool(subject.label_file), stamps])


def _load(subject: Subject) -> Study:
    labels: Any = subject.label_file
    try:
        return load(
            subject.path, subject.views, labels if labels is None or subject.ed is None else {subject.ed: labels}
        )
    except (InputError, OSError) as error:
        cause = "the scan or its labels could not be read" if subject.path.exists() else "its path does not exist"
        raise PrivateError(str(error), cause) from error
