"""Reading a folder of DICOM files into slices that each hold one cardiac cycle."""

from __future__ import annotations

import glob
import struct
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.errors import BytesLengthException, InvalidDicomError
from tqdm.auto import tqdm

from cmrlab.errors import InputError

MR_IMAGE = "1.2.840.10008.5.1.4.1.1.4"
FEWEST_FRAMES = 5
LPS_TO_RAS = np.array([-1, -1, 1])


@dataclass(frozen=True, eq=False)
class Image:
    """One file: where and when its picture was taken. Vectors are RAS+."""

    path: Path
    dataset: pydicom.Dataset
    origin: np.ndarray  # (3,) mm: the centre of the first pixel
    steps: np.ndarray  # (2, 3) mm: from one column to the next (i), and from one row to the next (j)
    shape: tuple[int, int]
    series: tuple[str, str]  # UID and number
    instance: float
    time_ms: float | None

    def is_parallel(self, other: Image) -> bool:
        """Whether the two have the same pixel size and orientation, to the rounding seen within one series."""
        return bool(np.abs(self.steps - other.steps).max() < 0.01)

    def pixels(self) -> np.ndarray:
        """(i, j), rescaled."""
        try:
            pixels = self.dataset.pixel_array.T.astype(np.float32)
        except (ValueError, RuntimeError, NotImplementedError, AttributeError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"{self.path} is truncated, or its pixels cannot be decoded: {cause}") from error
        return pixels * number(self.dataset, "RescaleSlope", 1) + number(self.dataset, "RescaleIntercept", 0)


def number(dataset: pydicom.Dataset, keyword: str, default: Any = None) -> Any:
    value = dataset.get(keyword)
    return default if value is None or value == "" else float(value)


def read_slices(folder: Path, left_out: list[str]) -> list[list[Image]]:
    """Every cine slice below a folder, as its images in time order. Later acquisitions come later."""
    found = glob.glob(f"{glob.escape(str(folder))}/**", recursive=True)  # noqa: PTH207, as rglob skips linked folders
    paths = [path for path in sorted(map(Path, found)) if path.is_file()]
    passed_over: Counter[str] = Counter()
    by_series = defaultdict(list)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom")  # it warns of each invalid UID, and quotes it
        for path in tqdm(paths, desc="reading DICOM", delay=1.5, leave=False):
            image = _read_image(path)
            if isinstance(image, str):
                passed_over[image] += 1
            else:
                by_series[image.series].append(image)
        images = [image for series in by_series.values() for image in series]
        for what, keywords in {"patients": ["PatientID", "PatientName"], "studies": ["StudyInstanceUID"]}.items():
            count = len({tuple(str(image.dataset.get(keyword, "")) for keyword in keywords) for image in images})
            if count > 1:
                raise InputError(f"{folder} holds {count} {what}, which are never merged; give the folder of one")

        slices = []
        for series in sorted(by_series.values(), key=lambda images: number(images[0].dataset, "SeriesNumber", 0)):
            for cycle in [cycle for plane in _by_plane(series) for cycle in _cycles(plane)]:
                if reason := _why_no_cine(cycle):
                    passed_over[f"of series {series[0].series[1]}, {reason}"] += len(cycle)
                else:
                    slices.append(cycle)
    left_out += [f"{count} file{'s' * (count > 1)} {reason}" for reason, count in passed_over.items()]
    return slices


def _why_no_cine(cycle: list[Image]) -> str | None:
    if len(cycle) < FEWEST_FRAMES:
        return f"with under {FEWEST_FRAMES} frames a slice"
    one_instant = cycle[0].time_ms and cycle[0].time_ms == cycle[-1].time_ms
    if one_instant or np.ptp([number(image.dataset, "EchoTime", 0) for image in cycle]) > 0.5:
        return "which show several echoes or one moment of the cycle"
    return None


