"""cmrlab as users install it: into a new environment outside the checkout, with no extras."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Any connection but the loopback's is an error, and OpenGL's libraries are shadowed by files that cannot load.
OFFLINE = """
import sys
def refuse(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple) and arguments[1][0] != "127.0.0.1":
        raise SystemExit("a connection was tried")
sys.addaudithook(refuse)
"""
OPENGL = ("libEGL.so", "libEGL.so.1", "libGL.so.1", "libOSMesa.so", "libOSMesa.so.6", "libOSMesa.so.8")


def test_every_package_is_listed_for_the_wheel():
    listed = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    assert all(f'"cmrlab.{path.parent.name}",' in listed for path in ROOT.glob("cmrlab/*/__init__.py"))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it hides OpenGL as Linux finds it")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install_tracks_reports_and_teaches(source, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "DISPLAY")}
    environment["PATH"] = f"{tmp_path / 'env' / 'bin'}{os.pathsep}{environment['PATH']}"

    def run(*command, status=0):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    venv.create(tmp_path / "env", with_pip=True)
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("pip", "wheel", "--no-deps", target)
        (target,) = tmp_path.glob("cmrlab-*.whl")
    run(
        "pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", target, "nbclient", "ipykernel"
    )

    (hidden := tmp_path / "hidden").mkdir()
    (hidden / "sitecustomize.py").write_text(OFFLINE)
    for name in OPENGL:
        (hidden / name).write_text("")
    environment.update(PYTHONPATH=str(hidden), LD_LIBRARY_PATH=str(hidden))

    assert "Mean vertex error" in run("cmrlab", "demo")
    run("python", "-c", "import cmrlab; cmrlab.phantom(frames=4).save('scan')")
    for method in ("fit", "mesh-net", "unet3d", "vit-vnet", "voxelmorph"):
        run("cmrlab", "track", "scan", "-o", "out", "--method", method)
        assert (tmp_path / "out" / "report.html").stat().st_size > 1e6
    for extra, words in {"demons": "--method demons", "ffd": "--method ffd", "mp4": "--movie mp4"}.items():
        assert f'pip install ".[{extra}]"' in run("cmrlab", "track", "scan", "-o", "x", *words.split(), status=2)
    assert 'pip install ".[teach]"' in run("cmrlab", "handouts", "-o", "x", status=2)
    assert "needs OpenGL" in run("cmrlab", "track", "scan", "-o", "movie", "--movie", "png", status=2)

    run("cmrlab", "lessons", "course")
    lessons = sorted((tmp_path / "course").iterdir())
    assert [path.name for path in lessons] == sorted(path.name for path in ROOT.glob("notebooks/*.ipynb"))
    run("jupyter", "execute", *(lessons if source == "wheel" else lessons[:1]))
    shutil.rmtree(tmp_path / "env")  # 2 GB
