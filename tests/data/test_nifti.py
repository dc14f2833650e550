import json
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import torch

import cmrlab
from cmrlab import InputError
from cmrlab.data.labels import renumber
from cmrlab.measures.overlap import dice
from tests.helpers import write_nifti


@pytest.fixture
def sax(short_study):
    return short_study.views["sax"]


def test_a_saved_study_loads_whole_and_without_its_truth(tmp_path, short_study, sax):
    sax = replace(sax, acquired=torch.arange(sax.grid.shape[2]) != 3, shifts=torch.rand_like(sax.shifts))
    study = replace(short_study, views={**short_study.views, "sax": sax})
    study.save(tmp_path / "cœur 1")
    loaded = cmrlab.load(tmp_path / "cœur 1")
    assert loaded.truth is None and loaded.ed == 0 and list(loaded.views) == list(study.views)
    for name, cine in study.views.items():
        found = loaded.views[name]
        assert torch.equal(found.images, cine.images) and found.details() == cine.details()
        assert all(torch.equal(found.labels[frame], labels) for frame, labels in cine.labels.items())
        np.testing.assert_allclose(found.grid.voxel_to_world, cine.grid.voxel_to_world, atol=1e-4)
    swapped = cmrlab.load(tmp_path / "cœur 1", views={"2ch": "4ch", "3ch": None})
    assert swapped.sources["2ch"] == "4ch.nii.gz" and "3ch" not in swapped.views


def test_saving_neither_overwrites_unasked_nor_deletes_other_files(tmp_path, pair):
    pair.save(tmp_path)
    with pytest.raises(InputError, match="overwrite=True"):
        pair.save(tmp_path)
    pair.save(tmp_path, labels=False, overwrite=True)
    assert cmrlab.load(tmp_path).views["sax"].labels == {}
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(InputError, match=r"thesis\.txt"):
        pair.save(tmp_path, overwrite=True)
    assert (tmp_path / "thesis.txt").exists()


