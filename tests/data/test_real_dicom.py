"""Each form in which people have a DICOM scan, written from the real ones, against the clean scan."""

import shutil
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch
from pydicom import uid
from scipy import ndimage

import cmrlab
from cmrlab import InputError
from tests.data.dicom_forms import (
    Scan,
    changed,
    dicomdir,
    encoded,
    enhanced,
    flat,
    item,
    new_series,
    short_axis,
    with_pixels,
)
from tests.helpers import assert_same_study, ejection_fraction, write_dicom, write_nifti

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")  # Sunnybrook's UIDs are invalid


def prepared(real, name, step, tmp_path_factory):
    scan = Scan(real / name, step)
    scan.folder = write_dicom(tmp_path_factory.mktemp("clean"), flat(scan.slices()))
    scan.clean = cmrlab.load(scan.folder)
    return scan


@pytest.fixture(
    scope="module",
    params=[("bivme", 5), pytest.param(("sunnybrook/SCD0000201", 1), marks=pytest.mark.slow)],
    ids=["bivme", "sunnybrook"],
)
def scan(request, real, tmp_path_factory):
    return prepared(real, *request.param, tmp_path_factory)


@pytest.fixture(
    scope="module",
    params=[("sunnybrook/SCD0000101", 2), pytest.param(("bivme", 1), marks=pytest.mark.slow)],
    ids=["sunnybrook", "bivme"],
)
def tracked(request, real, tmp_path_factory):
    scan = prepared(real, *request.param, tmp_path_factory)
    scan.ef = ejection_fraction(scan.clean)
    return scan


def load(folder, datasets):
    return cmrlab.load(write_dicom(folder, datasets))


def blank(datasets):
    return with_pixels(datasets, np.zeros_like)


def series_per_slice(slices):
    return [dataset for number, own in enumerate(slices) for dataset in new_series(own, 90 - number)]


def series_per_stack(slices):
    stack = flat(short_axis(slices))
    changed(stack, SeriesNumber=3, SeriesInstanceUID="1.2.3")
    for number, dataset in enumerate(stack, start=1):
        dataset.InstanceNumber = number
    return flat(slices)


def repeat_in_a_later_series(slices):
    later = new_series(slices[2], 99999)
    blank(slices[2])
    return [*flat(slices), *later]


def repeat_within_the_series(slices):
    earlier = changed(blank(new_series(slices[2], slices[2][0].SeriesNumber)), SeriesInstanceUID=None)
    for dataset in slices[2]:
        dataset.InstanceNumber += 1000
    return [*flat(slices), *earlier]


def uid_per_file(slices):
    for dataset in flat(slices):
        dataset.SeriesInstanceUID = uid.generate_uid()
    return flat(slices)


def slope_per_slice(slices):
    for k, own in enumerate(slices):
        changed(own, BitsStored=16, HighBit=15, RescaleSlope=1 / 2 ** (k % 3), RescaleIntercept=-100)
        with_pixels(own, lambda pixels, k=k: (pixels + 100) * 2 ** (k % 3))
    return flat(slices)


def overlay_in_unused_bits(slices):
    return changed(with_pixels(flat(slices), lambda pixels: pixels | 1 << 14), BitsStored=13, HighBit=12)


def white_is_lowest(slices):
    changed(
        flat(slices), BitsStored=12, HighBit=11, PixelRepresentation=0, PhotometricInterpretation="MONOCHROME1"
    )
    return with_pixels(flat(slices), lambda pixels: 4095 - pixels)


