import json
from pathlib import Path

import numpy as np
import pytest
import torch

import cmrlab
from cmrlab import InputError, Tracking


def test_arrays_give_arrays_and_tensors_give_tensors(study, tracking):
    points, labels = tracking.vertices[0, :50], study.views["sax"].labels[0]
    np.testing.assert_allclose(tracking.move(points, 7), tracking.vertices[7, :50], atol=1e-4)
    assert isinstance(tracking.move(points.double().numpy()[::-1], 7), np.ndarray)
    before = labels.clone()
    assert np.array_equal(tracking.warp_labels(labels.numpy().astype(int), 7), tracking.warp_labels(labels, 7))
    assert torch.equal(tracking.warp_labels(labels, tracking.ed), before) and torch.equal(labels, before)


def test_bad_arguments_are_named(tracking):
    for call, message in [
        (lambda: tracking.move(np.zeros((3, 5)), 0), r"\(n, 3\)"),
        (lambda: tracking.move(np.zeros((5, 3)), 25), "from 0 to 24"),
        (lambda: tracking.warp_labels(np.zeros((4, 4, 4)), 1), "shape"),
        (lambda: tracking.to_pyvista(0, "atrium"), "surface"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_pyvista_gets_a_closed_surface_with_its_sides(tracking):
    surface = tracking.to_pyvista(tracking.es)
    assert surface.is_manifold and set(surface["side"]) == {0, 1, 2}
    assert surface.volume / 1000 == pytest.approx(float(tracking.volumes()["myocardium"][tracking.es]), rel=1e-4)
    np.testing.assert_allclose(surface.points - surface["displacement_mm"], tracking.vertices[0], atol=1e-4)


def test_everything_works_after_loading(tmp_path, study, tracking):
    tracking.save(tmp_path / "new" / "résultat 1")
    loaded, labels = Tracking.load(tmp_path / "new" / "résultat 1"), study.views["sax"].labels[0]
    assert repr(loaded) == repr(tracking) and loaded.summary() == tracking.summary()
    assert all(
        torch.equal(loaded.surfaces[name].vertices, mesh.vertices) for name, mesh in tracking.surfaces.items()
    )
    assert torch.equal(loaded.warp_labels(labels, 9), tracking.warp_labels(labels, 9))
    assert loaded.show().html == tracking.show().html
    assert len(loaded.play().children[0].objects) == 6


def test_a_backward_field_keeps_its_direction(tmp_path, pair):
    pytest.importorskip("SimpleITK")
    tracking = cmrlab.track(pair, "demons")
    tracking.save(tmp_path)
    loaded = Tracking.load(tmp_path)
    assert loaded.field.direction == "frame_to_ed" and torch.equal(loaded.vertices, tracking.vertices)
    assert loaded.summary().reasons == tracking.summary().reasons != {}


def test_a_failed_save_leaves_what_was_there(tmp_path, tracking, monkeypatch):
    tracking.save(tmp_path / "old")
    with pytest.raises(InputError, match="overwrite=True"):
        tracking.save(tmp_path / "old")

    def full_disk(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_text", full_disk)
    for name in ("old", "new"):
        with pytest.raises(OSError, match="No space"):
            tracking.save(tmp_path / name, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["old"]
    assert Tracking.load(tmp_path / "old").summary() == tracking.summary()


def test_damaged_or_newer_trackings_are_refused(tmp_path, tracking):
    with pytest.raises(InputError, match="missing"):
        Tracking.load(tmp_path)
    tracking.save(tmp_path)
    arrays = tmp_path / "tracking.safetensors"
    arrays.write_bytes(arrays.read_bytes()[:-1000])
    with pytest.raises(InputError, match="damaged"):
        Tracking.load(tmp_path)
    (tmp_path / "tracking.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="newer cmrlab"):
        Tracking.load(tmp_path)
