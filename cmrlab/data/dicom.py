"""The images in a folder of DICOM files: where and when each was taken."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from cmrlab.data.dicom_file import DicomFile, Header, read_file
from cmrlab.data.folders import files_below
from cmrlab.data.limits import MOST_VOXELS, check_limit, check_shape
from cmrlab.errors import InputError

LPS_TO_RAS = np.array([-1, -1, 1])
GEOMETRY = {"ImagePositionPatient": 3, "ImageOrientationPatient": 6, "PixelSpacing": 2}  # with their lengths
NOT_MAGNITUDE = {"P", "PHASE", "VELOCITY", "REAL", "IMAGINARY"}


@dataclass(frozen=True, eq=False)
class Plane:
    """Where an image's pixels lie, in RAS+ millimetres."""

    origin: np.ndarray  # (3,): the centre of the first pixel
    steps: np.ndarray  # (2, 3): from one column to the next (i), and from one row to the next (j)
    shape: tuple[int, int]  # (i, j)

    def is_parallel(self, other: Plane) -> bool:
        """Whether the two have the same pixel size and orientation, to the rounding seen within one series."""
        return bool(np.abs(self.steps - other.steps).max() < 0.01)

    def coincides(self, other: Plane) -> bool:
        return (
            np.abs(self.origin - other.origin).max() < 0.5
            and self.shape == other.shape
            and self.is_parallel(other)
        )


@dataclass(frozen=True, eq=False)
class Image:
    """A file's picture, or one frame of a multi-frame file."""

    file: DicomFile
    frame: int
    header: Header
    plane: Plane
    instance: int  # counts the images of a series
    time_ms: float  # since the R wave; 0 if unknown

    @property
    def echo_ms(self) -> float:
        return self.header.get("EffectiveEchoTime") or self.header.get("EchoTime", 0.0)

    @property
    def series(self) -> str:
        return str(self.header.get("SeriesNumber", "?"))

    def pixels(self) -> np.ndarray:
        """(j, i), rescaled."""
        pixels = self.file.pixels(self.frame)
        slope, intercept = self.header.get("RescaleSlope") or 1, self.header.get("RescaleIntercept", 0)
        if self.header.get("PhotometricInterpretation") == "MONOCHROME1":  # the lowest value is white
            pixels = ~pixels if pixels.dtype.kind == "i" else (2 ** self.header["BitsStored"] - 1) - pixels
        return pixels if (slope, intercept) == (1, 0) else pixels.astype(np.float32) * slope + intercept


def read_images(folder: Path, passed_over: Counter[str]) -> list[Image]:
    """The magnitude images below a folder, from their headers. `passed_over` counts other files, by reason."""
    images = []
    known: dict[Any, Header] = {}
    for path in tqdm(files_below(folder), desc="reading DICOM", delay=1.5, leave=False):
        file = read_file(path, known)
        if file is None and path.suffix.lower() in (".dcm", ".ima"):
            raise InputError(f"{path} is truncated or is not DICOM; export it again, or remove it")
        if file is None or not file.headers:
            passed_over["with no picture" if file else "not in DICOM format"] += 1
            continue
        reasons = [_why_unusable(header, len(file.headers)) for header in file.headers]
        images += [_image(file, frame) for frame, reason in enumerate(reasons) if not reason]
        passed_over.update(dict.fromkeys(filter(None, reasons), 1))
    _check_one_visit([image.header for image in images], folder)
    return images


def _why_unusable(header: Header, described: int) -> str | None:
    if not header.keys() >= GEOMETRY.keys() or header.get("NumberOfFrames", 1) > described:
        return "with no position in the patient"
    kinds = header.get("FrameType") or header.get("ImageType", ())
    kinds = {*([kinds] if isinstance(kinds, str) else kinds), header.get("ComplexImageComponent")}
    if header.get("SamplesPerPixel", 1) != 1 or kinds & NOT_MAGNITUDE:
        return "of colour or phase images"
    if header.get("InversionTimes") or header.get("InversionTime", 0) > 0:
        return "of inversion-recovery images"
    if header.get("BurnedInAnnotation") == "YES":
        return "with text burned into the picture, which can name the patient"
    return None


def _image(file: DicomFile, frame: int) -> Image:
    header = file.headers[frame]
    for keyword, count in GEOMETRY.items():
        if not isinstance(header[keyword], tuple) or len(header[keyword]) != count:
            raise InputError(f"{file.path} is damaged: {keyword} must have {count} values; export it again")
    shape = (header["Columns"], header["Rows"])
    check_shape(file.path, (1, *shape))
    check_limit(file.path, len(file.headers) * shape[0] * shape[1], MOST_VOXELS, "voxels")
    plane = _plane(tuple(header[keyword] for keyword in GEOMETRY), shape)
    if plane is None:
        raise InputError(f"{file.path} is damaged: its orientation and spacing give no plane; export it again")
    place = header.get("TemporalPositionIndex", frame) if len(file.headers) > 1 else 0
    instance = header.get("InstanceNumber", 0) * len(file.headers) + place
    return Image(file, frame, header, plane, instance, trigger_ms(header) or 0.0)


def trigger_ms(header: Header) -> float | None:
    return header.get("TriggerTime", header.get("NominalCardiacTriggerDelayTime"))


@lru_cache  # the frames of a slice share their plane
def _plane(geometry: tuple[Any, ...], shape: tuple[int, int]) -> Plane | None:
    position, orientation, (between_rows, between_columns) = geometry
    steps = np.reshape(orientation, (2, 3)) * LPS_TO_RAS * [[between_columns], [between_rows]]
    is_sound = np.isfinite([*position, *steps.flat]).all() and np.cross(*steps).any()
    return Plane(np.array(position) * LPS_TO_RAS, steps, shape) if is_sound else None


def _check_one_visit(headers: list[Header], folder: Path) -> None:
    patients = {(header.get("PatientID"), header.get("PatientName")) for header in headers}
    studies = {header.get("StudyInstanceUID", header.get("FrameOfReferenceUID")) for header in headers}
    for what, count in {"patients": len(patients), "studies": len(studies)}.items():
        if count > 1:
            raise InputError(f"{folder} holds {count} {what}, which are never merged; give the folder of one")
