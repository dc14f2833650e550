import re
import subprocess
import sys
from pathlib import Path

import pytest

import cmrlab
from cmrlab.cli import main

LAYERS = [
    "geometry",
    "measures",
    "networks",
    "data",
    "simulation",
    "tracking",
    "analysis",
    "training",
    "viz",
    "workflows",
    "teaching",
]


def test_demo_tracks_and_saves(tmp_path, capsys):
    assert main(["demo", "--kind", "infarct", "-o", str(tmp_path)]) == 0
    error, still = map(
        float, re.search(r"ES: (\S+) mm \(with no motion: (\S+) mm", capsys.readouterr().out).groups()
    )
    assert error < still / 3
    assert cmrlab.Tracking.load(tmp_path).method == "fit"


def test_info_lists_the_views(tmp_path, short_study, capsys):
    short_study.save(tmp_path)
    assert main(["info", str(tmp_path), "--view", "3CH="]) == 0
    output = capsys.readouterr().out
    assert "4ch: Cine(6 frames" in output and "3ch: Cine" not in output and "left out: 3ch.nii.gz" in output


@pytest.mark.parametrize(
    "arguments", [["info", "no such folder"], ["info", ".", "--view", "4ch"], ["demo", "--kind", "big"]]
)
def test_bad_input_prints_one_line_and_exits_with_2(arguments, capsys):
    assert main(arguments) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_importing_is_lazy():
    check = "import sys, cmrlab.cli; print(sorted({'torch', 'numpy'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "[]"
    assert all(callable(getattr(cmrlab, name)) for name in cmrlab.__all__)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_package_imports_only_from_those_before_it(layer):
    for path in (Path(cmrlab.__file__).parent / layer).glob("*.py"):
        imported = re.findall(r"^from cmrlab\.(\w+)", path.read_text(encoding="utf-8"), re.MULTILINE)
        assert not set(imported) & set(LAYERS[LAYERS.index(layer) + 1 :]), path.name
