import copy
import gzip

import numpy as np
import pytest
import torch

import cmrlab
from cmrlab import Cine, InputError
from tests.helpers import dicom_datasets, oblique_grid, write_dicom, write_nifti


@pytest.fixture
def cine():
    grid = oblique_grid(shape=(12, 9, 6), spacing=(1.2, 1.9, 10))
    return Cine.from_arrays(torch.randint(1000, (8, *grid.shape)), grid.voxel_to_world, thickness_mm=7)


def read(folder, datasets):
    study = cmrlab.load(write_dicom(folder, datasets))
    return study.views["sax"], " ".join(study.left_out)


def assert_same(found, cine):
    assert torch.equal(found.images, cine.images)
    np.testing.assert_allclose(found.grid.voxel_to_world, cine.grid.voxel_to_world, atol=1e-3)


def test_a_shuffled_flat_folder_gives_the_cine_back(tmp_path, cine):
    (tmp_path / "notes é.txt").write_text("not a scan")
    found, left_out = read(tmp_path, dicom_datasets(cine, 3).values())
    assert_same(found, cine)
    np.testing.assert_allclose(found.phases, torch.arange(8) / 8, atol=1e-4)
    assert (found.thickness_mm, found.cycle_ms, left_out) == (7, 900, "1 file not in DICOM format")


def test_geometry_agrees_with_simpleitk(tmp_path, cine):
    sitk = pytest.importorskip("SimpleITK")
    found, _ = read(tmp_path, dicom_datasets(cine, 3).values())
    image = sitk.ReadImage(tmp_path / "IM00000", imageIO="GDCMImageIO")
    point = torch.tensor(image.TransformIndexToPhysicalPoint((7, 2, 0))) * torch.tensor([-1, -1, 1])
    i, j, k = found.grid.to_voxel(point).tolist()
    assert (i, j, k) == pytest.approx((7, 2, round(k)), abs=1e-3)
    assert image[7, 2, 0] in found.images[:, 7, 2, round(k)]


def test_time_comes_from_trigger_times_and_else_from_instance_numbers(tmp_path, cine):
    datasets = dicom_datasets(cine, 3)
    for dataset in datasets.values():
        dataset.InstanceNumber = 100 - dataset.InstanceNumber
    assert_same(read(tmp_path / "reversed", datasets.values())[0], cine)
    datasets = dicom_datasets(cine, 3)
    for dataset in datasets.values():
        del dataset.TriggerTime, dataset.SeriesInstanceUID
    assert_same(read(tmp_path / "untimed", datasets.values())[0], cine)


def test_one_series_per_slice_with_a_repeat_and_copies(tmp_path, cine):
    series = [dicom_datasets(cine.slice(k), 20 - k).values() for k in range(6)]
    spoiled = Cine.from_arrays(cine.images * 0, cine.grid.voxel_to_world).slice(2)
    datasets = [*dicom_datasets(spoiled, 2).values(), *(dataset for one in series for dataset in one), *series[0]]
    found, left_out = read(tmp_path, datasets)
    assert_same(found, cine)
    assert "series 2: it is there twice, and that of series 18 is used" in left_out


def test_a_slice_repeated_within_its_series_keeps_the_later_one(tmp_path, cine):
    datasets = dicom_datasets(cine, 3)
    earlier = [copy.deepcopy(datasets[frame, 4]) for frame in range(8)]
    for dataset in earlier:
        dataset.InstanceNumber, dataset.PixelData = dataset.InstanceNumber - 100, bytes(12 * 9 * 2)
    assert_same(read(tmp_path, [*datasets.values(), *earlier])[0], cine)


def test_a_missing_slice_keeps_its_gap(tmp_path, cine):
    found, _ = read(tmp_path, [dataset for (_, k), dataset in dicom_datasets(cine, 3).items() if k != 2])
    assert found.acquired.tolist() == [True, True, False, True, True, True]
    assert torch.equal(found.images[..., 3:], cine.images[..., 3:])
    np.testing.assert_allclose(found.grid.voxel_to_world, cine.grid.voxel_to_world, atol=1e-3)


