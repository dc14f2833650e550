"""Each form in which people have a NIfTI scan, written from the real ones, against the clean scan."""

import itertools
import shutil
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import cmrlab
from cmrlab import Cine, InputError, Study
from cmrlab.geometry.grid import sample
from cmrlab.measures.overlap import dice
from tests.helpers import assert_same_study, ejection_fraction

NAMES = {"sax": "sa", "2ch": "la_2ch", "3ch": "la_3ch", "4ch": "la_4ch"}
LV_FIRST = torch.tensor([0, 3, 2, 1], dtype=torch.uint8)  # M&Ms' and UK Biobank's numbering
ELSEWHERE = np.eye(4)
ELSEWHERE[:3] = np.c_[Rotation.from_euler("xz", [20, 35], degrees=True).as_matrix(), [15, -30, 8]]


@pytest.fixture(scope="module")
def clean(real):
    """biv-me with five frames, cropped about the heart, with the segmenter's labels at ED and ES."""
    whole = cmrlab.load(real / "bivme")
    labels = cmrlab.segment(whole, [0, 10])
    centre = whole.views["sax"].grid.to_world(labels[0].nonzero()).mean(dim=0)
    whole.views["sax"].labels.update(labels)
    views = {}
    for view, cine in whole.views.items():
        cine = cine.crop(centre, 200)
        own = {frame // 5: volume for frame, volume in cine.labels.items()}
        views[view] = Cine.from_arrays(cine.images[::5], cine.grid.voxel_to_world, own)
    return Study(views)


@pytest.fixture(scope="module")
def ef(clean):
    return ejection_fraction(clean)


@pytest.fixture(scope="module")
def patient(real):
    return real / "acdc" / "training" / "patient005"


def save(path, array, sform, qform):
    image = nibabel.Nifti1Image(np.asarray(array), None)
    image.set_qform(sform if qform is None else qform, code=int(qform is not None))  # this also sets pixdim
    image.set_sform(sform, code=int(sform is not None))
    nibabel.save(image, path)
    return image


def plain(path, array, affine):
    return save(path.with_name(f"{path.name}.nii"), array, affine, affine)


def all_frames(cine):
    """Its labels as (i, j, k, frame), empty where it has none."""
    empty = torch.zeros(cine.grid.shape, dtype=torch.uint8)
    return torch.stack([cine.labels.get(frame, empty) for frame in range(len(cine.images))], dim=3)


def written(folder, study, write=plain, write_labels=None):
    """Load what `write(path without an ending, array (i, j, k, frame), affine)` makes of each view."""
    for view, cine in study.views.items():
        affine = cine.grid.voxel_to_world.numpy()
        write(folder / NAMES[view], cine.images.movedim(0, 3).short().numpy(), affine)
        if cine.labels:
            (write_labels or write)(folder / f"{NAMES[view]}_gt", all_frames(cine).numpy(), affine)
    return cmrlab.load(folder)


def with_forms(choose):
    return lambda path, array, affine: save(f"{path}.nii", array, *choose(affine, path.name))


def in_metres(path, array, affine):
    image = plain(path, array, np.diag([0.001, 0.001, 0.001, 1]) @ affine)
    image.header.set_xyzt_units("meter")
    nibabel.save(image, f"{path}.nii")


def with_bad_quaternion(path, array, affine):
    image = plain(path, array, affine)
    image.header["quatern_b"] = 2
    nibabel.save(image, f"{path}.nii")


def file_per_frame(path, array, affine):
    view, _, labels = path.name.partition("_gt")
    for frame in range(array.shape[3]):
        if array[..., frame].any():
            plain(path.with_name(f"{view}_frame{frame + 8}{_}{labels}"), array[..., frame], affine)


def with_ending(ending):
    def write(path, array, affine):
        save(path.with_name("scratch.nii.gz"), array, affine, affine)
        path.with_name("scratch.nii.gz").rename(path.with_name(path.name.upper() + ending))

    return write


SAME = {
    "sform only": with_forms(lambda affine, name: (affine, None)),
    "qform only": with_forms(lambda affine, name: (None, affine)),
    "an sform of 1 mm": with_forms(lambda affine, name: (np.diag([-1, -1, 1, 1]), affine)),
    "a qform never set": with_forms(lambda affine, name: (affine, np.eye(4))),
    "a stale qform": with_forms(lambda affine, name: (affine, ELSEWHERE @ affine)),
    "the stack's sform moved": with_forms(
        lambda affine, name: (ELSEWHERE @ affine if name == "sa" else affine, affine)
    ),
    "a long axis's sform moved": with_forms(
        lambda affine, name: (ELSEWHERE @ affine if "4" in name else affine, affine)
    ),
    "a damaged qform": with_bad_quaternion,
    "metres": in_metres,
    "a file per frame": file_per_frame,
    "long axes as (x, y, t)": lambda path, array, affine: plain(path, array.squeeze(), affine),
    "time as the fifth axis": lambda path, array, affine: plain(path, array[:, :, :, None], affine),
    "floats": lambda path, array, affine: plain(path, array.astype(">f8"), affine),
    "NIfTI-2": lambda path, array, affine: nibabel.save(nibabel.Nifti2Image(array, affine), f"{path}.nii"),
    ".NII.GZ": with_ending(".NII.GZ"),
    ".Nii.Gz": with_ending(".Nii.Gz"),
}


@pytest.mark.parametrize("form", SAME)
def test_forms_that_give_the_same_study(clean, tmp_path, form):
    assert_same_study(written(tmp_path, clean, SAME[form]), clean)


def as_scaled_integers(path, array, affine):
    nibabel.save(nibabel.Nifti1Image(array.astype("f4"), affine, dtype="i2"), f"{path}.nii")


def on_a_finer_flipped_grid(path, array, affine):
    finer = array.repeat(3, axis=0).repeat(3, axis=1)[:, :, ::-1].swapaxes(0, 1)
    to_coarse = [[0, 1 / 3, 0, -1 / 3], [1 / 3, 0, 0, -1 / 3], [0, 0, -1, array.shape[2] - 1], [0, 0, 0, 1]]
    plain(path, finer, affine @ to_coarse)


LABELS = {
    "floats": lambda path, array, affine: plain(path, array + np.float32(1e-4), affine),
    "scaled integers": as_scaled_integers,
    "LV 1 and RV 3": lambda path, array, affine: plain(path, LV_FIRST.numpy()[array], affine),
    "grey levels": lambda path, array, affine: plain(path, 85 * array, affine),
    "another grid": on_a_finer_flipped_grid,
}


@pytest.mark.parametrize("form", LABELS)
def test_labels_that_give_the_same_study(clean, tmp_path, form):
    assert_same_study(written(tmp_path, clean, write_labels=LABELS[form]), clean)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_any_axis_order_and_flip(clean, ef, tmp_path, order):
    flips = np.array([[1, -1, 1], [-1, 1, -1], [-1, -1, -1]])[order[0]] * (1 if order[1] < order[2] else -1)

    def write(path, array, affine):
        image = nibabel.Nifti1Image(array, affine).as_reoriented(np.c_[order, flips])
        nibabel.save(image, f"{path}.nii")

    study = written(tmp_path, clean, write)
    views = {view: cine.stored_along(clean.views[view].grid.axes) for view, cine in study.views.items()}
    assert_same_study(Study(views), clean)
    if order == (2, 0, 1):
        assert ejection_fraction(study) == pytest.approx(ef, abs=0.5)


def test_slightly_non_orthogonal_directions(clean, ef, tmp_path):
    shear = np.eye(4) + 0.002 * np.eye(4, k=1) * [1, 1, 1, 0]
    study = written(tmp_path, clean, lambda path, array, affine: plain(path, array, affine @ shear))
    assert list(study.views) == list(clean.views) and ejection_fraction(study) == pytest.approx(ef, abs=1)


@pytest.mark.slow
@pytest.mark.parametrize("step", [1, 35])
def test_the_third_axis_of_x_y_t_may_step_by_one_or_in_milliseconds(clean, tmp_path, step):
    """The file then lacks the slice's thickness, and the usual one stands in."""

    def write(path, array, affine):
        scale = step / np.linalg.norm(affine[:, 2]) if array.shape[2] == 1 else 1
        plain(path, array.squeeze(), affine * [1, 1, scale, 1])

    planes = {view: replace(cine, thickness_mm=8.0) for view, cine in clean.views.items()}
    ef = ejection_fraction(Study({**planes, "sax": clean.views["sax"]}))
    study = written(tmp_path, clean, write)
    assert list(study.views) == list(clean.views) and ejection_fraction(study) == pytest.approx(ef, abs=1)


def test_ed_need_not_be_frame_0(clean, ef, tmp_path):
    study = written(tmp_path, clean, lambda path, array, affine: plain(path, np.roll(array, 3, axis=3), affine))
    tracking = cmrlab.track(study)
    assert list(study.views) == list(clean.views) and (tracking.ed, tracking.es) == (3, 0)
    assert tracking.summary()["ef_percent"] == pytest.approx(ef, abs=1.5)


def test_the_uk_biobank_layout(clean, tmp_path):
    """The long axis's labels are drawn from the stack's, with atria set beyond the base."""
    sax, plane = clean.views["sax"], clean.views["4ch"]
    deeper = sax.grid.subgrid((0, 0, 0), (*sax.grid.shape[:2], sax.grid.shape[2] + 1))
    base = int((sax.labels[0] == 3).any(dim=0).any(dim=0).nonzero().max())
    stack = torch.zeros(deeper.shape, dtype=torch.uint8)
    stack[..., : base + 1] = LV_FIRST[sax.labels[0][..., : base + 1].long()]
    stack[..., base + 1] = torch.tensor([0, 4, 0, 5])[stack[..., base].long()]
    chambers = sample(stack[None].float(), deeper, plane.points(), "nearest", "zeros").expand(-1, -1, -1, 5)
    assert chambers.unique().tolist() == [0, 1, 2, 3, 4, 5]

    def write(name, array, cine):
        image = nibabel.Nifti1Image(np.asarray(array, "i2"), cine.grid.voxel_to_world.numpy())
        image.header["pixdim"][4] = 0.17  # seconds, though the files name no unit
        nibabel.save(image, tmp_path / f"{name}.nii.gz")

    for view, cine in clean.views.items():
        write(NAMES[view], cine.images.movedim(0, 3), cine)
    for name, frame in {"ED": 0, "ES": 2}.items():
        write(f"sa_{name}", sax.images[frame], sax)
        write(f"seg_sa_{name}", LV_FIRST[sax.labels[frame].long()], sax)
    write("seg4_la_4ch", chambers, plane)
    write("seg_la_4ch", (chambers - 3).clamp(min=0), plane)
    ventricles = LV_FIRST[(chambers[..., 0] * (chambers[..., 0] < 4)).long()]
    expected = Study({**clean.views, "4ch": replace(plane, labels=dict.fromkeys(range(5), ventricles))})
    assert_same_study(study := cmrlab.load(tmp_path), expected, cycle_ms=850)
    assert study.left_out == []

    write("seg4_la_4ch", chambers * (chambers != 3) * (chambers != 5), plane)  # as a 2CH: the atrium is no RV
    write("seg_sa", LV_FIRST[all_frames(sax).long()], sax)
    study = cmrlab.load(tmp_path)
    assert torch.equal(study.views["4ch"].labels[0], ventricles * (ventricles != 1))
    assert sorted(study.views["sax"].labels) == [0, 2]


def test_a_missing_frame_file_keeps_its_place_in_time(clean, tmp_path):
    sax = clean.views["sax"]
    for number in (1, 2, 3, 5, 6, 7, 8, 9, 10):
        plain(tmp_path / f"t{number}", sax.images[(number - 1) // 2], sax.grid.voxel_to_world.numpy())
    assert (10 * cmrlab.load(tmp_path).views["sax"].phases).round().tolist() == [0, 1, 2, 4, 5, 6, 7, 8, 9]
    for number in (5, 6, 7):
        (tmp_path / f"t{number}.nii").unlink()
    with pytest.raises(InputError, match="add the missing files"):
        cmrlab.load(tmp_path)


def test_two_patients_files_are_never_merged(real, tmp_path):
    first, second = (cmrlab.load(real / "acdc" / "training" / f"patient0{n}").views["sax"] for n in (10, 30))
    (tmp_path / "stills").mkdir()
    for number, cine in enumerate([first, second]):
        affine = first.grid.voxel_to_world.numpy()
        plain(tmp_path / "stills" / f"patient{number}", cine.images[0, :200, :200, :8], affine)
        plain(tmp_path / f"patient{number}", cine.images.movedim(0, 3), cine.grid.voxel_to_world.numpy())
    for folder in (tmp_path, tmp_path / "stills"):
        with pytest.raises(InputError, match="a folder of its own"):
            cmrlab.load(folder)
    assert torch.equal(cmrlab.load(tmp_path, views={"sax": "patient1"}).views["sax"].images, second.images)


def test_another_patients_long_axes_are_left_out(real, clean, tmp_path):
    other = cmrlab.load(real / "sunnybrook" / "SCD0000201")
    centres = [
        study.views["sax"].grid.to_world((cmrlab.segment(study, [0])[0] == 3).nonzero()).mean(dim=0)
        for study in (clean, other)
    ]
    affine = other.views["sax"].grid.voxel_to_world.clone()
    affine[:3, 3] += centres[0] - centres[1]  # as if both hearts lay at the magnet's centre
    sax = Cine.from_arrays(other.views["sax"].images[::4], affine)
    study = written(tmp_path, Study({**clean.views, "sax": sax}))
    assert list(study.views) == ["sax"] and "may be another patient's" in study.describe()


def test_a_stack_is_read_in_place_of_its_own_dicom_files_only(real, clean, tmp_path):
    (tmp_path / "dicom").symlink_to(real / "bivme")
    assert "the NIfTI files are read instead" in written(tmp_path, clean).describe()
    (tmp_path / "dicom").unlink()
    (tmp_path / "dicom").symlink_to(real / "sunnybrook" / "SCD0000101")
    with pytest.raises(InputError, match="different hearts"):
        cmrlab.load(tmp_path)


def test_acdc_labels_saved_with_nibabels_affine(patient, tmp_path):
    image = nibabel.load(patient / "patient005_frame01_gt.nii.gz")
    nibabel.save(nibabel.Nifti1Image(np.asarray(image.dataobj), image.affine), tmp_path / "mine.nii")
    found = cmrlab.load(patient, labels=tmp_path / "mine.nii").views["sax"].labels[0]
    assert torch.equal(found, cmrlab.load(patient).views["sax"].labels[0])
    with pytest.raises(InputError, match="path or an array; got Nifti1Image"):
        cmrlab.load(patient, labels=image)


def test_expert_labels_on_a_coarser_grid(patient, tmp_path):
    sax = cmrlab.load(patient).views["sax"]
    coarse = sax.grid.subgrid((0, 0, 0), sax.grid.shape, (1.3, 1.3, 1))
    labels = sample(sax.labels[0][None].float(), sax.grid, coarse.points(), "nearest")[..., 0]
    plain(tmp_path / "mine", LV_FIRST[labels.long()], coarse.voxel_to_world.numpy())
    found = cmrlab.load(patient, labels=tmp_path / "mine.nii").views["sax"].labels[0]
    assert dice(found, sax.labels[0]).min() > 0.9


def copied(patient, folder):
    folder.mkdir(exist_ok=True)
    for path in patient.iterdir():
        shutil.copyfile(path, folder / path.name)
    return folder


def test_acdc_labels_that_an_editor_has_flipped(patient, tmp_path):
    clean = cmrlab.load(patient)
    sax = clean.views["sax"]
    flipped = sax.stored_along(sax.grid.axes * torch.tensor([1, -1, -1]))
    affine = flipped.grid.voxel_to_world.numpy()
    save(copied(patient, tmp_path) / "patient005_frame01_gt.nii.gz", flipped.labels[0], affine, affine)
    assert_same_study(cmrlab.load(tmp_path), clean)

    whole = sax.images[[0] * 12 + [1]].movedim(0, 3)
    plain(tmp_path / "patient005_4d", whole, ELSEWHERE @ sax.grid.voxel_to_world.numpy())
    assert torch.equal(cmrlab.load(tmp_path).views["sax"].labels[0], sax.labels[0])


INFO = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "blank lines": lambda text: ("\n \n" + text.replace("\n", " \n\n")).encode(),
    "lower case": lambda text: text.lower().replace(": ", " :\t").encode(),
    "comments": lambda text: text.replace("\n", "  # checked\n").encode(),
    "an accent in another encoding": lambda text: f"Site: Hôpital\n{text}".encode("cp1252"),
}


@pytest.mark.parametrize("form", INFO)
def test_info_cfg_as_people_save_it(patient, tmp_path, form):
    folder = copied(patient, tmp_path / "cœur gauche")
    (folder / "Info.cfg").write_bytes(INFO[form]((patient / "Info.cfg").read_text(encoding="utf-8")))
    for path in list(folder.iterdir()):
        path.rename(path.with_name(path.name.upper()))
    assert_same_study(cmrlab.load(folder), cmrlab.load(patient))


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ("ED: 1\n", "one line 'ES"),
        ("ED: 1\nED: 13\nES: 13\n", "one line 'ED"),
        ("ED: 1\nES: 1\n", "both ED and ES"),
        ("ED: 1\nES: 12\n", "frames 1 and 12"),
    ],
)
def test_an_ambiguous_info_cfg_is_refused(patient, tmp_path, info, message):
    (copied(patient, tmp_path) / "Info.cfg").write_text(info, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        cmrlab.load(tmp_path)


def test_acdc_with_a_file_for_every_frame(clean, tmp_path):
    sax = Study({"sax": clean.views["sax"]}, ed=0, es=2)
    (tmp_path / "Info.cfg").write_text("ED: 1\nES: 3\n", encoding="utf-8")

    def write(path, array, affine):
        for frame in np.flatnonzero(array.any(axis=(0, 1, 2))):
            plain(tmp_path / f"patient101_frame{frame + 1:02d}{path.name[2:]}", array[..., frame], affine)

    assert_same_study(written(tmp_path, sax, write), sax)
