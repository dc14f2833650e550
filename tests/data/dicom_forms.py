"""The real DICOM scans as lists of datasets, and the forms in which archives and anonymisers hand them out."""

import copy
import io

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.uid import generate_uid

ENCODERS = {
    uid.JPEGLosslessSV1: lambda pixels, bits: imagecodecs.jpeg8_encode(
        pixels.view("u2"), lossless=True, predictor=1, bitspersample=bits
    ),
    uid.JPEGLSLossless: lambda pixels, bits: imagecodecs.jpegls_encode(pixels.view("u2")),
    uid.JPEG2000Lossless: lambda pixels, bits: imagecodecs.jpeg2k_encode(
        pixels, codecformat="j2k", reversible=True, bitspersample=bits
    ),
    uid.RLELossless: lambda pixels, bits: _rle(pixels),
}


class Scan:
    """A real scan with every `step`th frame. Each call of `slices` gives new datasets, free to change."""

    def __init__(self, folder, step):
        by_place = {}
        for path in sorted(folder.rglob("*.dcm")):
            dataset = pydicom.dcmread(io.BytesIO(content := path.read_bytes()), stop_before_pixels=True)
            place = (dataset.SeriesNumber, *np.round(dataset.ImagePositionPatient))
            by_place.setdefault(place, []).append((dataset.TriggerTime, content))
        self.files = [[content for _, content in sorted(own)[::step]] for _, own in sorted(by_place.items())]

    def slices(self):
        """The short axis's in their spatial order, and then any long axes; each in time order."""
        return [[pydicom.dcmread(io.BytesIO(content)) for content in own] for own in self.files]


def flat(slices):
    return [dataset for own in slices for dataset in own]


def short_axis(slices):
    first = slices[0][0].ImageOrientationPatient
    return [own for own in slices if np.allclose(own[0].ImageOrientationPatient, first, atol=0.01)]


def changed(datasets, **values):
    """The same datasets with these attributes set, or removed where they are None."""
    for dataset in datasets:
        for keyword, value in values.items():
            dataset.pop(keyword, None) if value is None else setattr(dataset, keyword, value)
    return datasets


def new_series(datasets, number, **values):
    """Copies, as another series."""
    copies = [copy.deepcopy(dataset) for dataset in datasets]
    return changed(copies, SeriesNumber=number, SeriesInstanceUID=generate_uid(), **values)


def stored(dataset):
    dtype = "<i2" if dataset.PixelRepresentation else "<u2"
    return np.frombuffer(dataset.PixelData, dtype).reshape(-1, dataset.Rows, dataset.Columns)


def with_pixels(datasets, change):
    for dataset in datasets:
        pixels = change(stored(dataset)[0]).astype(stored(dataset).dtype)
        dataset.PixelData, (dataset.Rows, dataset.Columns) = pixels.tobytes(), pixels.shape
    return datasets


def encoded(datasets, syntax):
    for dataset in datasets:
        dataset.file_meta.TransferSyntaxUID = syntax
        if syntax in ENCODERS:
            frames = [ENCODERS[syntax](pixels, dataset.BitsStored) for pixels in stored(dataset)]
            dataset.PixelData = encapsulate([bytes(frame) for frame in frames])
            dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    return datasets


def _rle(pixels):
    """PS3.5, annex G: a header of offsets, and then the high and the low bytes, each packed row by row."""
    segments = [imagecodecs.packbits_encode(plane.astype("u1"), axis=-1) for plane in (pixels >> 8, pixels)]
    segments = [segment + bytes(len(segment) % 2) for segment in segments]
    return np.array([2, 64, 64 + len(segments[0]), *[0] * 13], "<u4").tobytes() + b"".join(segments)


def item(**values):
    return [changed([pydicom.Dataset()], **values)[0]]


def enhanced(datasets):
    """One Enhanced MR file. As in a scanner's, place, time and scaling are only in its functional groups."""
    whole = new_series(datasets[:1], datasets[0].SeriesNumber, NumberOfFrames=len(datasets))[0]
    whole.SOPClassUID = whole.file_meta.MediaStorageSOPClassUID = uid.EnhancedMRImageStorage
    whole.PixelData = b"".join(dataset.PixelData for dataset in datasets)
    whole.SharedFunctionalGroupsSequence = item(
        PixelMeasuresSequence=item(PixelSpacing=whole.PixelSpacing, SliceThickness=whole.SliceThickness),
        MREchoSequence=item(EffectiveEchoTime=float(whole.EchoTime)),
    )
    whole.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=dataset.ImagePositionPatient),
            PlaneOrientationSequence=item(ImageOrientationPatient=dataset.ImageOrientationPatient),
            CardiacSynchronizationSequence=item(
                NominalCardiacTriggerDelayTime=float(dataset.TriggerTime),
                RRIntervalTimeNominal=float(dataset.NominalInterval),
            ),
            PixelValueTransformationSequence=item(
                RescaleSlope=dataset.get("RescaleSlope", 1), RescaleIntercept=dataset.get("RescaleIntercept", 0)
            ),
            MRImageFrameTypeSequence=item(
                ComplexImageComponent="PHASE" if "P" in dataset.ImageType else "MAGNITUDE"
            ),
        )[0]
        for dataset in datasets
    ]
    moved = "ImagePositionPatient ImageOrientationPatient PixelSpacing SliceThickness TriggerTime NominalInterval"
    moved += " EchoTime RescaleSlope RescaleIntercept NominalCardiacTriggerDelayTime"
    return changed([whole], ImageType=["ORIGINAL", "PRIMARY", "M", "NONE"], **dict.fromkeys(moved.split()))[0]


def dicomdir(first):
    """The index of a CD."""
    index = item(FileSetID="CD", DirectoryRecordSequence=item(DirectoryRecordType="PATIENT", PatientID="OTHER"))[0]
    index.file_meta = copy.deepcopy(first.file_meta)
    index.file_meta.MediaStorageSOPClassUID = uid.MediaStorageDirectoryStorage
    return index
