"""Zips, size limits, and paths under another locale and in spawned processes."""

import gzip
import os
import shutil
import subprocess
import sys
import tempfile
import tracemalloc
import zipfile

import nibabel
import pytest
import torch

import cmrlab
from cmrlab import Cine, InputError
from cmrlab.cli import main
from cmrlab.data import folders
from cmrlab.workflows.export import read_summary
from cmrlab.workflows.subjects import read_subjects
from tests.helpers import assert_same_study, dicom_datasets, oblique_grid, write_dicom

SCRIPT = """
import locale, multiprocessing, sys
from pathlib import Path
import cmrlab
from cmrlab.workflows.subjects import read_subjects

if __name__ == "__main__":
    paths = [subject.path for subject in read_subjects(Path(sys.argv[1]))]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for number, study in enumerate(pool.map(cmrlab.load, paths)):
            study.save(f"{sys.argv[1]} {number}")
    print(locale.getpreferredencoding())
"""


@pytest.fixture
def patient(real):
    return real / "acdc" / "training" / "patient005"


def zipped(folder, path):
    with zipfile.ZipFile(path, "w") as archive:
        for file in folder.rglob("*"):
            archive.write(file, f"données/{file.relative_to(folder).as_posix()}")
    return path


def refused_cheaply(path, message):
    tracemalloc.start()
    with pytest.raises(InputError, match=message):
        cmrlab.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak < 20_000_000


def test_accents_and_spaces_in_an_ascii_locale_and_a_spawned_process(patient, tmp_path):
    folder = shutil.copytree(patient, tmp_path / "Zoé Müller" / "cœur 1")
    zipped(folder, folder.with_suffix(".zip"))
    table = tmp_path / "Zoé Müller" / "études.csv"
    table.write_text("id,path\né,cœur 1\nü,cœur 1.zip\n", encoding="utf-8")
    (tmp_path / "script.py").write_text(SCRIPT, encoding="utf-8")
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run = subprocess.run([sys.executable, tmp_path / "script.py", table], env=ascii_only, capture_output=True)
    assert run.returncode == 0 and b"UTF" not in run.stdout, run.stderr
    for number in range(2):
        assert_same_study(cmrlab.load(f"{table} {number}"), cmrlab.load(patient))


@pytest.mark.parametrize("above", ["sep=;\n", "My cohort, by path\n\nExported;;\n"])
def test_lines_above_a_tables_header_are_passed_over(tmp_path, above):
    (tmp_path / "subjects.csv").write_text(f"{above}Subject ID;Path\na;scans\\a.zip\n", encoding="utf-8")
    assert [(s.id, s.path) for s in read_subjects(tmp_path / "subjects.csv")] == [("a", tmp_path / "scans/a.zip")]


def test_a_zip_is_tracked_like_its_folder(patient, tmp_path):
    archive = zipped(patient, tmp_path / "Roe.zip")
    for name, path in {"folder": patient, "zip": archive}.items():
        assert main(["track", str(path), "-o", str(tmp_path / name), "--method=none"]) == 0
    first, second = (read_summary(tmp_path / name) for name in ("folder", "zip"))
    assert (first["scan"], first["edv_ml"]) == (second["scan"], second["edv_ml"])


@pytest.mark.slow
def test_a_cohort_of_zips(real, tmp_path):
    zipped(real / "bivme", tmp_path / "Roe é.zip")
    (tmp_path / "Roe cut.zip").write_bytes((tmp_path / "Roe é.zip").read_bytes()[:-5000])
    lines = f"id,path\nzip,Roe é.zip\nfolder,{real / 'bivme'}\ncut,Roe cut.zip\n"
    (tmp_path / "subjects.csv").write_text(lines, encoding="utf-8")
    first, second, cut = cmrlab.track_cohort(tmp_path / "subjects.csv", tmp_path / "out", jobs=2)
    assert first["ef_percent"] == second["ef_percent"] and not cut["passed"]
    assert not any(b"Roe " in path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())


def test_a_zip_leaves_nothing_behind_and_its_faults_name_it(pair, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    pair.save(tmp_path / "saved")
    archive = zipped(tmp_path / "saved", tmp_path / "scan.zip")
    assert_same_study(cmrlab.load(archive), pair)
    (tmp_path / "saved" / "sax.nii.gz").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"sax\.nii\.gz is truncated") as error:
        cmrlab.load(zipped(tmp_path / "saved", archive))
    assert str(error.value).startswith(str(archive))

    content = archive.read_bytes()
    archive.write_bytes(content[:-100])
    with pytest.raises(InputError, match="copy it again"):
        cmrlab.load(archive)
    archive.write_bytes(content.replace(b"PK\1\2\24\3\24\0\0", b"PK\1\2\24\3\24\0\1"))  # the flag for a password
    with pytest.raises(InputError, match=r"password.*unpack it"):
        cmrlab.load(archive)
    assert not list(scratch.iterdir())


def test_too_large_a_zip_is_refused_from_its_index(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "scan.zip", "w") as archive:
        for name in "abc":
            archive.writestr(name, "")
            archive.getinfo(name).file_size = 2_000_000_000
    assert refused_cheaply(tmp_path / "scan.zip", "6,000,000,000 bytes unpacked")
    monkeypatch.setattr(folders, "MOST_FILES", 2)
    assert refused_cheaply(tmp_path / "scan.zip", "3 files, and the limit is 2")


@pytest.mark.parametrize(
    ("shape", "files", "message"),
    [
        ((2000, 2000, 100, 50), 1, "20,000,000,000 voxels"),
        ((8, 8, 8, 2000), 1, "2,000 frames"),
        ((5000, 8, 8, 5), 1, "5,000 voxels along one axis"),
        ((2000, 2000, 100), 3, "800,000,000 voxels"),
    ],
)
def test_too_large_a_nifti_is_refused_from_its_header(tmp_path, shape, files, message):
    (header := nibabel.Nifti1Header()).set_data_shape(shape)
    for number in range(files):
        (tmp_path / f"frame{number}.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(4)))
    assert refused_cheaply(tmp_path, message)


@pytest.mark.parametrize(("side", "last_slice"), [(4000, 7), (512, 4000)])
def test_too_large_a_dicom_stack_is_refused_from_its_headers(tmp_path, side, last_slice):
    """Each file is within the limits. In the second case, it is the gap of missing slices that is not."""
    grid = oblique_grid(shape=(2, 2, last_slice + 1))
    cine = Cine.from_arrays(torch.zeros(8, *grid.shape), grid.voxel_to_world)
    slices = {*range(7), last_slice}
    datasets = [dataset for k in slices for dataset in dicom_datasets(cine.slice(k), k).values()]
    for dataset in datasets:
        dataset.Rows = dataset.Columns = side
    assert refused_cheaply(write_dicom(tmp_path, datasets), "the limit is 500,000,000")
