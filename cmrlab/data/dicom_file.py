"""One DICOM file: its header as plain values, and its pixels when they are asked for."""

from __future__ import annotations

import io
import struct
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import pydicom
from pydicom import encaps, uid
from pydicom.errors import BytesLengthException
from pydicom.tag import Tag

from cmrlab.errors import InputError

Header = dict[str, Any]  # by keyword: a number, a text or a tuple of them; empty values are left out

ATTRIBUTES = """
    PatientID PatientName StudyInstanceUID FrameOfReferenceUID
    SeriesInstanceUID SeriesNumber InstanceNumber AcquisitionTime
    ImageType FrameType ComplexImageComponent BurnedInAnnotation
    EchoTime EffectiveEchoTime InversionTime InversionTimes
    ImagePositionPatient ImageOrientationPatient PixelSpacing SliceThickness
    TriggerTime NominalCardiacTriggerDelayTime NominalInterval RRIntervalTimeNominal
    CardiacNumberOfImages TemporalPositionIndex
    Rows Columns NumberOfFrames SamplesPerPixel PhotometricInterpretation
    BitsAllocated BitsStored PixelRepresentation RescaleSlope RescaleIntercept
"""
# An enhanced multi-frame file keeps its attributes in these (PS3.3, C.7.6.16).
FUNCTIONAL_GROUPS = """
    SharedFunctionalGroupsSequence PlanePositionSequence PlaneOrientationSequence PixelMeasuresSequence
    CardiacSynchronizationSequence FrameContentSequence PixelValueTransformationSequence
    MREchoSequence MRImageFrameTypeSequence MRModifierSequence
    UnassignedSharedConvertedAttributesSequence UnassignedPerFrameConvertedAttributesSequence
"""
WANTED = {int(Tag(keyword)) for keyword in (ATTRIBUTES + FUNCTIONAL_GROUPS).split()}
TAGS = [*map(Tag, WANTED), Tag("PerFrameFunctionalGroupsSequence")]
PIXEL_DATA = (b"\xe0\x7f\x10\x00", b"\x7f\xe0\x00\x10")  # its tag, in either byte order
MR_CLASSES = (uid.MRImageStorage, uid.EnhancedMRImageStorage)
UNCOMPRESSED = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
# pydicom has no lossless JPEG decoder of its own. These are imagecodecs', by transfer syntax.
CODECS = {"jpeg8": (50, 51, 57, 70), "jpegls": (80, 81), "jpeg2k": (90, 91, 201, 202, 203)}
DECODERS = {f"1.2.840.10008.1.2.4.{number}": f"{codec}_decode" for codec in CODECS for number in CODECS[codec]}
READING_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    TypeError,
    LookupError,
    RuntimeError,
    AttributeError,
    struct.error,
    zlib.error,
    BytesLengthException,
)


@dataclass(eq=False)
class DicomFile:
    path: Path
    syntax: str  # the transfer syntax's UID
    start: int  # where in the file uncompressed pixels begin
    headers: list[Header]  # one for each frame; none if the file holds no picture

    def pixels(self, frame: int) -> np.ndarray:
        """(row, column): the stored values of one frame."""
        header = self.headers[frame]
        try:
            shape, bits = (header["Rows"], header["Columns"]), header["BitsAllocated"]
            dtype = np.dtype(f"<{'i' if header.get('PixelRepresentation') else 'u'}{bits // 8}")
            if self.syntax in UNCOMPRESSED:  # read in place, so that the file is not parsed a second time
                size = shape[0] * shape[1] * dtype.itemsize
                with self.path.open("rb", buffering=0) as file:
                    file.seek(self.start + frame * size)
                    stored = np.frombuffer(file.read(size), dtype).reshape(shape)
            else:
                stored = self._decoded[frame].astype(dtype).reshape(shape)
        except READING_ERRORS as error:
            cause = " ".join(str(error).split())
            raise InputError(
                f"{self.path} is truncated, or cannot be decoded ({cause}); export it again, uncompressed"
            ) from error
        unused = bits - header.get("BitsStored", bits)  # these may hold anything (PS3.5, 8.1.1)
        return (stored << unused) >> unused if unused > 0 else stored

    @cached_property
    def _decoded(self) -> Any:
        dataset, count = pydicom.dcmread(io.BytesIO(self.path.read_bytes()), force=True), len(self.headers)
        if self.syntax not in DECODERS:
            return dataset.pixel_array.reshape(count, -1)
        if hasattr(encaps, "generate_frames"):
            frames = encaps.generate_frames(dataset.PixelData, number_of_frames=count)
        else:  # pydicom 2
            frames = encaps.generate_pixel_data_frame(dataset.PixelData, count)
        return [getattr(imagecodecs, DECODERS[self.syntax])(frame) for frame in frames]


