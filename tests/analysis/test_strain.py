import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import cmrlab
from cmrlab.analysis.function import Function
from cmrlab.analysis.strain import deform_wall, rate, time_to_peak, twist
from cmrlab.geometry.mesh import ENDOCARDIUM, EPICARDIUM

STRAINS = ("radial", "circumferential", "longitudinal")


def with_motion(tracking, move):
    """The tracking with a dense field of this motion in every frame but the first."""
    grid = tracking.scan_grid.box_around(tracking.vertices[0], 8, (1.4, 1.5, 1.7))
    field = (move(grid.points()) - grid.points()).movedim(-1, 0)
    sax = tracking.views["sax"]
    views = {"sax": replace(sax, images=sax.images[:2], phases=sax.phases[:2])}
    return replace(tracking, es=1, views=views, field=cmrlab.MotionField(torch.stack([0 * field, field]), grid))


@given(st.integers(0, 1000), st.floats(0.7, 1.3))
def test_rigid_motion_gives_no_strain_or_twist_and_scaling_its_own(tracking, seed, scale):
    turn = torch.from_numpy(Rotation.random(random_state=seed).as_matrix()).float()

    def motion(points):
        return (scale * points @ turn + 30)[None]

    measures = deform_wall(tracking.wall, motion)
    for name in (*STRAINS, "thickening"):
        assert (measures[name].chords - 100 * (scale - 1)).abs().max() < 0.02
    assert torch.allclose(measures["thickness"].chords[0], scale * tracking.wall.thickness, atol=1e-3)
    assert twist(tracking.wall, motion)[0].abs() < 0.01


def test_uniform_scaling_through_a_trackings_field(tracking):
    scaled = with_motion(tracking, lambda points: 0.85 * points)
    summary, strain = scaled.summary(), scaled.strain()["longitudinal"]
    for value in (summary["gcs_percent"], summary["grs_percent"], strain.vertices[1], strain.segments[1]):
        assert (torch.as_tensor(value) + 15).abs().max() < 0.02
    assert summary["ef_percent"] == pytest.approx(100 * (1 - 0.85**3), abs=0.01)


def test_the_phantoms_own_motion_gives_the_strain_of_its_exact_gradient(study, tracking):
    wall, es = tracking.wall, study.truth.es
    found = with_motion(tracking, lambda points: study.truth.move(points, es)).strain()
    directions = wall.axes.directions(wall.normals).double()

    def strain_at(points, direction):
        ahead, behind = (study.truth.move(points + step * direction, es) for step in (1e-3, -1e-3))
        return (100 * ((ahead - behind).norm(dim=-1) / 2e-3 - 1)).float()

    depths = (torch.arange(9.0)[:, None, None] - 4) / 18 * wall.thickness[:, None] * directions[:, 0]
    exact = {
        "radial": strain_at(wall.middles + depths, directions[:, 0]).mean(dim=0),
        "circumferential": strain_at(wall.middles.double(), directions[:, 1]),
        "longitudinal": strain_at(wall.middles.double(), directions[:, 2]),
    }
    for name, values in exact.items():
        assert float(found[name].overall[1]) == pytest.approx(float(wall.overall(values)), abs=0.3)
    assert -19 < found["circumferential"].overall[1] < -15 and 32 < found["radial"].overall[1] < 44


def test_a_wringing_gives_its_twist_and_shear_is_no_thickening(tracking):
    axes = tracking.wall.axes

    def wrung(points):  # anticlockwise seen from the apex, by 1.5 degrees for each cm toward it
        offsets = (points - axes.base.point).reshape(-1, 3)
        turns = Rotation.from_rotvec(math.radians(0.15) * (offsets @ axes.to_apex)[:, None] * axes.to_apex)
        return torch.from_numpy(turns.apply(offsets)).float().reshape(1, *points.shape)

    assert float(twist(tracking.wall, wrung)[1]) == pytest.approx(1.5, abs=0.05)

    def sheared(points):
        offsets = points - axes.base.point
        radii = (offsets - (offsets @ axes.to_apex)[..., None] * axes.to_apex).norm(dim=-1, keepdim=True)
        return (points + 0.5 * radii * axes.to_apex)[None]

    measures = deform_wall(tracking.wall, sheared)
    assert measures["radial"].segments[0, :6].mean() > measures["thickening"].segments[0, :6].mean().abs() + 2


