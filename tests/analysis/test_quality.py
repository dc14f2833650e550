from dataclasses import replace

import pytest

import cmrlab
from benchmarks.damage import damaged


def test_a_sound_tracking_passes(tracking):
    verdict = tracking.quality()
    assert verdict.passed and 0 < verdict.severity < 1 and "passed" in repr(verdict)


@pytest.mark.parametrize(
    ("damage", "check"),
    [
        ("ghosts", "unclear images"),
        ("void", "signal void"),
        ("mistimed", "uneven slices"),
        ("no base", "missing base"),
        ("no apex", "missing apex"),
    ],
)
def test_a_damaged_scan_fails_and_the_check_is_named(pair, damage, check):
    verdict = cmrlab.track(damaged(pair, damage)).quality()
    assert not verdict.passed and verdict.severity > 1 and check in verdict.headline


@pytest.mark.parametrize(
    ("factor", "check"), [(0, "disagreement"), (0.5, "ejection"), (4, "folding"), (4, "wall volume")]
)
def test_a_wrong_motion_fails(tracking, factor, check):
    field = replace(tracking.field, displacements=factor * tracking.field.displacements)
    assert check in replace(tracking, field=field).quality().headline


def test_sound_real_scans_pass(real):
    for path in ("bivme", "sunnybrook/SCD0000201", "acdc/training/patient010", "acdc/training/patient075"):
        assert cmrlab.track(cmrlab.load(real / path)).quality().passed