def _read_image(path: Path) -> Image | str:
    """The file's image, or why it is passed over."""
    try:
        dataset = pydicom.dcmread(path)
    except InvalidDicomError as error:
        if path.suffix.lower() in (".dcm", ".ima"):
            raise InputError(f"{path} is truncated or is not DICOM: it has no DICOM header") from error
        return "not in DICOM format"
    except (OSError, EOFError, struct.error, BytesLengthException) as error:
        raise InputError(f"{path} is truncated or cannot be read: {error}") from error

    if "PixelData" not in dataset:
        if not dataset or dataset.file_meta.get("MediaStorageSOPClassUID") == MR_IMAGE:
            raise InputError(f"{path} is truncated: it ends before its pixels")
        return "with no picture"
    if number(dataset, "NumberOfFrames", 1) > 1:
        return "in multi-frame form, which is not read: export one file per image"
    if not all(dataset.get(key) for key in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")):
        return "with no position in the patient"
    if dataset.get("SamplesPerPixel") != 1 or {"P", "PHASE", "VELOCITY"} & set(dataset.get("ImageType") or []):
        return "of colour or phase images"
    if number(dataset, "InversionTime", 0) > 0:
        return "of inversion-recovery images"

    for keyword, count in {"ImagePositionPatient": 3, "ImageOrientationPatient": 6, "PixelSpacing": 2}.items():
        if count != dataset[keyword].VM:
            raise InputError(f"{path} is damaged: {keyword} must have {count} values; got {dataset[keyword].VM}")
    directions = np.array(dataset.ImageOrientationPatient, dtype=float).reshape(2, 3) * LPS_TO_RAS
    between_rows, between_columns = map(float, dataset.PixelSpacing)
    return Image(
        path,
        dataset,
        origin=np.array(dataset.ImagePositionPatient, dtype=float) * LPS_TO_RAS,
        steps=directions * [[between_columns], [between_rows]],
        shape=(dataset.Columns, dataset.Rows),
        series=(str(dataset.get("SeriesInstanceUID", "")), str(dataset.get("SeriesNumber") or "?")),
        instance=number(dataset, "InstanceNumber", 0),
        time_ms=number(dataset, "TriggerTime", number(dataset, "NominalCardiacTriggerDelayTime")),
    )


def _by_plane(images: list[Image]) -> list[list[Image]]:
    planes: list[list[Image]] = []
    for image in images:
        for plane in planes:
            if np.abs(plane[0].origin - image.origin).max() < 0.5 and plane[0].is_parallel(image):
                plane.append(image)
                break
        else:
            planes.append([image])
    return planes


def _cycles(plane: list[Image]) -> list[list[Image]]:
    """Put one plane's images in time order. A slice that was acquired twice gives two cycles."""
    plane = list({(i.instance, i.time_ms, i.dataset.PixelData): i for i in plane}.values())  # drops copies
    plane.sort(key=lambda image: image.instance)
    times = [image.time_ms or 0.0 for image in plane]
    distinct_instances = len({image.instance for image in plane}) == len(plane)
    if len(set(times)) == 1:  # no trigger times, so the instance numbers must give the order
        if not distinct_instances and len(plane) >= FEWEST_FRAMES:
            raise InputError(
                f"{plane[0].path} and its series have no trigger times or instance numbers to order them by"
            )
        return [plane]
    restarts = [0, *(np.flatnonzero(np.diff(times) < 0) + 1), len(plane)]
    runs = [plane[start:end] for start, end in zip(restarts, restarts[1:])]
    repeated = all(
        len(run) >= FEWEST_FRAMES and np.ptp([i.time_ms or 0 for i in run]) > 0.6 * np.ptp(times) for run in runs
    )
    if distinct_instances and repeated:
        return runs
    if len(set(times)) < len(times):
        raise InputError(
            f"{plane[0].path} shares its slice with different images of the same trigger time; keep one set"
        )
    return [sorted(plane, key=lambda image: image.time_ms or 0.0)]
