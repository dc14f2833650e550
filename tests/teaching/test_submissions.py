import shutil

import pytest

from cmrlab import InputError
from cmrlab.teaching.roster import file_name, read_roster
from cmrlab.teaching.submissions import Submission, find_submissions
from tests.teaching.course import write_notebook

ROSTER = {"student-a": "", "student-a-2": "", "student-b": "", "5": ""}


@pytest.mark.parametrize(
    "text",
    [
        "id,name\n007,Zoë\nstudent-b,\n",
        "\ufeffName;Student ID\r\n\r\n Zoë ; 007\r\n;\r\n;student-b\r\n",
        'Spring term\n\nID\tFull name\tGroup\n007\t"Zoë"\t1\nstudent-b\n',
        "Student,ID\n    Points Possible,\nZoë,007\n,student-b\n",
        "Last Name,First Name,Username,Student ID\n,Zoë,007,\n,,student-b,\n",
    ],
)
def test_a_roster_reads_the_same_however_it_was_saved(text, tmp_path):
    (tmp_path / "roster.csv").write_bytes(text.encode())
    assert read_roster(tmp_path / "roster.csv") == {"007": "Zoë", "student-b": ""}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"student-a\nstudent-b\n", "column id"),
        (b"id\n", "a line for each student"),
        (b"id\nstudent-a\nSTUDENT-A\n", "2 have 'student-a'"),
        (b"id,name\n,A\n", "that of A has none"),
        (b"id\nZo\xeb\n", "CSV UTF-8"),
    ],
)
def test_a_faulty_roster_names_its_fault(content, cause, tmp_path):
    (tmp_path / "roster.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_roster(tmp_path / "roster.csv")


def test_no_id_can_lead_out_of_a_folder():
    assert file_name("../a\\b:c") == "%2E.%2Fa%5Cb%3Ac"


@pytest.fixture
def find(tmp_path):
    """From each file's name, and for a notebook its STUDENT_ID."""

    def find(files, roster=ROSTER, zipped=False):
        for name, student in files.items():
            write_notebook(tmp_path / "in" / name, [f"STUDENT_ID = {student!r}"])
        path = tmp_path / "in"
        if zipped:
            path = path.parent / shutil.make_archive(str(path), "zip", path)
        (tmp_path / "scratch").mkdir()
        return find_submissions(path, roster, "5_training", tmp_path / "scratch")

    return find


@pytest.mark.parametrize(
    ("name", "typed", "student"),
    [
        ("student-a.ipynb", "", "student-a"),
        ("STUDENT-A_LATE_5_5501_5_training-1.ipynb", "student-a", "student-a"),
        ("Homework_student-a-2_attempt_2027-01-02_5_training.IPYNB", "", "student-a-2"),
        ("A_7_assignsubmission_file_/work/Copy of 5_training.ipynb.txt", " Student-B ", "student-b"),
        ("student-b/5_training.ipynb", "a slip", "student-b"),
        ("anything.ipynb", 5, "5"),
        ("5.ipynb", "", "5"),
        ("work (5).ipynb", "student-b", "student-b"),
        ("5_training.ipynb", "", ""),
    ],
)
def test_a_notebook_finds_its_student(find, name, typed, student):
    found = find({name: typed, ".ipynb_checkpoints/student-b.ipynb": "", "__MACOSX/student-b.ipynb": ""})
    assert [own.student for own in found if not own.fault] == [student]
    assert {own.student for own in found if own.fault == "nothing was handed in"} == set(ROSTER) - {student}


def test_a_copied_notebook_and_a_second_attempt_are_pointed_out(find):
    found = find({"student-a.ipynb": "student-b", "student-b.ipynb": "", "student-b (1).ipynb": ""})
    notes = [(own.student, *own.notes) for own in found if own.notes]
    assert notes == [
        *2 * [("student-b", "this student has 2 rows; choose one")],
        ("", "its path says student-a, but its STUDENT_ID says student-b"),
    ]


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("roster", [ROSTER, {}])
def test_weights_go_with_their_own_notebook(find, roster, zipped):
    files = {
        "x_101_5_training.ipynb": "student-a",
        "x_102_student-a.safetensors": "",
        "y/5_training.ipynb": "student-b",
        "y/student-a.safetensors": "",
        "5.pdf": "",
    }
    found = find(files, roster, zipped)
    assert attached(found)["student-b"] == ["student-a.safetensors"]
    assert attached(found)["student-a"] == ["x_102_student-a.safetensors"]
    if roster:
        assert [own.student for own in found if "not a notebook" in own.fault] == ["5"]


@pytest.mark.parametrize("zipped", [False, True])
def test_each_stray_file_gets_a_row_without_a_roster(find, zipped):
    found = find({"one.ipynb": "", "two.pdf": "", "three.zip": "", "four/a.txt": "", "four/b.txt": ""}, {}, zipped)
    assert [bool(own.fault) for own in found] == [True, False, True, True]


def attached(found):
    return {own.student: list(map(str, own.attachments)) for own in found if own.cells}


@pytest.mark.parametrize("weights", ["x_5501_88002_5.safetensors", "x_5501_88002_5-1.safetensors"])
def test_weights_find_a_student_with_a_short_id(find, weights):
    assert attached(find({"x_5501_88001_5_training.ipynb": "5", weights: ""})) == {"5": [weights]}


def test_a_shared_folder_does_not_give_one_student_anothers_files(find):
    found = find({"late/student-a.ipynb": "", "late/student-b.safetensors": "", "student-b.ipynb": ""})
    assert attached(found) == {"student-a": [], "student-b": ["late/student-b.safetensors"]}


@pytest.mark.parametrize("typed", ["", "a slip", "first"])
def test_an_id_within_a_full_name_does_not_take_that_students_work(find, typed):
    roster = {"first": "Student One", "one": "Student Two"}
    work, other = find({"Student One_77_assignsubmission_file/5_training.ipynb": typed}, roster)
    assert (work.student, work.fault, other.fault) == ("first", "", "nothing was handed in")
    assert work.notes == ["its STUDENT_ID, a slip, is not on the roster"] * (typed == "a slip")


@pytest.mark.parametrize(("listed", "own"), [("12345", "0012345"), ("0012345", "12345")])
def test_zeros_that_a_spreadsheet_has_dropped_do_not_matter(find, listed, own):
    found = find({f"{own}.ipynb": "", "work.ipynb": own}, {listed: ""})
    assert [work.student for work in found] == [listed, listed]


def test_a_file_name_that_is_no_text_can_be_written():
    assert Submission("", "M\udc81ller.ipynb").file == "M?ller.ipynb"