def other_sequences(slices):
    """All acquired after the cine and in its planes, so each could be taken for a repeat."""
    stack = short_axis(slices)
    perfusion = new_series(stack[1], 90005)
    for beat, dataset in enumerate(perfusion):
        dataset.TriggerTime = 300 + 900 * beat
    tagged = new_series(flat(stack[1:4]), 90006, EchoTime=3.9)
    others = [
        *new_series([own[0] for own in slices], 1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
        *new_series(stack[2], 90001, InversionTime=300),
        *new_series(stack[2], 90002, ImageType=["DERIVED", "PRIMARY", "P"]),
        *new_series(slices[-1], 90003, EchoTime=2.9),
        *new_series(stack[3], 90004, TriggerTime=600),
        *new_series(stack[0][:1], 90007, ImagePositionPatient=None),
        *new_series(stack[4], 90008, ImageType=["DERIVED", "SECONDARY", "M"]),
        *new_series(stack[5], 90009, BurnedInAnnotation="YES"),
        *perfusion,
    ]
    stripes = with_pixels(tagged, lambda pixels: pixels * (np.arange(pixels.shape[1]) % 6 > 1))
    return [*flat(slices), *blank(others), *stripes]


def enhanced_per_stack(slices):
    """With slopes, frames in no order, and phase images in the same file."""
    slope_per_slice(slices)
    stack = short_axis(slices)
    frames = [*flat(stack), *blank(new_series(stack[1], 1, ImageType=["DERIVED", "PRIMARY", "P"]))]
    shuffled = [frames[index] for index in np.random.default_rng(0).permutation(len(frames))]
    return [enhanced(shuffled), *map(enhanced, slices[len(stack) :])]


def compressed(syntax):
    return lambda slices: encoded(flat(slices), syntax)


SAME = {
    "series per slice": series_per_slice,
    "series per stack": series_per_stack,
    "repeat in a later series": repeat_in_a_later_series,
    "repeat within the series": repeat_within_the_series,
    "copies": lambda slices: [*flat(slices), *slices[1]],
    "no series UIDs": lambda slices: changed(flat(slices), SeriesInstanceUID=None),
    "no series UIDs or numbers": lambda slices: changed(flat(slices), SeriesInstanceUID=None, SeriesNumber=None),
    "a series UID per file": uid_per_file,
    "no instance numbers": lambda slices: changed(flat(slices), InstanceNumber=None),
    "misleading spacing tags": lambda slices: changed(flat(slices), SpacingBetweenSlices=2, SliceLocation=0),
    "slopes": slope_per_slice,
    "overlay": overlay_in_unused_bits,
    "MONOCHROME1": white_is_lowest,
    "other sequences": other_sequences,
    "implicit VR": compressed(uid.ImplicitVRLittleEndian),
    "deflated": compressed(uid.DeflatedExplicitVRLittleEndian),
    "RLE": compressed(uid.RLELossless),
    "JPEG lossless": compressed(uid.JPEGLosslessSV1),
    "JPEG-LS": compressed(uid.JPEGLSLossless),
    "JPEG 2000": compressed(uid.JPEG2000Lossless),
    "enhanced per slice": lambda slices: [enhanced(own) for own in slices],
    "enhanced per stack": enhanced_per_stack,
    "enhanced JPEG": lambda slices: encoded([enhanced(own) for own in slices], uid.JPEGLosslessSV1),
}


@pytest.mark.parametrize("name", ["bivme", "sunnybrook/SCD0000101"])
def test_one_flat_folder_with_shuffled_names_and_no_endings(real, tmp_path, name):
    paths = sorted((real / name).rglob("*.dcm"))
    for number, index in enumerate(np.random.default_rng(0).permutation(len(paths))):
        shutil.copyfile(paths[index], tmp_path / str(number))
    assert_same_study(cmrlab.load(tmp_path), cmrlab.load(real / name))


@pytest.mark.parametrize("form", SAME)
def test_forms_that_give_the_same_study(scan, tmp_path, form):
    assert_same_study(load(tmp_path, SAME[form](scan.slices())), scan.clean)


def test_stray_files_and_files_without_a_preamble(scan, tmp_path):
    folder = shutil.copytree(scan.folder, tmp_path / "scan")
    for path in sorted(folder.iterdir())[::2]:
        path.write_bytes(path.read_bytes()[132:])
    (write_dicom(folder / "index", [dicomdir(scan.slices()[0][0])]) / "IM00000").rename(folder / "DICOMDIR")
    strays = {
        "._IM1.dcm": b"\0\5\26\7",
        "README.TXT": b"viewer",
        "empty": b"",
        "viewer.bin": b"\10\0" + b"\377" * 999,
    }
    for name, content in strays.items():
        (folder / name).write_bytes(content)
    plane = scan.clean.views["sax"].slice(2)
    write_nifti(folder / "converted.nii", plane.images, plane.grid.voxel_to_world)
    assert_same_study(study := cmrlab.load(folder), scan.clean)
    assert "converted.nii" in study.describe() and "with no picture" in study.describe()


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("name", ["Müller, Zoé/DICOM/{}", "export\\{}.dcm", "IM{:.1}"])
def test_a_zip(scan, tmp_path, name):
    with zipfile.ZipFile(tmp_path / "scan.ZIP", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path in scan.folder.iterdir():
            archive.write(path, name.format(path.name[::-1]))
        archive.writestr("__MACOSX/._IM1.dcm", "")
    assert_same_study(cmrlab.load(tmp_path / "scan.ZIP"), scan.clean)


def test_a_stack_in_one_enhanced_file_is_read_by_its_own_path(scan, tmp_path):
    write_dicom(tmp_path, [enhanced(flat(short_axis(scan.slices())))])
    assert_same_study(cmrlab.load(tmp_path / "IM00000"), cmrlab.Study({"sax": scan.clean.views["sax"]}))


@pytest.mark.parametrize("missing", [[2], [1, 3], [2, 3]])
def test_missing_slices_keep_their_gaps(scan, tmp_path, missing):
    slices = short_axis(scan.slices())
    found = load(tmp_path, flat(own for k, own in enumerate(slices) if k not in missing)).views["sax"]
    clean = scan.clean.views["sax"]
    assert (~found.acquired).sum() == len(missing)
    assert torch.equal(found.images, clean.images * found.acquired)
    np.testing.assert_allclose(found.grid.voxel_to_world, clean.grid.voxel_to_world, atol=1e-3)


def untimed(datasets):
    return changed(datasets, TriggerTime=None, NominalCardiacTriggerDelayTime=None)


def without(slices, *places):
    return [dataset for k, own in enumerate(slices) for t, dataset in enumerate(own) if (k, t) not in places]


def taller_pixels(slices):
    """Every row is 1.25 times as high, and the first stays where it was."""
    for dataset in flat(slices):
        dataset.PixelSpacing = [round(1.25 * dataset.PixelSpacing[0], 6), dataset.PixelSpacing[1]]

    def resample(pixels):
        return ndimage.affine_transform(
            pixels * 1.0, np.diag([1.25, 1]), output_shape=(len(pixels) * 4 // 5, pixels.shape[1])
        )

    return with_pixels(flat(slices), lambda pixels: resample(pixels).round().clip(0))


def untimed_enhanced(slices):
    """Its frames lie backwards in the file, and only their index in time orders them."""
    files = [enhanced(own[::-1]) for own in slices]
    for file in files:
        file.CardiacNumberOfImages = file.NumberOfFrames
        for index, group in enumerate(file.PerFrameFunctionalGroupsSequence):
            del group.CardiacSynchronizationSequence
            group.FrameContentSequence = item(TemporalPositionIndex=file.NumberOfFrames - index)
    return files


CLOSE = {
    "no trigger times": lambda slices: untimed(flat(slices)),
    "one trigger time missing": lambda slices: [*without(slices, (3, 4)), *untimed([slices[3][4]])],
    "enhanced, with no trigger times": untimed_enhanced,
    "a missing frame": lambda slices: without(slices, (3, 4)),
    "a missing frame and no trigger times": lambda slices: untimed(without(slices, (3, 4))),
    "a frame missing from most slices": lambda slices: without(slices, *((k, k % 7) for k in range(1, 12))),
    "a missing slice": lambda slices: flat(slices[:3] + slices[4:]),
    "thickness unlike spacing": lambda slices: changed(flat(slices), SliceThickness=8),
    "non-square pixels": taller_pixels,
}


QUICK = ("a missing frame and no trigger times", "non-square pixels")


@pytest.mark.parametrize("form", [pytest.param(f, marks=() if f in QUICK else pytest.mark.slow) for f in CLOSE])
def test_forms_that_give_the_same_ejection_fraction(tracked, tmp_path, form):
    study = load(tmp_path, CLOSE[form](tracked.slices()))
    assert list(study.views) == list(tracked.clean.views)
    found, clean = study.views["sax"], tracked.clean.views["sax"]
    np.testing.assert_allclose(found.grid.spacing[2], clean.grid.spacing[2], atol=0.01)
    np.testing.assert_allclose(found.phases.diff(), clean.phases.diff(), atol=0.005)
    tolerance = 3 if form == "a missing slice" else 1.5  # without one, biv-me has a gap of 35 mm
    assert ejection_fraction(study) == pytest.approx(tracked.ef, abs=tolerance)


@pytest.mark.slow
def test_long_axes_with_other_frame_counts_are_matched_by_phase(real, tmp_path):
    slices, clean = Scan(real / "bivme", 1).slices(), cmrlab.load(real / "bivme")
    study = load(tmp_path, flat([*slices[:6], *(own[::2] for own in slices[6:])]))
    assert [len(cine.images) for cine in study.views.values()] == [25, 13, 13, 13]
    assert study.views["4ch"].frames_at(study.views["sax"].phases[[0, 8, 20]]).tolist() == [0, 4, 10]
    assert ejection_fraction(study) == pytest.approx(ejection_fraction(clean), abs=2)


def another_scan(slices, **values):
    return [*flat(slices), *new_series(slices[0], 7, **values)]


def unordered_repeat(slices):
    return changed([*flat(slices), *blank(new_series(slices[2], 1))], SeriesNumber=None, SeriesInstanceUID=None)


AMBIGUOUS = [
    (
        lambda slices: another_scan(slices, PatientID="OTHER", PatientName="Roe"),
        "2 patients.*give the folder of one",
    ),
    (lambda slices: another_scan(slices, StudyInstanceUID="1.2.4"), "2 studies.*give the folder of one"),
    (lambda slices: changed(untimed(flat(slices)), InstanceNumber=None), "no trigger times.*export them"),
    (lambda slices: untimed(repeat_within_the_series(slices)), "no trigger times|no image for"),
    (lambda slices: [*flat(slices[:2] + slices[3:]), *changed(slices[2], PixelSpacing=[2, 2])], "goes on in"),
    (unordered_repeat, "same trigger time.*keep one set"),
    (lambda slices: changed(flat(slices), PixelSpacing=[0, 0]), "no plane; export it again"),
    (lambda slices: changed(flat(slices), Rows=60000, Columns=60000), "limit is 500,000,000"),
    (lambda slices: changed(flat(slices), Rows=5000), "limit is 4,096"),
]


@pytest.mark.parametrize(("form", "message"), AMBIGUOUS, ids=[message[:16] for _, message in AMBIGUOUS])
def test_what_is_ambiguous_is_refused_with_a_remedy(scan, tmp_path, form, message):
    with pytest.raises(InputError, match=message) as error:
        load(tmp_path, form(short_axis(scan.slices())))
    assert "\n" not in str(error.value) and "Roe" not in str(error.value)


@pytest.mark.parametrize("count", [25, None])
def test_without_trigger_times_a_missing_first_frame_cannot_be_placed(real, tmp_path, count):
    datasets = untimed(without(Scan(real / "bivme", 1).slices()[:3], (1, 0)))
    with pytest.raises(InputError, match=r"24 images where its stack has 25.*one whole set"):
        load(tmp_path, changed(datasets, CardiacNumberOfImages=count))


@pytest.mark.parametrize("lacking", [["TriggerTime", "NominalCardiacTriggerDelayTime"], ["NominalInterval"]])
def test_half_a_heartbeat_in_every_slice_is_not_taken_for_a_whole_one(real, tmp_path, lacking):
    half = flat(own[:12] for own in Scan(real / "bivme", 1).slices()[:3])
    with pytest.raises(InputError, match=r"no image for 5\d% of its heartbeat"):
        load(tmp_path, changed(half, **dict.fromkeys(lacking)))


def moved(datasets, number, mm):
    """Another series, that far along the normal."""
    normal = np.cross(*np.reshape(datasets[0].ImageOrientationPatient, (2, 3)))
    position = (datasets[0].ImagePositionPatient + mm * normal).round(4).tolist()
    return new_series(datasets, number, ImagePositionPatient=position)


def test_views_gives_the_series_that_is_named_and_no_repeat_of_it(real, tmp_path):
    slices = Scan(real / "bivme", 5).slices()
    series_per_stack(slices)
    four = next(own for own in slices if own[0].SeriesNumber == 14001)
    repeats = blank([*new_series(slices[2], 9), *moved(four, 90000, 5)])
    study = cmrlab.load(write_dicom(tmp_path, [*flat(slices), *repeats]), views={"sax": 3, "4ch": 90000})
    assert study.views["sax"].images.amax(dim=(0, 1, 2)).all() and not study.views["4ch"].images.any()


def test_a_faulty_series_is_refused_only_if_it_would_be_a_view(real, tmp_path):
    slices = Scan(real / "bivme", 2).slices()
    four = next(own for own in slices if own[0].SeriesNumber == 14001)
    attempts = [dataset for n, mm in enumerate([31, 44.5, 61]) for dataset in moved(four, 90001 + n, mm)]
    study = load(tmp_path / "others", [*flat(slices[:-1]), *slices[-1][:6], *attempts])
    assert len(study.views) == 4 and study.sources["4ch"] == "series 14001"
    with pytest.raises(InputError, match="series 14001 has no image for"):
        load(tmp_path / "view", flat(own[:6] if own is four else own for own in slices))


def test_the_two_real_patients_are_never_merged(real):
    with pytest.raises(InputError, match="2 patients"):
        cmrlab.load(real / "sunnybrook")


def test_a_truncated_jpeg_file_is_named(scan, tmp_path):
    path = write_dicom(tmp_path, encoded(flat(scan.slices()[:3]), uid.JPEGLosslessSV1)) / "IM00003"
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(InputError, match="IM00003 is truncated"):
        cmrlab.load(tmp_path)


def test_memory_stays_near_the_size_of_the_images(real):
    tracemalloc.start()
    images = cmrlab.load(real / "sunnybrook" / "SCD0000101").views["sax"].images
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * 4 * images.numel()