def test_a_missing_frame_is_interpolated_and_reported(tmp_path, cine):
    found, left_out = read(
        tmp_path, [dataset for key, dataset in dicom_datasets(cine, 3).items() if key != (4, 1)]
    )
    expected = cine.images.clone()
    expected[4, :, :, 1] = (expected[3, :, :, 1] + expected[5, :, :, 1]) / 2
    np.testing.assert_allclose(found.images, expected, atol=0.1)
    assert "7 are interpolated to 8" in left_out


def test_a_moved_field_of_view_and_a_rescale_slope_are_honoured(tmp_path, cine):
    datasets, shift = dicom_datasets(cine, 3), 6 * cine.grid.axes[:, 0]
    for (_, k), dataset in datasets.items():
        dataset.RescaleSlope, dataset.RescaleIntercept = 2, -5
        if k == 3:
            dataset.ImagePositionPatient = (
                (dataset.ImagePositionPatient + shift.double().numpy() * [-1, -1, 1]).round(4).tolist()
            )
    found, _ = read(tmp_path, datasets.values())
    assert torch.equal(found.images, 2 * cine.images - 5)
    np.testing.assert_allclose(found.points()[:, :, 3], cine.points()[:, :, 3] + shift, atol=1e-3)


@pytest.mark.parametrize(("keyword", "value"), [("PatientID", "OTHER"), ("StudyInstanceUID", "1.2.4")])
def test_two_patients_or_visits_are_never_merged(tmp_path, cine, keyword, value):
    other = dicom_datasets(cine, 4).values()
    for dataset in other:
        setattr(dataset, keyword, value)
    with pytest.raises(InputError, match="never merged") as error:
        read(tmp_path, [*dicom_datasets(cine, 3).values(), *other])
    assert "SECRET" not in str(error.value)


@pytest.mark.parametrize("kept", [0, 60, 140, 200, 301, 450, 700, -100, -1])
def test_a_truncated_file_is_named(tmp_path, cine, kept):
    path = write_dicom(tmp_path, dicom_datasets(cine, 3).values()) / "IM00005"
    path = path.rename(path.with_suffix(".dcm"))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"IM00005\.dcm is truncated"):
        cmrlab.load(tmp_path)


def test_stills_or_one_slice_are_no_cine(tmp_path, cine):
    datasets = dicom_datasets(cine, 3)
    with pytest.raises(InputError, match=r"no cine found.*6 files of series 3"):
        read(tmp_path / "stills", [dataset for (frame, _), dataset in datasets.items() if frame == 0])
    with pytest.raises(InputError, match="3 or more parallel slices"):
        read(tmp_path / "slice", [dataset for (_, k), dataset in datasets.items() if k == 0])


@pytest.fixture(scope="module")
def misdescribed(tmp_path_factory, short_study):
    """A phantom whose descriptions lie, with a plane through the RV and a stack of long axes mixed in."""
    folder, views = tmp_path_factory.mktemp("scan"), short_study.views
    beside = views["2ch"].grid.subgrid((0, 0, 4), views["2ch"].grid.shape).voxel_to_world
    turned = oblique_grid(3, (*views["4ch"].grid.shape[:2], 4), (1.5, 1.5, 8)).subgrid((0, 0, 30), (1, 1, 1))
    others = {
        "rv": Cine.from_arrays(
            views["2ch"].images.flip(1), beside @ torch.diag(torch.tensor([1.05, 1, 1, 1.0])).double()
        ),
        "stack": Cine.from_arrays(views["4ch"].images.expand(-1, -1, -1, 4), turned.voxel_to_world),
    }
    for series, cine in enumerate({**others, **views}.values(), start=1):
        write_dicom(folder / f"Se{series}", dicom_datasets(cine, series, "SAX 4CH").values())
    return folder


