import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch

from data_scripts import check_folder, download
from tests.helpers import write_nifti


@pytest.fixture
def published(tmp_path, monkeypatch):
    """Three files on a local server, as the data set "bivme"."""
    root, lines = tmp_path / "server", []
    (root / "there").mkdir(parents=True)
    for name in "abc":
        (root / "there" / name).write_text(name * 100)
        lines.append(f"there/{name} {hashlib.sha256(name.encode() * 100).hexdigest()}")
    (tmp_path / "bivme.txt").write_text("\n".join(lines))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        own = download.DataSet(f"http://127.0.0.1:{server.server_port}", {"there/": "here/deep/"}, "Cite it.")
        monkeypatch.setattr(download, "SETS", {"bivme": own})
        monkeypatch.setattr(download, "CHECKSUMS", tmp_path)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield root / "there"
        server.shutdown()


@pytest.mark.parametrize("fault", ["SHA256", "404"])
def test_a_download_keeps_no_bad_file_and_resumes(published, tmp_path, capsys, fault):
    out = tmp_path / "my data"
    (published / "c").write_text("wrong") if fault == "SHA256" else (published / "c").unlink()
    assert download.main([str(out)]) == 2
    assert fault in capsys.readouterr().err
    assert sorted(path.name for path in (out / "bivme/here/deep").iterdir()) == ["a", "b"]

    (published / "a").unlink()  # it must not be asked for again
    (published / "c").write_text("c" * 100)
    assert download.main([str(out)]) == 0
    assert "Cite it." in capsys.readouterr().out and (out / "bivme/here/deep/c").read_text() == "c" * 100


def test_a_users_changed_file_is_not_replaced(published, tmp_path, capsys):
    (mine := tmp_path / "bivme/here/deep/b").parent.mkdir(parents=True)
    mine.write_text("mine")
    assert download.main([str(tmp_path)]) == 2
    assert "differs" in capsys.readouterr().err and mine.read_text() == "mine"


@pytest.mark.parametrize("name", download.SETS)
def test_the_downloads_give_the_layout_that_the_benchmarks_read(real, name):
    files = download.registry(download.SETS[name], download.CHECKSUMS / f"{name}.txt")
    wanted = [path for pattern in ("*.dcm", "GPFile*", "IM-*") for path in (real / name).rglob(pattern)]
    assert set(files) == {path.relative_to(real / name).as_posix() for path in wanted}


def test_checking_a_folder_names_what_cannot_be_used(pair, tmp_path, capsys):
    sax = pair.views["sax"]
    pair.save(tmp_path / "good")
    pair.save(tmp_path / "unlabelled", labels=False)
    (tmp_path / "empty").mkdir()
    assert check_folder.main([str(tmp_path)]) == 1
    empty, good, unlabelled, total = capsys.readouterr().out.splitlines()
    assert "CANNOT BE USED" in empty and "scoring needs labels" in unlabelled and total.startswith("2 of 3")
    assert f"EDV {(sax.labels[0] == 3).sum() * sax.grid.voxel_ml:.0f} mL" in good

    for name, volumes in {"sax": sax.images, "sax_labels": torch.stack(list(sax.labels.values()))}.items():
        write_nifti(tmp_path / "good" / f"{name}.nii.gz", volumes, torch.eye(4))
    check_folder.main([str(tmp_path)])
    assert "good: CANNOT BE USED" in capsys.readouterr().out


def test_checking_a_biobank_folder(biobank, capsys):
    assert check_folder.main([str(biobank)]) == 0
    assert capsys.readouterr().out.count("sax+2ch+4ch") == 4
