"""The commands from end to end: on a tiny private assignment, and in the slow tests on the shipped ones."""

import csv
import shutil
import zipfile

import nbformat
import pytest
from nbclient import NotebookClient

from cmrlab import InputError
from cmrlab.cli import main
from cmrlab.teaching import checker
from cmrlab.teaching.feedback import write_answers
from cmrlab.teaching.grading import grade
from cmrlab.teaching.handouts import make_handouts
from cmrlab.teaching.runner import run_submission
from cmrlab.teaching.scoring import score
from cmrlab.teaching.secret import make_secret, read_secret
from cmrlab.teaching.sources import build_assignment, find_sources
from cmrlab.teaching.submissions import find_submissions
from tests.teaching.course import TINY, cells_of, write_notebook

COLAB = """\
from google.colab import drive
drive.mount("/content/drive")
%cd /content/drive/MyDrive
!echo > installed.txt
%pip install nothing-at-all
%matplotlib widget
"""


def replaced(cells, old, new):
    assert any(old in text for _, text in cells)
    return [(kind, text.replace(old, new)) for kind, text in cells]


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    """A folder with a private source, its hand-out and the instructor's folder."""
    pytest.importorskip("otter")
    folder = tmp_path_factory.mktemp("course")
    write_notebook(folder / "sources" / "tiny.ipynb", TINY)
    make_handouts(folder / "out", ["tiny"], sources=folder / "sources", instructor=folder / "instructor")
    shutil.unpack_archive(folder / "out" / "tiny.zip", folder)
    return folder


@pytest.fixture(scope="module")
def graded(course):
    """The rows by student, once one of each kind of submission has been graded."""
    handout = cells_of(course / "tiny" / "tiny.ipynb")
    right = replaced(handout, "    ...", "    return x + x")
    work = {
        "right": replaced(right, "_Type your answer here, replacing this text._", "<script>As x + x.</script>"),
        "untouched": handout,
        "squares": replaced(handout, "    ...", "    return x * x"),
        "colab": replaced(right, "def double", COLAB + "def double"),
        "crashes": [*right, "import os\nos._exit(1)"],
        "other": replaced(right, 'HANDOUT = "tiny/private"', 'HANDOUT = "1_coordinates"'),
    }
    for student, cells in work.items():
        write_notebook(course / "in" / f"Copy of tiny_{student}_3.ipynb", cells, kernel="conda-env-mine-py")
    (course / "in" / "damaged.ipynb").write_bytes(b"%PDF-1.7 \xff")
    lines = ["id,name", *work, "damaged", "=missing,@SUM(A1)"]
    (course / "roster.csv").write_text("\n".join(lines), encoding="utf-8")
    options = {"--roster": "roster.csv", "--sources": "sources", "--instructor": "instructor", "-o": "marks"}
    assert (
        main(["grade", "tiny", str(course / "in"), *(f"{key}={course / name}" for key, name in options.items())])
        == 0
    )
    return {row["student"]: row for row in read_rows(course / "marks" / "grades.csv")}


def test_marks_go_into_a_column_for_each_question(graded):
    marks = {student: row["q1 (4)"] for student, row in graded.items() if row["status"] == "graded"}
    assert marks == {"right": "4", "untouched": "0", "squares": "2", "colab": "4"}
    assert (graded["squares"]["tested percent"], graded["right"]["w1 (written, 2)"]) == ("50", "")


@pytest.mark.parametrize(
    ("student", "reason"),
    [
        ("crashes", "crashed or quit"),
        ("damaged", "not a notebook"),
        ("other", "another assignment"),
        ("'=missing", "nothing"),
    ],
)
def test_what_cannot_be_graded_has_a_reason_and_no_marks(graded, student, reason):
    assert reason in graded[student]["status"] and graded[student]["tested percent"] == ""


def test_names_and_answers_stay_text(course, graded):
    page = (course / "marks" / "answers.html").read_text(encoding="utf-8")
    assert graded["'=missing"]["name"] == "'@SUM(A1)"
    assert "<div>&lt;script&gt;As x + x.&lt;/script&gt;</div>" in page and "<script>" not in page
    assert "Because it is a sum." in page and "2 points: a reason" in page and "[No answer.]" in page


def test_feedback_gives_the_advice_and_nothing_private(course, graded):
    texts = {path.stem: path.read_text(encoding="utf-8") for path in (course / "marks" / "feedback").iterdir()}
    assert len(texts) == len(graded) and "q1: 2 of 4\n  - No." in texts["squares"]
    private = (read_secret(course / "instructor"), "isclose(", "Because it is")
    assert not [text for text in texts.values() if any(part in text for part in private)]