def test_views_are_found_from_the_anatomy(misdescribed):
    study = cmrlab.load(misdescribed)
    assert study.sources == {
        view: f"series {n} (in Se{n})" for n, view in enumerate(["sax", "2ch", "3ch", "4ch"], 3)
    }
    assert any("Se1" in reason and "mm from the LV's long axis" in reason for reason in study.left_out)


def test_views_can_be_overridden(misdescribed):
    study = cmrlab.load(misdescribed, views={"4ch": "Se5", "2ch": 1, "3ch": None, "sax": "3"})
    assert study.sources == {"sax": "series 3 (in Se3)", "2ch": "series 1 (in Se1)", "4ch": "series 5 (in Se5)"}
    for views, message in [
        ({"4ch": "Se99"}, "no cine is called"),
        ({"5ch": 1}, "view's name"),
        ({"2ch": 4, "3ch": 4}, "two views"),
    ]:
        with pytest.raises(InputError, match=message):
            cmrlab.load(misdescribed, views=views)


def test_no_patient_detail_is_shown_or_saved(misdescribed, tmp_path):
    study = cmrlab.load(misdescribed)
    study.save(tmp_path / "study")
    cmrlab.track(study, "none").save(tmp_path / "tracking")
    texts = [study._repr_html_().encode(), study.show().html.encode()]
    texts += [(gzip.decompress if p.suffix == ".gz" else bytes)(p.read_bytes()) for p in tmp_path.glob("*/*")]
    assert not any(secret in text for text in texts for secret in (b"Secret^", b"SECRET7", b"20200317"))


@pytest.mark.parametrize("nominal", [900, None])
def test_part_of_a_heartbeat_is_not_stretched_into_a_whole_one(tmp_path, cine, nominal):
    long = Cine.from_arrays(cine.images.repeat(2, 1, 1, 1), cine.grid.voxel_to_world)
    datasets = [dataset for (frame, k), dataset in dicom_datasets(long, 3).items() if k != 2 or frame < 6]
    for dataset in datasets:
        dataset.NominalInterval = nominal
    with pytest.raises(InputError, match="of its heartbeat"):
        read(tmp_path, datasets)


def test_a_later_map_in_the_same_plane_does_not_replace_a_slice(tmp_path, cine):
    echoes = dicom_datasets(Cine.from_arrays(cine.images + 1, cine.grid.voxel_to_world).slice(2), 40).values()
    for dataset in echoes:
        dataset.TriggerTime, dataset.EchoTime = 600, 2 * dataset.InstanceNumber
    assert_same(read(tmp_path, [*dicom_datasets(cine, 3).values(), *echoes])[0], cine)


def test_a_stack_may_change_its_matrix_but_not_its_pixels(tmp_path, cine):
    rest = [dataset for (_, k), dataset in dicom_datasets(cine, 3).items() if k > 0]
    narrow = Cine.from_arrays(cine.images[:, :10, :, :1], cine.grid.voxel_to_world)
    found, _ = read(tmp_path / "matrix", [*rest, *dicom_datasets(narrow, 4).values()])
    assert torch.equal(found.images[:, :10], cine.images[:, :10])
    coarse = Cine.from_arrays(narrow.images, cine.grid.subgrid((0, 0, 0), (1, 1, 1), (1.2, 1.2, 1)).voxel_to_world)
    with pytest.raises(InputError, match="goes on in series 4"):
        read(tmp_path / "pixels", [*rest, *dicom_datasets(coarse, 4).values()])


def test_linked_folders_are_read_and_a_mask_is_no_cine(tmp_path, cine):
    (tmp_path / "scan [1]").mkdir()
    (tmp_path / "scan [1]" / "Se3").symlink_to(write_dicom(tmp_path / "store", dicom_datasets(cine, 3).values()))
    write_nifti(tmp_path / "scan [1]" / "mask.nii", cine.images % 4, cine.grid.voxel_to_world)
    assert_same(cmrlab.load(tmp_path / "scan [1]").views["sax"], cine)
