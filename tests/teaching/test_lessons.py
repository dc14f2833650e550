from cmrlab.cli import main
from cmrlab.teaching.lessons import shipped_lessons


def test_copying_again_keeps_a_students_work_and_restores_what_is_missing(tmp_path, capsys):
    folder = tmp_path / "my cours" / "é"
    assert main(["lessons", str(folder)]) == 0
    copies = sorted(folder.iterdir())
    assert len(copies) == 14
    assert [path.read_bytes() for path in copies] == [path.read_bytes() for path in shipped_lessons()]

    copies[0].write_text("my work")
    copies[1].unlink()
    assert main(["lessons", str(folder)]) == 0
    assert copies[0].read_text() == "my work" and copies[1].exists()
    assert "The other 13 were there" in capsys.readouterr().out

    assert main(["lessons", str(copies[0])]) == 2
    assert "is a file" in capsys.readouterr().err