def test_a_private_handout_is_not_graded_by_the_shipped_tests(course, tmp_path):
    write_notebook(tmp_path / "in" / "a.ipynb", ['HANDOUT = "1_coordinates/private"'])
    (row,) = grade("1", tmp_path / "in", tmp_path / "marks", instructor=course / "instructor")
    assert "pass --sources" in row["status"] and row["tested percent"] is None


def test_the_last_answer_keeps_its_figures_and_the_cells_below_it(course, tmp_path):
    notebook = nbformat.read(course / "tiny" / "tiny.ipynb", 4)
    figure = nbformat.v4.new_output("display_data", {"image/png": "AAAA\nBBBB\n"})
    notebook.cells.append(nbformat.v4.new_code_cell("# my own figure", outputs=[figure]))
    nbformat.write(notebook, tmp_path / "a.ipynb")
    (tmp_path / "scratch").mkdir()
    submissions = find_submissions(tmp_path / "a.ipynb", {}, "tiny", tmp_path / "scratch")
    write_answers(build_assignment(course / "sources" / "tiny.ipynb"), submissions, tmp_path / "answers.html")
    page = (tmp_path / "answers.html").read_text(encoding="utf-8")
    assert '# my own figure\n\n<img alt="A figure" src="data:image/png;base64,AAAABBBB">' in page


def test_a_students_check_needs_only_the_tests_folder(course, monkeypatch, capsys):
    monkeypatch.chdir(course / "tiny")
    exec("grader.check('q1')", {"grader": checker, "double": lambda x: x + 1})
    assert capsys.readouterr().out == "q1: 0 of 1 checks passed\n  - Twice 2 is 4.\n"
    monkeypatch.chdir(course)
    with pytest.raises(InputError, match="tests folder"):
        checker.check("q1")


def test_nothing_is_overwritten_and_the_secret_stays(course, graded):
    folders = {"sources": course / "sources", "instructor": course / "instructor"}
    secret = read_secret(course / "instructor")
    with pytest.raises(InputError, match="give a new folder"):
        grade("tiny", course / "in", course / "marks", **folders)
    with pytest.raises(InputError, match="give a new folder"):
        make_handouts(course / "out", ["tiny"], **folders)
    assert make_handouts(course / "again", ["tiny"], **folders)[0].name == "solutions-2"
    assert read_secret(course / "instructor") == secret


def test_bad_input_is_named(course, tmp_path):
    instructor = course / "instructor"
    with pytest.raises(InputError, match="keeps the secret"):
        make_handouts(tmp_path, instructor=tmp_path / "instructor")
    with pytest.raises(InputError, match="needs --roster"):
        make_handouts(tmp_path / "out", ["6"], instructor=instructor)
    with pytest.raises(InputError, match="that `cmrlab handouts` made"):
        grade("1", course, tmp_path / "out", instructor=tmp_path)
    with pytest.raises(InputError, match="one of 1_coordinates"):
        grade("9", course, tmp_path / "out", instructor=instructor)
    with pytest.raises(InputError, match="with submissions in it"):
        grade("7", tmp_path / "nowhere", tmp_path / "out", instructor=instructor)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("# END TESTS", "", "non-code cell"),
        ("test_any", "test_two", "same name"),
        ("name: w1", "name: q1", "name of its own"),
        ("from math import isclose", "# HIDDEN\nx = 1", "students would get it"),
        ("# HIDDEN", "\n# HIDDEN", "only as its cell's first line"),
        ("    # END SOLUTION", "", "without END SOLUTION"),
        ("manual: true", "manual: false", "needs tests"),
    ],
)
def test_a_faulty_source_is_refused(old, new, cause, tmp_path):
    pytest.importorskip("otter")
    write_notebook(tmp_path / "tiny.ipynb", replaced(TINY, old, new))
    with pytest.raises(InputError, match=cause):
        build_assignment(tmp_path / "tiny.ipynb")


def test_a_source_can_bring_data_files(course, tmp_path):
    write_notebook(tmp_path / "own" / "tiny.ipynb", [("raw", "# ASSIGNMENT CONFIG\nfiles: [data/a.txt]"), *TINY])
    options = {"sources": tmp_path / "own", "instructor": tmp_path / "instructor"}
    with pytest.raises(InputError, match="not a file in or below"):
        make_handouts(tmp_path / "out", ["tiny"], **options)
    write_notebook(tmp_path / "own" / "data" / "a.txt", [])
    make_handouts(tmp_path / "out", ["tiny"], **options)
    with zipfile.ZipFile(tmp_path / "out" / "tiny.zip") as archive:
        assert "tiny/data/a.txt" in archive.namelist()