def test_thickness_matches_the_phantoms_wall(study, tracking):
    wall = tracking.wall
    along = wall.middles + torch.arange(-12, 12, 0.1)[:, None, None] * wall.normals
    true = 0.1 * (study.truth.labels(along) == 2).sum(dim=0)
    assert (wall.by_segment(wall.thickness - true)[6:16].abs() < 1).all()


def test_rates_and_peaks_of_known_curves():
    phases = torch.arange(40) / 40
    curve = -20 * torch.sin(math.pi * phases) ** 2
    assert torch.allclose(
        rate(curve, phases, 800), -0.2 * math.pi / 0.8 * torch.sin(2 * math.pi * phases), atol=0.01
    )
    peaks = time_to_peak(torch.stack([curve, curve.roll(4), 0.01 * curve], dim=1), 800 * phases)
    assert peaks[:2].tolist() == pytest.approx([400, 480]) and peaks[2].isnan()


def test_the_default_tracker_recovers_the_true_function(study, tracking):
    found, true = tracking.summary(), Function(tracking, study.truth).summary()
    limits = {"gcs_percent": 2, "gls_percent": 2, "grs_percent": 8, "gcs_rate_per_s": 0.2, "time_to_peak_ms": 45}
    for name, limit in limits.items():
        assert found[name] == pytest.approx(true[name], abs=limit)
    assert 0.4 * true["twist_degrees"] < found["twist_degrees"] < true["twist_degrees"] < 15
    assert any("twist" in note for note in found.notes) and not found.reasons


def test_the_weakest_segment_lies_in_the_infarct_and_a_late_wall_peaks_late():
    study = cmrlab.phantom("infarct", seed=2, frames=4)
    tracking = cmrlab.track(study, labels="none")
    scar = tracking.wall.by_segment(study.truth.scar(tracking.wall.middles))
    assert scar[tracking.segments()["circumferential"][:16].argmax()] > 0.5

    peaks = cmrlab.track(cmrlab.phantom("dyssynchrony", seed=2), labels="none").segments()["time_to_peak"]
    assert peaks[[10, 11]].mean() > peaks[[7, 8]].mean() + 70


def test_directions_and_segments_follow_the_anatomy(study, tracking):
    wall, to_heart = tracking.wall, study.truth.anatomy.to_heart  # x lateral, y anterior, z toward the apex
    points, directions, sides = to_heart(wall.mesh.vertices), wall.directions, wall.mesh.sides
    assert (
        torch.allclose(directions @ directions.mT, torch.eye(3), atol=1e-4) and wall.axes.oriented_by == "header"
    )
    for side, sign in {EPICARDIUM: 1, ENDOCARDIUM: -1}.items():
        assert (sign * (directions[:, 0] * wall.mesh.normals()).sum(dim=1))[sides == side].median() > 0.97
    assert (directions[:, 2] @ wall.axes.to_apex >= 0).all()

    centres = torch.stack([points[wall.segments == number].mean(dim=0) for number in range(1, 18)])
    expected = torch.tensor([*range(90, 450, 60), *range(90, 450, 60), *range(90, 450, 90)])
    misses = (torch.atan2(centres[:16, 1], centres[:16, 0]).rad2deg() - expected + 180) % 360 - 180
    assert misses.abs().max() < 12 and (centres[[0, 6, 12, 16], 2].diff() > 8).all()