def read_file(path: Path, known: dict[Any, Header]) -> DicomFile | None:
    """A file's headers, or None if it is not DICOM. `known` is shared by all files of a scan."""
    first = b""
    try:
        with path.open("rb") as file:
            first = file.read(132)
            # Some archives store files without the preamble, so that they begin with group 2 or 8.
            if first[128:] != b"DICM" and first[:2] not in (b"\x02\x00", b"\x08\x00"):
                return None
            file.seek(0)
            # pydicom parses faster from memory. Of a large file, only the header is read.
            return _parse(io.BytesIO(file.read()) if path.stat().st_size < 2**19 else file, path, known)
    except READING_ERRORS as error:
        if first and first[128:] != b"DICM":
            return None
        raise InputError(f"{path} is truncated or cannot be read ({error}); export it again") from error


def _parse(stream: BinaryIO, path: Path, known: dict[Any, Header]) -> DicomFile:
    dataset = pydicom.dcmread(stream, stop_before_pixels=True, force=True, specific_tags=TAGS)
    syntax = dataset.file_meta.get("TransferSyntaxUID") or uid.ImplicitVRLittleEndian
    position, following = stream.tell(), stream.read(12)  # the pixels' tag, any VR, and their length
    if following.startswith(PIXEL_DATA) or syntax == uid.DeflatedExplicitVRLittleEndian:
        start = position + (12 if following[4:6] in (b"OB", b"OW", b"UN") else 8)
        return DicomFile(path, syntax, start, _frame_headers(dataset, known))
    kind = dataset.file_meta.get("MediaStorageSOPClassUID")
    if kind in MR_CLASSES or not (kind or dataset):
        raise EOFError("it ends before its pixels")
    return DicomFile(path, syntax, 0, [])


def _frame_headers(dataset: pydicom.Dataset, known: dict[Any, Header]) -> list[Header]:
    shared = _header(dataset, known)
    if "Rows" not in shared or "Columns" not in shared:
        return []
    if "NumberOfFrames" not in shared:
        return [shared]
    groups = dataset.get("PerFrameFunctionalGroupsSequence")
    if groups and len(groups) != shared["NumberOfFrames"]:
        raise ValueError(f"it describes {len(groups)} of its {shared['NumberOfFrames']} frames")
    if groups and len(groups) > 1:
        shared.pop("TriggerTime", None)  # it cannot be every frame's
    return [{**shared, **_header(group, known)} for group in groups] if groups else [shared]


def _header(dataset: pydicom.Dataset, known: dict[Any, Header]) -> Header:
    """The attributes that we use. Converting them is slow and files repeat most, so `known` keeps the results."""
    header = {}
    for element in list(dataset.values()):
        if (tag := int(element.tag)) not in WANTED:
            continue
        if not isinstance(element.value, bytes):
            header.update(_convert(dataset[tag], known))
            continue
        if (tag, element.value) not in known:
            known[tag, element.value] = _convert(dataset[tag], known)
        header.update(known[tag, element.value])
    return header


def _convert(element: pydicom.DataElement, known: dict[Any, Header]) -> Header:
    if element.is_empty:
        return {}
    if element.VR == "SQ":
        return _header(element.value[0], known)
    plain = {"DS": float, "FD": float, "IS": int, "US": int, "UL": int}.get(element.VR, str)
    value = tuple(map(plain, element.value)) if element.VM > 1 else plain(element.value)
    return {element.keyword: value}