def test_an_endless_loop_is_stopped_and_named(tmp_path):
    with pytest.raises(InputError, match="still running after 6 s, at code cell 2, which starts 'while True:'"):
        run_submission(["x = 1", "while True:\n    print(x)"], {}, tmp_path, 6)


def test_lines_for_colab_do_nothing_and_cost_nothing(tmp_path):
    cells = [COLAB + "a = 1", "%%time\nb = 2", "%%bash\necho > installed.txt", "input()\nc = 3", "def ("]
    tests = {"q": "@test_case()\ndef test(a, b, c):\n    assert a + b == c"}
    faults, errors = run_submission(cells, tests, tmp_path, 60)
    assert faults == {"q": [None]} and not list(tmp_path.iterdir())
    assert "No module named 'google" in errors[0] and "SyntaxError" in errors[-1]


def test_each_student_has_a_heart_and_is_graded_only_on_that(course, tmp_path):
    (tmp_path / "roster.csv").write_text("id\nstudent-a\n", encoding="utf-8")
    options = {"roster": tmp_path / "roster.csv", "instructor": tmp_path / "instructor"}
    solutions, _ = make_handouts(tmp_path / "out", ["6"], **options)
    key = read_rows(solutions / "6_mystery_key.csv")
    assert [row["student"] for row in key] == ["solution", "student-a"] and key[0]["edv_ml"] != key[1]["edv_ml"]
    with zipfile.ZipFile(tmp_path / "out" / "6_mystery" / "student-a.zip") as archive:
        assert "6_mystery/mystery_heart/sax.nii.gz" in archive.namelist()
        assert not any("key" in name or "secret" in name for name in archive.namelist())

    options["instructor"] = course / "instructor"
    (row,) = grade("6", tmp_path / "out" / "6_mystery", tmp_path / "marks", **options)
    assert "another secret" in row["status"] and row["tested percent"] is None


def test_the_project_is_scored_against_the_truth(tmp_path):
    make_secret(tmp_path / "instructor")
    write_notebook(
        tmp_path / "in" / "a.ipynb", ["def my_tracker(scan, points):\n    return points.expand(10, -1, -1)"]
    )
    write_notebook(tmp_path / "in" / "b.ipynb", ["def my_tracker(scan, points):\n    return points"])
    still, wrong, none, fit, _ = score(
        tmp_path / "in", tmp_path / "out", instructor=tmp_path / "instructor", count=1
    )
    assert still["error_mm"] == pytest.approx(none["error_mm"]) and fit["error_mm"] < none["error_mm"] / 2
    assert "must give shape (10, 1000, 3)" in wrong["status"] and wrong["error_mm"] is None
    assert len(read_rows(tmp_path / "out" / "scores.csv")) == 5


@pytest.mark.slow
@pytest.mark.parametrize("name", find_sources())
def test_a_shipped_handout_runs_and_scores_nothing_and_its_solution_all(name, tmp_path):
    pytest.importorskip("otter")
    (tmp_path / "roster.csv").write_text("id\nstudent-a\n", encoding="utf-8")
    solutions, _ = make_handouts(
        tmp_path / "out", [name], tmp_path / "roster.csv", instructor=tmp_path / "private"
    )
    shutil.unpack_archive(next((tmp_path / "out").rglob("*.zip")), tmp_path / "in" / "student-a")
    shutil.copytree(solutions, tmp_path / "in" / "solution")

    for student in ("student-a", "solution"):
        folder = tmp_path / "in" / student / name
        notebook = nbformat.read(folder / f"{name}.ipynb", 4)
        NotebookClient(notebook, timeout=900, resources={"metadata": {"path": folder}}).execute()
        printed = "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", []))
        assert "Warning" not in printed and (student != "solution" or "\n  - " not in printed)

    rows = grade(name, tmp_path / "in", tmp_path / "marks", instructor=tmp_path / "private")
    untouched = "graded; 0 files of weights came with it" if name == "5_training" else "graded"
    assert {row["status"] for row in rows} == {"graded", untouched}
    percents = {row["file"].partition("/")[0]: row["tested percent"] for row in rows}
    assert name == "7_project" or percents == {"student-a": 0, "solution": 100}