def restored(study, matrix, order=(0, 1, 2)):
    """The short axis in another world, with its axes in another order and its slices reversed."""
    sax = study.views["sax"]
    grid = sax.grid.subgrid((0, 0, sax.grid.shape[2] - 1), sax.grid.shape, (1, 1, -1)).moved(matrix)
    images = sax.images.flip(3).permute(0, *[axis + 1 for axis in order])
    return cmrlab.Study.from_arrays(images, grid.voxel_to_world[:, [*order, 3]], ed=0, es=1)


def segments_agree(first, second, matrix):
    points = first.wall.middles @ matrix[:3, :3].T.float() + matrix[:3, 3].float()
    return float((second.wall.axes.segments(points) == first.wall.chord_segments).float().mean())


@pytest.mark.parametrize("seed", [None, 1, 2])
def test_a_turned_transposed_and_reversed_scan_has_the_same_segments(pair, seed):
    matrix = torch.eye(4, dtype=torch.float64)
    if seed:
        matrix[:3, :3] = torch.from_numpy(Rotation.random(random_state=seed).as_matrix())
    first, second = cmrlab.track(pair, labels="none"), cmrlab.track(restored(pair, matrix, (1, 0, 2)))
    assert segments_agree(first, second, matrix) > 0.93 and first.quality().passed and second.quality().passed
    assert first.summary()["ef_percent"] == pytest.approx(second.summary()["ef_percent"], abs=1)


def test_without_scanner_geometry_the_rv_tells_anterior_from_inferior(real):
    mirror = torch.tensor([-1.0, 1, 1, 1], dtype=torch.float64).diag()
    study = cmrlab.load(real / "acdc" / "training" / "patient070")
    first, second = (cmrlab.track(one, "none", "none") for one in (study, restored(study, mirror)))
    assert segments_agree(first, second, mirror) > 0.9 and "anterior" in first.summary().notes[-1]

    # With its geometry thrown away, a real scan still gets the segments that its header gave.
    sax = cmrlab.load(real / "sunnybrook" / "SCD0000101").views["sax"]
    known = cmrlab.Study.from_arrays(sax.images[[0, 7]], sax.grid.voxel_to_world, ed=0)
    forget = torch.cat([sax.grid.spacing, torch.ones(1)]).double().diag() @ sax.grid.world_to_voxel
    for matrix in (forget, mirror @ forget):
        first, second = (cmrlab.track(one, "none") for one in (known, restored(known, matrix)))
        assert (first.wall.axes.oriented_by, second.wall.axes.oriented_by) == ("header", "anatomy")
        assert segments_agree(first, second, matrix) > 0.9


def test_what_a_scan_cannot_support_is_none_with_the_reason(pair, tracking):
    two = cmrlab.track(pair)
    summary = two.summary()
    assert summary["gcs_percent"] < -12 and "10 frames" in summary.reasons["gcs_rate_per_s"]
    for measures, names in [
        (summary, ["gls_percent", "twist_degrees", "time_to_peak_ms"]),
        (two.curves(), ["base_descent_mm", "grs_rate_per_s"]),
        (two.strain(), ["longitudinal"]),
        (two.segments(), ["longitudinal", "time_to_peak"]),
    ]:
        assert all(measures[name] is None and measures.reasons[name] in repr(measures) for name in names)
    for draw in (two.bullseye, two.play):
        with pytest.raises(cmrlab.InputError, match="supports no longitudinal"):
            draw("longitudinal")

    untimed = replace(tracking, views={"sax": replace(tracking.views["sax"], cycle_ms=None)}).summary()
    assert "heartbeat" in untimed.reasons["gcs_rate_per_s"] and untimed["twist_degrees"] > 0
    alone = replace(tracking, ed_surfaces={name: tracking.ed_surfaces[name] for name in ("myocardium", "lv")})
    assert alone.summary()["rv_edv_ml"] is None and set(alone.segments().values()) == {None}
    assert alone.summary()["gcs_percent"] == pytest.approx(tracking.summary()["gcs_percent"], abs=0.2)
    still = replace(tracking, field=replace(tracking.field, displacements=0 * tracking.field.displacements))
    assert "hardly" in still.summary().reasons["time_to_peak_ms"]