def test_a_newer_format_is_refused(tmp_path, pair):
    pair.save(tmp_path)
    (tmp_path / "study.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="newer cmrlab"):
        cmrlab.load(tmp_path)


def test_a_folder_of_misnamed_views_with_other_numbering(tmp_path, short_study, sax):
    names = {"sax": "sa.nii.gz", "2ch": "la_4ch.nii", "3ch": "b.nii", "4ch": "la_2ch.nii"}
    for view, cine in short_study.views.items():
        write_nifti(tmp_path / names[view], cine.images, cine.grid.voxel_to_world)
    swapped = torch.zeros_like(sax.images)
    swapped[2] = torch.tensor([0.0, 3, 2, 1])[sax.labels[2].long()]
    write_nifti(tmp_path / "seg_sa.nii.gz", swapped, sax.grid.voxel_to_world)
    study = cmrlab.load(tmp_path)
    assert study.sources == names
    assert list(study.views["sax"].labels) == [2] and torch.equal(study.views["sax"].labels[2], sax.labels[2])


def test_slices_are_moved_last_and_metres_converted(tmp_path, sax):
    affine = sax.grid.voxel_to_world.numpy()[:, [2, 0, 1, 3]] * [[0.001], [0.001], [0.001], [1]]
    image = nibabel.Nifti1Image(sax.images.permute(3, 1, 2, 0).numpy(), affine)
    image.header.set_xyzt_units("meter", "sec")
    image.header["pixdim"][4] = 0.15
    nibabel.save(image, tmp_path / "scan.nii")
    found = cmrlab.load(tmp_path / "scan.nii").views["sax"]
    assert torch.equal(found.images, sax.images) and found.cycle_ms == pytest.approx(900)
    np.testing.assert_allclose(found.grid.voxel_to_world, sax.grid.voxel_to_world, atol=1e-3)


def test_labels_can_be_given_as_a_file_on_another_grid_or_as_an_array(tmp_path, sax):
    scan = write_nifti(tmp_path / "scan.nii", sax.images, sax.grid.voxel_to_world)
    flipped = sax.grid.subgrid((sax.grid.shape[0] - 1, 0, 0), sax.grid.shape, (-1, 1, 1))
    labels = write_nifti(tmp_path / "mine.nii", sax.labels[1].flip(0), flipped.voxel_to_world)
    for given in (labels, sax.labels[1].numpy()):
        assert torch.equal(cmrlab.load(scan, labels={1: given}).views["sax"].labels[1], sax.labels[1])
    elsewhere = write_nifti(tmp_path / "elsewhere.nii", sax.labels[1], np.diag([1.5, 1.5, 10, 1]))
    for given, message in [
        (labels, "say which"),
        ({9: labels}, "from 0 to 5"),
        ({0: elsewhere}, "outside"),
        ({0: sax.images[0]}, "whole numbers"),
    ]:
        with pytest.raises(InputError, match=message):
            cmrlab.load(scan, labels=given)


def write_acdc(folder, sax, whole, labelled, qform):
    """With the official files' flaw: an sform of 1 mm beside the true spacing."""

    def write(name, array):
        image = nibabel.Nifti1Image(array.numpy(), None)
        image.set_qform(np.diag([-1.5, -1.5, 10, 1]), qform)
        image.set_sform(np.diag([-1, -1, 1, 1]), 1)
        nibabel.save(image, folder / f"patient001_{name}.nii.gz")

    (folder / "Info.cfg").write_bytes(b"\xef\xbb\xbfed: 2\r\n\r\nES: 4\r\nGroup: NOR\r\n")
    for frame in (1, 3):
        write(f"frame{frame + 1:02d}", sax.images[frame])
        if labelled:
            write(f"frame{frame + 1:02d}_gt", sax.labels[frame])
    if whole:
        write("4d", sax.images.movedim(0, 3))


@pytest.mark.parametrize(
    ("whole", "labelled", "qform"), [(True, True, 0), (True, False, 1), (False, True, 1), (False, False, 0)]
)
def test_acdc_with_or_without_its_4d_file_and_labels(tmp_path, sax, whole, labelled, qform):
    write_acdc(tmp_path, sax, whole, labelled, qform)
    study = cmrlab.load(tmp_path)
    found = study.views["sax"]
    assert (study.ed, study.es, len(found.images)) == ((1, 3, 6) if whole else (0, 1, 2))
    assert found.grid.spacing.tolist() == [1.5, 1.5, 10]
    assert torch.equal(found.images[study.es], sax.images[3])
    assert torch.equal(found.labels[study.es], sax.labels[3]) if labelled else found.labels == {}


def test_bad_paths_and_files_name_their_cause(tmp_path, sax):
    def fails(path, message):
        with pytest.raises(InputError, match=message):
            cmrlab.load(path)

    fails(tmp_path / "nowhere", "does not exist")
    fails(tmp_path, "no cine found")
    fails(write_nifti(tmp_path / "still.nii", sax.images[0], np.eye(4)), "one frame")
    fails(write_nifti(tmp_path / "nan.nii", sax.images.where(sax.images < 400, torch.nan), np.eye(4)), "NaN")
    for name in ("cut.nii", "cut.nii.gz"):
        whole = write_nifti(tmp_path / name, sax.images[:2], np.eye(4)).read_bytes()
        for kept in (0, 100, len(whole) // 2):
            (tmp_path / name).write_bytes(whole[:kept])
            fails(tmp_path / name, "truncated")
    (tmp_path / "scan.txt").write_text("hello")
    fails(tmp_path / "scan.txt", "not a .nii")


def test_a_folder_of_patients_is_not_one_scan(tmp_path, sax):
    (tmp_path / "patient001").mkdir()
    write_acdc(tmp_path / "patient001", sax, False, False, 1)
    with pytest.raises(InputError, match="one patient"):
        cmrlab.load(tmp_path)


def test_a_users_own_files_are_never_taken_for_a_result(tmp_path, pair):
    (tmp_path / "sax_labels.nii.gz").write_text("a week of contouring")
    with pytest.raises(InputError, match="other files"):
        pair.save(tmp_path, overwrite=True)


def test_a_long_axis_may_be_labelled_with_its_wall_alone_but_not_with_an_atrium(short_study):
    labels = short_study.views["2ch"].labels[0]
    found = renumber({0: 5.0 * (labels == 2)}, "the file")[0]
    assert dice(found, labels)[1:].min() > 0.97
    with pytest.raises(cmrlab.InputError, match="solid"):
        renumber({0: 1.0 * (labels == 3)}, "the file")
