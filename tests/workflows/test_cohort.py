import csv
import os
import shutil
from dataclasses import replace

import pytest

import cmrlab
from benchmarks.damage import damaged
from cmrlab.cli import main
from cmrlab.workflows import cohort
from cmrlab.workflows.subjects import read_subjects

CLEAN = "id,path,ed,4ch,ef_percent\n007,scans/a,0,none,55.5\nZoë,scans/b c,,Se6,\n"


@pytest.fixture(scope="module")
def scans(pair, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    pair.save(folder / "Roe_good", labels=False)
    damaged(pair, "mistimed").save(folder / "Roe_poor")
    (folder / "Roe_empty").mkdir()
    return folder


def stamps(folder):
    return {path.parent.name: path.stat().st_mtime_ns for path in folder.glob("subjects/*/summary.json")}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n") + ",,,,\r\n",
        "\n" + CLEAN.replace(",", ";").replace("55.5", "55,5 %").replace("id;path", " Subject ID;PATH "),
        CLEAN.replace("ef_percent", "LVEF (%)")
        .replace(",", "\t")
        .replace("scans/", "scans\\")
        .replace("\t0\t", "\t0.0\t"),
        CLEAN.replace("scans/b c", ' "scans/b c"').replace("Se6,", "Se6,NA").replace("percent", "percent,age"),
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    (tmp_path / "clean.csv").write_bytes(CLEAN.encode())
    (tmp_path / "other.csv").write_bytes(text.encode())
    first, second = read_subjects(tmp_path / "clean.csv")
    assert (first.id, first.ed, first.views, first.references) == ("007", 0, {"4ch": None}, {"ef_percent": 55.5})
    assert second.path == tmp_path / "scans" / "b c" and read_subjects(tmp_path / "other.csv") == [first, second]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "UTF-8"),
        (b"", "id and path"),
        (b"a,scans/a\n", "id and path"),
        (b"id,path,lables\na,b,c\n", "perhaps to 'labels'"),
        (b"id,path\na,x\nA,y\n", "id of its own"),
        (b'id,path\na,"x\nb,y\n', "cannot read"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, content, message):
    (tmp_path / "subjects.csv").write_bytes(content)
    with pytest.raises(cmrlab.InputError, match=message):
        read_subjects(tmp_path / "subjects.csv")


def test_a_cohort_resumes_and_a_bad_subject_costs_only_its_row(scans, pair, tmp_path, capsys):
    out, table = tmp_path / "out", tmp_path / "subjects.csv"
    lines = ["id,path,labels,ed,ef_percent", f"=1+1,{scans}/Roe_good,,,60", f"<b>../x,{scans}/Roe_poor,,,60"]
    lines += [f"empty,{scans}/Roe_empty,,,", f"typo,{scans}/Roe_good,,first,"]
    table.write_text("\n".join(lines))
    assert main(["track", str(table), "-o", str(out), "--jobs=2"]) == 0
    assert "Roe_empty" in capsys.readouterr().err
    rows = list(csv.DictReader((out / "results.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [row["id"] for row in rows] == ["'=1+1", "<b>../x", "empty", "typo"]
    assert [row["passed"] for row in rows] == ["True", "False", "False", "False"] and "ed is not" in rows[3][
        "verdict"
    ]
    assert float(rows[0]["gcs_percent"]) < -12 and rows[0]["method"] == "fit" and "segmenter" in rows[0]["weights"]

    sheet = (out / "index.html").read_text(encoding="utf-8")
    assert sheet.index(">empty<") < sheet.index("&lt;b&gt;../x") < sheet.index(">=1+1") and "Bland-Altman" in sheet
    assert not any(b"Roe_" in path.read_bytes() for path in out.rglob("*") if path.is_file())

    before = stamps(out)
    cmrlab.track_cohort(table, out, jobs=1)
    assert stamps(out) == before and len(before) == 2
    replace(pair, truth=None).save(tmp_path / "labelled")
    table.write_text("\n".join(lines).replace("Roe_good,,,60", "Roe_good,labelled/sax_labels.nii.gz,,60"))
    cmrlab.track_cohort(table, out, jobs=1)
    assert sum(stamps(out)[name] != stamp for name, stamp in before.items()) == 1
    assert [row["ef_percent"] for row in cmrlab.track_cohort(table, out, jobs=1, method="none")] == [
        0,
        0,
        None,
        None,
    ]


def test_paths_are_numbered_and_named_only_in_the_terminal(scans, tmp_path, capsys):
    paths = [str(scans / name) for name in ("Roe_good", "Roe_missing")]
    assert main(["track", *paths, "-o", str(tmp_path), "--method=none"]) == 0
    assert f"subject-001 is {paths[0]}" in capsys.readouterr().out
    assert not any(b"Roe_" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    rows = cmrlab.track_cohort([scans / "Roe_poor", paths[0]], tmp_path, jobs=1, method="none")
    assert "not this scan's" in rows[0]["verdict"] and rows[1]["edv_ml"] > 100


def test_a_file_of_the_users_is_not_taken_for_the_results(scans, tmp_path):
    (tmp_path / "subjects").mkdir()
    (tmp_path / "results.csv").write_text(f"id,path\na,{scans}/Roe_good")
    with pytest.raises(cmrlab.InputError, match="of your own"):
        cmrlab.track_cohort(tmp_path / "results.csv", tmp_path)


def test_a_process_that_dies_costs_only_its_row(scans, tmp_path, monkeypatch):
    def dies_on_the_first(subject, **_):
        return os._exit(9) if subject.id.endswith("1") else ({"id": subject.id, "verdict": "reached"}, None)

    monkeypatch.setattr(cohort, "_run_one", dies_on_the_first)
    first, second = cmrlab.track_cohort([scans, scans], tmp_path)
    assert "died" in first["verdict"] and second["verdict"] == "reached"


def test_a_dask_cluster_does_the_work(scans, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    shutil.copytree(scans / "Roe_good", tmp_path / "relative")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(cohort, "process", None)  # so it cannot have run here
        rows = cmrlab.track_cohort(["relative", "missing"], "out", dask=cluster.scheduler_address)
    assert rows[0]["passed"] and 45 < rows[0]["ef_percent"] < 65 and "does not exist" in rows[1]["verdict"]
