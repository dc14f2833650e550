import csv
import gzip
import json
import shutil
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import pyvista
import torch

import cmrlab
from cmrlab.cli import main
from cmrlab.measures.overlap import dice
from tests.helpers import dicom_datasets, write_dicom


def read_csv(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return [gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes() for path in files]


@pytest.fixture
def scan(pair, tmp_path):
    replace(pair, truth=None).save(tmp_path / "scan", labels=False)
    return tmp_path / "scan"


def test_everything_is_written_and_agrees(study, tracking, tmp_path):
    tracking.save(tmp_path)
    tracking.export(tmp_path, overwrite=True)
    summary, loaded = json.loads((tmp_path / "summary.json").read_bytes()), cmrlab.Tracking.load(tmp_path)
    assert {name: summary[name] for name in tracking.summary()} == tracking.summary() == loaded.summary()
    assert loaded.quality() == tracking.quality() and summary["quality"]["passed"]
    assert summary["settings"]["cmrlab_version"] == cmrlab.__version__
    assert summary["settings"]["weights"]["segmenter"].startswith("shipped ")

    curves, segments = (read_csv(tmp_path / name) for name in ("curves.csv", "segments.csv"))
    assert len(curves) == 25 and float(curves[tracking.es]["gcs_percent"]) == pytest.approx(
        summary["gcs_percent"], abs=0.01
    )
    assert segments[8]["name"] == "mid inferoseptal" and segments[16]["circumferential_percent"] == ""

    labels, sax = nibabel.load(tmp_path / "labels.nii.gz"), study.views["sax"]
    np.testing.assert_allclose(labels.affine, sax.grid.voxel_to_world, atol=1e-4)
    assert dice(torch.from_numpy(labels.get_fdata()[..., 9]), sax.labels[9]).min() > 0.8

    series = pyvista.PVDReader(tmp_path / "meshes.pvd")
    series.set_active_time_value(9)
    wall, _, _ = series.read()
    assert len(series.time_values) == 25 and set(wall["segment"]) == set(range(1, 18))
    np.testing.assert_allclose(wall.points, tracking.vertices[9])
    np.testing.assert_allclose(wall["radial"], tracking.strain()["radial"].vertices[9])

    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "not for diagnosis" in report and f"{summary['gls_percent']:.1f}" in report and "little twist" in report
    with pytest.raises(cmrlab.InputError, match="already holds"):
        tracking.export(tmp_path)


def test_no_output_holds_the_patient_or_the_path(short_study, tmp_path):
    scan = write_dicom(tmp_path / "Roe_Jane", dicom_datasets(short_study.views["sax"], 4, "SECRET7 cine").values())
    assert main(["track", str(scan), "-o", str(tmp_path / "out")]) == 0
    for content in contents(tmp_path / "out"):
        assert not any(text in content for text in (b"Secret^", b"SECRET7", b"20200317", b"Roe_Jane"))


def test_labels_lie_on_a_nifti_file_whose_header_contradicts_itself(pair, tmp_path):
    sax, order = pair.views["sax"], [2, 0, 1, 3]
    image = nibabel.Nifti1Image(sax.images.movedim(0, 3).permute(order).numpy(), None)
    image.set_qform(sax.grid.voxel_to_world[:, order].numpy(), "scanner")
    image.header.set_sform(np.eye(4), "aligned")
    image.header["descrip"] = "Secret Name"
    nibabel.save(nibabel.Nifti1Image(image.dataobj, None, image.header), tmp_path / "cine.nii")
    assert main(["track", str(tmp_path / "cine.nii"), "-o", str(tmp_path / "out")]) == 0

    given, labels = (nibabel.load(tmp_path / name) for name in ("cine.nii", "out/labels.nii.gz"))
    assert labels.shape == given.shape and labels.header.get_zooms() == given.header.get_zooms()
    assert np.array_equal(labels.get_sform(), np.eye(4)) and np.array_equal(labels.get_qform(), given.get_qform())
    assert dice(torch.from_numpy(labels.get_fdata()[..., 0]), sax.labels[0].permute(order[:3])).min() > 0.85
    assert not any(b"Secret" in content for content in contents(tmp_path / "out"))


def test_edited_labels_are_used_and_never_overwritten(scan, tmp_path):
    out = tmp_path / "out"

    def run(*options):
        assert main(["track", str(scan), "-o", str(out), *options]) == 0
        return json.loads((out / "summary.json").read_bytes())

    first, file = run(), out / "ed_labels.nii.gz"
    again = run(f"--label-file={shutil.copy(file, tmp_path)}", "--ed=0")
    assert (
        again["ef_percent"] == pytest.approx(first["ef_percent"], abs=2)
        and again["settings"]["ed_mesh_from"] == "labels"
    )

    image = nibabel.load(file)
    labels = np.asarray(image.dataobj).copy()
    labels[np.roll(labels == 3, 2, axis=0) & (labels == 2)] = 3
    nibabel.save(nibabel.Nifti1Image(labels, image.affine), file)
    edited = file.read_bytes()
    for name in ("notes.txt", "meshes/cut.stl"):
        (out / name).write_text("mine")
    corrected = run()
    assert corrected["edv_ml"] > 1.04 * first["edv_ml"] and file.read_bytes() == edited
    (out / "report.html").unlink()
    assert run() == corrected and (out / "report.html").exists()
    assert run("--method=none", "--overwrite")["ef_percent"] == 0
    assert file.read_bytes() != edited == next(out.glob("edited-*")).read_bytes()
    assert (out / "notes.txt").read_text() == (out / "meshes" / "cut.stl").read_text() == "mine"


def test_other_results_and_other_files_are_safe(scan, biobank, tmp_path, capsys):
    assert main(["track", str(scan), "-o", str(tmp_path / "out"), "--method=none"]) == 0
    before = contents(tmp_path)
    for arguments in (
        [biobank / "1000", "-o", tmp_path / "out"],
        [scan, "-o", tmp_path],
        [scan, "-o", scan / "results"],
        [scan, "-o", tmp_path / "new", "--method=magic"],
        [scan, "-o", tmp_path / "new", "--label-file", tmp_path / "out" / "ed_labels.nii.gz", "--labels=none"],
        [scan, scan, "-o", tmp_path / "new", "--ed=0"],
        [scan, "-o", tmp_path / "new", "--jobs=2"],
    ):
        capsys.readouterr()
        assert main(["track", *map(str, arguments)]) == 2 and len(capsys.readouterr().err.splitlines()) == 1
    assert contents(tmp_path) == before


def test_a_stack_that_supports_nothing_still_gets_a_report(tracking, tmp_path):
    replace(tracking, unsupported={"edv_ml": "only part of the LV"}).export(tmp_path)
    assert json.loads((tmp_path / "summary.json").read_bytes())["quality"]["verdict"] == "failed: coverage"
    assert read_csv(tmp_path / "curves.csv")[3]["lv_ml"] == ""


def test_a_tracking_saved_without_the_segmenters_labels_is_still_analysed(tracking, tmp_path):
    replace(tracking, segmented=None).save(tmp_path / "saved")
    manifest = json.loads((tmp_path / "saved" / "tracking.json").read_bytes())
    del manifest["settings"]
    (tmp_path / "saved" / "tracking.json").write_text(json.dumps(manifest))
    loaded = cmrlab.Tracking.load(tmp_path / "saved")
    loaded.export(tmp_path / "out")
    assert loaded.summary() == tracking.summary() and len(loaded.quality().checks) == 3
